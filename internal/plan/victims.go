package plan

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
)

// shortage is the room that an entry lacks, in its quotas and on nodes, and the units that could give it up.
type shortage struct {
	*cycle
	*holdings
	entry      *entry
	candidates []*unit
	// preempts is true if the candidates are chosen by priority.
	preempts bool
	// allowance is that of the last call to solve.
	allowance allowance
}

// solution is victims without which an option can start.
type solution struct {
	option  *option
	victims []*unit
	nodes   []string
	// schedulerPreempts is as in Eviction.
	schedulerPreempts bool
}

// options returns the ways in which the entry could start. Its cheapest model may be held by pods that must stay, and another by pods
// that need not, so it is priced for the room that evictions could make.
func (s *shortage) options() []*option {
	kept := s.staying
	for _, u := range s.candidates {
		kept = kept.Subtract(u.usage)
	}
	rated := s.optionsOf(s.entry, s.entry.gang != nil, func(cost workload.Cost, _ budget.Balance) pricing.Fit {
		exceeded := s.snapshot.Quotas.Exceeded(cost, budget.Balance{Used: s.staying})
		if exceeded == nil {
			return pricing.FitsNow
		}
		if s.allows(exceeded) && s.snapshot.Quotas.Exceeded(cost, budget.Balance{Used: kept}) == nil {
			return pricing.FitsLater
		}
		return pricing.FitsNever
	})
	if s.entry.gang == nil && !rated[0].opaque() { // Its cheapest model may have no node.
		for _, p := range s.onOneModelEach(s.entry, s.entry.members, func(workload.Cost) pricing.Fit { return pricing.FitsNow }) {
			rated = append(rated, &option{parts: []part{p}, cost: p.cost})
		}
	}
	return slices.DeleteFunc(rated, func(o *option) bool {
		blocker := s.blockerOf(o.cost)
		heldUp := blocker != nil && slices.Index(s.plan.Waits, blocker) < slices.Index(s.plan.Waits, s.entry.wait)
		return heldUp || o.lacksNeeds() || !s.allows(s.snapshot.Quotas.Exceeded(o.cost, budget.Balance{Used: s.staying}))
	})
}

func (s *shortage) allows(exceeded budget.ExceededErrors) bool {
	return !s.preempts || mayPreempt(s.snapshot.Quotas, s.entry.first().Pod, exceeded)
}

// solve returns the solution that loses the least, or else why there is none. It prefers one that needs no preemption by a scheduler.
func (s *shortage) solve(options []*option, allowed allowance) (*solution, Preemption) {
	s.allowance = allowed
	outcome := TooLittleToEvict
	namespace, priority := s.entry.first().Pod.Namespace, s.entry.place.Priority
	for _, schedulerPreempts := range []bool{false, true} {
		if schedulerPreempts && (!s.preempts || s.inTeam) {
			break
		}
		cluster := s.snapshot.Cluster.Without(func(p *occupancy.Pod) bool {
			return s.leaving.Has(p.UID) || schedulerPreempts && p.Namespace != namespace && p.Priority() < priority
		})
		cluster.Bar(s.snapshot.Barred[s.entry.first().Pod.UID])
		s.addClaimsBefore(cluster)
		var best *solution
		for _, o := range options {
			forQuota, enough := s.forQuota(o, nil)
			if !enough {
				continue
			}
			outcome = NoNodeAfterwards
			found := s.withNodes(cluster, o, forQuota)
			if found != nil && s.teamHasRoom != nil && !s.teamHasRoom(s.entry, o, found.victims) {
				outcome = NoRoomInTeam
			} else if found != nil && (best == nil || compareLoss(found.victims, best.victims) < 0) {
				best = found
			}
		}
		if best != nil {
			best.schedulerPreempts = schedulerPreempts
			return best, Evicting
		}
	}
	return nil, outcome
}

// addClaimsBefore adds the claims of the pods that come before the entry, which would get the freed room before it does.
func (s *shortage) addClaimsBefore(cluster *occupancy.Cluster) {
	for _, claim := range slices.Concat(s.snapshot.OtherClaims, s.plan.NodeClaims) {
		if claim.Place.Compare(s.entry.rank) < 0 {
			claim.addTo(cluster)
		}
	}
}

