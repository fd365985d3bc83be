package dialect

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// ParsePeerShare reads a new pod that is left to HAMi, TensorFusion, KAI or Volcano. It reports false for a pod that asks
// none of them for a share, or that names a resource which only Quotient can serve.
//
// The GPU requests describe what that system or a device plugin will allocate, so Quotient's own annotations and the quota's defaults have no
// effect. If a key cannot be read, it is up to the peer to deny the pod: here it is charged for whole GPUs, with a warning.
func ParsePeerShare(pod *corev1.Pod, opts Options) (Result, bool, error) {
	if err := checkSize(pod); err != nil {
		return Result{}, false, err
	}
	r := readForPeer(pod, opts)
	if r == nil {
		return Result{}, false, nil
	}
	if pod.Spec.NodeName != "" {
		// No scheduler checks such a pod, and the kubelet ignores the resources that its node lacks.
		for _, d := range r.drafts {
			d.needsHAMi = false
		}
	}
	r.refusal = nil
	r.checkSpelling()
	if r.refusal != nil {
		return Result{}, false, r.refusal
	}
	gpuRequests := r.resolveLeftAlone()
	if r.err != nil && (len(gpuRequests) > workload.MaxGPURequests || slices.ContainsFunc(gpuRequests, func(req workload.GPURequest) bool { return req.Count == workload.MaxCount })) {
		return Result{}, false, r.err // It may ask for more than can be charged.
	}

	result := Result{GPURequests: gpuRequests}
	if r.err != nil {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the pod is charged for whole GPUs, since %v", r.err))
	}
	if r.wholeCards {
		result.Warnings = append(result.Warnings, "a device plugin would serve "+workload.ResourceGPU+" with whole cards, so the pod is charged for those and not for its share")
	}
	// A pod with a claims annotation has been through admission before, which may have added those annotations.
	if _, seen := pod.Annotations[v1alpha1.AnnotationClaims]; !seen && r.hasAny(slices.Concat(ownKeys.Asking, ownKeys.Modifying)) {
		result.Warnings = append(result.Warnings, "the pod is left to the system that it was written for, so its quotient.dev/ annotations have no effect; set spec.schedulerName to quotient to use them")
	}
	return result, true, nil
}

// readForPeer reads a pod without Quotient's own dialect and defaults. It returns nil unless the pod is a peer's share.
func readForPeer(pod *corev1.Pod, opts Options) *reader {
	if slices.ContainsFunc(workload.Containers(&pod.Spec), func(c *corev1.Container) bool {
		return slices.ContainsFunc(resourceKeys[:], func(key string) bool { _, ok := resource(c, key); return ok })
	}) {
		return nil
	}
	r := newReader(pod, Options{Disabled: append(slices.Clone(opts.Disabled), Quotient), MemoryFactor: opts.MemoryFactor, WholeGPUResources: opts.WholeGPUResources})
	r.forPeer = true
	r.read()
	if len(r.drafts) == 0 || !r.annotationsAsk && !slices.ContainsFunc(r.drafts, func(d *draft) bool { return d.virtual }) {
		return nil
	}
	return r
}

// resolveLeftAlone returns the GPU requests of a pod that Quotient does not place. A device plugin reads only its own resource, so it hands out
// whole cards whatever else the pod says, unless one of HAMi's resources keeps the pod off the nodes of a plain plugin.
func (r *reader) resolveLeftAlone() []workload.GPURequest {
	var gpuRequests []workload.GPURequest
	for _, d := range r.drafts {
		if d.resource == workload.ResourceGPU && !d.needsHAMi {
			r.wholeCards = r.wholeCards || d.vgpu || r.annotationsAsk
			if d.virtual {
				d.count.value = d.largestCount
			}
			d.virtual, d.vgpu = false, false
			d.requests, d.limits = [2]field[gpu.Size]{}, [2]field[gpu.Size]{}
		}
		gpuRequests = append(gpuRequests, r.resolve(d))
	}
	if r.err != nil {
		return r.resolveAllUnreadable()
	}
	return gpuRequests
}

// pluginShare is a share that another system's device plugin allocates.
type pluginShare struct {
	// named is one of the resources that ask for it.
	named value
	count int
	// tflops is zero if the container names none.
	tflops, vram gpu.Size
}

// addPluginShare adds a GPU request for the share. Without TFlops of its own it reserves the same part of them as of the VRAM, and caps none.
func (r *reader) addPluginShare(c *corev1.Container, share pluginShare, from Name) {
	d := r.newDraft(c.Name)
	d.askedBy(from)
	d.resource = share.named.key
	d.setCount(r, share.count, share.named)
	d.setBoth(r, gpu.VRAM, share.vram, share.named)
	if share.tflops.IsZero() {
		d.requests[gpu.TFlops].set(r, sameShareAs(share.vram), share.named)
		d.limits[gpu.TFlops].set(r, gpu.Whole, share.named)
		return
	}
	d.setBoth(r, gpu.TFlops, share.tflops, share.named)
}
