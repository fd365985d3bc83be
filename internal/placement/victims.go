package placement

import (
	"cmp"
	"slices"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
)

// maxTargets bounds the placements that Victims tries to clear. Four cards out of eight make 70.
const maxTargets = 256

// Candidate is a pod that may be evicted.
type Candidate struct {
	Pod        *Pod
	Allocation workload.Allocation
	Priority   int32
	// Budget names the disruption budget that an eviction draws on, or is empty.
	Budget string
}

// Victims picks the candidates to evict so that p fits, and returns their indices and where p then goes. base has all
// pods booked that stay in any case, and none of the candidates. At most allowed[b] victims have the budget b.
func Victims(p *Pod, base *Node, candidates []Candidate, allowed map[string]int) (chosen []int, a workload.Allocation, ok bool) {
	e := eviction{pod: p, base: base, Choice: victims.Choice{Allowed: allowed}}
	for _, c := range candidates {
		e.takes, e.Candidates = append(e.takes, base.takenBy(c.Pod, c.Allocation)), append(e.Candidates, victims.Candidate{Priority: c.Priority, Budget: c.Budget})
	}
	if chosen, ok = e.Choose(e.fewest, func(gone []int) bool { return fit(p, e.without(gone)) != nil }); !ok {
		return nil, workload.Allocation{}, false
	}
	return chosen, fit(p, e.without(chosen)).tightest(), true
}

// tightest returns the closest and then the fullest cards that a pod which fits can have, for want of a Policy.
func (d *draft) tightest() workload.Allocation {
	s := newSearch(d.pod, d.node)
	s.draft = d
	return s.prefer(func(d *draft) float64 {
		var sum float64
		for c := range d.on {
			if d.node.usable(c) {
				left := fraction(d.node.freeOn(c).Subtract(d.hold(c, d.on[c])), d.node.capacity(c))
				sum += left * left
			}
		}
		return sum
	}).allocation()
}

type eviction struct {
	victims.Choice
	pod   *Pod
	base  *Node
	takes []taken // by candidate
}

// without returns the node with all other candidates on it. Its state and outline are not kept up, so it is not for a Policy.
func (e *eviction) without(gone []int) *Node {
	n := e.base.Clone()
	for i, t := range e.takes {
		if !slices.Contains(gone, i) {
			n.add(t)
		}
	}
	return n
}

// fewest returns the best victims out of pool. It lists the placements that the pod would have if all of pool went,
// and looks for the cheapest way to clear each.
func (e *eviction) fewest(pool []int) ([]int, bool) {
	s := newSearch(e.pod, e.without(pool))
	if s == nil {
		return nil, false
	}
	full := e.without(nil)
	slices.SortStableFunc(s.cards, func(a, b int) int { return cmp.Compare(full.loads[a].pods, full.loads[b].pods) })
	var targets []*draft
	s.everyCard, s.found = true, func() bool {
		targets = append(targets, s.clone())
		return len(targets) == maxTargets
	}
	s.run()

	c := victims.Cover{Choice: e.Choice}
	for _, d := range targets {
		c.Improve(e.shortfalls(d, full, pool), victims.MaxSteps/len(targets))
	}
	return c.Best()
}

// shortfalls lists all that must be freed on the full node for a placement to fit there.
func (e *eviction) shortfalls(d *draft, full *Node, pool []int) []victims.Shortfall {
	var all []victims.Shortfall
	// mayKeep is the most of something that the other pods can have.
	add := func(mayKeep int64, of func(*taken) int64) {
		if missing := of(&full.taken) - mayKeep; missing > 0 {
			s := victims.Shortfall{Missing: missing, Frees: make([]int64, len(e.takes))}
			for _, i := range pool {
				s.Frees[i] = of(&e.takes[i])
			}
			all = append(all, s)
		}
	}
	for r, need := range e.pod.requests {
		if need > 0 {
			add(full.allocatable[r]-need, func(t *taken) int64 { return t.used[r] })
		}
	}
	for _, zones := range d.zoneSets() {
		add(0, func(t *taken) int64 { return t.clashing(zones) })
		// How a claim's memory is divided among its zones is still open, so what counts is their sum.
		for r, need := range d.confinedTo(zones) {
			if need > 0 {
				add(zones.sum(func(z int) int64 { return full.zones[z].allocatable[r] })-need,
					func(t *taken) int64 { return zones.sum(func(z int) int64 { return t.pinned[z][r] }) })
			}
		}
	}
	for c, claims := range d.on {
		if claims == 0 {
			continue
		}
		if slices.ContainsFunc(slices.Collect(claims.all()), func(i int) bool { return d.ask(i, c).whole }) {
			add(0, func(t *taken) int64 { return t.loads[c].pods })
			continue
		}
		add(full.cards[c].maxClients-d.clients(c, claims), func(t *taken) int64 { return t.loads[c].clients })
		for _, dim := range gpu.Dimensions {
			add(full.capacity(c)[dim]-max(d.hold(c, claims)[dim], 1), func(t *taken) int64 { return t.loads[c].used[dim] })
		}
	}
	return all
}

// zoneSets returns the distinct sets of zones that the strict claims have.
func (d *draft) zoneSets() []zoneSet {
	var sets []zoneSet
	for _, pick := range d.picks {
		if pick.zones != 0 && !slices.Contains(sets, pick.zones) {
			sets = append(sets, pick.zones)
		}
	}
	return sets
}

// confinedTo returns what the claims that have no other zones than these need of them.
func (d *draft) confinedTo(zones zoneSet) resources {
	var most resources
	for _, phase := range d.pod.phases {
		var sum resources
		for i := range phase.all() {
			if d.picks[i].zones&^zones == 0 {
				sum = sum.plus(d.pod.wants[i].local)
			}
		}
		most = most.max(sum)
	}
	return most
}
