package syncer

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/team"
)

// +kubebuilder:rbac:groups=quotient.dev,resources=gpuresourcequotas,verbs=create
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuresourcequotas,resourceNames=team.quotient.dev,verbs=delete

const (
	// leaveAfter is how long a namespace that only a default team or none selects any more stays in its last one. Its pods lose
	// their guarantee or their caps after that, which must not happen between two objects of one kubectl apply.
	leaveAfter = 3 * time.Second
)

// teamOf returns the team under which a namespace is to be counted, or nil. It returns a time to wait instead, while that is in doubt.
func (t *teamSyncer) teamOf(ctx context.Context, name string, quotas budget.Quotas) (*team.Team, time.Duration, error) {
	members, err := t.runner.options.Teams.Members(ctx)
	if err != nil {
		return nil, 0, err
	}
	selected, recorded := members.Of(name), ""
	if l := t.runner.ledgers.Cached(ctx, name); l != nil && len(l.Spec.Teams) > 0 {
		recorded = l.Spec.Teams[0]
	}
	leaves := selected == nil && (recorded != "" || quotas.TeamQuota() != nil) || selected.IsDefault() && recorded != "" && recorded != selected.Name
	since := t.leavingSince(name, leaves)
	if !leaves && (recorded == "" || selected.Name == recorded) {
		return selected, 0, nil
	}

	// Teams and namespaces come from two watches. A view that is behind in only one could show a move that never was.
	var namespace corev1.Namespace
	if err := t.runner.live.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return nil, 0, client.IgnoreNotFound(err)
	}
	if left := leaveAfter - t.runner.clock.Since(since); leaves && left > 0 && !routing.Ignored(&namespace, t.runner.options.Namespace) {
		return nil, left, nil
	}
	var teams v1alpha1.GPUTeamList
	if err := t.runner.live.List(ctx, &teams); err != nil {
		return nil, 0, err
	}
	if !slices.Equal(team.TreeOf(teams.Items).TeamOf(&namespace, t.runner.options.Namespace).Names(), selected.Names()) {
		return nil, settleDelay, nil
	}
	return selected, 0, nil
}

// leavingSince returns since when a namespace has been leaving its team.
func (t *teamSyncer) leavingSince(name string, leaves bool) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !leaves {
		delete(t.leaving, name)
	} else if t.leaving[name].IsZero() {
		t.leaving[name] = t.runner.clock.Now()
	}
	return t.leaving[name]
}

// leave undoes all that a namespace had for its team, if it had one, and returns its other quotas.
func (t *teamSyncer) leave(ctx context.Context, name string, quotas budget.Quotas) (budget.Quotas, error) {
	if t.queue.RemoveMember(name) {
		t.mu.Lock()
		delete(t.members, name)
		t.mu.Unlock()
		t.askForCycle()
	}
	q := quotas.TeamQuota()
	if q == nil {
		return quotas, nil
	}
	if err := t.runner.client.Delete(ctx, q.DeepCopy(), client.Preconditions{UID: &q.UID}); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(quotas), func(q v1alpha1.GPUResourceQuota) bool { return budget.IsTeamQuota(&q) }), nil
}

// syncMember is sync for a namespace of a team. The one cycle for all teams runs its queue, and has its status written.
func (s *syncer) syncMember(ctx context.Context, name string, quotas budget.Quotas, t *team.Team) (time.Duration, error) {
	var namespace corev1.Namespace
	if err := s.runner.client.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return 0, err
	}
	// Without its quota the namespace releases nothing, but what it holds must still be counted for the others.
	var createErr error
	if quotas.TeamQuota() == nil && namespace.DeletionTimestamp == nil {
		created := budget.NewTeamQuota(name)
		if createErr = s.runner.client.Create(ctx, created); createErr == nil {
			quotas = budget.Sorted(append(quotas, *created))
		}
	}
	counted, err := s.count(ctx, &namespace, quotas, t)
	if err != nil {
		return 0, err
	}
	counted.Quotas = s.hours.withTeamHours(ctx, quotas.InTeam(name), t)
	s.teams.setMember(counted)
	s.queue.SetMember(ctx, counted.Namespace)
	s.teams.askForCycle()
	s.pacer.counted(counted.Ledger, counted.took, true)
	switch {
	case createErr == nil:
		return counted.wait, nil
	case apierrors.IsAlreadyExists(createErr):
		return plan.Sooner(counted.wait, settleDelay), nil
	}
	return 0, fmt.Errorf("creating the quota %s: %w", v1alpha1.TeamQuotaName, createErr)
}
