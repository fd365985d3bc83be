package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/scheduler/internal/cache"
)

// Reasons of the events that say why a node takes no GPU pod.
const (
	reasonBrokenGPUNode    = "BrokenGPUNode"
	reasonBrokenAllocation = "BrokenAllocation"
)

// onChange turns every event into a call with the object before and after. One of the two is nil for an object that came or went.
func onChange[T any](changed func(before, after *T)) toolscache.ResourceEventHandler {
	as := func(object any) *T {
		if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		typed, _ := object.(*T)
		return typed
	}
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(nil, as(object)) },
		UpdateFunc: func(before, after any) { changed(as(before), as(after)) },
		DeleteFunc: func(object any) {
			if last := as(object); last != nil {
				changed(last, nil)
			}
		},
	}
}

// watchCluster watches everything but pods and Leases, on every replica. It returns the functions that report whether the first lists
// have reached the cache.
func (e *extender) watchCluster(ctx context.Context, informers ctrlcache.Cache) ([]toolscache.InformerSynced, error) {
	var synced []toolscache.InformerSynced
	for kind, handler := range map[client.Object]toolscache.ResourceEventHandler{
		&corev1.Node{}:                  onChange(e.nodeChanged),
		&v1alpha1.GPUNode{}:             onChange(e.gpuNodeChanged),
		&v1alpha1.GPUResourceQuota{}:    onChange(e.quotaChanged),
		&policyv1.PodDisruptionBudget{}: onChange(e.budgetChanged),
	} {
		informer, err := informers.GetInformer(ctx, kind)
		if err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
		synced = append(synced, registration.HasSynced)
	}
	return synced, nil
}

// trimGPUNode is a cache transform. Of all that is measured it keeps only which pods use a GPU.
func trimGPUNode(object any) (any, error) {
	node, ok := object.(*v1alpha1.GPUNode)
	if !ok {
		return object, nil
	}
	status := pricing.Hardware(&node.Status)
	status.Conditions, status.Pods = slices.Clone(node.Status.Conditions), make([]v1alpha1.PodUse, len(node.Status.Pods))
	for i := range status.Pods {
		status.Pods[i].UID = node.Status.Pods[i].UID
	}
	node.ManagedFields, node.Status = nil, status
	return node, nil
}

func (e *extender) nodeChanged(before, after *corev1.Node) {
	name := cmp.Or(after, before).Name
	e.reportBroken(name, e.cache.SetNode(name, after))
}

func (e *extender) gpuNodeChanged(before, after *v1alpha1.GPUNode) {
	name := cmp.Or(after, before).Name
	e.reportBroken(name, e.cache.SetGPUNode(name, after))
	if e.failedGPUs != nil {
		e.failedGPUs.SetGPUNode(name, after)
	}
}

func (e *extender) silenceChanged(node string, silent bool) {
	e.reportBroken(node, e.cache.SetSilent(node, silent))
}

func (e *extender) quotaChanged(before, after *v1alpha1.GPUResourceQuota) {
	var now budget.Quotas
	if after != nil {
		now = budget.Quotas{*after}
	}
	// Without an enforcing quota, or without one of its caps in GPUs, a pod may use cards that it has not paid for.
	if before != nil && budget.Enforces(before) && !reflect.DeepEqual(termsOf(budget.Quotas{*before}), termsOf(now)) {
		e.cache.Reconsider(before.Namespace)
	}
}

func (e *extender) budgetChanged(before, after *policyv1.PodDisruptionBudget) {
	if before != nil && (after == nil || victims.DisruptionsAllowed(after) > victims.DisruptionsAllowed(before) || after.Generation != before.Generation) {
		e.cache.ReconsiderPreemptors()
	}
}

func nodeReference(name string) *corev1.ObjectReference {
	// kubectl finds a node's events by its name in place of its UID, as the kubelet writes them.
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: types.UID(name)}
}

func (e *extender) reportBroken(node, problem string) {
	if problem != "" && e.current.Load() {
		e.event(nodeReference(node), corev1.EventTypeWarning, reasonBrokenGPUNode,
			"The node takes no GPU pod until its GPUNode is published again; %s", problem)
	}
}

// watchPods watches the cluster's pods, starting from a current list. It returns the function that reports whether that list has
// reached the cache.
func (e *extender) watchPods(ctx context.Context, api kubernetes.Interface) (toolscache.InformerSynced, error) {
	informer := coreinformers.NewFilteredPodInformer(api, metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) {
		options.FieldSelector = unfinished
		if options.ResourceVersion == "0" { // "0" would accept a list of any age.
			options.ResourceVersion = ""
		}
	})
	if err := informer.SetTransform(func(object any) (any, error) {
		if pod, ok := object.(*corev1.Pod); ok {
			return cache.ReadPod(pod), nil
		}
		return object, nil
	}); err != nil {
		return nil, err
	}
	registration, err := informer.AddEventHandler(onChange(e.podChanged))
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	return registration.HasSynced, nil
}

func (e *extender) podChanged(before, after *cache.Pod) {
	// After a broken watch, a pod that was replaced under its name arrives as an update.
	if before != nil && (after == nil || after.UID != before.UID) {
		e.cache.RemovePod(before.UID)
		e.waitlist.remove(before.UID)
	}
	if after == nil {
		return
	}
	e.waitlist.see(after, e.clock.Now())
	if e.cache.SetPod(after) {
		for _, about := range []*corev1.ObjectReference{after.Reference(), nodeReference(after.Node)} {
			e.event(about, corev1.EventTypeWarning, reasonBrokenAllocation,
				"Node %s takes no GPU pod until pod %s/%s is deleted, since the GPUs that it holds are unknown: %v", after.Node, after.Namespace, after.Name, after.AllocationErr)
		}
	}
}
