package pricing

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// leftToPeer reports whether another system picks the cards of a count-only pod, and reads its model lists by rules of its own.
func leftToPeer(pod *corev1.Pod, gpuRequests []workload.GPURequest) bool {
	return pod.Spec.SchedulerName == dialect.HAMiScheduler || slices.ContainsFunc(gpuRequests, func(req workload.GPURequest) bool { return req.Resource == "" })
}

// suits reports whether the model lists of a count-only pod allow a card. They allow one that has no name, unless they exclude gpu.UnknownModel.
// HAMi and Volcano match any substring of a name, so "A10" lets one of their pods onto an A10G.
func (s *search) suits(h *hardware) bool {
	name := h.card.Name
	partOfName := func(pattern string) bool { return strings.Contains(strings.ToUpper(name), strings.ToUpper(pattern)) }
	excludes := func(pattern string) bool { return gpu.Matches(pattern, name) }
	return !slices.ContainsFunc(s.gpuRequests, func(req workload.GPURequest) bool {
		if h.source == fromNoLabel {
			return slices.Contains(req.ExcludedModels, gpu.UnknownModel)
		}
		inPart := leftToPeer(s.pod, s.gpuRequests) && slices.ContainsFunc(req.Models, partOfName) && !slices.ContainsFunc(req.ExcludedModels, excludes)
		return !req.AllowsModel(name) && !inPart
	})
}

// remote reports whether a count-only pod uses only GPUs of other nodes. No affinity of its own can then say which card it gets.
func (s *search) remote() bool {
	return dialect.WantsRemoteGPUs(s.pod) &&
		!slices.ContainsFunc(s.gpuRequests, func(req workload.GPURequest) bool {
			return req.Resource != "" || req.Dialect != string(dialect.TensorFusion)
		})
}
