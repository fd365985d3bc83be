package cache

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
)

// Budgets names the disruption budget that evicting a pod draws on, if any, and says how many evictions that allows.
type Budgets func(*Pod) (name string, allowed int)

// Plan is a way to make room for a pod.
type Plan struct {
	Node string
	// Victims is empty if the pods that have to go are leaving already. A gang's members may be on other nodes.
	Victims []*Pod

	// inGangs counts the victims that are members of a gang.
	inGangs    int
	allocation workload.Allocation
}

// nomination is what is known of the room that Preempt holds for a pod.
type nomination struct {
	// awaited holds the pods that were leaving the node when the plan was made, or were evicted for it.
	awaited []types.UID
	// blockedOthers is true once the held room may have kept another pod out.
	blockedOthers bool
}

// disruption orders plans: by the highest priority among their victims, then how many of those are in gangs, then their number,
// then the sum of their priorities.
func (p *Plan) disruption() []int64 {
	highest, sum := int64(math.MinInt64), int64(0)
	for _, victim := range p.Victims {
		highest, sum = max(highest, int64(victim.Priority)), sum+int64(victim.Priority)
	}
	return []int64{highest, int64(p.inGangs), int64(len(p.Victims)), sum}
}

// Preempt finds the least disruptive way to make room for a refused pod, and holds that room. It returns nil if there is none.
// The candidates are nodes, each with the pods that kube-scheduler needs gone from it for reasons of its own.
func (c *Cache) Preempt(r *Request, candidates map[string][]types.UID, budgets Budgets) *Plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.entryFor(r)
	if err != nil {
		return nil
	}
	if e.state == held {
		c.release(e)
	}
	defer c.markRefused(e)
	if e.progress.unfinished {
		e.progress.unfinished = false
		return nil
	}
	// kube-scheduler does not offer a node whose CPUs it thinks the victims still hold, but the plan for that node is still good.
	if n := e.node; n != nil && (c.awaits(e) || n.viewIfFits(r) != nil) {
		if _, offered := candidates[n.name]; !offered || len(candidates[n.name]) > 0 {
			return &Plan{Node: n.name}
		}
	}

	best := c.bestPlan(r, candidates, budgets, func(n *node) bool { return len(candidates[n.name]) > 0 || n.mayPreempt(r) })
	if best != nil && len(best.Victims) > 0 {
		// A node that pods are leaving anyway may have room just as soon, with no eviction.
		best = cmp.Or(c.bestPlan(r, candidates, budgets, func(n *node) bool { return len(candidates[n.name]) == 0 && !n.mayPreempt(r) }), best)
	}
	if best != nil {
		c.nominate(e, best)
	} else if e.state == nominated {
		c.release(e)
	}
	return best
}

// PlanIgnoringBudgets returns the plan that Preempt would make if no disruption budget stood in the way, or nil. It holds nothing.
func (c *Cache) PlanIgnoringBudgets(r *Request, candidates map[string][]types.UID) *Plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bestPlan(r, candidates, func(*Pod) (string, int) { return "", 0 }, func(n *node) bool { return n.mayPreempt(r) })
}

func (c *Cache) bestPlan(r *Request, candidates map[string][]types.UID, budgets Budgets, consider func(*node) bool) *Plan {
	var best *Plan
	lost := &losses{cache: c, preemptor: r, budgets: budgets}
	for _, name := range slices.Sorted(maps.Keys(candidates)) {
		n, forced := c.nodes[name], candidates[name]
		if n == nil || !r.preempts || !consider(n) || best != nil && len(forced) == 0 && !c.couldBeat(n, r, best, lost) {
			continue
		}
		forced, replace, ok := c.keepToTeam(n, r, forced)
		if !ok {
			continue
		}
		if plan := c.planOn(n, r, forced, replace, budgets, lost); plan != nil && (best == nil || slices.Compare(plan.disruption(), best.disruption()) < 0) {
			best = plan
		}
	}
	return best
}

// couldBeat reports whether a node might have a better plan than best. It saves the search for victims, which takes milliseconds under
// the lock.
func (c *Cache) couldBeat(n *node, r *Request, best *Plan, lost *losses) bool {
	for _, e := range n.entries {
		if c.leaving(e) {
			return true
		}
	}
	if !n.mayPreempt(r) {
		return false
	}
	// A plan costs at least what any one of its victims does.
	toBeat := best.disruption()
	for _, e := range n.entries {
		if e.holdsGPU() && e.evictableFor(r) && int64(e.pod.Priority) <= toBeat[0] && slices.Compare(lost.costOf(e), toBeat) < 0 {
			return true
		}
	}
	return false
}

