// Package budget is the arithmetic of quotas: whether a pod fits, how much is left, and when the alert is raised.
//
// A Calculator does that for one quota, and Quotas for all of a namespace. The webhooks, the queue and the plugin all use it.
package budget

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Balance is what a namespace's pods take of its quotas.
type Balance struct {
	// Used is the cost of the pods that were counted. Reserved is that of pods that were admitted and are not counted yet.
	Used, Reserved gpu.Usage
}

// Total returns what is used and reserved together.
func (b Balance) Total() gpu.Usage { return b.Used.Add(b.Reserved) }

// Add returns the balance of two namespaces together.
func (b Balance) Add(other Balance) Balance {
	return Balance{b.Used.Add(other.Used), b.Reserved.Add(other.Reserved)}
}

// Calculator does the arithmetic of one quota.
type Calculator struct {
	quota *v1alpha1.GPUResourceQuota
	// definitions has those of every quota, and then this one's caps in GPUs.
	definitions []definition
	// team is empty unless the quota stands for one of a team's amounts.
	team TeamAmount
}

// NewCalculator returns the Calculator of a quota, which must not change while it is in use.
func NewCalculator(quota *v1alpha1.GPUResourceQuota) Calculator {
	defined := slices.Clip(definitions)
	for _, key := range keysOf(&quota.Spec) {
		defined = append(defined, gpusCap(key))
	}
	return Calculator{quota: quota, definitions: defined}
}

// Caps returns those that every quota can have, and then this one's caps in GPUs.
func (c Calculator) Caps() []Cap { return capsOf(c.definitions) }

// TotalCaps returns those of Caps that are on the sum of a namespace's pods.
func (c Calculator) TotalCaps() []Cap {
	return slices.DeleteFunc(c.Caps(), func(limit Cap) bool { return !limit.Total() })
}

// Allowed returns the value of a cap, and reports whether the quota sets it.
func (c Calculator) Allowed(limit Cap) (int64, bool) {
	return limit.definitionAmong(c.definitions).allowed(&c.quota.Spec)
}

// Used returns how much of a usage counts against a cap, whether the quota sets it or not.
func (c Calculator) Used(limit Cap, usage gpu.Usage) int64 {
	return limit.definitionAmong(c.definitions).used(usage)
}

// Exceeded returns nil if a pod fits on top of what is used, and else every cap that it breaks.
// A cap that the pod adds nothing to does not stop it, even if the namespace is over that cap.
func (c Calculator) Exceeded(pod workload.Cost, used gpu.Usage) *ExceededError {
	return c.ExceededBeside(pod, Balance{Used: used})
}

// ExceededBeside is Exceeded for a balance, whose reservations the breaches then show apart.
func (c Calculator) ExceededBeside(pod workload.Cost, balance Balance) *ExceededError {
	_, exceeded := c.room(pod, balance)
	return exceeded
}

// room returns how many pods of this cost fit. If none does, it also returns the caps that the first one breaks.
func (c Calculator) room(pod workload.Cost, balance Balance) (int64, *ExceededError) {
	pods := int64(math.MaxInt64)
	var exceeded *ExceededError
	for i := range c.definitions {
		def := &c.definitions[i]
		allowed, capped := def.allowed(&c.quota.Spec)
		b := Breach{Cap: def.cap, Asked: def.asked(pod), Used: def.used(balance.Used), Reserved: def.used(balance.Reserved), Allowed: allowed}
		switch {
		case !capped || b.Asked <= 0:
		case gpu.Sum(b.Taken(), b.Asked) > allowed:
			if exceeded == nil {
				exceeded = &ExceededError{Quota: c.quota.Name, TeamAmount: c.team}
			}
			pods = 0
			b.Unresolvable = b.Asked > allowed
			exceeded.Breaches = append(exceeded.Breaches, b)
		case def.resource != "":
			pods = min(pods, max(b.Left()/b.Asked, 1)) // The sum above stops at the largest int64, which such a cap allows.
		}
	}
	return pods, exceeded
}

// AvailablePercent returns the share of each total cap that is not used.
func (c Calculator) AvailablePercent(used gpu.Usage) v1alpha1.AvailablePercent {
	percent := func(limit Cap) string {
		allowed, capped := c.Allowed(limit)
		switch {
		case !capped:
			return "100.00"
		case allowed == 0:
			return "0.00"
		}
		left := big.NewRat(max(allowed-c.Used(limit, used), 0), allowed)
		return left.Mul(left, big.NewRat(100, 1)).FloatString(2)
	}
	available := v1alpha1.AvailablePercent{
		RequestsTFlops: percent(TotalTFlopsRequest), RequestsVRAM: percent(TotalVRAMRequest),
		LimitsTFlops: percent(TotalTFlopsLimit), LimitsVRAM: percent(TotalVRAMLimit), Workers: percent(TotalWorkers),
	}
	if keys := c.quota.Spec.Total.GPUs; len(keys) > 0 {
		available.GPUs = make(map[string]string, len(keys))
		for key := range keys {
			available.GPUs[key] = percent(GPUsCap(key))
		}
	}
	return available
}

// Summary returns the columns of `kubectl get`, such as "12Gi/16Gi".
func (c Calculator) Summary(used gpu.Usage) v1alpha1.QuotaSummary {
	column := func(limit Cap) string {
		if allowed, capped := c.Allowed(limit); capped {
			return limit.AbbreviateUse(c.Used(limit, used), allowed)
		}
		return limit.Abbreviate(c.Used(limit, used)) + "/-"
	}
	var byKey []string
	for _, key := range keysOf(&c.quota.Spec) {
		byKey = append(byKey, fmt.Sprintf("%.63s=%s", key.Name, column(GPUsCap(key.Name))))
	}
	if byKey == nil {
		byKey = []string{column(GPUsCap(gpu.AnyModel))}
	}
	return v1alpha1.QuotaSummary{
		RequestsTFlops: column(TotalTFlopsRequest), RequestsVRAM: column(TotalVRAMRequest),
		LimitsTFlops: column(TotalTFlopsLimit), LimitsVRAM: column(TotalVRAMLimit), Workers: column(TotalWorkers),
		GPUs: strings.Join(byKey, ","),
	}
}

// CapsOver returns the caps for which Over is true.
func (c Calculator) CapsOver(used gpu.Usage) (over []Cap) {
	for i := range c.definitions {
		if def := &c.definitions[i]; c.over(def, used) {
			over = append(over, def.cap)
		}
	}
	return over
}

// Over reports whether use is above a cap, as it can be after the cap was lowered or while the quota only warns.
func (c Calculator) Over(limit Cap, used gpu.Usage) bool {
	return c.over(limit.definitionAmong(c.definitions), used)
}

func (c Calculator) over(def *definition, used gpu.Usage) bool {
	allowed, capped := def.allowed(&c.quota.Spec)
	return capped && def.used(used) > allowed
}
