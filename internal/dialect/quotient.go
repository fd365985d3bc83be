package dialect

import (
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Quotient's own keys, by dimension.
var (
	requestKeys  = [...]string{gpu.TFlops: v1alpha1.AnnotationTFlopsRequest, gpu.VRAM: v1alpha1.AnnotationVRAMRequest}
	limitKeys    = [...]string{gpu.TFlops: v1alpha1.AnnotationTFlopsLimit, gpu.VRAM: v1alpha1.AnnotationVRAMLimit}
	resourceKeys = [...]string{gpu.TFlops: v1alpha1.ResourceTFlops, gpu.VRAM: v1alpha1.ResourceVRAM}
)

var ownKeys = Keys{
	Amounts:     resourceKeys[:],
	CancelledBy: workload.ResourceGPU,
	Asking: []string{
		v1alpha1.AnnotationVRAMRequest, v1alpha1.AnnotationVRAMLimit, v1alpha1.AnnotationTFlopsRequest, v1alpha1.AnnotationTFlopsLimit,
		v1alpha1.AnnotationGPUCount, v1alpha1.AnnotationGPUModel, v1alpha1.AnnotationGPUModelExclude, v1alpha1.AnnotationContainers,
	},
	Modifying: []string{v1alpha1.AnnotationNUMA, v1alpha1.AnnotationRDMA, v1alpha1.AnnotationPlacement},
}

// quotient reads Quotient's own keys.
var quotient = dialect{
	name: Quotient,
	keys: ownKeys,
	container: func(r *reader, c *corev1.Container) {
		for _, dim := range gpu.Dimensions {
			if v, ok := resource(c, resourceKeys[dim]); ok {
				d := r.draftOf(c)
				d.virtual = true
				d.setBoth(r, dim, r.size(v, dim), v)
			}
		}
	},
	scope: func(r *reader, s *scope) {
		s.asks = s.asks || r.hasAny(ownKeys.Asking)
		if v, ok := r.annotation(v1alpha1.AnnotationContainers); ok {
			s.list(r, v)
		}
	},
	inScope: readOwnAnnotations,
}

const modelsExample = `"H100, A100"`

func readOwnAnnotations(r *reader, d *draft) {
	for _, dim := range gpu.Dimensions {
		if v, ok := r.annotation(requestKeys[dim]); ok {
			r.setAmount(&d.requests[dim], r.size(v, dim), v)
		}
		if v, ok := r.annotation(limitKeys[dim]); ok {
			limit := r.size(v, dim)
			if limit.IsZero() {
				r.fail(v, "would let the container do no work", examples[dim]+` or "100%"`)
			}
			r.setAmount(&d.limits[dim], limit, v)
		}
	}
	if v, ok := r.annotation(v1alpha1.AnnotationGPUCount); ok {
		d.setCount(r, r.count(v, 1), v)
	}
	if v, ok := r.annotation(v1alpha1.AnnotationGPUModel); ok {
		d.models.set(r, r.nonEmptyList(v, modelsExample), v)
	}
	if v, ok := r.annotation(v1alpha1.AnnotationGPUModelExclude); ok {
		d.excludedModels.set(r, r.nonEmptyList(v, modelsExample), v)
	}
	if v, ok := r.annotation(v1alpha1.AnnotationNUMA); ok {
		d.numa.set(r, workload.NUMA(r.word(v, string(workload.NUMAPrefer), string(workload.NUMAStrict))), v)
	}
	if v, ok := r.annotation(v1alpha1.AnnotationRDMA); ok {
		d.rdma.set(r, r.boolean(v), v)
	}
	if v, ok := r.annotation(v1alpha1.AnnotationPlacement); ok {
		d.placement.set(r, workload.Placement(r.word(v, string(workload.PlacementPack), string(workload.PlacementSpread))), v)
	}
}

// setAmount records one of the four amount annotations. A resize changes only those, so in a resized pod they override the other keys.
func (r *reader) setAmount(amount *field[gpu.Size], size gpu.Size, v value) {
	if r.resized {
		amount.isSet = false
	}
	amount.set(r, size, v)
}

// size reads a quantity or a percentage.
func (r *reader) size(v value, dim gpu.Dimension) gpu.Size {
	s, err := dim.ParseSize(v.text)
	if err != nil {
		r.fail(v, err, examples[dim]+` or "25%"`)
		return gpu.Whole
	}
	r.checkVRAM(v, dim, s)
	return s
}
