// Package quota enforces GPUResourceQuotas and reports their use.
//
// A Calculator does one quota's arithmetic. The Store holds the cluster's quotas and admits pods against them.
// The syncer counts pods and writes each quota's status.
package quota

import (
	"fmt"
	"math/big"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Usage is what a set of pods costs. Its Requests and Limits each hold milli-TFlops and then bytes.
// Its Add stops at the largest int64, and its Subtract at 0.
type Usage = gpu.Usage

// Cost is what one pod costs.
type Cost = workload.Cost

// defaultAlertThreshold is the schema's default, for quotas that did not come from an API server.
const defaultAlertThreshold = 95

// Calculator does the arithmetic of one quota. It has no client and no clock.
type Calculator struct {
	quota *v1alpha1.GPUResourceQuota
}

// NewCalculator makes a Calculator. The quota must not change while it is in use.
func NewCalculator(quota *v1alpha1.GPUResourceQuota) Calculator { return Calculator{quota} }

// Check gives nil if a pod fits on top of what is used and reserved, and else an *ExceededError with every cap that it breaks.
// A cap that the pod adds nothing to does not stop it, even if the namespace is over that cap.
func (c Calculator) Check(pod Cost, used, reserved Usage) error {
	var breaches []Breach
	for _, kinds := range [][]capKind{singleCaps[:], totalCaps[:]} {
		for i := range kinds {
			kind := &kinds[i]
			allowed, capped := kind.allowed(&c.quota.Spec)
			b := Breach{Cap: kind.name, Asked: kind.asked(pod), Allowed: allowed}
			if kind.used != nil {
				b.Used, b.Reserved = kind.used(used), kind.used(reserved)
			}
			if capped && b.Asked > 0 && gpu.Sum(gpu.Sum(b.Used, b.Reserved), b.Asked) > allowed {
				breaches = append(breaches, b)
			}
		}
	}
	if breaches == nil {
		return nil
	}
	err := &ExceededError{Quota: c.quota.Name, Breaches: breaches}
	for _, b := range breaches {
		err.Unresolvable = err.Unresolvable || b.Asked > b.Allowed
	}
	return err
}

// AvailablePercent gives the share of each total cap that is not used.
func (c Calculator) AvailablePercent(used Usage) v1alpha1.AvailablePercent {
	percent := func(i int) string {
		allowed, capped := totalCaps[i].allowed(&c.quota.Spec)
		switch {
		case !capped:
			return "100.00"
		case allowed == 0:
			return "0.00"
		}
		left := big.NewRat(max(allowed-totalCaps[i].used(used), 0), allowed)
		return left.Mul(left, big.NewRat(100, 1)).FloatString(2)
	}
	return v1alpha1.AvailablePercent{
		RequestsTFlops: percent(requestsTFlops), RequestsVRAM: percent(requestsVRAM),
		LimitsTFlops: percent(limitsTFlops), LimitsVRAM: percent(limitsVRAM), Workers: percent(workers),
	}
}

func (c Calculator) summary(used Usage) v1alpha1.QuotaSummary {
	against := func(i int) string {
		kind, of := &totalCaps[i], "-"
		if allowed, capped := kind.allowed(&c.quota.Spec); capped {
			of = kind.abbreviate(allowed)
		}
		return kind.abbreviate(kind.used(used)) + "/" + of
	}
	return v1alpha1.QuotaSummary{
		RequestsTFlops: against(requestsTFlops), RequestsVRAM: against(requestsVRAM),
		LimitsTFlops: against(limitsTFlops), LimitsVRAM: against(limitsVRAM), Workers: against(workers),
	}
}

// ThresholdReached reports whether any use above 0 is at or over the alert threshold of its cap.
func (c Calculator) ThresholdReached(used Usage) bool { return len(c.overThreshold(used)) > 0 }

func (c Calculator) threshold() int64 {
	if percent, ok := number(c.quota.Spec.Total.AlertThresholdPercent); ok {
		return percent
	}
	return defaultAlertThreshold
}

// alertsAt gives the least use at which the alert is on for a cap.
func (c Calculator) alertsAt(allowed int64) int64 {
	return max(allowed-gpu.Scale(allowed, max(100-c.threshold(), 0), 100), 1)
}

// overThreshold describes each use that is at or over the threshold.
func (c Calculator) overThreshold(used Usage) []string {
	var over []string
	for i := range totalCaps {
		kind := &totalCaps[i]
		allowed, capped := kind.allowed(&c.quota.Spec)
		if use := kind.used(used); capped && use > 0 && gpu.Scale(use, 100, allowed) >= c.threshold() {
			over = append(over, fmt.Sprintf("%s is at %s of %s", kind.name, kind.describe(use), kind.describe(allowed)))
		}
	}
	return over
}

// Conditions gives Ready and AlertThresholdReached for a quota that is in force. Their times are left for the caller to set.
func (c Calculator) Conditions(used Usage) []metav1.Condition {
	alert := metav1.Condition{
		Type: v1alpha1.ConditionAlertThresholdReached, Status: metav1.ConditionFalse, ObservedGeneration: c.quota.Generation,
		Reason: v1alpha1.ReasonBelowAlertThreshold, Message: fmt.Sprintf("Use is below %d%% of every cap.", c.threshold()),
	}
	if over := c.overThreshold(used); len(over) > 0 {
		alert.Status, alert.Reason = metav1.ConditionTrue, v1alpha1.ReasonAlertThresholdReached
		alert.Message = fmt.Sprintf("Use has reached %d%% of a cap: %s.", c.threshold(), strings.Join(over, "; "))
	}
	return []metav1.Condition{{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, ObservedGeneration: c.quota.Generation,
		Reason: v1alpha1.ReasonInForce, Message: "Usage is counted and the quota is in force.",
	}, alert}
}