// withNodes returns the best victims for the quotas if the option then has nodes. Otherwise it clears nodes first, and adds what the
// quotas need beyond that. It returns nil if no nodes can be cleared.
func (s *shortage) withNodes(cluster *occupancy.Cluster, o *option, forQuota []*unit) *solution {
	if nodes := nodesWithout(cluster, o, forQuota); nodes != nil {
		return &solution{option: o, victims: forQuota, nodes: nodes}
	}
	search := clearing{s.candidates, s.allowance, compareLoss, losesMore}
	forNodes, cleared := search.clearNodes(cluster, o)
	if !cleared {
		return nil
	}
	more, enough := s.forQuota(o, forNodes)
	chosen := slices.Concat(forNodes, more)
	if !enough || nodesWithout(cluster, o, chosen) == nil {
		return nil
	}
	chosen = search.spare(chosen, func(fewer []*unit) bool { return s.fitsQuotas(o, fewer) && nodesWithout(cluster, o, fewer) != nil })
	return &solution{option: o, victims: chosen, nodes: nodesWithout(cluster, o, chosen)}
}

func losesMore(a, b *unit) int { return cmp.Or(compareLoss([]*unit{b}, []*unit{a}), losesLess(b, a)) }

// compareLoss orders sets of victims by their highest priority, then by the pods in gangs, and then by all pods.
func compareLoss(a, b []*unit) int {
	lossOf := func(units []*unit) []int {
		highest, inGangs, pods := math.MinInt32, 0, 0
		for _, u := range units {
			highest, pods = max(highest, int(u.priority)), pods+len(u.holders)
			if u.gang != (gang.ID{}) {
				inGangs += len(u.holders)
			}
		}
		return []int{highest, inGangs, pods}
	}
	return slices.Compare(lossOf(a), lossOf(b))
}

func (s *shortage) usedWithout(gone []*unit) budget.Balance {
	used := s.staying
	for _, u := range gone {
		used = used.Subtract(u.usage)
	}
	return budget.Balance{Used: used}
}

func (s *shortage) fitsQuotas(o *option, gone []*unit) bool {
	return s.snapshot.Quotas.Exceeded(o.cost, s.usedWithout(gone)) == nil
}

// forQuota returns the best victims that make room in the quotas beside those that go anyway, and reports whether there are enough.
func (s *shortage) forQuota(o *option, anyway []*unit) ([]*unit, bool) {
	left := s.allowance.after(anyway)
	choice := victims.Choice{Allowed: left.allowed}
	var pool []*unit
	for _, u := range s.candidates {
		if !slices.Contains(anyway, u) && left.covers(u) {
			pool = append(pool, u)
			choice.Candidates = append(choice.Candidates, victims.Candidate{Priority: u.priority, Budget: left.budgets[u.holders[0].UID], Gang: u.gang != gang.ID{}})
		}
	}
	unitsOf := func(indices []int) (units []*unit) {
		for _, i := range indices {
			units = append(units, pool[i])
		}
		return units
	}
	fewest := func(offered []int) ([]int, bool) {
		cover := victims.Cover{Choice: choice}
		cover.Improve(s.shortfalls(o, anyway, pool, offered), victims.MaxSteps)
		return cover.Best()
	}
	indices, enough := choice.Choose(fewest, func(indices []int) bool { return s.fitsQuotas(o, slices.Concat(anyway, unitsOf(indices))) })
	chosen := unitsOf(indices)
	return chosen, enough && left.covers(chosen...)
}

// shortfalls returns what must be freed of each total cap, and how much of that each of the offered units of the pool would free.
func (s *shortage) shortfalls(o *option, anyway, pool []*unit, offered []int) []victims.Shortfall {
	var all []victims.Shortfall
	for _, exceeded := range s.snapshot.Quotas.Exceeded(o.cost, s.usedWithout(anyway)) {
		quota := s.snapshot.Quotas.Calculator(exceeded.Quota)
		for _, b := range exceeded.Breaches {
			shortfall := victims.Shortfall{Missing: gpu.Sum(b.Used, b.Asked) - b.Allowed, Frees: make([]int64, len(pool))}
			for _, i := range offered {
				shortfall.Frees[i] = quota.Used(b.Cap, pool[i].usage)
			}
			all = append(all, shortfall)
		}
	}
	return all
}

func (found *solution) eviction(w *Wait, leaving sets.Set[types.UID], allowed allowance) *Eviction {
	e := &Eviction{For: w, Gone: leaving.Union(uidsOf(found.victims...)), SchedulerPreempts: found.schedulerPreempts}
	for _, p := range found.option.parts {
		for _, member := range p.members {
			e.Placed = append(e.Placed, Placed{member.Pod, found.nodes[len(e.Placed)], p.models})
		}
	}
	for _, u := range found.victims {
		for i, h := range u.holders {
			e.Victims = append(e.Victims, Victim{Pod: u.unpacked()[i], Owner: h.Owner, Gang: u.gang, Budget: allowed.budgets[h.UID]})
		}
	}
	return e
}