func (c *Cache) nominate(e *entry, plan *Plan) {
	n := c.nodes[plan.Node]
	e.nomination = &nomination{blockedOthers: e.node == n && e.nomination.blockedOthers}
	for uid, other := range n.entries {
		if c.leaving(other) {
			e.nomination.awaited = append(e.nomination.awaited, uid)
		}
	}
	c.move(e, nominated, n, plan.allocation)
}

// reservedAgainst reports whether the node holds room for a nominated pod that r must not overtake.
func (n *node) reservedAgainst(r *Request) bool {
	return n != nil && n.empty != nil && slices.ContainsFunc(n.current().nominees, func(e *entry) bool { return e.blocks(r) })
}

// mayPreempt is a quick test that is false where no GPU could be freed for r.
func (n *node) mayPreempt(r *Request) bool {
	return r.preempts && n.refuses(r) == nil && n.lowestFor(r).withGPU < r.Priority
}

// fitsAfterEviction reports whether r would seem to fit without the pods that it outranks, whatever their budgets allow.
func (n *node) fitsAfterEviction(r *Request) bool {
	return n.mayPreempt(r) && n.withoutLowerPriority(r, false).Fits(r.needs) && r.selects(n.object)
}

// fitsAfterEvictingAll is like fitsAfterEviction, but also leaves out the pods that hold no GPU. kube-scheduler chooses those victims,
// and it does not look at a parked pod.
func (n *node) fitsAfterEvictingAll(r *Request) bool {
	return r.preempts && n.refuses(r) == nil && n.lowestFor(r).ofAll < r.Priority && n.withoutLowerPriority(r, true).Fits(r.needs) && r.selects(n.object)
}

// evictionScope says which bound pods are taken off a node: those of a team below a priority that hold a GPU, or all below it.
type evictionScope struct {
	below int32
	all   bool
	team  teamID
	// everyTeam takes those of the other teams too.
	everyTeam bool
}

// withoutLowerPriority returns the node without the pods that r outranks.
func (n *node) withoutLowerPriority(r *Request, all bool) *placement.Node {
	return n.without(r, evictionScope{below: r.Priority, all: all, team: n.teams.of(r.Namespace)})
}

// without returns the node without the pods in r's scope. The pods of a backlog share the result.
func (n *node) without(r *Request, scope evictionScope) *placement.Node {
	stays := func(e *entry) bool {
		goes := n.teams.outranks(r.Pod, e.pod) || scope.everyTeam && e.pod.Priority < scope.below
		return e.blocks(r) && (e.state != bound || !goes || !scope.all && !e.holdsGPU())
	}
	if n.entries[r.UID] != nil {
		return n.viewWith(stays)
	}
	known := n.current().afterEviction
	if known[scope] == nil {
		known[scope] = n.viewWith(stays)
	}
	return known[scope]
}

func (e *entry) evictableFor(r *Request) bool {
	return e.state == bound && !e.pod.static && e.node.teams.outranks(r.Pod, e.pod)
}

// keepToTeam returns the victims of r's team among those that kube-scheduler proposes, which knows no teams. replace is true if there
// were others, whose room must then come from r's team. ok is false if that may not help.
func (c *Cache) keepToTeam(n *node, r *Request, proposed []types.UID) (forced []types.UID, replace, ok bool) {
	for _, uid := range proposed {
		switch e := n.entries[uid]; {
		case e == nil || c.leaving(e) || c.teams.same(r.Pod, e.pod):
			forced = append(forced, uid)
		case !r.needsOnlyRoom || e.pod.repels:
			return nil, false, false
		default:
			replace = true
		}
	}
	// If the pod seems to fit already, kube-scheduler has a reason that the cache does not see.
	return forced, replace, !replace || n.viewIfFits(r) == nil
}

