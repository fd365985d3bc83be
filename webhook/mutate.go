package webhook

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
)

func (h *handlers) mutatePod(ctx context.Context, request admission.Request) admission.Response {
	return patchPod(request, func(pod *corev1.Pod) ([]string, error) { return h.rewrite(ctx, pod) })
}

// rewrite adds a new pod's priced claims and routes it, and returns warnings for its creator. A second pass changes nothing.
func (h *handlers) rewrite(ctx context.Context, pod *corev1.Pod) ([]string, error) {
	if err := checkAnnotationCount(pod); err != nil {
		return nil, err
	}
	// These are output only, and come with a pod that was copied or restored. The claims go too, once they have told whether it was resized.
	delete(pod.Annotations, v1alpha1.AnnotationAllocation)
	delete(pod.Annotations, v1alpha1.AnnotationRetry)

	terms, err := h.quotas.Terms(ctx, pod.Namespace)
	if err != nil {
		return nil, unavailable(err)
	}
	namespace, err := h.namespace(ctx, pod.Namespace)
	if err != nil {
		return nil, unavailable(fmt.Errorf("reading the namespace: %w", err))
	}
	route := func() (routing.Decision, error) { return h.options.Route(pod, namespace.Labels, h.dialects(terms)) }
	asked, err := route()
	if err != nil || len(asked.GPURequests) == 0 {
		delete(pod.Annotations, v1alpha1.AnnotationClaims)
		return asked.Warnings, err
	}
	inventory, err := h.inventory(ctx)
	if err != nil {
		return nil, unavailable(err)
	}

	named := pod.Spec.NodeName
	var warnings []string
	if asked.CountOnly {
		warnings = h.leaveAlone(pod, terms.Headroom != nil, inventory)
	} else if warnings, err = manage(pod); err != nil {
		return nil, err
	}
	warnings = append(warnings, gate(pod, terms.Queue != nil)...)
	if asked.CountOnly && pod.Spec.NodeName != named { // What a peer's share costs depends on whether a scheduler sees it.
		if asked, err = route(); err != nil {
			return nil, err
		}
	}

	if asked.CountOnly && metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationClaims) {
		inventory.Unpin(pod, asked.GPURequests)
	}

	headroom := terms.Headroom
	if workload.Gated(pod) {
		headroom = terms.Queue
	}
	quote, err := inventory.Price(pod, asked.RequestSet(), headroom)
	if err != nil {
		return nil, err
	}
	if quote.Pin != nil {
		if err := quote.Pin.Apply(&pod.Spec); err != nil {
			return nil, err
		}
	}
	if err := store(pod, quote.Set); err != nil {
		return nil, err
	}
	for key, text := range asked.Annotations {
		if !metav1.HasAnnotation(pod.ObjectMeta, key) {
			pod.Annotations[key] = text
		}
	}
	switch {
	case !asked.CountOnly:
		warnings = append(warnings, crampedLimits(quote.Set.GPURequests)...)
	case !asked.PeerShare:
		warnings = append(warnings, unplacedWishes(asked.GPURequests)...)
	}
	return slices.Concat(asked.Warnings, warnings, quote.Warnings), nil
}

// leaveAlone prepares a count-only pod, and returns warnings. Unless a quota is enforced it changes nothing.
func (h *handlers) leaveAlone(pod *corev1.Pod, enforced bool, inventory *pricing.Inventory) []string {
	if !enforced {
		return nil
	}
	warnings := dropVisibleDevices(pod, h.options.Dialects)
	if raiseZeroGrace(&pod.Spec) {
		warnings = append(warnings, "spec.terminationGracePeriodSeconds became 1, since with 0 the pod would be gone, and uncharged, while a hook or a probe keeps its containers running")
	}
	if name := pod.Spec.NodeName; name != "" && !inventory.HasNode(name) && !routing.IsMirror(pod) {
		warnings = append(warnings, unpin(&pod.Spec, "no such node exists yet, and it may turn out to have a more expensive GPU than the pod has paid for")...)
	}
	return warnings
}

// raiseZeroGrace keeps every deletion of a pod that can hold up its kubelet from being a forced one. It reports whether it changed the pod.
func raiseZeroGrace(spec *corev1.PodSpec) bool {
	if grace := spec.TerminationGracePeriodSeconds; grace == nil || *grace != 0 || !workload.HoldsUpKubelet(spec) {
		return false
	}
	spec.TerminationGracePeriodSeconds = new(int64(1))
	return true
}

// store gives a pod its priced claims.
func store(pod *corev1.Pod, set workload.RequestSet) error {
	encoded, err := set.Encode()
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationClaims, encoded)
	return err
}

// dialects returns the options for reading a pod under these terms.
func (h *handlers) dialects(terms quota.Terms) dialect.Options {
	options := h.options.Dialects
	options.DefaultRequests, options.DefaultLimits = terms.DefaultRequests, terms.DefaultLimits
	return options
}

// contextVRAM is what PyTorch's CUDA context took of a cap on an H100, before its first tensor.
const contextVRAM = 768 * gpu.MiB

// crampedLimits warns of the first priced claim whose VRAM limit a CUDA context would fill, on the best card that it may get.
func crampedLimits(gpuRequests []workload.GPURequest) []string {
	for i := range gpuRequests {
		if limit := gpuRequests[i].Price.Limits[gpu.VRAM]; limit < contextVRAM {
			return []string{fmt.Sprintf("container %.64q has a VRAM limit of %s, and each process's CUDA context takes up to about %s of it, so CUDA may fail to start; raise the limit to 1Gi or more",
				gpuRequests[i].Containers[0], gpu.VRAM.Describe(limit), gpu.VRAM.Describe(contextVRAM))}
		}
	}
	return nil
}

// unplacedWishes warns of what a count-only pod asks for that only Quotient's own placement could grant.
func unplacedWishes(gpuRequests []workload.GPURequest) []string {
	if !slices.ContainsFunc(gpuRequests, func(c workload.GPURequest) bool {
		return c.NUMA != workload.NUMAPrefer || c.RDMA || c.Placement != workload.PlacementPack || len(c.UUIDs)+len(c.ExcludedUUIDs) > 0
	}) {
		return nil
	}
	return []string{"Quotient only counts this pod and leaves it to its own scheduler, so it does not act on its NUMA, RDMA, placement or GPU UUID keys"}
}
