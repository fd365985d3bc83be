package dialect

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

var wholeCard = gpu.Sizes{gpu.Whole, gpu.Whole}

func (r *reader) resolveAll() []workload.GPURequest {
	var gpuRequests []workload.GPURequest
	for _, d := range r.drafts {
		gpuRequests = append(gpuRequests, r.resolve(d))
	}
	return gpuRequests
}

func (r *reader) resolveAllUnreadable() []workload.GPURequest {
	var gpuRequests []workload.GPURequest
	for _, d := range r.drafts {
		gpuRequests = append(gpuRequests, r.resolveUnreadable(d))
	}
	return gpuRequests
}

// resolve turns a draft into a GPU request, with defaults for the fields that the pod does not set.
func (r *reader) resolve(d *draft) workload.GPURequest {
	req := workload.GPURequest{
		Containers:     d.containers,
		Dialect:        string(cmp.Or(d.peer, Quotient)),
		Count:          d.count.or(1),
		Models:         d.models.value,
		ExcludedModels: d.excludedModels.value,
		UUIDs:          d.uuids.value,
		ExcludedUUIDs:  d.excludedUUIDs.value,
		NUMA:           d.numa.or(workload.NUMAPrefer),
		RDMA:           d.rdma.value,
		Placement:      d.placement.or(workload.PlacementPack),
		CardPlacement:  d.cardPlacement,
	}
	if d.resource == workload.ResourceGPU && !d.vgpu && d.asksOnlyWhole() {
		req.Requests, req.Limits = wholeCard, wholeCard
	} else {
		req.Requests = r.resolveRequests(d)
		req.Limits = r.resolveLimits(d, req.Requests)
	}
	if d.isPartition() || d.resource != "" && !d.virtual && req.Requests == wholeCard && req.Limits == wholeCard {
		req.Resource, req.Dialect = d.resource, string(cmp.Or(d.peer, Kubernetes))
	}
	if req.Requests[gpu.TFlops].IsZero() && req.Requests[gpu.VRAM].IsZero() && r.err == nil {
		r.err = fmt.Errorf("container %s requests neither TFlops nor VRAM; ask for some, for example with the annotation %s: %s",
			quote(d.containers[0]), v1alpha1.AnnotationVRAMRequest, examples[gpu.VRAM])
	}
	return req
}

// resolveUnreadable returns the most that a draft can hold when the pod's keys cannot be trusted: whole cards of any model.
// What a device plugin allocates is still known, since the plugin reads only its own resource.
func (r *reader) resolveUnreadable(d *draft) workload.GPURequest {
	plain := draft{containers: d.containers, peer: d.peer, resource: d.resource, virtual: d.virtual, count: d.count}
	if d.resource == "" || d.virtual {
		plain.count = field[int]{value: max(d.largestCount, 1), isSet: true}
	}
	if d.isPartition() {
		plain.requests, plain.limits = d.requests, d.limits
	} else {
		plain.setWhole(r, value{})
	}
	return r.resolve(&plain)
}

// asksOnlyWhole reports whether every amount that the pod gives is 100%.
func (d *draft) asksOnlyWhole() bool {
	for _, dim := range gpu.Dimensions {
		if d.requests[dim].or(gpu.Whole) != gpu.Whole || d.limits[dim].or(gpu.Whole) != gpu.Whole {
			return false
		}
	}
	return true
}

// defaultOf returns the peer's or the quota's default, whichever takes precedence, or nil.
func (d *draft) defaultOf(dim gpu.Dimension, peer [2]*gpu.Size, quota v1alpha1.Resources) *gpu.Size {
	if q := dim.Of(quota); q != nil && (d.quotaFirst || peer[dim] == nil) {
		return &gpu.Size{Value: min(dim.Value(*q), gpu.MaxPerGPU[dim])}
	}
	return peer[dim]
}

