package budget

import (
	"slices"
	"strconv"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Cap is one thing that a quota can cap, by the name that it has in denials and metrics.
// Its amounts are in milli-TFlops, bytes, thousandths of a GPU or of a GPU-hour, or a plain number.
type Cap string

// The caps on one pod.
const (
	SingleTFlopsRequest Cap = "single.max.tflops.request"
	SingleVRAMRequest   Cap = "single.max.vram.request"
	SingleTFlopsLimit   Cap = "single.max.tflops.limit"
	SingleVRAMLimit     Cap = "single.max.vram.limit"
	SingleGPUCount      Cap = "single.max.gpuCount.limit"
)

// The caps on the sum of a namespace's pods.
const (
	TotalTFlopsRequest Cap = "total.max.tflops.request"
	TotalVRAMRequest   Cap = "total.max.vram.request"
	TotalTFlopsLimit   Cap = "total.max.tflops.limit"
	TotalVRAMLimit     Cap = "total.max.vram.limit"
	TotalWorkers       Cap = "total.max.workers.limit"
)

type spec = *v1alpha1.GPUResourceQuotaSpec

// definition says where a cap stands in a quota and what counts against it.
type definition struct {
	cap Cap
	// field is the path under the quota's spec.
	field string
	// resource is the name that a ResourceQuota would give a total cap. It is empty for a single cap.
	resource string
	// dimension is nil for a number of GPUs or pods.
	dimension *gpu.Dimension
	allowed   func(spec) (int64, bool)
	asked     func(workload.Cost) int64
}

var definitions = slices.Concat(
	amountCaps([...]Cap{SingleTFlopsRequest, SingleVRAMRequest}, "single.maxRequests.", "",
		func(s spec) v1alpha1.Resources { return s.Single.MaxRequests }, func(c workload.Cost) gpu.Amounts { return c.PerGPU.Requests }),
	amountCaps([...]Cap{SingleTFlopsLimit, SingleVRAMLimit}, "single.maxLimits.", "",
		func(s spec) v1alpha1.Resources { return s.Single.MaxLimits }, func(c workload.Cost) gpu.Amounts { return c.PerGPU.Limits }),
	[]definition{{
		cap: SingleGPUCount, field: "single.maxGPUCount",
		allowed: func(s spec) (int64, bool) { return number(s.Single.MaxGPUCount) }, asked: func(c workload.Cost) int64 { return c.GPUs },
	}},
	amountCaps([...]Cap{TotalTFlopsRequest, TotalVRAMRequest}, "total.requests.", "requests.",
		func(s spec) v1alpha1.Resources { return s.Total.Requests }, func(c workload.Cost) gpu.Amounts { return c.Total.Requests }),
	amountCaps([...]Cap{TotalTFlopsLimit, TotalVRAMLimit}, "total.limits.", "limits.",
		func(s spec) v1alpha1.Resources { return s.Total.Limits }, func(c workload.Cost) gpu.Amounts { return c.Total.Limits }),
	[]definition{{
		cap: TotalWorkers, field: "total.maxWorkers", resource: "workers",
		allowed: func(s spec) (int64, bool) { return number(s.Total.MaxWorkers) }, asked: func(c workload.Cost) int64 { return c.Total.Workers },
	}},
)

// amountCaps defines one cap for TFlops and one for VRAM.
func amountCaps(caps [len(gpu.Dimensions)]Cap, fieldPrefix, resourcePrefix string, of func(spec) v1alpha1.Resources, asked func(workload.Cost) gpu.Amounts) []definition {
	var both []definition
	for _, d := range gpu.Dimensions {
		def := definition{cap: caps[d], field: fieldPrefix + d.String(), dimension: &d}
		if resourcePrefix != "" {
			def.resource = resourcePrefix + d.String()
		}
		def.asked = func(c workload.Cost) int64 { return asked(c)[d] }
		def.allowed = func(s spec) (int64, bool) { return d.ValueIn(of(s)) }
		both = append(both, def)
	}
	return both
}

func number(n *int32) (int64, bool) {
	if n == nil {
		return 0, false
	}
	return max(int64(*n), 0), true
}

// used returns what other pods count against the cap, which is 0 for a single cap.
func (d *definition) used(usage gpu.Usage) int64 { return d.asked(workload.Cost{Total: usage}) }

// Caps returns the caps that every quota can have: the single ones, and then the totals. Those in GPUs depend on the quota.
func Caps() []Cap { return capsOf(definitions) }

func capsOf(defined []definition) []Cap {
	caps := make([]Cap, len(defined))
	for i := range defined {
		caps[i] = defined[i].cap
	}
	return caps
}

// Known reports whether this release has the cap. Check it on a name that comes from a server, since the other methods need it.
func (c Cap) Known() bool {
	return c.inThousandths() || slices.Contains(Caps(), c)
}

func (c Cap) inThousandths() bool {
	_, inGPUs := c.Key()
	_, inHours := c.HoursKey()
	return inGPUs || inHours
}

// definition returns the cap's. What counts against the key `other` depends on the quota, so a Calculator has its own.
func (c Cap) definition() *definition { return c.definitionAmong(definitions) }

func (c Cap) definitionAmong(defined []definition) *definition {
	if i := slices.IndexFunc(defined, func(d definition) bool { return d.cap == c }); i >= 0 {
		return &defined[i]
	}
	if key, inHours := c.HoursKey(); inHours {
		return new(hoursCap(key))
	}
	key, _ := c.Key()
	return new(gpusCap(gpu.Key{Name: key}))
}

// Total reports whether the cap is on the sum of a namespace's pods.
func (c Cap) Total() bool { return c.Resource() != "" }

// Field returns the cap's path under a quota's spec, such as "total.requests.vram".
func (c Cap) Field() string { return c.definition().field }

// Resource returns a total cap's name in metrics and tables, such as "requests.vram".
func (c Cap) Resource() string { return c.definition().resource }

// Dimension returns what the cap measures. It reports false for a number of GPUs or pods.
func (c Cap) Dimension() (gpu.Dimension, bool) {
	if d := c.definition().dimension; d != nil {
		return *d, true
	}
	return 0, false
}

// Describe formats an amount for a message.
func (c Cap) Describe(amount int64) string {
	if d, ok := c.Dimension(); ok {
		return d.Describe(amount)
	}
	if c.inThousandths() {
		return gpu.FormatCards(amount)
	}
	return strconv.FormatInt(amount, 10)
}

// Abbreviate formats an amount for a table.
func (c Cap) Abbreviate(amount int64) string {
	if d, ok := c.Dimension(); ok {
		return d.Abbreviate(amount)
	}
	return c.Describe(amount)
}

// AbbreviateUse formats use against the cap's value for a table, such as "12Gi/16Gi". The two read the same only if they are equal.
func (c Cap) AbbreviateUse(used, allowed int64) string {
	usedText, allowedText := c.Abbreviate(used), c.Abbreviate(allowed)
	if used == allowed || usedText != allowedText {
		return usedText + "/" + allowedText
	}
	d, _ := c.Dimension() // Numbers of GPUs and pods are never rounded.
	if d == gpu.TFlops || used < gpu.GiB {
		return d.Format(used) + "/" + d.Format(allowed)
	}
	// The exact number of bytes would be hard to read, so the larger is rounded up to the next 0.01Gi.
	const lastDigit = gpu.GiB/100 + 1
	if used > allowed {
		return c.Abbreviate(gpu.Sum(used, lastDigit)) + "/" + allowedText
	}
	return usedText + "/" + c.Abbreviate(gpu.Sum(allowed, lastDigit))
}
