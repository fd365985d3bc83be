package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/ledger"
)

const (
	// ledgerOpenTimeout is how long a pod waits for its namespace's ledger to open, as when it is applied together with its quota.
	ledgerOpenTimeout = 4 * time.Second
)

// Admit charges a new pod to its namespace, unless that would exceed an enforcing quota. The pod must have its name and UID.
// It returns nil only once the charge is stored; a dry run stores nothing, and a namespace without a quota costs no API call.
// Admitting a pod twice charges it once. One with a scheduling gate is not charged, and is refused only if it cannot wait for room.
//
// Its error wraps a *budget.ExceededError for each quota that the pod does not fit, or ErrUnavailable, or says that a sum overflows
// or that the queue is full. The warnings tell of quotas in Warn mode that the pod exceeds. Those never deny: if there are no
// others, a pod whose charge cannot be stored is admitted with a warning, and counted once it is seen.
func (s *Store) Admit(ctx context.Context, pod *corev1.Pod, cost workload.Cost, dryRun bool) ([]string, error) {
	if !workload.Held(pod) {
		return s.reserve(ctx, pod.Namespace, ledger.Request{UID: pod.UID, Name: pod.Name, DryRun: dryRun}, cost)
	}
	b, err := s.budgetOf(ctx, pod.Namespace)
	if err != nil {
		return nil, unavailable(err)
	}
	if err := s.checkAloneInTeam(ctx, b.team, pod, cost); err != nil {
		if refusals, exceeded := errors.AsType[budget.ExceededErrors](err); exceeded && !dryRun {
			s.denials.add(b.quotas, refusals)
		}
		return nil, err
	}
	switch {
	case workload.Gated(pod) && gang.Of(pod).Declared():
		return s.enqueueMember(ctx, b.quotas, pod, cost, dryRun)
	case !workload.Queued(pod):
		return nil, s.checkAlone(b.quotas, pod, cost, dryRun)
	}
	warnings, err := s.enqueue(ctx, b.quotas, pod, cost, dryRun)
	if err != nil || b.team == nil {
		return warnings, err
	}
	return append(warnings, s.teamWarnings(ctx, b, pod, cost)...), nil
}

// unavailable marks an error as no fault of the request's.
func unavailable(err error) error { return fmt.Errorf("%w; %w", err, ErrUnavailable) }

// checkAlone decides on a new pod that another controller's gate holds. It is refused only if a quota could not hold it even when empty,
// or if the queue that it would join is full.
func (s *Store) checkAlone(quotas budget.Quotas, pod *corev1.Pod, cost workload.Cost, dryRun bool) error {
	refusals := quotas.ExceededAlone(cost)
	if !dryRun {
		s.denials.add(quotas, refusals)
	}
	if refusals == nil && workload.Gated(pod) {
		_, err := quotas.QueueRoom(pod, 0)
		return err
	}
	return refusals.OrNil()
}

// Update is a change to what a pod costs: its last gate is lifted, or it is resized.
type Update struct {
	// Pod is the pod afterwards, and Version its resource version before.
	Pod     *corev1.Pod
	Version string
	// Attempt differs between any two calls.
	Attempt types.UID
	// Before and After are what it costs. For a pod that stays queued they are what it asks for.
	Before, After workload.Cost
	DryRun        bool
}

// AdmitUpdate is Admit for what an update adds to a pod's cost. One that adds nothing is never refused.
func (s *Store) AdmitUpdate(ctx context.Context, u Update) ([]string, error) {
	more := u.After.Above(u.Before)
	if more == (workload.Cost{}) {
		return nil, nil
	}
	b, err := s.budgetOf(ctx, u.Pod.Namespace)
	if err != nil {
		return nil, unavailable(err)
	}
	quotas, borrowed := b.quotas, borrow.Marked(u.Pod)
	alone := quotas.ExceededAlone(u.After)
	if workload.Held(u.Pod) {
		return nil, cmp.Or(alone.OrNil(), s.checkAloneInTeam(ctx, b.team, u.Pod, u.After))
	}
	if b.team != nil {
		alone = append(alone, b.team.ExceededAlone(u.After, borrowed)...)
	}
	// A running pod is older than those of its own priority that wait, and so comes before them.
	if head := quotas.QueueHead(); head != nil && more.Total.Workers == 0 && *head.Priority > schedulinghelpers.PodPriority(u.Pod) {
		return nil, reason.RoomKeptForQueue.Errorf("the pod cannot grow while the quota's room is kept for pod %s, whose priority of %d is higher; resize it once that has started", head.Head, *head.Priority)
	}
	request := ledger.Request{UID: u.Pod.UID, Name: u.Pod.Name, Version: u.Version, Attempt: u.Attempt, Borrowed: borrowed, DryRun: u.DryRun}
	warnings, err := s.reserve(ctx, u.Pod.Namespace, request, more)
	refusals, _ := errors.AsType[budget.ExceededErrors](err)
	for _, e := range refusals {
		for i := range e.Breaches { // The reservation was only for what the update adds.
			e.Breaches[i].Unresolvable = alone.Breaks(e.Quota, e.Breaches[i].Cap)
		}
	}
	return warnings, s.withWhyNoBorrowing(ctx, u.Pod, err)
}

