package syncer

import (
	"context"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/quota/internal/claimstore"
	"quotient.dev/quotient/quota/internal/podstore"
)

// How long the syncer lets changes gather, so that a burst costs few writes.
const (
	settleDelay = 100 * time.Millisecond
	nodeDelay   = time.Second
)

type syncQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func (s *syncer) enqueue(q syncQueue, delay time.Duration, namespaces ...string) {
	for _, name := range namespaces {
		s.backlog.note(name)
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}, delay)
	}
}

// enqueueing handles every event by syncing, after a delay, the namespaces that the object is about.
func (s *syncer) enqueueing(delay time.Duration, namespaces func(client.Object) []string) handler.Funcs {
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q syncQueue) {
			s.enqueue(q, delay, namespaces(e.Object)...)
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q syncQueue) {
			s.enqueue(q, delay, namespaces(e.Object)...)
		},
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q syncQueue) {
			s.enqueue(q, delay, append(namespaces(e.ObjectOld), namespaces(e.ObjectNew)...)...)
		},
	}
}

func byName(object client.Object) []string      { return []string{object.GetName()} }
func byNamespace(object client.Object) []string { return []string{object.GetNamespace()} }

// sources lists what makes the syncer look at a namespace. They start when this replica becomes the leader.
func (s *syncer) sources(informers cache.Cache) []source.Source {
	watch := func(kind client.Object, h handler.EventHandler, filters ...predicate.Predicate) source.Source {
		return source.Kind(informers, kind, h, filters...)
	}
	return []source.Source{
		watch(&v1alpha1.GPUResourceQuota{}, s.enqueueing(0, byNamespace), predicate.GenerationChangedPredicate{}),
		watch(&v1alpha1.GPUResourceQuota{}, handler.Funcs{UpdateFunc: s.quotaUpdated}),
		watch(&v1alpha1.GPUTeam{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, t client.Object) []reconcile.Request {
			return []reconcile.Request{requestFor(teamStatus, t.GetName())}
		})),
		watch(&policyv1.PodDisruptionBudget{}, s.enqueueing(settleDelay, s.teams.byMember)),
		watch(&v1alpha1.GPULedger{}, s.enqueueing(settleDelay, byName)),
		watch(&corev1.Namespace{}, s.enqueueing(0, byName)),
		watch(&v1alpha1.GPUNode{}, s.gpuNodeHandler()),
		watch(&corev1.Node{}, s.nodeHandler()),
		watch(&v1alpha1.GPUNode{}, s.nodeHandler()),
		source.Func(s.teams.follow),
		source.Func(s.hours.follow),
		source.Func(s.followNodes),
		source.Func(s.followPods),
		source.Func(s.followClaims),
		source.Func(s.followInventory),
		source.Func(s.followAgents),
	}
}

// quotaUpdated checks on a quota's status after any write. For a team's namespace that needs no count, unless hours have run out or come back.
func (s *syncer) quotaUpdated(_ context.Context, e event.UpdateEvent, q syncQueue) {
	before, after := e.ObjectOld.(*v1alpha1.GPUResourceQuota), e.ObjectNew.(*v1alpha1.GPUResourceQuota)
	if name := after.Namespace; s.teams.isOpenMember(name) && reflect.DeepEqual(spentIn(&before.Status), spentIn(&after.Status)) {
		q.AddAfter(requestFor(memberStatus, name), settleDelay)
	} else {
		s.enqueue(q, settleDelay, name)
	}
}

// followPods syncs the namespaces whose GPU pods change. The controller runs no worker before its sources have started.
func (s *syncer) followPods(ctx context.Context, q syncQueue) (err error) {
	changed := func(namespace string) {
		s.nodes.PodsChanged(namespace)
		s.enqueue(q, settleDelay, namespace)
	}
	// The store remembers deletions, so that a pod which comes and goes between two counts frees its reservation at once.
	// It need not remember them past the commit window, when the reservation expires anyway.
	s.pods.store, err = podstore.Watch(ctx, s.podWatch, manager.CommitWindow, changed, s.runner.options.podKeys())
	if err == nil && s.runner.options.Store != nil {
		s.runner.options.Store.FollowPods(ctx, s.pods.store)
	}
	return err
}

// followClaims syncs the namespaces whose GPU claims change.
func (s *syncer) followClaims(ctx context.Context, q syncQueue) (err error) {
	if s.claimWatch == nil {
		return nil
	}
	s.claims.store, err = claimstore.Watch(ctx, s.claims.api, s.claimWatch, func(namespace string) { s.enqueue(q, settleDelay, namespace) })
	return err
}

// followInventory syncs every namespace with a ledger when nodes or devices change, since that can change what pods and claims cost.
func (s *syncer) followInventory(ctx context.Context, q syncQueue) error {
	changed := make(chan struct{}, 1)
	s.runner.options.Inventory.OnChange(func() { signal(changed) })
	go func() {
		for await(ctx, changed, nil) {
			s.teams.askForCycle()
			var ledgers v1alpha1.GPULedgerList
			if err := s.runner.client.List(ctx, &ledgers, client.UnsafeDisableDeepCopy); err != nil {
				log.FromContext(ctx).Error(err, "Could not list the ledgers to count again after a node changed")
			}
			for i := range ledgers.Items {
				s.enqueue(q, nodeDelay, ledgers.Items[i].Name)
			}
		}
	}()
	return nil
}
