// Package syncer counts each namespace's pods and ResourceClaims into its ledger, runs its queue, writes the status of quotas and teams, and raises their alerts.
// Only the leader runs it.
package syncer

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/nodestore"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/quota/queue"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuresourcequotas/status,verbs=update
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuledgers,verbs=create;delete

// syncer is the reconciler of one term as leader. Its requests are named after namespaces, unless teams.go says otherwise.
type syncer struct {
	runner   *syncerRunner
	podWatch *toolscache.ListWatch
	pods     *podCounter
	// gangPods prices the pods that the queue needs of a namespace without quotas.
	gangPods *podCounter
	// claimWatch is nil unless ResourceClaims are charged.
	claimWatch *toolscache.ListWatch
	claims     *claimCounter
	settler    *ledger.Settler
	queue      *queue.Queue
	nodes      *nodestore.Store
	// wake is set by a source, and so before any worker runs.
	wake    func(namespace string, after time.Duration)
	pacer   *pacer
	backlog *backlog
	// behind spaces the tries that fail because the cache is behind. After a restore of etcd it stays so for long.
	behind workqueue.TypedRateLimiter[reconcile.Request]
	teams  *teamSyncer
	hours  *hoursSyncer
	// agents is set by a source, and so before any worker runs.
	agents *heartbeat.Watcher
}

// Reconcile works from the namespace's current state, so running it twice is the same as running it once.
func (s *syncer) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var wait time.Duration
	var err error
	if request.Namespace != "" {
		err = s.teams.reconcile(ctx, request)
	} else if wait = s.pacer.left(request.Name); wait <= 0 {
		s.backlog.begin(request.Name)
		if wait, err = s.sync(ctx, request.Name); err == nil && s.backlog.counted(request.Name) {
			log.FromContext(ctx).Info("Counted every namespace as the leader")
		}
	}
	switch {
	case errors.Is(err, ledger.ErrContended):
		return reconcile.Result{RequeueAfter: settleDelay}, nil
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err):
		return reconcile.Result{RequeueAfter: s.behind.When(request)}, nil
	}
	s.behind.Forget(request)
	return reconcile.Result{RequeueAfter: wait}, err
}

// sync brings one namespace up to date. It returns the time after which it must run again even if nothing changes, or 0 for never.
func (s *syncer) sync(ctx context.Context, name string) (time.Duration, error) {
	quotas, err := quota.List(ctx, s.runner.client, name)
	if err != nil {
		return 0, err
	}
	t, wait, err := s.teams.teamOf(ctx, name, quotas)
	switch {
	case err != nil || wait > 0:
		return wait, err
	case t != nil:
		return s.syncMember(ctx, name, quotas, t)
	}
	if quotas, err = s.teams.leave(ctx, name, quotas); err != nil {
		return 0, err
	}
	if len(quotas) == 0 {
		if err := s.dropLedger(ctx, name, false); err != nil {
			return 0, err
		}
		return s.runWithoutQuotas(ctx, name)
	}
	var namespace corev1.Namespace
	if err := s.runner.client.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return 0, err
	}
	if routing.Ignored(&namespace, s.runner.options.Namespace) {
		if err := s.dropLedger(ctx, name, true); err != nil {
			return 0, err
		}
		wait, err := s.runWithoutQuotas(ctx, name)
		return wait, errors.Join(err, s.writeStatus(ctx, quotas, ignoredStatus))
	}
	return s.syncInForce(ctx, &namespace, quotas)
}

// syncInForce is sync for a namespace whose quotas apply, and that has no team.
func (s *syncer) syncInForce(ctx context.Context, namespace *corev1.Namespace, quotas budget.Quotas) (time.Duration, error) {
	// 1. Count the pods and claims into the ledger.
	counted, err := s.count(ctx, namespace, quotas, nil)
	if err != nil {
		return 0, err
	}

	// 2. Run the queue. It waits for the webhooks, so its time says nothing of the API server's speed.
	cycle := s.queue.Cycle(ctx, counted.Namespace)

	// 3. Write each quota's status, which raises or clears its alert.
	began := s.runner.clock.Now()
	counted.use.queued, counted.use.keptPlaces = cycle.Status, cycle.KeptPlaces
	if err := s.writeStatus(ctx, quotas, counted.use.status); err != nil {
		return 0, err
	}
	s.pacer.counted(counted.Ledger, counted.took+s.runner.clock.Since(began), cycle.Moving)
	if counted.Ledger.Spec.State == v1alpha1.LedgerOpening {
		return time.Millisecond, nil // The quotas are marked now, so it can open.
	}
	return plan.Sooner(counted.wait, cycle.RequeueAfter), nil
}

