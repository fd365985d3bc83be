package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	"quotient.dev/quotient/quota/alert"
)

// namespaceUse is what is known of a namespace's use.
type namespaceUse struct {
	balance    budget.Balance
	queued     v1alpha1.QueueStatus
	keptPlaces []v1alpha1.KeptPlace
	measured   *v1alpha1.Measurement
	// recovering is true while the replacement of a lost ledger is closed.
	recovering bool
	inexact    inexactPods
	// guessedClaims counts the ResourceClaims that are charged for an unknown card.
	guessedClaims int
	teams         []v1alpha1.TeamReport
	hoursOf       func(*v1alpha1.GPUResourceQuota) *v1alpha1.HoursStatus
}

func (u namespaceUse) status(q *v1alpha1.GPUResourceQuota) v1alpha1.GPUResourceQuotaStatus {
	calculator := budget.NewCalculator(q)
	used := u.balance.Used
	var hours *v1alpha1.HoursStatus
	if q.Spec.Total.Hours != nil {
		hours = u.hoursOf(q)
	}
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue,
		Reason: v1alpha1.ReasonInForce, Message: "Usage is counted and the quota is in force.",
	}
	if u.recovering {
		ready.Status, ready.Reason = metav1.ConditionFalse, v1alpha1.ReasonLedgerRecovering
		ready.Message = "The namespace's GPULedger was lost or edited. New GPU pods are refused for 90 s, until all that it had admitted can be counted."
	}
	if u.inexact.unreadable > 0 {
		ready.Message += fmt.Sprintf(" The GPU claims of %d pod(s) cannot be read; their %s events say how they are charged.", u.inexact.unreadable, reason.EventUnreadableGPUClaims)
	}
	if u.inexact.guessed > 0 {
		ready.Message += fmt.Sprintf(" %d pod(s) are priced on a card that is not known. %s.", u.inexact.guessed, pricing.GuessNotice)
	}
	if u.guessedClaims > 0 {
		ready.Message += fmt.Sprintf(" %d ResourceClaim(s) are charged for an unknown card; their %s events say why.", u.guessedClaims, reason.EventUnpricedClaim)
	}
	var queued *v1alpha1.QueueStatus
	if budget.Queues(q) || u.queued.Workers > 0 {
		queued = &u.queued
	}
	var teams []v1alpha1.TeamReport
	if budget.IsTeamQuota(q) {
		teams = u.teams
	}
	return v1alpha1.GPUResourceQuotaStatus{
		Teams: teams, Used: new(used.API()), Reserved: new(u.balance.Reserved.API()), Queued: queued, KeptPlaces: u.keptPlaces, GuessedPods: u.inexact.guessed, Measured: u.measured,
		AvailablePercent: new(calculator.AvailablePercent(used)), Summary: new(calculator.Summary(used)),
		Hours: hours, Conditions: []metav1.Condition{ready, alert.Condition(calculator, used, hours)},
	}
}

func ignoredStatus(q *v1alpha1.GPUResourceQuota) v1alpha1.GPUResourceQuotaStatus {
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse,
		Reason: v1alpha1.ReasonNamespaceIgnored, Message: routing.IgnoredNotice,
	}
	return v1alpha1.GPUResourceQuotaStatus{Conditions: []metav1.Condition{ready, alert.Condition(budget.NewCalculator(q), gpu.Usage{}, nil)}}
}

// inForce reads the mark that the ledger's protocol relies on: a Ready condition that was written while a ledger existed.
func (s *syncer) inForce(ctx context.Context, namespace string) (bool, error) {
	quotas, err := quota.List(ctx, s.runner.live, namespace)
	return slices.ContainsFunc(quotas, func(q v1alpha1.GPUResourceQuota) bool {
		ready := meta.FindStatusCondition(q.Status.Conditions, v1alpha1.ConditionReady)
		return ready != nil && ready.Reason != v1alpha1.ReasonNamespaceIgnored
	}), err
}

// mergeConditions sets the wanted conditions among the stored ones, and returns those.
func (s *syncer) mergeConditions(stored, wanted []metav1.Condition, generation int64) []metav1.Condition {
	for _, condition := range wanted {
		condition.ObservedGeneration = generation
		condition.LastTransitionTime = metav1.NewTime(s.runner.clock.Now()) // It is used only if the condition's status changes.
		meta.SetStatusCondition(&stored, condition)
	}
	return stored
}

// writeStatus writes each quota's status where that has changed.
func (s *syncer) writeStatus(ctx context.Context, quotas budget.Quotas, statusOf func(*v1alpha1.GPUResourceQuota) v1alpha1.GPUResourceQuotaStatus) error {
	var errs []error
	for i := range quotas {
		before := &quotas[i].Status
		updated := quotas[i].DeepCopy()
		status := statusOf(updated)
		status.Conditions = s.mergeConditions(updated.Status.Conditions, status.Conditions, updated.Generation)
		if equality.Semantic.DeepEqual(before, &status) {
			continue
		}
		status.DeepCopyInto(&updated.Status)
		if err := s.runner.client.Status().Update(ctx, updated); err != nil {
			errs = append(errs, err)
			continue
		}
		alert.RecordChanges(s.runner.recorder, eventAction, updated, before.Conditions, status.Conditions)
	}
	return errors.Join(errs...)
}
