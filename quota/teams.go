package quota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/ledger"
)

// watchLag is the time after which a refusal by a team is checked once more. It rests on a watch, which may lack room that has just come free.
const watchLag = 100 * time.Millisecond

// namespaceBudget is all that applies to the pods of a namespace.
type namespaceBudget struct {
	namespace string
	// quotas has that of the team even before the syncer has created it.
	quotas budget.Quotas
	// team is nil if the namespace has none.
	team    *team.Team
	members *team.Members
}

func (s *Store) budgetOf(ctx context.Context, namespace string) (b namespaceBudget, err error) {
	b.namespace = namespace
	if b.members, b.team, err = s.teams.TeamOf(ctx, s.live, namespace); err != nil {
		return b, err
	}
	if b.quotas, err = List(ctx, s.quotas, namespace); b.team == nil {
		return b, err
	}
	b.quotas = b.quotas.InTeam(namespace)
	return b, err
}

// describe names what a pod is checked against.
func (b namespaceBudget) describe() string {
	if b.team != nil {
		return "team " + b.team.Name
	}
	return "quota " + b.quotas.FirstEnforcing().Name
}

// teamCaps is one amount of a team with its arithmetic.
type teamCaps struct {
	budget.TeamAmount
	of   *team.Team
	caps budget.Calculator
}

// amounts returns each max above the namespace, and its team's guarantee unless the pod borrows.
func (b namespaceBudget) amounts(borrows bool) (all []teamCaps) {
	for above := range b.team.AndAncestors() {
		if !above.Max.IsZero() {
			all = append(all, teamCaps{budget.TeamAmount{Team: above.Name}, above, above.MaxCaps})
		}
	}
	if !borrows {
		all = append(all, teamCaps{budget.TeamAmount{Team: b.team.Name, Guarantee: true}, b.team, b.team.GuaranteeCaps})
	}
	return all
}

// FollowTeamLedgers has every replica of a manager watch the ledgers of teams.
func (s *Store) FollowTeamLedgers(mgr ctrlmanager.Manager, watches *manager.Watches) error {
	api, err := client.NewWithWatch(mgr.GetConfig(), client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient()})
	if err != nil {
		return err
	}
	source := watches.Follow("team's GPULedger", ledger.TeamSource(api))
	return mgr.Add(manager.OnEveryReplica(func(ctx context.Context) { s.teamLedgers.Run(ctx, source) }))
}

// reserveUnder has a request stored, which in a team must also fit that team's amounts.
func (s *Store) reserveUnder(ctx context.Context, b namespaceBudget, request ledger.Request, cost workload.Cost) (budget.Balance, error) {
	if b.team == nil {
		return s.reserver.Reserve(ctx, b.namespace, request)
	}
	request.Teams, request.ByModel = b.team.Path, true
	var limits []ledger.TeamLimit
	for _, a := range b.amounts(request.Borrowed) {
		limits = append(limits, ledger.TeamLimit{
			TeamAmount: a.TeamAmount, Members: b.members.Namespaces(a.of),
			Exceeded: func(balance budget.Balance) *budget.ExceededError { return a.caps.ExceededBeside(cost, balance) },
		})
	}
	balance, err := s.reserver.ReserveInTeams(ctx, s.teamLedgers, b.namespace, request, limits)
	if refusals, _ := errors.AsType[budget.ExceededErrors](err); refusals.OfTeam() && !refusals.Unresolvable() {
		s.clock.Sleep(watchLag)
		return s.reserver.ReserveInTeams(ctx, s.teamLedgers, b.namespace, request, limits)
	}
	return balance, err
}

// lastExceeded returns a function that tells which of a team's amounts a cost does not fit, by what was last known of their use.
func (s *Store) lastExceeded(b namespaceBudget, borrows bool) func(workload.Cost) budget.ExceededErrors {
	amounts := b.amounts(borrows)
	balances := sync.OnceValue(func() (all []budget.Balance) {
		for _, a := range amounts {
			all = append(all, s.teamLedgers.Balance(a.TeamAmount))
		}
		return all
	})
	return func(cost workload.Cost) (all budget.ExceededErrors) {
		for i, balance := range balances() {
			if exceeded := amounts[i].caps.ExceededBeside(cost, balance); exceeded != nil {
				all = append(all, exceeded)
			}
		}
		return all
	}
}

