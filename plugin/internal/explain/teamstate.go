package explain

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
)

// teamState is a namespace's team, as far as the quota team.quotient.dev tells. Its zero value is no team, which has room for anything.
type teamState struct {
	// own is rebuilt from the reports, which have the team and then those above it. figures has the amounts of each report.
	own     *team.Team
	reports []v1alpha1.TeamReport
	figures [][]team.Figure

	// here is what a file's documents have changed in this namespace, and elsewhere what they have in the others of each team.
	here      teamChange
	elsewhere [team.MaxDepth]teamChange
	// scope is the room that the pod or claim in hand may take.
	scope teamScope
}

// teamScope is a part of a team's room.
type teamScope int8

const (
	// belowMax is the room of a borrower.
	belowMax teamScope = iota
	// inGuarantee is that of a pod that cannot borrow.
	inGuarantee
	// inGuaranteeAtOnce is that of a claim, which cannot wait for evictions.
	inGuaranteeAtOnce
	// inGuaranteeAfterQueue is what the team's queued pods leave of that to a new pod.
	inGuaranteeAfterQueue
)

func scopeOf(canBorrow bool) teamScope {
	if canBorrow {
		return belowMax
	}
	return inGuarantee
}

// teamChange is what is added to a team's use and to its queue, and what is taken off them.
type teamChange struct{ added, removed team.Use }

func addUses(a, b team.Use) team.Use {
	return team.Use{Used: a.Used.Add(b.Used), Borrowed: a.Borrowed.Add(b.Borrowed), Queued: a.Queued.Add(b.Queued)}
}

func (c teamChange) plus(other teamChange) teamChange {
	return teamChange{addUses(c.added, other.added), addUses(c.removed, other.removed)}
}

func newTeamState(reports []v1alpha1.TeamReport) teamState {
	if len(reports) == 0 {
		return teamState{}
	}
	s := teamState{reports: reports[:min(len(reports), team.MaxDepth)]}
	specs := make([]team.Spec, len(s.reports))
	for i := range specs {
		s.figures = append(s.figures, team.FiguresFromAPI(reports[i].Amounts))
		specs[i].Name = reports[i].Name
		if i > 0 {
			specs[i-1].Parent = reports[i].Name
		}
		for _, f := range s.figures[i] {
			setAmount(&specs[i].Guaranteed, f.Cap, f.Guaranteed)
			setAmount(&specs[i].Max, f.Cap, f.Max)
		}
	}
	s.own = team.NewTree(specs).Team(reports[0].Name)
	return s
}

// setAmount writes a figure's guarantee or max, if it has one, as a spec has it.
func setAmount(amounts *team.Amounts, limit budget.Cap, value *int64) {
	key, inGPUs := limit.Key()
	switch {
	case value == nil:
	case inGPUs:
		if amounts.GPUs == nil {
			amounts.GPUs = map[string]v1alpha1.GPUCap{}
		}
		amounts.GPUs[key] = v1alpha1.GPUCap{Quantity: *resource.NewMilliQuantity(*value, resource.DecimalSI)}
	case limit == budget.TotalTFlopsRequest:
		amounts.TFlops = new(gpu.TFlops.Quantity(*value))
	default:
		amounts.VRAM = new(gpu.VRAM.Quantity(*value))
	}
}

// keys returns those of the caps in GPUs that the team's pods count against.
func (s *teamState) keys() []gpu.Key {
	if s.own == nil {
		return nil
	}
	return s.own.Keys
}

// lends reports whether the team's pods may borrow at all. They may again once a team that is being counted has been.
func (s *teamState) lends() bool {
	return !slices.ContainsFunc(s.reports, func(r v1alpha1.TeamReport) bool { return r.NotReady != "" && r.NotReady != v1alpha1.ReasonBeingCounted })
}

// within sets the scope, and returns the function that sets it back.
func (s *teamState) within(scope teamScope) (restore func()) {
	before := s.scope
	s.scope = scope
	return func() { s.scope = before }
}

// exceededAlone returns the amounts that could never hold a cost in the scope.
func (s *teamState) exceededAlone(cost workload.Cost) budget.ExceededErrors {
	if s.own == nil {
		return nil
	}
	return s.own.ExceededAlone(cost, s.scope == belowMax)
}

