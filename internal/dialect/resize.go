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

// Resize returns a pod's only claim with the amounts that an update changes, whatever its other keys say. The price stays.
// cards holds the models that a bound pod is on, whose limits are fixed. The error is the reason to deny the update.
func Resize(old, pod *corev1.Pod, before workload.GPURequest, cards []gpu.Model) (workload.GPURequest, error) {
	r, c := &reader{pod: pod, seen: map[string]bool{}}, before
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
		follows := c.Limits[dim].Kind == gpu.Proportional || c.Limits[dim].Kind == gpu.AtLeast
		if follows && cards != nil {
			c.Limits[dim] = gpu.Size{Value: max(mostOn(cards, &before).Limits[dim], 1)}
		}
		if _, set := read(requestKeys[dim], dim, &c.Requests[dim]); set && c.Limits[dim].Kind == gpu.Proportional && !c.Requests[dim].IsZero() {
			c.Limits[dim] = c.Requests[dim] // A limit that was left open is the request.
		}
		switch v, set := read(limitKeys[dim], dim, &c.Limits[dim]); {
		case set && c.Limits[dim].IsZero():
			r.fail(v, "would let the container do no work", examples[dim]+` or "100%"`)
		case set && r.err == nil && slices.ContainsFunc(cards, func(m gpu.Model) bool { return c.Limits.On(m, c.Requests)[dim] != before.On(m).Limits[dim] }):
			r.err = fmt.Errorf("%s cannot change once the pod is bound, since MPS fixes a limit when the container starts; it stays %s, so change only the request, or create a new pod",
				limitKeys[dim], dim.Describe(mostOn(cards, &before).Limits[dim]))
		}
	}
	if r.err != nil {
		return workload.GPURequest{}, r.err
	}
	if c.Requests != wholeCard || c.Limits != wholeCard {
		c.Resource = ""
	}
	return c, checkResized(&c, cards)
}

func mostOn(cards []gpu.Model, c *workload.GPURequest) (most workload.Price) {
	for _, m := range cards {
		most = most.Max(c.On(m))
	}
	return most
}

func checkResized(c *workload.GPURequest, cards []gpu.Model) error {
	if c.Requests[gpu.TFlops].Value == 0 && c.Requests[gpu.VRAM].Value == 0 {
		return fmt.Errorf("the pod would request neither TFlops nor VRAM; keep some, such as %s: %s, or delete the pod", requestKeys[gpu.VRAM], examples[gpu.VRAM])
	}
	remedy := "raise the limit in the same update, or ask for less"
	if cards != nil {
		remedy = "the limit of a bound pod is fixed, so ask for less, or create a new pod with a higher limit"
	}
	for _, dim := range gpu.Dimensions {
		request, limit := c.Requests[dim], c.Limits[dim]
		if request.Kind == limit.Kind && request.Value > limit.Value || slices.ContainsFunc(cards, func(m gpu.Model) bool {
			d, above := c.AboveLimitOn(m)
			return above && d == dim
		}) {
			return fmt.Errorf("%s %s is above its limit, %s; %s", requestKeys[dim], quote(dim.FormatSize(request)), quote(dim.FormatSize(limit)), remedy)
		}
	}
	if i := slices.IndexFunc(cards, func(m gpu.Model) bool { return !c.FitsOn(m) }); i >= 0 {
		return fmt.Errorf("the pod would request more than its whole card, which is a %s; ask for less", cards[i])
	}
	return nil
}
