package syncer

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
)

// raiseOrClearAlert records an event if a status write has turned a quota's alert on or off.
// The alert itself is the condition AlertThresholdReached, which budget.Calculator decides.
// A status write fails on a stale quota, so no change gets two events.
func (s *syncer) raiseOrClearAlert(before *v1alpha1.GPUResourceQuotaStatus, written *v1alpha1.GPUResourceQuota) {
	alert := meta.FindStatusCondition(written.Status.Conditions, v1alpha1.ConditionAlertThresholdReached)
	raised := alert.Status == metav1.ConditionTrue
	if raised == meta.IsStatusConditionTrue(before.Conditions, alert.Type) {
		return
	}
	kind := corev1.EventTypeNormal
	if raised {
		kind = corev1.EventTypeWarning
	}
	s.runner.recorder.Eventf(written, nil, kind, alert.Reason, eventAction, "%s", alert.Message)
}
