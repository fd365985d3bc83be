package cache

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/workload"
)

// The kubelet ignores an extended resource only if the Node's allocatable lacks it. If it is there, even as 0, the kubelet
// fails a pod that names it or has a device plugin serve it. kube-scheduler is told to ignore these names, so it cannot tell.
const reasonListed = "the pod names %s and the node lists it, so the kubelet would fail the pod or add a device; " +
	"remove the device plugin from managed nodes (the agent clears a leftover 0)"

func listedBy(node *corev1.Node) []corev1.ResourceName {
	var listed []corev1.ResourceName
	for _, name := range dialect.ManagedResources() {
		if _, ok := node.Status.Allocatable[corev1.ResourceName(name)]; ok {
			listed = append(listed, corev1.ResourceName(name))
		}
	}
	return listed
}

// namedBy skips an amount of 0, as the kubelet does. An extended resource always has a limit.
func namedBy(pod *corev1.Pod) map[corev1.ResourceName]string {
	named, containers := map[corev1.ResourceName]string{}, workload.Containers(&pod.Spec)
	for _, name := range dialect.ManagedResources() {
		for _, c := range containers {
			if q := c.Resources.Limits[corev1.ResourceName(name)]; !q.IsZero() {
				named[corev1.ResourceName(name)] = fmt.Sprintf(reasonListed, name)
			}
		}
	}
	return named
}

// servedByDRA returns a resource of Quotient's for which the kubelet would prepare a ResourceClaim, or "".
func servedByDRA(pod *corev1.Pod) string {
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		for _, mapping := range status.RequestMappings {
			if slices.Contains(dialect.ManagedResources(), mapping.ResourceName) {
				return mapping.ResourceName
			}
		}
	}
	return ""
}

// refusedFor returns the reason why r cannot go to a node that lists these resources, if there is one.
func (r *Request) refusedFor(listed []corev1.ResourceName) string {
	for _, name := range listed {
		if reason, ok := r.named[name]; ok {
			return reason
		}
	}
	return ""
}