// resolveRequests returns the requested amounts. For each dimension it takes the first of these that exists: the request, the limit,
// a default, the same share of the card as in the other dimension, and the whole card.
func (r *reader) resolveRequests(d *draft) gpu.Sizes {
	var known [2]*gpu.Size
	for _, dim := range gpu.Dimensions {
		switch {
		case d.requests[dim].isSet:
			known[dim] = &d.requests[dim].value
		case d.limits[dim].isSet:
			known[dim] = &d.limits[dim].value
		default:
			known[dim] = d.defaultOf(dim, d.peerRequests, r.opts.DefaultRequests)
		}
	}
	requests := wholeCard
	for _, dim := range gpu.Dimensions {
		other := known[dim.Other()]
		switch {
		case known[dim] != nil:
			requests[dim] = *known[dim]
		case other != nil:
			requests[dim] = sameShareAs(*other)
		}
	}
	return requests
}

// sameShareAs returns the size that takes as much of a card as s does in the other dimension.
func sameShareAs(s gpu.Size) gpu.Size {
	if s.Kind == gpu.Share || s.IsZero() {
		return s
	}
	return gpu.Size{Kind: gpu.Proportional}
}

// resolveLimits returns the limits. For each dimension it takes the first of these that exists: the limit, a default (raised to the
// request if that is larger), and the request.
func (r *reader) resolveLimits(d *draft, requests gpu.Sizes) gpu.Sizes {
	limits := requests
	for _, dim := range gpu.Dimensions {
		request, given := requests[dim], d.limits[dim]
		fallback := d.defaultOf(dim, d.peerLimits, r.opts.DefaultLimits)
		switch {
		case given.isSet:
			limits[dim] = given.value
			if request.Kind == given.value.Kind && request.Value > given.value.Value && r.err == nil {
				r.err = fmt.Errorf("%s is above its limit, %s; lower the request or raise the limit, for example to %s",
					d.requests[dim].from, given.from, quote(dim.FormatSize(request)))
			}
		case fallback == nil, d.vgpu && request == gpu.Whole: // The limit is the request.
		case fallback.Kind == gpu.Share || request.IsZero():
			limits[dim] = *fallback
		case request.Kind == gpu.Absolute:
			limits[dim].Value = max(request.Value, fallback.Value)
		default:
			limits[dim] = gpu.Size{Kind: gpu.AtLeast, Value: fallback.Value}
		}
		if limits[dim].IsZero() {
			limits[dim] = gpu.Whole
		}
	}
	return limits
}

// canRestate reports whether the pod has one GPU request, and added annotations would apply to nothing else. They would
// contradict a draft that "nvidia.com/gpu: 0" has switched off.
func (r *reader) canRestate() bool {
	if len(r.drafts) != 1 {
		return false
	}
	_, listed := r.peek(v1alpha1.AnnotationContainers)
	return !slices.ContainsFunc(r.switchedOff, func(off *draft) bool {
		return listed && slices.Contains(r.targets, off) || off.containers[0] == r.drafts[0].containers[0]
	})
}

// annotationsFor expresses a GPU request in Quotient's keys. It leaves out what they cannot express, or would read back differently.
func annotationsFor(d *draft, req *workload.GPURequest) map[string]string {
	out := map[string]string{
		v1alpha1.AnnotationGPUCount:   strconv.Itoa(req.Count),
		v1alpha1.AnnotationContainers: strings.Join(req.Containers, ","),
	}
	if req.Resource == workload.ResourceSharedGPU {
		return out // The node decides which share of the card that is.
	}
	for _, dim := range gpu.Dimensions {
		request, limit := req.Requests[dim], req.Limits[dim]
		if writable(dim, request) {
			out[requestKeys[dim]] = dim.FormatSize(request)
		}
		// A limit without a request would become the request.
		if writable(dim, limit) && (writable(dim, request) || d.requests[dim].isSet) {
			out[limitKeys[dim]] = dim.FormatSize(limit)
		}
	}
	return out
}

func writable(dim gpu.Dimension, s gpu.Size) bool {
	if dim == gpu.VRAM {
		return s.Kind == gpu.Share && s.Value > 0 || s.Kind == gpu.Absolute && s.Value >= gpu.MiB
	}
	return s.Kind == gpu.Share || s.Kind == gpu.Absolute
}
