package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/quota"
)

// count is what is known of a namespace's use.
type count struct {
	balance  budget.Balance
	queued   v1alpha1.QueueStatus
	measured *v1alpha1.Resources
	// recovering is true while the replacement of a lost ledger is closed.
	recovering bool
	doubts     doubts
}

func (c count) status(quota *v1alpha1.GPUResourceQuota) v1alpha1.GPUResourceQuotaStatus {
	calculator, used := budget.NewCalculator(quota), c.balance.Used
	conditions := calculator.Conditions(used)
	ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	if c.recovering {
		ready.Status, ready.Reason = metav1.ConditionFalse, v1alpha1.ReasonLedgerRecovering
		ready.Message = "The namespace's GPULedger was lost or edited. New GPU pods are refused for 90 s, until all that it had admitted can be counted."
	}
	if c.doubts.unreadable > 0 {
		ready.Message += fmt.Sprintf(" The GPU claims of %d pod(s) cannot be read; their %s events say how they are charged.", c.doubts.unreadable, reason.EventUnreadableGPUClaims)
	}
	if c.doubts.guessed > 0 {
		ready.Message += fmt.Sprintf(" %d pod(s) are priced on a card that is not known. %s.", c.doubts.guessed, pricing.GuessNotice)
	}
	var queued *v1alpha1.QueueStatus
	if budget.Queues(quota) || c.queued.Workers > 0 {
		queued = &c.queued
	}
	return v1alpha1.GPUResourceQuotaStatus{
		Used: new(used.API()), Reserved: new(c.balance.Reserved.API()), Queued: queued, GuessedPods: c.doubts.guessed, Measured: c.measured,
		AvailablePercent: new(calculator.AvailablePercent(used)), Summary: new(calculator.Summary(used)), Conditions: conditions,
	}
}

func ignoredStatus(quota *v1alpha1.GPUResourceQuota) v1alpha1.GPUResourceQuotaStatus {
	conditions := budget.NewCalculator(quota).Conditions(gpu.Usage{})
	ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, v1alpha1.ReasonNamespaceIgnored, routing.IgnoredNotice
	return v1alpha1.GPUResourceQuotaStatus{Conditions: conditions}
}

// inForce reads the mark that the ledger's protocol relies on: a Ready condition that was written while a ledger existed.
func (s *syncer) inForce(ctx context.Context, namespace string) (bool, error) {
	quotas, err := quota.List(ctx, s.live, namespace)
	return slices.ContainsFunc(quotas, func(q v1alpha1.GPUResourceQuota) bool {
		ready := meta.FindStatusCondition(q.Status.Conditions, v1alpha1.ConditionReady)
		return ready != nil && ready.Reason != v1alpha1.ReasonNamespaceIgnored
	}), err
}

// publish writes each quota's status where it changed, and emits an event where that turned the alert on or off.
// The write fails on a stale quota, so no change gets two events.
func (s *syncer) publish(ctx context.Context, quotas budget.Quotas, statusOf func(*v1alpha1.GPUResourceQuota) v1alpha1.GPUResourceQuotaStatus) error {
	var errs []error
	for i := range quotas {
		old, quota := &quotas[i].Status, quotas[i].DeepCopy()
		status, conditions := statusOf(quota), quota.Status.Conditions
		for _, condition := range status.Conditions {
			meta.SetStatusCondition(&conditions, condition)
		}
		status.Conditions = conditions
		if equality.Semantic.DeepEqual(old, &status) {
			continue
		}
		status.DeepCopyInto(&quota.Status)
		if err := s.client.Status().Update(ctx, quota); err != nil {
			errs = append(errs, err)
			continue
		}

		alert := meta.FindStatusCondition(conditions, v1alpha1.ConditionAlertThresholdReached)
		if on := alert.Status == metav1.ConditionTrue; on != meta.IsStatusConditionTrue(old.Conditions, alert.Type) {
			kind := corev1.EventTypeNormal
			if on {
				kind = corev1.EventTypeWarning
			}
			s.recorder.Eventf(quota, nil, kind, alert.Reason, "Count", "%s", alert.Message)
		}
	}
	return errors.Join(errs...)
}
