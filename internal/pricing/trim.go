package pricing

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
)

// PricesAlike reports whether an update, such as a heartbeat or a new measurement, leaves the Inventory as it is.
func (c Config) PricesAlike(before, after any) bool {
	switch a := before.(type) {
	case *corev1.Node:
		b, ok := after.(*corev1.Node)
		return ok && maps.Equal(a.Labels, b.Labels) && equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) &&
			c.sameDevices(a, b)
	case *v1alpha1.GPUNode:
		b, ok := after.(*v1alpha1.GPUNode)
		return ok && slices.Equal(a.Spec.ExcludedGPUs, b.Spec.ExcludedGPUs) && a.Status.Observed == b.Status.Observed &&
			slices.EqualFunc(a.Status.GPUs, b.Status.GPUs, func(x, y v1alpha1.GPU) bool {
				return x.UUID == y.UUID && x.Model == y.Model && x.TFlops.Equal(y.TFlops) && x.VRAM.Equal(y.VRAM) && otherUse(&x) == otherUse(&y)
			})
	case *resourcev1.ResourceSlice:
		b, ok := after.(*resourcev1.ResourceSlice)
		return ok && equality.Semantic.DeepEqual(a.Spec, b.Spec)
	case *resourcev1.DeviceClass:
		b, ok := after.(*resourcev1.DeviceClass)
		return ok && equality.Semantic.DeepEqual(a.Spec, b.Spec)
	}
	return false
}

// sameDevices reports whether device plugins offer the same on both versions of a node, and leave the same resources to DRA.
func (c Config) sameDevices(a, b *corev1.Node) bool {
	devices := c.deviceCapacity(a)
	for resource := range devices {
		if pluginServes(a, resource) != pluginServes(b, resource) {
			return false
		}
	}
	return maps.Equal(devices, c.deviceCapacity(b))
}

// TrimNode is a cache transform that drops what neither pricing nor the scheduler reads, such as a node's list of images.
func TrimNode(object any) (any, error) {
	n, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion, Labels: n.Labels},
		Spec:       corev1.NodeSpec{Taints: n.Spec.Taints, Unschedulable: n.Spec.Unschedulable},
		Status:     corev1.NodeStatus{Capacity: n.Status.Capacity, Allocatable: n.Status.Allocatable},
	}, nil
}

// TrimGPUNode is a cache transform that keeps what pricing and placement read, and the measured use of each pod.
func TrimGPUNode(object any) (any, error) {
	n, ok := object.(*v1alpha1.GPUNode)
	if !ok {
		return object, nil
	}
	trimmed := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion}, Spec: n.Spec}
	trimmed.Status.GPUs, trimmed.Status.Pods = make([]v1alpha1.GPU, len(n.Status.GPUs)), make([]v1alpha1.PodUse, len(n.Status.Pods))
	for i, card := range n.Status.GPUs {
		card.Measured, card.Message = nil, ""
		trimmed.Status.GPUs[i] = card
	}
	trimmed.Status.Observed, trimmed.Status.Sockets, trimmed.Status.NICs = n.Status.Observed, n.Status.Sockets, n.Status.NICs
	if ready := meta.FindStatusCondition(n.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		trimmed.Status.Conditions = []metav1.Condition{{Type: ready.Type, Status: ready.Status}}
	}
	for i, pod := range n.Status.Pods {
		trimmed.Status.Pods[i] = v1alpha1.PodUse{UID: pod.UID, Namespace: pod.Namespace, Measured: pod.Measured, IdleSince: pod.IdleSince}
	}
	return trimmed, nil
}

// TrimPod returns a copy without what neither Charge nor the queue reads. Of a pod that asks for no GPU that is nearly all.
func TrimPod(pod *corev1.Pod, wholeGPUResources ...string) *corev1.Pod {
	trimmed := &corev1.Pod{}
	trimmed.Namespace, trimmed.Name, trimmed.UID, trimmed.ResourceVersion = pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion
	if !dialect.MayAsk(pod, wholeGPUResources...) {
		return trimmed
	}
	trimContainers := func(containers []corev1.Container) []corev1.Container {
		var out []corev1.Container
		for i := range containers {
			c := &containers[i]
			resources := corev1.ResourceRequirements{Limits: dialect.Resources(c), Requests: cpuAndMemory(c.Resources.Requests)}
			out = append(out, corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, Resources: resources})
		}
		return out
	}
	trimmed.Labels, trimmed.Annotations, trimmed.Status.Phase = pod.Labels, maps.Clone(pod.Annotations), pod.Status.Phase
	trimmed.CreationTimestamp, trimmed.DeletionTimestamp = pod.CreationTimestamp, pod.DeletionTimestamp
	delete(trimmed.Annotations, corev1.LastAppliedConfigAnnotation)
	trimmed.Spec = corev1.PodSpec{
		InitContainers: trimContainers(pod.Spec.InitContainers), Containers: trimContainers(pod.Spec.Containers),
		SchedulerName: pod.Spec.SchedulerName, SchedulingGates: pod.Spec.SchedulingGates, NodeName: pod.Spec.NodeName,
		NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
		Priority: pod.Spec.Priority, PreemptionPolicy: pod.Spec.PreemptionPolicy,
		TopologySpreadConstraints: pod.Spec.TopologySpreadConstraints, Overhead: cpuAndMemory(pod.Spec.Overhead),
	}
	if pod.Spec.Resources != nil {
		trimmed.Spec.Resources = &corev1.ResourceRequirements{Requests: cpuAndMemory(pod.Spec.Resources.Requests)}
	}
	return trimmed
}

func cpuAndMemory(list corev1.ResourceList) (kept corev1.ResourceList) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if amount, listed := list[name]; listed {
			if kept == nil {
				kept = corev1.ResourceList{}
			}
			kept[name] = amount
		}
	}
	return kept
}
