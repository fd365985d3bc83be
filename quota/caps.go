package quota

import (
	"strconv"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// capKind is one of the ten things that a quota can cap.
type capKind struct {
	name string
	// allowed reads the cap, and reports whether the quota has it.
	allowed func(*v1alpha1.GPUResourceQuotaSpec) (int64, bool)
	// asked reads what a pod costs against it.
	asked func(Cost) int64
	// used reads what other pods cost against it. It is nil for a single cap.
	used func(Usage) int64
	// describe and abbreviate give a value for a message and for a table.
	describe, abbreviate func(int64) string
}

// The five total caps, in the order of the status fields that report on them.
const (
	requestsTFlops = iota
	requestsVRAM
	limitsTFlops
	limitsVRAM
	workers
)

var totalCaps = [...]capKind{
	requestsTFlops: totalCap(gpu.TFlops, requestSide),
	requestsVRAM:   totalCap(gpu.VRAM, requestSide),
	limitsTFlops:   totalCap(gpu.TFlops, limitSide),
	limitsVRAM:     totalCap(gpu.VRAM, limitSide),
	workers: {
		name:     "total.max.workers.limit",
		allowed:  func(spec *v1alpha1.GPUResourceQuotaSpec) (int64, bool) { return number(spec.Total.MaxWorkers) },
		asked:    func(c Cost) int64 { return c.Total.Workers },
		used:     func(u Usage) int64 { return u.Workers },
		describe: formatCount, abbreviate: formatCount,
	},
}

var singleCaps = [...]capKind{
	singleCap(gpu.TFlops, requestSide),
	singleCap(gpu.VRAM, requestSide),
	singleCap(gpu.TFlops, limitSide),
	singleCap(gpu.VRAM, limitSide),
	{
		name:     "single.max.gpuCount.limit",
		allowed:  func(spec *v1alpha1.GPUResourceQuotaSpec) (int64, bool) { return number(spec.Single.MaxGPUCount) },
		asked:    func(c Cost) int64 { return c.GPUs },
		describe: formatCount,
	},
}

// side is requests or limits.
type side string

const (
	requestSide side = "request"
	limitSide   side = "limit"
)

func pick[T any](s side, requests, limits T) T {
	if s == requestSide {
		return requests
	}
	return limits
}

func totalCap(d gpu.Dimension, s side) capKind {
	used := func(u Usage) int64 { return pick(s, u.Requests, u.Limits)[d] }
	return capKind{
		name: "total.max." + d.String() + "." + string(s),
		allowed: func(spec *v1alpha1.GPUResourceQuotaSpec) (int64, bool) {
			return amount(d, pick(s, spec.Total.Requests, spec.Total.Limits))
		},
		asked:    func(c Cost) int64 { return used(c.Total) },
		used:     used,
		describe: d.Describe, abbreviate: d.Abbreviate,
	}
}

func singleCap(d gpu.Dimension, s side) capKind {
	return capKind{
		name: "single.max." + d.String() + "." + string(s),
		allowed: func(spec *v1alpha1.GPUResourceQuotaSpec) (int64, bool) {
			return amount(d, pick(s, spec.Single.MaxRequests, spec.Single.MaxLimits))
		},
		asked:    func(c Cost) int64 { return pick(s, c.PerGPU.Requests, c.PerGPU.Limits)[d] },
		describe: d.Describe,
	}
}

func amount(d gpu.Dimension, r v1alpha1.Resources) (int64, bool) {
	if q := d.Of(r); q != nil {
		return d.Value(*q), true
	}
	return 0, false
}

func number(n *int32) (int64, bool) {
	if n != nil {
		return max(int64(*n), 0), true
	}
	return 0, false
}

func formatCount(n int64) string { return strconv.FormatInt(n, 10) }
