package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
)

// evictableFor returns the borrowers that may be evicted for an entry which a guarantee holds, those that would lose the least first.
// Both sides are judged at the children of their closest common ancestor: the entry must be inside the guarantee on its side, and the
// borrower outside the one on its own. Without an option, the entry is taken to be inside every guarantee above its guarantor.
func (c *teamsCycle) evictableFor(e *teamEntry, o *option) (units []*unit) {
	own := e.namespace.team
	if !own.MayReclaim() {
		return nil
	}
	// A parent's guarantee can lack room for its child's where the two name different amounts.
	var inside [team.MaxDepth + 1]bool
	for above := range e.guarantor.andAncestors() {
		inside[above.depth] = o == nil || above.GuaranteeCaps.Exceeded(o.cost, above.inside) == nil
	}
	for _, t := range c.leaves {
		judgedAt := min(own.commonAncestor(t).depth+1, own.depth)
		for _, u := range t.outside {
			ofOwnGang := e.gang != nil && u.gang == e.gang.id && u.namespace == e.namespace.snapshot
			if inside[judgedAt] && u.guarantor.depth < judgedAt && u.isMarked() && !ofOwnGang {
				units = append(units, u)
			}
		}
	}
	slices.SortFunc(units, func(a, b *unit) int { return losesMoreWork(b, a) })
	return units
}

// leavingPods returns the pods of all teams that are about to go.
func (c *teamsCycle) leavingPods() sets.Set[types.UID] {
	if c.leaving == nil {
		c.leaving = sets.New[types.UID]()
		for _, n := range c.namespaces {
			for i := range n.snapshot.Holders {
				if h := &n.snapshot.Holders[i]; n.isLeaving(h) {
					c.leaving.Insert(h.UID)
				}
			}
		}
	}
	return c.leaving
}

// reclaim plans the evictions that let an entry start, and keeps their room for it. It does that too if the pods that are leaving will
// make enough room. It returns the option that the room is for, or nil.
func (c *teamsCycle) reclaim(e *teamEntry, options []*option) *option {
	n, leaving := e.namespace, c.leavingPods()
	if e.wait.Preemption = n.obstacleTo(e.entry); e.wait.Preemption != NotTried {
		return nil
	}
	var best *reclaiming
	var found *solution
	for _, o := range options {
		candidates := c.evictableFor(e, o)
		if len(candidates)+len(leaving) == 0 || o.lacksNeeds() || n.snapshot.Quotas.Exceeded(o.cost, o.balance) != nil {
			continue
		}
		r := c.newReclaiming(e, o, candidates)
		victims, enough := r.leastWork(candidates)
		if enough && (found == nil || compareWork(victims, found.victims) < 0) {
			best, found = r, &solution{option: o, victims: victims}
		} else if !enough && r.budgetsForbid() {
			e.wait.Code, e.wait.Preemption = reason.DisruptionBudget, BudgetsForbid
		}
	}
	if found == nil {
		return nil
	}
	found.victims = best.withLowestPriorities(found.victims)

	placed, nodes := best.cluster.Without(among(found.victims...)).PlaceAll(found.option.pods(), (*occupancy.Cluster).Place)
	c.cluster.CopyPods(placed, nodes, e.hasMember)
	n.balance.Reserved = found.option.balance.Reserved.Add(found.option.cost.Total)
	e.setAside(found.option)
	n.claimFreed(e.entry, found.option)
	e.wait.Code, e.wait.Preemption, e.wait.Leaving = reason.Preempting, AwaitingVictims, c.leavingFrom(nodes)
	switch {
	case slices.ContainsFunc(found.victims, (*unit).uncounted):
		e.wait.Code, e.wait.Preemption = reason.BeingCounted, AwaitingCount
	case len(found.victims) > 0:
		found.nodes, e.wait.Preemption = nodes, Reclaiming
		n.plan.Eviction, c.evicts = found.eviction(e.wait, leaving, best.allowance), true
		n.plan.Eviction.Team = e.guarantor.Name
	}
	return found.option
}

// leavingFrom counts the pods that are leaving these nodes.
func (c *teamsCycle) leavingFrom(nodes []string) (count int) {
	for node := range sets.New(nodes...) {
		for _, p := range c.cluster.Node(node).Pods() {
			if c.leaving.Has(p.UID) {
				count++
			}
		}
	}
	return count
}

// keepsRoom reports whether reclaim has kept room for a pod with this outcome.
func (p Preemption) keepsRoom() bool { return p == AwaitingCount || p >= AwaitingVictims }

// reclaiming is a search for the borrowers without which an option has nodes, and room under each max above it.
type reclaiming struct {
	clearing
	team   *teamState
	option *option
	// cluster is without the pods that are leaving, and so is staying, which has the use of each team with a max.
	cluster *occupancy.Cluster
	staying map[*teamState]gpu.Usage
}

