package budget

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// defaultAlertThreshold is the schema's default, for quotas that did not come from an API server.
const defaultAlertThreshold = 95

// ThresholdPercent returns the share of a cap at which the alert is raised.
func (c Calculator) ThresholdPercent() int64 {
	if percent, ok := number(c.quota.Spec.Total.AlertThresholdPercent); ok {
		return percent
	}
	return defaultAlertThreshold
}

// AlertsAt returns the least use that raises the alert for a cap of this value. No use raises none, even under a cap of 0.
func (c Calculator) AlertsAt(allowed int64) int64 {
	return max(allowed-gpu.Scale(allowed, max(100-c.ThresholdPercent(), 0), 100), 1)
}

// Alerts reports whether use has reached the threshold of one cap.
func (c Calculator) Alerts(limit Cap, used gpu.Usage) bool {
	allowed, capped := c.Allowed(limit)
	return capped && limit.Used(used) >= c.AlertsAt(allowed)
}

// ThresholdReached reports whether use has reached the threshold of any cap.
func (c Calculator) ThresholdReached(used gpu.Usage) bool {
	return slices.ContainsFunc(TotalCaps(), func(limit Cap) bool { return c.Alerts(limit, used) })
}

// Conditions returns Ready and AlertThresholdReached for a quota that is in force. The caller sets their times.
func (c Calculator) Conditions(used gpu.Usage) []metav1.Condition {
	alert := metav1.Condition{
		Type: v1alpha1.ConditionAlertThresholdReached, Status: metav1.ConditionFalse, ObservedGeneration: c.quota.Generation,
		Reason: v1alpha1.ReasonBelowAlertThreshold, Message: fmt.Sprintf("Use is below %d%% of every cap.", c.ThresholdPercent()),
	}
	var reached []string
	for _, limit := range TotalCaps() {
		if allowed, _ := c.Allowed(limit); c.Alerts(limit, used) {
			reached = append(reached, fmt.Sprintf("%s is at %s of %s", limit, limit.Describe(limit.Used(used)), limit.Describe(allowed)))
		}
	}
	if reached != nil {
		alert.Status, alert.Reason = metav1.ConditionTrue, v1alpha1.ReasonAlertThresholdReached
		alert.Message = fmt.Sprintf("Use has reached %d%% of a cap: %s.", c.ThresholdPercent(), strings.Join(reached, "; "))
	}
	return []metav1.Condition{{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, ObservedGeneration: c.quota.Generation,
		Reason: v1alpha1.ReasonInForce, Message: "Usage is counted and the quota is in force.",
	}, alert}
}
