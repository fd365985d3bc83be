package convert

import (
	"math"

	"quotient.dev/quotient/internal/gpu"
)

var examples = [...]string{gpu.TFlops: `"500"`, gpu.VRAM: "80Gi"}

func (r *result) fromTensorFusion(q *quota, root field) {
	spec := root.at("spec").only("total", "single")
	total := spec.at("total").only("requests", "limits", "maxWorkers", "alertThresholdPercent")
	single := spec.at("single").only("maxRequests", "maxLimits", "defaultRequests", "defaultLimits", "maxGPUCount")
	t, s := &q.Spec.Total, &q.Spec.Single
	t.Requests = q.amounts(total.at("requests"), maxTotal, "")
	t.Limits = q.amounts(total.at("limits"), maxTotal, "")
	t.MaxWorkers = total.at("maxWorkers").optional(math.MaxInt32, "20")
	t.AlertThresholdPercent = total.at("alertThresholdPercent").optional(100, "95")
	const noCap, noDefault = "TensorFusion reads it as no cap, and Quotient would forbid", "it means no default"
	s.MaxRequests = q.amounts(single.at("maxRequests"), maxTotal, noCap)
	s.MaxLimits = q.amounts(single.at("maxLimits"), maxTotal, noCap)
	s.DefaultRequests = q.amounts(single.at("defaultRequests"), gpu.MaxPerGPU, noDefault)
	s.DefaultLimits = q.amounts(single.at("defaultLimits"), gpu.MaxPerGPU, noDefault)
	s.MaxGPUCount = single.at("maxGPUCount").optional(math.MaxInt32, "2")

	for _, d := range gpu.Dimensions {
		// Quotient refuses a quota whose amounts contradict each other.
		lower := func(lowPath string, low caps, highPath string, high caps) bool {
			if low[d] == nil || high[d] == nil || *high[d] == 0 || *low[d] <= *high[d] {
				return false
			}
			q.note("%s.%s is lowered from %s to %s, since it must not be above %s.", lowPath, d, d.Format(*low[d]), d.Format(*high[d]), highPath)
			*low[d] = *high[d]
			return true
		}
		if lower("total.requests", t.Requests, "total.limits", t.Limits) {
			q.note("TensorFusion skipped this whole quota for that. Now it is enforced.")
		}
		lower("single.maxRequests", s.MaxRequests, "single.maxLimits", s.MaxLimits)
		lower("single.defaultLimits", s.DefaultLimits, "single.maxLimits", s.MaxLimits)
		lower("single.defaultRequests", s.DefaultRequests, "single.maxRequests", s.MaxRequests)
		lower("single.defaultRequests", s.DefaultRequests, "single.defaultLimits", s.DefaultLimits)
		lower("single.defaultRequests", s.DefaultRequests, "single.maxLimits", s.MaxLimits)
		if t.Limits[d] != nil && *t.Limits[d] == 0 {
			q.note("total.limits.%s: 0 now forbids every GPU pod. TensorFusion let through those without that limit; remove it if that was meant.", d)
		}
	}

	if t.Limits != (caps{}) || s.MaxLimits != (caps{}) {
		q.note("A pod without a limit passed the caps on limits. Now its limit is single.defaultLimits, or else the whole card.")
	}
	if s.DefaultRequests != (caps{}) {
		q.note("A pod that gives only a limit got single.defaultRequests as its request. Now it requests its limit.")
	}
	r.noteOnce("Unlike in TensorFusion, a pod over its quota is denied instead of left Pending. A pod that asks in percent or for " +
		"whole GPUs pays for that share of its card. The alert is the condition AlertThresholdReached, and leaves Ready true.")
	for _, c := range []caps{t.Requests, t.Limits, s.MaxRequests, s.MaxLimits, s.DefaultRequests, s.DefaultLimits} {
		if c[gpu.TFlops] != nil {
			r.noteOnce("TensorFusion rates some cards differently (an A10G at 125 TFlops, against 70 here), so the same TFlops can be another share.")
		}
	}
}

// amounts reads TensorFusion's tflops, vram and compute. If whyNoZero is set, an amount of 0 is left out with that explanation.
func (q *quota) amounts(f field, most gpu.Amounts, whyNoZero string) (c caps) {
	if compute := f.only("tflops", "vram", "compute").at("compute"); compute.present() {
		q.note("Left out %s: %.40s, which TensorFusion's quotas ignore.", compute.path, compute.text())
	}
	for _, d := range gpu.Dimensions {
		amount := f.at(d.String())
		if !amount.present() {
			continue
		}
		v := d.Value(amount.quantity(examples[d]))
		switch {
		case v > most[d]:
			amount.fail("is %q, which is above the largest allowed, %s; lower it or leave it out", amount.text(), d.Format(most[d]))
		case d == gpu.VRAM && v > 0 && v < gpu.MiB:
			amount.fail("is %q, which is under 1Mi (a number without a unit is bytes); a valid example is %s", amount.text(), examples[d])
		case v == 0 && whyNoZero != "":
			q.note("Left out %s: 0, since %s.", amount.path, whyNoZero)
		default:
			c[d] = &v
		}
	}
	return c
}