func (c *teamsCycle) newReclaiming(e *teamEntry, o *option, candidates []*unit) *reclaiming {
	n, leaving := e.namespace, c.leavingPods()
	r := &reclaiming{
		clearing: clearing{candidates, newAllowance(candidates), compareWork, losesMoreWork}, team: n.team, option: o,
		cluster: c.cluster.Without(func(p *occupancy.Pod) bool { return leaving.Has(p.UID) }), staying: map[*teamState]gpu.Usage{},
	}
	r.cluster.Bar(n.snapshot.Barred[e.first().Pod.UID])
	for above := range n.team.withMax() {
		r.staying[above] = above.stayingUsage(func(*Holder) bool { return true }).Add(above.added)
	}
	return r
}

// leastWork returns the victims out of a pool that lose the least work, and reports whether any are enough.
func (r *reclaiming) leastWork(pool []*unit) (victims []*unit, enough bool) {
	search := r.clearing
	search.candidates = pool
	if victims, enough = search.clearNodes(r.cluster, r.option); enough {
		victims, enough = r.addForMax(victims, pool)
	}
	fits := func(victims []*unit) bool {
		return r.firstExceeded(victims) == nil && nodesWithout(r.cluster, r.option, victims) != nil
	}
	if !enough || !fits(victims) {
		return nil, false
	}
	if len(victims) > 1 {
		victims = search.spare(victims, fits)
	}
	return victims, true
}

// budgetsForbid reports whether there would be enough victims, were it not for their disruption budgets.
func (r *reclaiming) budgetsForbid() bool {
	if len(r.allowance.budgets) == 0 {
		return false
	}
	unlimited := *r
	unlimited.allowance = allowance{}
	_, enough := unlimited.leastWork(r.candidates)
	return enough
}

// addForMax adds victims until the option fits each max, and reports whether it then does.
func (r *reclaiming) addForMax(victims, candidates []*unit) ([]*unit, bool) {
	for over := r.firstExceeded(victims); over != nil; over = r.firstExceeded(victims) {
		i := slices.IndexFunc(candidates, func(u *unit) bool {
			return over.counts(u) && !slices.Contains(victims, u) && r.allowance.covers(append(slices.Clip(victims), u)...)
		})
		if i < 0 {
			return nil, false
		}
		victims = append(victims, candidates[i])
	}
	return victims, true
}

// teamCap is one cap of a team's max.
type teamCap struct {
	team *teamState
	cap  budget.Cap
}

func (c *teamCap) counts(u *unit) bool {
	return c.team.includes(u.team) && c.team.MaxCaps.Used(c.cap, u.usage) > 0
}

// firstExceeded returns the lowest cap that the option would exceed without these victims, or nil.
func (r *reclaiming) firstExceeded(victims []*unit) *teamCap {
	for above := range r.team.withMax() {
		used := r.staying[above]
		for _, u := range victims {
			if above.includes(u.team) {
				used = used.Subtract(u.usage)
			}
		}
		if exceeded := above.MaxCaps.Exceeded(r.option.cost, used); exceeded != nil {
			return &teamCap{above, exceeded.Breaches[0].Cap}
		}
	}
	return nil
}

// withLowestPriorities swaps a team's victims for its borrowers of lower priority, where those do as well. Which teams lose pods
// has been settled by work alone, so no priority moves a loss to another team.
func (r *reclaiming) withLowestPriorities(victims []*unit) []*unit {
	for _, victim := range victims {
		isLower := func(u *unit) bool { return u.team == victim.team && u.priority < victim.priority }
		if !slices.ContainsFunc(r.candidates, isLower) {
			continue
		}
		pool := slices.DeleteFunc(slices.Clone(r.candidates), func(u *unit) bool { return u == victim || !isLower(u) && !slices.Contains(victims, u) })
		if lower, enough := r.leastWork(pool); enough {
			return r.withLowestPriorities(lower)
		}
	}
	return victims
}

// compareWork orders sets of victims by the work that they lose, and then by their pods.
func compareWork(a, b []*unit) int {
	lossOf := func(units []*unit) (work int64, pods int) {
		for _, u := range units {
			work, pods = gpu.Sum(work, u.work), pods+len(u.holders)
		}
		return work, pods
	}
	workOfA, podsOfA := lossOf(a)
	workOfB, podsOfB := lossOf(b)
	return cmp.Or(cmp.Compare(workOfA, workOfB), cmp.Compare(podsOfA, podsOfB))
}

// losesMoreWork orders the older first among those that lose the same.
func losesMoreWork(a, b *unit) int {
	first, second := a.holders[0], b.holders[0]
	return cmp.Or(cmp.Compare(b.work, a.work), first.QueuedAt.Compare(second.QueuedAt), cmp.Compare(first.UID, second.UID))
}
