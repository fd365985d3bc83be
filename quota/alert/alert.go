// Package alert raises the alert of a quota or a team when its use reaches the threshold, and clears it again.
//
// The alert is the condition AlertThresholdReached, with an event for each change. The syncer writes both.
package alert

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// Condition returns the alert of a quota, or of a team's max, with this use and these hours, which may be nil. The caller sets its time and generation.
func Condition(calculator budget.Calculator, used gpu.Usage, hours *v1alpha1.HoursStatus) metav1.Condition {
	condition := metav1.Condition{
		Type: v1alpha1.ConditionAlertThresholdReached, Status: metav1.ConditionFalse,
		Reason: v1alpha1.ReasonBelowAlertThreshold, Message: fmt.Sprintf("Use is below %d%% of every cap.", calculator.ThresholdPercent()),
	}
	var reached []string
	for _, limit := range calculator.TotalCaps() {
		if allowed, _ := calculator.Allowed(limit); calculator.Alerts(limit, used) {
			reached = append(reached, fmt.Sprintf("%s is at %s of %s", calculator.NameOf(limit), limit.Describe(calculator.Used(limit, used)), limit.Describe(allowed)))
		}
	}
	for _, h := range budget.HoursIn(hours) {
		if limit := h.Cap(); calculator.AlertsOnHours(h) {
			reached = append(reached, fmt.Sprintf("%s is at %s of %s GPU-hours", calculator.NameOf(limit), limit.Describe(h.Used), limit.Describe(h.Allowed)))
		}
	}
	if reached == nil {
		return condition
	}
	condition.Status, condition.Reason = metav1.ConditionTrue, v1alpha1.ReasonAlertThresholdReached
	condition.Message = fmt.Sprintf("Use has reached %d%% of a cap: %s.", calculator.ThresholdPercent(), strings.Join(reached, "; "))
	return condition
}

// RecordChanges records an event for each alert that a status write has raised or cleared. For a team, a guarantee that is not backed is one too.
// Such a write fails on a stale object, so no change gets two events.
func RecordChanges(recorder events.EventRecorder, action string, written runtime.Object, before, after []metav1.Condition) {
	for _, condition := range after {
		raisedAt, isAlert := raisedWhen[condition.Type]
		raised := condition.Status == raisedAt
		if !isAlert || raised == meta.IsStatusConditionPresentAndEqual(before, condition.Type, raisedAt) {
			continue
		}
		kind := corev1.EventTypeNormal
		if raised {
			kind = corev1.EventTypeWarning
		}
		recorder.Eventf(written, nil, kind, condition.Reason, action, "%s", condition.Message)
	}
}

var raisedWhen = map[string]metav1.ConditionStatus{
	v1alpha1.ConditionAlertThresholdReached: metav1.ConditionTrue,
	v1alpha1.ConditionGuaranteeBacked:       metav1.ConditionFalse,
}
