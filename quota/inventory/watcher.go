// Package inventory watches the cluster's GPUs, so that the webhooks and the syncer price pods on the same nodes.
package inventory

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/pricing"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=list;watch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpunodes,verbs=list;watch

// Watcher keeps an Inventory in step with the cluster's Nodes and GPUNodes.
type Watcher struct {
	config pricing.Config
	reader client.Reader

	mu sync.Mutex
	// current is nil from a change until someone asks.
	current  *pricing.Inventory
	listener func()
}

// NewWatcher returns a Watcher on a cache that has not been started.
func NewWatcher(ctx context.Context, informers cache.Cache, config pricing.Config) (*Watcher, error) {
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
				if !config.PricesAlike(before, after) {
					w.changed()
				}
			},
		}); err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
	}
	return w, nil
}

// OnChange sets the one function that is called whenever the Inventory may have changed. That function must be quick.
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

// Inventory returns the current Inventory. It is the same pointer for as long as nothing changes.
func (w *Watcher) Inventory(ctx context.Context) (*pricing.Inventory, error) {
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
	w.current = pricing.NewInventory(w.config, nodes.Items, gpuNodes.Items)
	return w.current, nil
}
