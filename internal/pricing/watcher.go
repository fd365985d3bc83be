package pricing

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=list;watch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpunodes,verbs=list;watch

// Watcher keeps an Inventory in step with the cluster's Nodes and GPUNodes.
type Watcher struct {
	config Config
	reader client.Reader

	mu sync.Mutex
	// current is nil from a change until someone asks.
	current  *Inventory
	listener func()
}

// NewWatcher makes a Watcher on a cache that has not been started.
func NewWatcher(ctx context.Context, informers cache.Cache, config Config) (*Watcher, error) {
	w := &Watcher{config: config, reader: informers}
	for _, kind := range []client.Object{&corev1.Node{}, &v1alpha1.GPUNode{}} {
		informer, err := informers.GetInformer(ctx, kind)
		if err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
		if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { w.changed() },
			DeleteFunc: func(any) { w.changed() },
			UpdateFunc: func(before, after any) {
				if !config.pricesAlike(before, after) {
					w.changed()
				}
			},
		}); err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
	}
	return w, nil
}

// OnChange has f, in place of the last one, called whenever the Inventory may have changed. It must be quick.
func (w *Watcher) OnChange(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listener = f
}

func (w *Watcher) changed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current == nil {
		return // Nobody has looked since the last change.
	}
	w.current = nil
	if w.listener != nil {
		w.listener()
	}
}

// Inventory gives the current Inventory. It is the same pointer for as long as nothing changes.
func (w *Watcher) Inventory(ctx context.Context) (*Inventory, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil {
		return w.current, nil
	}
	var nodes corev1.NodeList
	var gpuNodes v1alpha1.GPUNodeList
	for _, list := range []client.ObjectList{&nodes, &gpuNodes} {
		if err := w.reader.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing the cluster's GPUs: %w", err)
		}
	}
	w.current = NewInventory(w.config, nodes.Items, gpuNodes.Items)
	return w.current, nil
}

// pricesAlike reports whether an update, such as a heartbeat or a new measurement, leaves the Inventory as it is.
func (c Config) pricesAlike(before, after any) bool {
	switch a := before.(type) {
	case *corev1.Node:
		b, ok := after.(*corev1.Node)
		return ok && maps.Equal(a.Labels, b.Labels) && equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) &&
			maps.Equal(c.deviceCapacity(a), c.deviceCapacity(b))
	case *v1alpha1.GPUNode:
		b, ok := after.(*v1alpha1.GPUNode)
		return ok && slices.Equal(a.Spec.ExcludedGPUs, b.Spec.ExcludedGPUs) &&
			slices.EqualFunc(a.Status.GPUs, b.Status.GPUs, func(x, y v1alpha1.GPU) bool {
				return x.UUID == y.UUID && x.Model == y.Model && x.TFlops.Equal(y.TFlops) && x.VRAM.Equal(y.VRAM) && otherUse(&x) == otherUse(&y)
			})
	}
	return false
}

// TrimNode is a cache transform that drops what neither pricing nor the scheduler reads, such as a node's list of images.
func TrimNode(object any) (any, error) {
	n, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion, Labels: n.Labels},
		Spec:       corev1.NodeSpec{Taints: n.Spec.Taints},
		Status:     corev1.NodeStatus{Capacity: n.Status.Capacity, Allocatable: n.Status.Allocatable},
	}, nil
}

// TrimGPUNode is a cache transform that keeps what pricing reads, and the measured use by namespace.
func TrimGPUNode(object any) (any, error) {
	n, ok := object.(*v1alpha1.GPUNode)
	if !ok {
		return object, nil
	}
	trimmed := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion}, Spec: n.Spec}
	trimmed.Status.GPUs, trimmed.Status.Pods = make([]v1alpha1.GPU, len(n.Status.GPUs)), make([]v1alpha1.PodUse, len(n.Status.Pods))
	for i, card := range n.Status.GPUs {
		trimmed.Status.GPUs[i] = v1alpha1.GPU{UUID: card.UUID, Model: card.Model, Amounts: card.Amounts, Healthy: card.Healthy, Reason: card.Reason}
	}
	for i, pod := range n.Status.Pods {
		trimmed.Status.Pods[i] = v1alpha1.PodUse{Namespace: pod.Namespace, Measured: pod.Measured}
	}
	return trimmed, nil
}