// withTeam adds the team's say to the terms of a pod, which is nil for a ResourceClaim.
func (s *Store) withTeam(ctx context.Context, terms budget.Terms, b namespaceBudget, pod *corev1.Pod) budget.Terms {
	exceeded := s.lastExceeded(b, pod != nil && borrow.Marked(pod))
	canBorrow := sync.OnceValue(func() bool {
		if pod == nil {
			return false
		}
		verdict, err := s.borrowers.Verdict(ctx, pod)
		return err == nil && verdict == borrow.CanBorrow // Admit reports the error.
	})
	alone := func(cost workload.Cost) pricing.Fit {
		return b.team.ExceededAlone(cost, !b.team.ExceededAlone(cost, false).OfGuarantee() || canBorrow()).Fit()
	}
	return terms.Within(func(cost workload.Cost) pricing.Fit { return exceeded(cost).Fit() }, alone, b.team.Keys)
}

// CannotBorrowError says why a pod has to fit its team's guarantee. It wraps the refusal of that guarantee.
type CannotBorrowError struct {
	Verdict borrow.Verdict
	err     error
}

// Why returns the reason as a clause.
func (e *CannotBorrowError) Why() string {
	return "the pod cannot borrow, since " + e.Verdict.Describe()
}

func (e *CannotBorrowError) Error() string { return e.Why() + ": " + e.err.Error() }

func (e *CannotBorrowError) Unwrap() error { return e.err }

// withWhyNoBorrowing adds to a refusal by a guarantee why the pod cannot borrow. It returns any other error as it is.
func (s *Store) withWhyNoBorrowing(ctx context.Context, pod *corev1.Pod, err error) error {
	if refusals, _ := errors.AsType[budget.ExceededErrors](err); !refusals.OfGuarantee() {
		return err
	}
	if verdict, readErr := s.borrowers.Verdict(ctx, pod); readErr == nil && verdict != borrow.CanBorrow {
		return &CannotBorrowError{verdict, err}
	}
	return err
}

// checkAloneInTeam refuses a pod that waits behind a gate if its team could never hold it, or its declared gang. t may be nil.
func (s *Store) checkAloneInTeam(ctx context.Context, t *team.Team, pod *corev1.Pod, cost workload.Cost) error {
	if t == nil {
		return nil
	}
	pods, whole := 1, cost
	if gang.Of(pod).Declared() {
		pods = gang.AlikePods(pod)
		whole.Total = cost.Total.Times(int64(pods))
	}
	canBorrow := true
	if t.ExceededAlone(whole, false).OfGuarantee() {
		verdict, err := s.borrowers.Verdict(ctx, pod)
		if err != nil {
			return unavailable(err)
		}
		canBorrow = verdict == borrow.CanBorrow
	}
	if exceeded := t.ExceededAlone(cost, canBorrow); exceeded != nil {
		return s.withWhyNoBorrowing(ctx, pod, exceeded)
	}
	if exceeded := t.ExceededAlone(whole, canBorrow); exceeded != nil {
		return s.withWhyNoBorrowing(ctx, pod, &budget.GangTooLargeError{ExceededErrors: exceeded, Pods: pods})
	}
	return nil
}

// teamWarnings tells the author of a new pod if its team's guarantee or a max has no room for it now.
func (s *Store) teamWarnings(ctx context.Context, b namespaceBudget, pod *corev1.Pod, cost workload.Cost) []string {
	exceeded := s.lastExceeded(b, false)(cost)
	if exceeded == nil {
		return nil
	}
	if i := slices.IndexFunc(exceeded, func(e *budget.ExceededError) bool { return !e.Guarantee }); i >= 0 {
		return []string{fmt.Sprintf("the pod is queued until there is room in %s; kubectl quotient explain gives its place", exceeded[i:i+1].Describe())}
	}
	switch verdict, err := s.borrowers.Verdict(ctx, pod); {
	case err != nil:
		return nil
	case verdict != borrow.CanBorrow:
		return []string{fmt.Sprintf("the pod is queued until there is room in %s. It cannot borrow, since %s", exceeded.Describe(), verdict.Describe())}
	}
	return []string{fmt.Sprintf("the guarantee of team %s has no room for the pod now, so it may borrow idle GPUs, and then be evicted", b.team.Name)}
}

// CanBorrow reports whether a pod of a team may run outside that team's guarantee. It is false for a pod that has no team.
func (s *Store) CanBorrow(ctx context.Context, pod *corev1.Pod) (bool, error) {
	_, t, err := s.teams.TeamOf(ctx, s.live, pod.Namespace)
	if err != nil || t == nil || !t.MayBorrow() {
		return false, err
	}
	verdict, err := s.borrowers.Verdict(ctx, pod)
	return verdict == borrow.CanBorrow, err
}
