package syncer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/internal/nodestore"
	"quotient.dev/quotient/quota/internal/podstore"
)

// followNodes runs the queues that wait for nodes whenever room may have come.
func (s *syncer) followNodes(ctx context.Context, q syncQueue) error {
	s.wake = func(namespace string, after time.Duration) {
		if namespace == nodestore.Teams {
			s.teams.askForCycle()
			return
		}
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: namespace}}, after)
	}
	go s.nodes.Run(ctx)
	scaleUpPods := s.runner.options.ScaleUpPods(ctx)
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if now := s.runner.options.ScaleUpPods(ctx); now != scaleUpPods { // An autoscaler has come or gone.
			scaleUpPods = now
			s.nodes.WakeAll()
		}
	}, 10*time.Second)
	return nil
}

// nodeHandler reports the changes of Nodes and GPUNodes that matter to placement. Heartbeats and measurements do not.
func (s *syncer) nodeHandler() handler.Funcs {
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, _ syncQueue) { s.nodes.NodeChanged(e.Object.GetName()) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ syncQueue) { s.nodes.NodeChanged(e.Object.GetName()) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ syncQueue) {
			if !equality.Semantic.DeepEqual(placedBy(e.ObjectOld), placedBy(e.ObjectNew)) {
				s.nodes.NodeChanged(e.ObjectNew.GetName())
			}
		},
	}
}

// placedBy returns what placement reads of a Node or a GPUNode, as the cache has trimmed it.
func placedBy(object client.Object) []any {
	switch node := object.(type) {
	case *corev1.Node:
		return []any{node.Labels, node.Spec, node.Status.Allocatable}
	case *v1alpha1.GPUNode:
		return []any{node.Spec, node.Status.Observed, node.Status.GPUs, node.Status.Sockets, node.Status.NICs, node.Status.Conditions}
	}
	return nil
}

// nodeSource reads the leader's caches for a nodestore.Store. Those are filled by then, so a read fails only once the term has ended.
type nodeSource struct {
	term   context.Context
	syncer *syncer
}

func (n nodeSource) Namespaces() []string { return n.syncer.pods.store.Namespaces() }

func (n nodeSource) In(namespace string) []*podstore.Pod { return n.syncer.pods.store.In(namespace) }

func (n nodeSource) NodeNames() (names []string) {
	var nodes corev1.NodeList
	if err := n.syncer.runner.client.List(n.term, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(n.term).Error(err, "Could not list the nodes for the queue")
	}
	for i := range nodes.Items {
		names = append(names, nodes.Items[i].Name)
	}
	return names
}

func (n nodeSource) Node(name string) *occupancy.Node {
	cache, key := n.syncer.runner.client, client.ObjectKey{Name: name}
	node, gpuNode := &corev1.Node{}, &v1alpha1.GPUNode{}
	if cache.Get(n.term, key, node, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	if cache.Get(n.term, key, gpuNode, client.UnsafeDisableDeepCopy) != nil {
		gpuNode = nil
	}
	return occupancy.NewNode(node, gpuNode, n.syncer.agents.Silent(name))
}

func (n nodeSource) Queues(namespace string) bool {
	quotas, err := quota.List(n.term, n.syncer.runner.client, namespace)
	return err == nil && quotas.AnyQueues()
}

func (n nodeSource) InTeam(namespace string) bool {
	members, err := n.syncer.runner.options.Teams.Members(n.term)
	return err == nil && members.Of(namespace) != nil
}