// planOn returns the best plan on one node, or nil. forced holds the pods that kube-scheduler needs gone from it. The other victims hold
// a GPU, unless anyPod is true.
func (c *Cache) planOn(n *node, r *Request, forced []types.UID, anyPod bool, budgets Budgets, lost *losses) *Plan {
	if view, _ := n.viewFor(r); view == nil {
		return nil
	}
	var chosen, choices []*entry
	for _, e := range slices.SortedFunc(maps.Values(n.entries), func(a, b *entry) int { return cmp.Compare(a.pod.UID, b.pod.UID) }) {
		isForced := slices.Contains(forced, e.pod.UID)
		switch {
		case c.leaving(e):
			continue
		case isForced && (!e.evictableFor(r) || e.pod.DeletionTimestamp != nil):
			return nil
		case isForced:
			chosen = append(chosen, e)
		case (anyPod || e.holdsGPU()) && e.evictableFor(r) && e.pod.DeletionTimestamp == nil:
			choices = append(choices, e)
		}
	}
	allowed, ok := budgets.leftAfter(lost.planFor(chosen).Victims)
	if !ok {
		return nil
	}
	base := n.viewWith(func(e *entry) bool {
		return e.blocks(r) && !c.leaving(e) && !slices.Contains(forced, e.pod.UID) && !slices.Contains(choices, e)
	})
	candidates := make([]placement.Candidate, len(choices))
	for i, e := range choices {
		budget, limit := budgets(e.pod)
		if whole := lost.ofGang(e); whole != nil && !whole.allowed {
			budget, limit = victims.Unevictable, 0
		}
		if _, known := allowed[budget]; !known {
			allowed[budget] = limit
		}
		candidates[i] = placement.Candidate{Pod: e.pod.needs, Allocation: e.allocation, Priority: e.pod.Priority, Budget: budget, Gang: lost.inGang(e)}
	}
	picked, allocation, ok := placement.Victims(r.needs, base, candidates, allowed)
	if !ok {
		return nil
	}
	for _, i := range picked {
		chosen = append(chosen, choices[i])
	}
	plan := lost.planFor(chosen)

	// If a gang takes further pods off this node, that room may spare another victim. So choose again, with the gang as gone.
	if slices.ContainsFunc(choices, func(e *entry) bool { return !slices.Contains(chosen, e) && slices.Contains(plan.Victims, e.pod) }) {
		forced = slices.Clone(forced)
		for _, e := range choices {
			if lost.ofGang(e) != nil && slices.Contains(plan.Victims, e.pod) {
				forced = append(forced, e.pod.UID)
			}
		}
		return c.planOn(n, r, forced, anyPod, budgets, lost)
	}
	if _, ok := budgets.leftAfter(plan.Victims); !ok {
		return nil
	}
	plan.Node, plan.allocation = n.name, allocation
	return plan
}

// leftAfter returns how many more evictions the budgets of these victims allow, and reports whether they allow for all of them.
func (b Budgets) leftAfter(pods []*Pod) (allowed map[string]int, ok bool) {
	allowed = map[string]int{}
	for _, pod := range pods {
		name, limit := b(pod)
		if name == "" {
			continue
		}
		if _, known := allowed[name]; !known {
			allowed[name] = limit
		}
		allowed[name]--
		if allowed[name] < 0 {
			return nil, false
		}
	}
	return allowed, true
}

// leaving reports whether a bound pod is on its way out, and not stuck.
func (c *Cache) leaving(e *entry) bool {
	until := victims.LeavingUntil(e.evicted, e.pod.DeletionTimestamp)
	return e.state == bound && !until.IsZero() && c.clock.Now().Before(until)
}

// awaits reports whether any of the pods that a nominated pod waits for is still leaving.
func (c *Cache) awaits(e *entry) bool {
	return slices.ContainsFunc(e.nomination.awaited, func(uid types.UID) bool { return c.pods[uid] != nil && c.leaving(c.pods[uid]) })
}

// Evicted records that the API server has or may have accepted a victim's eviction, so that no plan counts it again.
func (c *Cache) Evicted(victim, preemptor types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pods[victim]; e != nil {
		e.evicted = c.clock.Now()
	}
	if e := c.pods[preemptor]; e != nil && e.nomination != nil {
		e.nomination.awaited = append(e.nomination.awaited, victim)
	}
}

// CancelNomination gives up the room that Preempt holds for a pod.
func (c *Cache) CancelNomination(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pods[uid]; e != nil && e.state == nominated {
		n, changed, noticed := e.node, e.node.freedAt, e.nomination.blockedOthers
		c.release(e)
		if !noticed { // Two pods that cannot evict would otherwise wake each other forever.
			n.freedAt = changed
		}
	}
}