// enqueue decides on a new pod that has the gate. Each quota acts in its own mode, so one that does not queue still denies.
func (s *Store) enqueue(ctx context.Context, quotas budget.Quotas, pod *corev1.Pod, cost workload.Cost, dryRun bool) ([]string, error) {
	balance := s.lastBalance(ctx, pod.Namespace)
	if quotas.ExceededWhileQueued(cost, balance) != nil {
		// The cached balance may be behind, so read the ledger before refusing. A dry run does that.
		balance, _ = s.reserver.Reserve(ctx, pod.Namespace, ledger.Request{Quotas: quotas.UIDs(), DryRun: true, Check: func(budget.Balance) error { return nil }})
		if refusals := quotas.ExceededWhileQueued(cost, balance); refusals != nil {
			if !dryRun {
				s.denials.add(quotas, refusals)
			}
			return nil, refusals
		}
	}
	if _, err := quotas.QueueRoom(pod, 0); err != nil {
		return nil, err
	}
	warnings := warningsFor(quotas, cost, balance)
	if full := quotas.Exceeded(cost, balance); full.Spent() != nil {
		warnings = append(warnings, spentWarning(full))
	} else if full != nil {
		warnings = append(warnings, fmt.Sprintf("the pod is queued until quota %s has room for it (%s); kubectl quotient explain gives its place", full[0].Quota, full[0].Breaches[0]))
	} else if head := quotas.QueueHead(); head != nil && !quotas.OutranksQueue(pod) {
		warnings = append(warnings, fmt.Sprintf("the pod is queued behind %s, which waits for room; kubectl quotient explain gives its place", head.Head))
	}
	return warnings, nil
}

// enqueueMember decides on a new pod of a declared gang, which has the gate under any quota or none, and waits for room under each.
func (s *Store) enqueueMember(ctx context.Context, quotas budget.Quotas, pod *corev1.Pod, cost workload.Cost, dryRun bool) ([]string, error) {
	if len(quotas) == 0 {
		return nil, nil
	}
	if err := quotas.CheckGang(pod, cost); err != nil {
		if refusals, exceeded := errors.AsType[budget.ExceededErrors](err); exceeded && !dryRun {
			s.denials.add(quotas, refusals)
		}
		return nil, err
	}
	if _, err := quotas.QueueRoom(pod, 0); err != nil {
		return nil, err
	}
	balance := s.lastBalance(ctx, pod.Namespace)
	warnings := warningsFor(quotas, cost, balance)
	cost.Total = cost.Total.Times(int64(gang.AlikePods(pod)))
	if full := quotas.Exceeded(cost, balance); full.Spent() != nil {
		warnings = append(warnings, spentWarning(full))
	} else if full != nil {
		warnings = append(warnings, fmt.Sprintf("the pod is queued until quota %s has room for its whole gang (%s); kubectl quotient explain gives its place", full[0].Quota, full[0].Breaches[0]))
	}
	return warnings, nil
}

func spentWarning(full budget.ExceededErrors) string {
	return "the pod is queued until there are hours left in " + full.Spent().Describe()
}

// reserve completes a request with this cost and the namespace's quotas, and has it stored.
func (s *Store) reserve(ctx context.Context, namespace string, request ledger.Request, cost workload.Cost) ([]string, error) {
	kind := "pod"
	if strings.HasPrefix(request.Name, v1alpha1.ReservedClaimPrefix) {
		kind = "claim"
	}
	deadline := s.clock.Now().Add(ledgerOpenTimeout)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		b, err := s.budgetOf(ctx, namespace)
		if err != nil {
			return nil, unavailable(err)
		} else if len(b.quotas) == 0 {
			return nil, nil
		}
		quotas := b.quotas
		request.Usage = cost.Total
		request.Quotas = quotas.UIDs()
		request.ByModel = quotas.CapsGPUs()
		request.Check = func(balance budget.Balance) error { return quotas.Exceeded(cost, balance).OrNil() }
		balance, err := s.reserveUnder(ctx, b, request, cost)

		refusals, exceeded := errors.AsType[budget.ExceededErrors](err)
		if exceeded && !request.DryRun && request.Version == "" { // A pod whose gate stays has not been denied.
			s.denials.add(quotas, refusals)
		}
		temporary := errors.Is(err, ledger.ErrNotCounted) || errors.Is(err, ledger.ErrClosed) || errors.Is(err, ledger.ErrFull)
		left := deadline.Sub(s.clock.Now())
		switch {
		case err == nil:
			return warningsFor(quotas, cost, balance), nil
		case temporary && left > 0 && ctx.Err() == nil:
			s.clock.Sleep(min(pause, left))
		case quotas.FirstEnforcing() == nil:
			return []string{fmt.Sprintf("the %s was not checked against quota %s, which only warns: %v", kind, quotas[0].Name, err)}, nil
		case exceeded || errors.Is(err, ledger.ErrOverflow):
			return nil, err
		default:
			return nil, fmt.Errorf("the %s cannot be checked against %s yet: %w; %w", kind, b.describe(), err, ErrUnavailable)
		}
	}
}

// warningsFor returns a warning for each quota in Warn mode that the pod exceeds.
func warningsFor(quotas budget.Quotas, cost workload.Cost, balance budget.Balance) (warnings []string) {
	_, exceeded := quotas.RoomBeforeWarning(cost, balance)
	for _, e := range exceeded {
		warnings = append(warnings, e.Summary()+" (admitted, since the quota only warns)")
	}
	return warnings
}
