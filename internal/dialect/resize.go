package dialect

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// AmountKeys lists the four annotations by which a pod is resized.
func AmountKeys() []string { return slices.Concat(requestKeys[:], limitKeys[:]) }

// Resized reports whether an update changes any of them.
func Resized(old, pod *corev1.Pod) bool {
	return slices.ContainsFunc(AmountKeys(), func(key string) bool { return changed(old, pod, key) })
}

func changed(old, pod *corev1.Pod, key string) bool {
	before, had := old.Annotations[key]
	after, has := pod.Annotations[key]
	return had != has || before != after
}

// Resize returns a pod's only GPU request with the amounts that an update changes, whatever its other keys say. It keeps the price.
// cards holds the models that a bound pod is on, and is nil for any other pod. A bound pod's limits cannot change.
// The error is the reason to deny the update.
func Resize(old, pod *corev1.Pod, before workload.GPURequest, cards []gpu.Model) (workload.GPURequest, error) {
	r := &reader{pod: pod, seen: map[string]bool{}}
	req := before
	// read stores an amount in size if the update changes its annotation, and reports whether it did.
	read := func(key string, dim gpu.Dimension, size *gpu.Size) (value, bool) {
		v, present := r.annotation(key)
		if !changed(old, pod, key) || r.err != nil {
			return v, false
		}
		if !present {
			r.err = fmt.Errorf("annotation %s cannot be removed from a pod that exists; set it to what the pod should have, such as %s", key, examples[dim])
			return v, false
		}
		*size = r.size(v, dim)
		return v, true
	}
	for _, dim := range gpu.Dimensions {
		follows := req.Limits[dim].Kind == gpu.Proportional || req.Limits[dim].Kind == gpu.AtLeast
		if follows && cards != nil {
			req.Limits[dim] = gpu.Size{Value: max(mostOn(cards, &before).Limits[dim], 1)}
		}
		_, requestChanged := read(requestKeys[dim], dim, &req.Requests[dim])
		if requestChanged && req.Limits[dim].Kind == gpu.Proportional && !req.Requests[dim].IsZero() {
			req.Limits[dim] = req.Requests[dim] // A limit that the pod never set follows the request.
		}
		v, limitChanged := read(limitKeys[dim], dim, &req.Limits[dim])
		differsOn := func(m gpu.Model) bool { return req.Limits.On(m, req.Requests)[dim] != before.On(m).Limits[dim] }
		switch {
		case limitChanged && req.Limits[dim].IsZero():
			r.fail(v, "would let the container do no work", examples[dim]+` or "100%"`)
		case limitChanged && r.err == nil && slices.ContainsFunc(cards, differsOn):
			r.err = fmt.Errorf("%s cannot change once the pod is bound, since MPS fixes a limit when the container starts; it stays %s, so change only the request, or create a new pod",
				limitKeys[dim], dim.Describe(mostOn(cards, &before).Limits[dim]))
		}
	}
	if r.err != nil {
		return workload.GPURequest{}, r.err
	}
	if req.Requests != wholeCard || req.Limits != wholeCard {
		req.Resource = ""
	}
	return req, checkResized(&req, cards)
}

// mostOn returns the most that a GPU request costs on any of the cards.
func mostOn(cards []gpu.Model, req *workload.GPURequest) (most workload.Price) {
	for _, m := range cards {
		most = most.Max(req.On(m))
	}
	return most
}

func checkResized(req *workload.GPURequest, cards []gpu.Model) error {
	if req.Requests[gpu.TFlops].Value == 0 && req.Requests[gpu.VRAM].Value == 0 {
		return fmt.Errorf("the pod would request neither TFlops nor VRAM; keep some, such as %s: %s, or delete the pod", requestKeys[gpu.VRAM], examples[gpu.VRAM])
	}
	remedy := "raise the limit in the same update, or ask for less"
	if cards != nil {
		remedy = "the limit of a bound pod is fixed, so ask for less, or create a new pod with a higher limit"
	}
	for _, dim := range gpu.Dimensions {
		request, limit := req.Requests[dim], req.Limits[dim]
		if request.Kind == limit.Kind && request.Value > limit.Value || slices.ContainsFunc(cards, func(m gpu.Model) bool {
			d, above := req.AboveLimitOn(m)
			return above && d == dim
		}) {
			return fmt.Errorf("%s %s is above its limit, %s; %s", requestKeys[dim], quote(dim.FormatSize(request)), quote(dim.FormatSize(limit)), remedy)
		}
	}
	if i := slices.IndexFunc(cards, func(m gpu.Model) bool { return !req.FitsOn(m) }); i >= 0 {
		return fmt.Errorf("the pod would request more than its whole card, which is a %s; ask for less", cards[i])
	}
	return nil
}
