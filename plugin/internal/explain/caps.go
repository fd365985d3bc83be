package explain

import (
	"fmt"
	"math"
	"strconv"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// capKind is one of the ten things that a quota can cap. A test holds these to quota.Calculator.
type capKind struct {
	// name is that in a denial, and field that in the quota's spec.
	name, field string
	// dimension is nil for a plain number.
	dimension *gpu.Dimension
	allowed   func(*v1alpha1.GPUResourceQuotaSpec) (int64, bool)
	asked     func(workload.Cost) int64
	total     bool
}

var caps = allCaps()

func allCaps() []capKind {
	type spec = *v1alpha1.GPUResourceQuotaSpec
	number := func(n *int32) (int64, bool) {
		if n == nil {
			return 0, false
		}
		return max(int64(*n), 0), true
	}
	amounts := func(scope, side, field string, of func(spec) v1alpha1.Resources, asked func(workload.Cost) gpu.Amounts) (kinds []capKind) {
		for _, d := range gpu.Dimensions {
			kinds = append(kinds, capKind{
				name: fmt.Sprintf("%s.max.%s.%s", scope, d, side), field: fmt.Sprintf("%s.%s.%s", scope, field, d), dimension: &d, total: scope == "total",
				asked: func(c workload.Cost) int64 { return asked(c)[d] },
				allowed: func(s spec) (int64, bool) {
					if q := d.Of(of(s)); q != nil {
						return d.Value(*q), true
					}
					return 0, false
				},
			})
		}
		return kinds
	}
	all := amounts("single", "request", "maxRequests", func(s spec) v1alpha1.Resources { return s.Single.MaxRequests }, func(c workload.Cost) gpu.Amounts { return c.PerGPU.Requests })
	all = append(all, amounts("single", "limit", "maxLimits", func(s spec) v1alpha1.Resources { return s.Single.MaxLimits }, func(c workload.Cost) gpu.Amounts { return c.PerGPU.Limits })...)
	all = append(all, capKind{
		name: "single.max.gpuCount.limit", field: "single.maxGPUCount",
		allowed: func(s spec) (int64, bool) { return number(s.Single.MaxGPUCount) }, asked: func(c workload.Cost) int64 { return c.GPUs },
	})
	all = append(all, amounts("total", "request", "requests", func(s spec) v1alpha1.Resources { return s.Total.Requests }, func(c workload.Cost) gpu.Amounts { return c.Total.Requests })...)
	all = append(all, amounts("total", "limit", "limits", func(s spec) v1alpha1.Resources { return s.Total.Limits }, func(c workload.Cost) gpu.Amounts { return c.Total.Limits })...)
	return append(all, capKind{
		name: "total.max.workers.limit", field: "total.maxWorkers", total: true,
		allowed: func(s spec) (int64, bool) { return number(s.Total.MaxWorkers) }, asked: func(c workload.Cost) int64 { return c.Total.Workers },
	})
}

func (k *capKind) describe(v int64) string {
	if k.dimension == nil {
		return strconv.FormatInt(v, 10)
	}
	return k.dimension.Describe(v)
}

// usable rounds an amount, up or down, to one that describe gives exactly.
func (k *capKind) usable(v int64, up bool) string {
	if k.dimension != nil && *k.dimension == gpu.VRAM {
		if up {
			v = gpu.Sum(v, gpu.MiB-1)
		}
		v -= v % gpu.MiB
	}
	return k.describe(v)
}

// breach is a cap that a pod breaks.
type breach struct {
	kind                           *capKind
	quota                          string
	asked, used, reserved, allowed int64
}

// cause words a breach. The quota is to be raised for this many more pods.
func (b breach) cause(pods int64) cause {
	k, taken := b.kind, gpu.Sum(b.used, b.reserved)
	c := cause{Reason: reason.QuotaExceeded, Quota: b.quota, Cap: k.name, Message: fmt.Sprintf("quota %s, %s: asked %s, used %s, reserved %s, allowed %s",
		b.quota, k.name, k.describe(b.asked), k.describe(b.used), k.describe(b.reserved), k.describe(b.allowed))}
	needed, where := b.asked, " on each GPU"
	if k.total {
		needed, where = gpu.Sum(taken, gpu.Scale(b.asked, pods, 1)), " in all"
	}
	switch {
	case k.dimension == nil:
		where = ""
	case *k.dimension == gpu.TFlops:
		where = " TFlops" + where + " (unless a pod names its TFlops, they follow its VRAM)"
	}
	c.Remedy = fmt.Sprintf("have an admin raise spec.%s to %s.", k.field, k.usable(needed, true))
	left := k.usable(max(b.allowed-taken, 0), false)
	if left != "0" {
		c.Remedy = fmt.Sprintf("ask for at most %s%s, or %s", left, where, c.Remedy)
	}
	switch {
	case b.asked > b.allowed:
		c.Reason, c.Remedy = reason.QuotaUnresolvable, "Waiting cannot help: "+c.Remedy
	case left == "0":
		c.Remedy = "Wait for other GPU pods to end, or " + c.Remedy
	default:
		c.Remedy = "Wait for other GPU pods to end, " + c.Remedy
	}
	if b.reserved > 0 {
		c.Remedy += " What is reserved for pods that something else then refused is freed within 90 s."
	}
	return c
}

// quotaState is a namespace's quotas, in the order of their names, and what is taken of them.
type quotaState struct {
	quotas         []v1alpha1.GPUResourceQuota
	used, reserved gpu.Usage
	// counted is true if used includes the pods that exist.
	counted bool
	// unseen is true if the quotas could not be read.
	unseen bool
	// differs is true once it is not what the server goes by, since a document has changed a quota or replaced pods.
	differs bool
}

// defaults returns the quota whose defaults apply, or nil.
func (b *quotaState) defaults() *v1alpha1.GPUResourceQuota {
	for i := range b.quotas {
		if budget.Enforces(&b.quotas[i]) {
			return &b.quotas[i]
		}
	}
	return nil
}

// room returns how many pods of this cost the enforcing quotas, or else the others, can take, and the caps that stop the first.
func (b *quotaState) room(c workload.Cost, enforcing bool) (int64, []breach) {
	pods, breaches := int64(math.MaxInt64), []breach(nil)
	for i := range b.quotas {
		for j := range caps {
			q, k := &b.quotas[i], &caps[j]
			allowed, capped := k.allowed(&q.Spec)
			over := breach{kind: k, quota: q.Name, asked: k.asked(c), allowed: allowed}
			if !capped || over.asked == 0 || budget.Enforces(q) != enforcing {
				continue
			}
			if k.total {
				over.used, over.reserved = k.asked(workload.Cost{Total: b.used}), k.asked(workload.Cost{Total: b.reserved})
			}
			if n := max(allowed-gpu.Sum(over.used, over.reserved), 0) / over.asked; n == 0 {
				pods, breaches = 0, append(breaches, over)
			} else if k.total {
				pods = min(pods, n)
			}
		}
	}
	return pods, breaches
}

// charge admits up to wanted pods, each at the first of the costs that fits, as admission falls back on cheaper models.
// It returns their number, and what stops the next.
func (b *quotaState) charge(costs []workload.Cost, wanted int64) (admitted int64, causes []cause) {
	for _, c := range costs {
		n, _ := b.room(c, true)
		n = min(n, wanted-admitted)
		admitted += n
		b.used = b.used.Add(gpu.Usage{Requests: c.Total.Requests.Times(n), Limits: c.Total.Limits.Times(n), Workers: c.Total.Workers * n})
	}
	if admitted < wanted {
		_, breaches := b.room(costs[len(costs)-1], true)
		for _, over := range breaches {
			causes = append(causes, over.cause(wanted-admitted))
		}
	}
	return admitted, causes
}
