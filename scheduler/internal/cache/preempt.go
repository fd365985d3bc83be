package cache

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/claim"
	"quotient.dev/quotient/internal/placement"
)

// leavingFor is how long past its grace period a pod still counts as about to go. After that it is taken to be stuck.
const leavingFor = 30 * time.Second

// Budgets names the disruption budget that evicting a pod draws on, if any, and says how many evictions that allows.
type Budgets func(*Pod) (name string, allowed int)

// Plan is a way to make room for a pod.
type Plan struct {
	Node string
	// Victims is empty if those who have to go are leaving already.
	Victims []*Pod

	allocation claim.Allocation
}

// harm orders plans: by the highest priority among their victims, then their number, then the sum of their priorities.
func (p *Plan) harm() []int64 {
	highest, sum := int64(math.MinInt64), int64(0)
	for _, victim := range p.Victims {
		highest, sum = max(highest, int64(victim.Priority)), sum+int64(victim.Priority)
	}
	return []int64{highest, int64(len(p.Victims)), sum}
}

// Preempt finds the least harmful way to make room for a refused pod, and holds that room. It gives nil if there is none.
// The candidates are nodes, each with the pods that kube-scheduler needs gone from it for reasons of its own.
func (c *Cache) Preempt(r *Request, candidates map[string][]types.UID, budgets Budgets) *Plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.track(r)
	if err != nil {
		return nil
	}
	if e.state == held {
		c.release(e)
	}
	defer c.refuse(e)
	// kube-scheduler does not offer a node whose CPUs its victims still hold, but the plan for that node stands.
	if n := e.node; n != nil && c.hasLeavers(n) {
		if _, offered := candidates[n.name]; !offered || len(candidates[n.name]) > 0 {
			return &Plan{Node: n.name}
		}
	}

	var best *Plan
	for name, forced := range candidates {
		plan := c.planOn(c.nodes[name], r, forced, budgets)
		if plan != nil && (best == nil || cmp.Or(slices.Compare(plan.harm(), best.harm()), cmp.Compare(name, best.Node)) < 0) {
			best = plan
		}
	}
	if best != nil {
		c.move(e, nominated, c.nodes[best.Node], best.allocation)
	} else if e.state == nominated {
		c.release(e)
	}
	return best
}

// mayPreempt is a quick test that is false where no GPU could be freed for r.
func (n *node) mayPreempt(r *Request) bool {
	return r.preempts && n != nil && n.closed == "" && !n.current().unreadable && n.current().lowest < r.Priority
}

func (e *entry) yieldsTo(r *Request) bool {
	return e.state == bound && e.holdsGPU() && e.pod.Priority < r.Priority
}

func (c *Cache) planOn(n *node, r *Request, forced []types.UID, budgets Budgets) *Plan {
	if !r.preempts || len(forced) == 0 && !n.mayPreempt(r) {
		return nil
	}
	if view, _ := n.viewFor(r); view == nil {
		return nil
	}
	plan, allowed := &Plan{Node: n.name}, map[string]int{}
	budgetOf := func(pod *Pod) string {
		name, limit := budgets(pod)
		if _, known := allowed[name]; name != "" && !known {
			allowed[name] = limit
		}
		return name
	}

	var choices []*entry
	for _, e := range slices.SortedFunc(maps.Values(n.entries), func(a, b *entry) int { return cmp.Compare(a.pod.UID, b.pod.UID) }) {
		switch isForced := slices.Contains(forced, e.pod.UID); {
		case c.leaving(e):
		case isForced && (e.state != bound || e.pod.DeletionTimestamp != nil):
			return nil
		case isForced:
			plan.Victims = append(plan.Victims, e.pod)
			if name := budgetOf(e.pod); name != "" {
				if allowed[name]--; allowed[name] < 0 {
					return nil
				}
			}
		case e.yieldsTo(r) && e.pod.DeletionTimestamp == nil:
			choices = append(choices, e)
		}
	}
	base := n.booking(func(e *entry) bool {
		return e.blocks(r) && !c.leaving(e) && !slices.Contains(forced, e.pod.UID) && !slices.Contains(choices, e)
	})
	candidates := make([]placement.Candidate, len(choices))
	for i, e := range choices {
		candidates[i] = placement.Candidate{Pod: e.pod.shape, Allocation: e.allocation, Priority: e.pod.Priority, Budget: budgetOf(e.pod)}
	}
	chosen, allocation, ok := placement.Victims(r.shape, base, candidates, allowed)
	if !ok {
		return nil
	}
	for _, i := range chosen {
		plan.Victims = append(plan.Victims, choices[i].pod)
	}
	plan.allocation = allocation
	return plan
}

// leaving reports whether a bound pod is on its way out, and not stuck.
func (c *Cache) leaving(e *entry) bool {
	due := e.evicted
	if deletion := e.pod.DeletionTimestamp; deletion != nil {
		due = deletion.Time
	}
	return e.state == bound && !due.IsZero() && c.clock.Since(due) < leavingFor
}

func (c *Cache) hasLeavers(n *node) bool {
	for _, e := range n.entries {
		if c.leaving(e) {
			return true
		}
	}
	return false
}

// Evicted records that the API server has accepted a pod's eviction, so that no plan counts it again.
func (c *Cache) Evicted(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pods[uid]; e != nil {
		e.evicted = c.clock.Now()
	}
}

// Abandon gives up the room that Preempt holds for a pod.
func (c *Cache) Abandon(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pods[uid]; e != nil && e.state == nominated {
		// Nothing has opened, and two pods that cannot evict would otherwise wake each other for ever.
		n, changed := e.node, e.node.changed
		c.release(e)
		n.changed = changed
	}
}