// room returns how many pods of a cost the scope has room for. If that is none, it also returns the amounts that lack it.
// Borrowers make way for a queued pod inside the guarantee, so only the team's own pods that are inside count against such a pod.
func (s *teamState) room(cost workload.Cost) (pods int64, all budget.ExceededErrors) {
	if alone := s.exceededAlone(cost); alone != nil {
		return 0, alone
	}
	pods = math.MaxInt64
	check := func(level int, amount budget.TeamAmount, caps budget.Calculator, taken func(team.Figure) int64) {
		exceeded := &budget.ExceededError{Quota: amount.Describe(), TeamAmount: amount}
		for _, f := range s.figures[level] {
			allowed, capped := caps.Allowed(f.Cap)
			b := budget.Breach{Cap: f.Cap, Asked: caps.Used(f.Cap, cost.Total), Used: taken(s.changed(f, level, caps)), Allowed: allowed}
			if !capped || b.Asked <= 0 {
				continue
			}
			if pods = min(pods, b.Left()/b.Asked); b.Asked > b.Left() {
				exceeded.Breaches = append(exceeded.Breaches, b)
			}
		}
		if exceeded.Breaches != nil {
			all = append(all, exceeded)
		}
	}
	if s.scope == belowMax || s.scope == inGuaranteeAtOnce {
		for level, t := range slices.Collect(s.own.AndAncestors()) {
			check(level, budget.TeamAmount{Team: t.Name}, t.MaxCaps, func(f team.Figure) int64 { return f.Used })
		}
	}
	if s.scope != belowMax && s.own != nil {
		check(0, budget.TeamAmount{Team: s.own.Name, Guarantee: true}, s.own.GuaranteeCaps, func(f team.Figure) int64 {
			if s.scope == inGuaranteeAfterQueue {
				return gpu.Sum(f.Inside(), f.Queued)
			}
			return f.Inside()
		})
		if s.scope != inGuaranteeAtOnce {
			check(0, budget.TeamAmount{Team: s.own.Name}, s.own.MaxCaps, team.Figure.Inside)
		}
	}
	return pods, all
}

// changed returns a figure of the team at this level, after the documents so far.
func (s *teamState) changed(f team.Figure, level int, caps budget.Calculator) team.Figure {
	c := s.here.plus(s.elsewhere[level])
	after := func(before int64, added, removed gpu.Usage) int64 {
		return max(gpu.Sum(before, caps.Used(f.Cap, added))-caps.Used(f.Cap, removed), 0)
	}
	f.Used, f.Queued = after(f.Used, c.added.Used, c.removed.Used), after(f.Queued, c.added.Queued, c.removed.Queued)
	f.Borrowed = min(after(f.Borrowed, c.added.Borrowed, c.removed.Borrowed), f.Used)
	return f
}

// add counts new pods or claims in the scope.
func (s *teamState) add(usage gpu.Usage) {
	use := team.Use{Used: usage}
	if s.scope == belowMax {
		use.Borrowed = usage
	}
	s.here.added = addUses(s.here.added, use)
}

func (s *teamState) remove(use team.Use) { s.here.removed = addUses(s.here.removed, use) }

// catchUp takes in what documents have changed in the other namespaces of the team, and of those above it.
func (s *teamState) catchUp(all map[string]*quotaState) {
	s.elsewhere = [team.MaxDepth]teamChange{}
	for level, name := range s.own.Names() {
		for _, other := range all {
			if &other.team != s && slices.Contains(other.team.own.Names(), name) {
				s.elsewhere[level] = s.elsewhere[level].plus(other.team.here)
			}
		}
	}
}

// needsRoomOf reports whether the scope could hold a pod beside the kept usage, but never beside all of it.
func (s *teamState) needsRoomOf(cost workload.Cost, all, kept gpu.Usage) bool {
	with := func(usage gpu.Usage) workload.Cost { return workload.Cost{Total: cost.Total.Add(usage)} }
	return s.exceededAlone(with(all)) != nil && s.exceededAlone(with(kept)) == nil
}

// taken returns what the last report has against the amount that a cause names.
func (s *teamState) taken(c cause) int64 {
	level := slices.Index(s.own.Names(), c.Team)
	if level < 0 {
		return 0
	}
	for _, f := range s.figures[level] {
		if string(f.Cap) == c.Cap && c.Guarantee {
			return f.Inside()
		} else if string(f.Cap) == c.Cap {
			return f.Used
		}
	}
	return 0
}

// overGuarantee reports whether the pods that are not marked as borrowers hold more than the guarantee, as after it was lowered.
func (s *teamState) overGuarantee() bool {
	return s.own.Guaranteed.IsZero() || slices.ContainsFunc(s.figures[0], func(f team.Figure) bool { return f.Guaranteed != nil && f.Inside() > *f.Guaranteed })
}