// countedNamespace is a namespace whose ledger is up to date.
type countedNamespace struct {
	queue.Namespace
	// use lacks what the queue says.
	use namespaceUse
	// took is the time that the calls took, and wait the time after which the next count is due.
	took, wait time.Duration
}

// count counts a namespace's pods and claims into its ledger. t is nil if it has no team.
func (s *syncer) count(ctx context.Context, namespace *corev1.Namespace, quotas budget.Quotas, t *team.Team) (*countedNamespace, error) {
	name, began := namespace.Name, s.runner.clock.Now()
	s.gangPods.forget(name)
	settled, wait, err := s.settler.Settle(ctx, namespace, quotas.UIDs(), t.Names()...)
	if err != nil {
		return nil, err
	}
	c := &countedNamespace{took: s.runner.clock.Since(began), wait: plan.Sooner(wait, s.pods.untilNextChargeEnds(name))}

	claims := s.claims.view(name)
	c.Namespace = queue.Namespace{
		Name: name, InTeam: t != nil, Terminating: namespace.DeletionTimestamp != nil, Quotas: quotas, Ledger: settled, Pods: s.pods.view(name).forQueue,
	}
	if c.Inventory, err = s.runner.options.Inventory.Inventory(ctx); err != nil {
		return nil, err
	}
	if s.claimWatch != nil {
		c.Claims, c.Templates = claims.forQueue, s.claims.api.Templates
	}

	c.use = namespaceUse{
		balance: ledger.BalanceOf(settled), recovering: settled.Spec.State == v1alpha1.LedgerClosed, inexact: s.pods.inexact(name), guessedClaims: claims.guessed(),
		hoursOf: s.hours.ofQuota,
	}
	if settled.Spec.Used.GPUs == nil { // The ledger lacks them until its next count, and the status must not flicker meanwhile.
		c.use.balance.Used.Cards = s.pods.cards(name).Add(claims.cards())
	}
	c.use.measured, err = s.measured(ctx, name)
	return c, err
}

// runWithoutQuotas runs the queue of a namespace in which no quota is in force. Only declared gangs wait there, so it needs only
// their members, and the pods that still have the gate or the mark of a borrower.
func (s *syncer) runWithoutQuotas(ctx context.Context, name string) (time.Duration, error) {
	packed := slices.DeleteFunc(s.pods.store.In(name), func(pod *podstore.Pod) bool {
		return !pod.Gated && (!pod.Borrowed || pod.Finished) && !pod.Gang().Declared()
	})
	if len(packed) == 0 {
		s.queue.Forget(name)
		s.gangPods.forget(name)
		return 0, nil
	}
	var namespace corev1.Namespace
	if err := s.runner.client.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return 0, err
	}
	inventory, err := s.runner.options.Inventory.Inventory(ctx)
	if err != nil {
		return 0, err
	}
	if _, err := s.gangPods.count(ctx, name, packed, "", false); err != nil {
		return 0, err
	}
	ignored := routing.Ignored(&namespace, s.runner.options.Namespace)
	return s.queue.Cycle(ctx, queue.Namespace{Name: name, Ignored: ignored, Inventory: inventory, Pods: s.gangPods.view(name).forQueue}).RequeueAfter, nil
}

// dropLedger deletes a ledger that is no longer needed. Unless the namespace is ignored, it first makes sure that no quota is left.
func (s *syncer) dropLedger(ctx context.Context, name string, ignored bool) error {
	s.settler.Forget(name)
	s.pods.forget(name)
	s.claims.forget(name)
	s.pacer.forget(name)
	var l v1alpha1.GPULedger
	if err := s.runner.client.Get(ctx, client.ObjectKey{Name: name}, &l); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !ignored {
		if quotas, err := quota.List(ctx, s.runner.live, name); err != nil || len(quotas) > 0 {
			return err
		}
	}
	return s.runner.ledgers.Delete(ctx, &l)
}
