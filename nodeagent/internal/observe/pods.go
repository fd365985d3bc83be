// Package observe finds out, on a node whose GPUs the kubelet hands out, which container holds which card, and which uses a
// card that it was not given. It has no runtime to ask, so it goes by the node's pods and the kubelet's PodResources API.
package observe

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

// Container is a running container, as its pod's status has it.
type Container struct {
	Pod      checkpoint.Pod
	Name, ID string
	// Asks is true if the pod asks for a GPU for it, in any system's keys. Claims is true if it has a ResourceClaim, of whatever
	// device, and is an init container, of whose devices the kubelet says nothing.
	Asks, Claims bool
}

// ContainersOf returns a pod's running containers.
func ContainersOf(pod *corev1.Pod) []Container {
	requests := requestsOf(pod)
	var running []Container
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		_, id, _ := strings.Cut(status.ContainerID, "://")
		if status.State.Running == nil || id == "" {
			continue
		}
		running = append(running, Container{
			Pod: checkpoint.Pod{UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name}, Name: status.Name, ID: id,
			Asks: slices.ContainsFunc(requests, func(r workload.GPURequest) bool { return slices.Contains(r.Containers, status.Name) }),
			Claims: slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
				return c.Name == status.Name && len(c.Resources.Claims) > 0
			}),
		})
	}
	return running
}

// requestsOf returns the GPU requests that a pod is charged for.
func requestsOf(pod *corev1.Pod) []workload.GPURequest {
	if !dialect.MayAsk(pod) {
		return nil
	}
	parsed := workload.Parse(pod)
	if parsed.Admitted {
		return parsed.GPURequests
	}
	requests, _ := dialect.Existing(pod, dialect.Options{}, parsed.RequestsErr != nil) // Keys that cannot be read are charged as whole GPUs.
	return requests
}
