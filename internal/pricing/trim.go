package pricing

import (
	"maps"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/intern"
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
	for name := range devices {
		if pluginServes(a, name) != pluginServes(b, name) {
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
	trimmed.Status = Hardware(&n.Status)
	trimmed.Status.Pods = make([]v1alpha1.PodUse, len(n.Status.Pods))
	for i := range trimmed.Status.GPUs {
		trimmed.Status.GPUs[i].Message = ""
	}
	if ready := meta.FindStatusCondition(n.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		trimmed.Status.Conditions = []metav1.Condition{{Type: ready.Type, Status: ready.Status}}
	}
	for i, pod := range n.Status.Pods {
		trimmed.Status.Pods[i] = v1alpha1.PodUse{UID: pod.UID, Namespace: sharedText(pod.Namespace), IdleSince: pod.IdleSince}
		trimmed.Status.Pods[i].Measured = v1alpha1.Measurement{TFlops: sharedAmount(pod.Measured.TFlops), VRAM: sharedAmount(pod.Measured.VRAM)}
	}
	return trimmed, nil
}

// measuredAmounts is by the text of each. Agents measure in coarse steps, so many pods have the same.
var measuredAmounts intern.Table[string, resource.Quantity]

func sharedAmount(amount *resource.Quantity) *resource.Quantity {
	if amount == nil {
		return nil
	}
	return measuredAmounts.Share(amount.String(), amount)
}

// sharedText returns one copy for equal texts, of those that are read between two garbage collections.
func sharedText(text string) string { return unique.Make(text).Value() }

// Hardware returns a compact copy of what a status says of the node's hardware. It lacks all that changes with the node's pods,
// which is most of a busy GPUNode.
func Hardware(status *v1alpha1.GPUNodeStatus) v1alpha1.GPUNodeStatus {
	kept := v1alpha1.GPUNodeStatus{Observed: status.Observed, GPUs: slices.Clone(status.GPUs), NICs: status.NICs, Sockets: slices.Clone(status.Sockets)}
	for i := range kept.GPUs {
		card := &kept.GPUs[i]
		card.UUID, card.Model, card.Measured, card.NVLinkPeers = sharedText(card.UUID), sharedText(card.Model), nil, slices.Clone(card.NVLinkPeers)
		for j, peer := range card.NVLinkPeers {
			card.NVLinkPeers[j] = sharedText(peer)
		}
	}
	for i := range kept.Sockets {
		socket := &kept.Sockets[i]
		socket.NUMANodes = slices.Clone(socket.NUMANodes)
		for j, numa := range socket.NUMANodes {
			socket.NUMANodes[j] = v1alpha1.NUMANode{ID: numa.ID, Allocatable: numa.Allocatable}
		}
	}
	return kept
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
