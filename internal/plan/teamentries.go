package plan

import (
	"fmt"
	"math"
	"slices"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

// teamNamespace is one namespace during a cycle for teams.
type teamNamespace struct {
	*cycle
	index int
	team  *teamState
	queue []teamEntry

	prices *Prices
	// keyNames stands for the cycle's keys in a priceKey.
	keyNames string
	// screened caches screen, until another entry blocks one of the namespace's caps.
	screened map[teamAlikeKey]screening
}

// teamEntry is an entry in a team's queue.
type teamEntry struct {
	*entry
	namespace *teamNamespace
	// order is its place among the team's entries and running borrowers.
	order workload.Place
	// canBorrow is true if it may start outside its team's guarantee, and mustBorrow if it may start only there.
	canBorrow, mustBorrow bool
	// reclaimedBy names the team whose guarantee has evicted pods for it. It comes first there, before the victims' replacements.
	reclaimedBy string
	// hasFreed is true if any pods have been evicted for it.
	hasFreed bool

	// options caches couldStart, once isScreened is true.
	options    []*option
	isScreened bool
	// guarantor is the lowest team whose guarantee holds it, or nil. Unless that is its own team, it starts as a borrower.
	// inside holds the options that fit that guarantee, of which the first is counted.
	guarantor *teamState
	inside    []*option
	released  bool
}

type teamAlikeKey struct {
	alikeKey
	canBorrow bool
}

func (c *teamsCycle) newNamespace(index int, t *teamState) *teamNamespace {
	s := c.snapshot.Namespaces[index].Snapshot
	s.Now, s.Nodes = c.snapshot.Now, c.snapshot.Nodes
	s.Cluster = c.cluster
	n := &teamNamespace{cycle: &cycle{snapshot: &s}, index: index, team: t, prices: c.snapshot.Prices}
	if len(s.Waiting) == 0 {
		return n
	}
	n.cycle, n.screened = newCycle(&s, c.cluster), map[teamAlikeKey]screening{}
	n.inTeam, n.enforced, n.keys = true, true, slices.Concat(n.keys, t.Keys)
	n.keyNames = fmt.Sprint(n.keys)
	entries := n.entries()
	n.queue = make([]teamEntry, 0, len(entries))
	for _, e := range entries {
		n.add(e)
	}
	return n
}

// add puts an entry at the end of the namespace's queue.
func (n *teamNamespace) add(e *entry) {
	added := teamEntry{entry: e, namespace: n, order: e.rank}
	added.canBorrow = n.team.MayBorrow() && !slices.ContainsFunc(e.members, func(w *Waiting) bool { return !w.CanBorrow || w.Claims != nil })
	if e.rejoins() { // A gang is wholly inside the guarantee or wholly outside it. If a replacement has to borrow, its gang follows.
		added.canBorrow = added.canBorrow && !slices.ContainsFunc(e.gang.running, func(h *Holder) bool { return !h.CanBorrow })
		added.mustBorrow = added.canBorrow && !slices.ContainsFunc(e.gang.running, func(h *Holder) bool { return !h.Borrowed })
	}
	if freed := n.freedFor(e); freed != nil {
		added.hasFreed, added.reclaimedBy = true, freed.Team
	}
	if e.rejoins() && !n.halfReleased(e.gang.id) || added.reclaimedBy == n.team.Name {
		added.order.Priority = math.MaxInt32
	}
	if e.gang != nil && !e.gang.id.Declared() && e.incomplete() == nil && n.goesPodByPod(e, added.screen().nearest) {
		for _, alone := range e.split() {
			n.add(alone)
		}
		return
	}
	n.queue = append(n.queue, added)
}

// unitsOf returns the units that have a wanted pod, with the guarantor that they have until the plan gives them another.
func (n *teamNamespace) unitsOf(guarantor *teamState, wanted func(*Holder) bool) []*unit {
	var units []*unit
	for _, u := range n.unitsWith(wanted) {
		if u.gang.Declared() || u.all(wanted) {
			units = append(units, u)
			continue
		}
		for _, h := range u.holders { // The gang has gone pod by pod. A guess must not cost any of them its guarantee.
			if wanted(h) {
				units = append(units, newUnit(n.snapshot, gang.ID{}, h))
			}
		}
	}
	slices.SortFunc(units, byPlace)
	for _, u := range units {
		u.team, u.guarantor = n.team, guarantor
		for _, h := range u.holders {
			if !h.BoundAt.IsZero() {
				u.work = gpu.Sum(u.work, gpu.Scale(h.Usage.Cards.Total(), max(n.snapshot.Now.Unix()-h.BoundAt.Unix(), 0), 1))
			}
		}
	}
	return units
}

// alike returns what the entry has in common with those that get the same answers. It reports false if there are none.
func (e *teamEntry) alike() (teamAlikeKey, bool) {
	key, hasKey := keyOf(e.entry)
	return teamAlikeKey{key, e.canBorrow}, hasKey && e.reserved() == gpu.Usage{} && e.reclaimedBy == ""
}

// awaitsMarks reports whether the entry's room in its team's guarantee may be free only once other pods have been marked as borrowers.
func (e *teamEntry) awaitsMarks() bool {
	t := e.namespace.team
	return e.guarantor == t && t.demoting && e.reclaimedBy != t.Name
}

// couldStart returns the options with which only room in its team or on nodes keeps the entry waiting. If there are none, it records why.
// Call it in the queue's order, since an entry that waits for a quota of its namespace holds up those behind it.
func (e *teamEntry) couldStart() []*option {
	if e.isScreened {
		return e.options
	}
	e.isScreened = true
	n := e.namespace
	if e.wait = n.standsAside(e.entry); e.wait != nil {
		return nil
	}
	found := e.screen()
	if e.options = found.options; len(e.options) == 0 {
		if e.wait, _ = n.keepWaiting(e.entry, found.nearest); e.wait.BlocksQueue {
			clear(n.screened)
		}
	}
	return e.options
}

// screening is the options that could start, and the one that is nearest to that. Their members may be those of an alike entry.
type screening struct {
	options []*option
	nearest *option
}

func (e *teamEntry) screen() screening {
	n := e.namespace
	key, hasKey := e.alike()
	if known, cached := n.screened[key]; hasKey && cached {
		return known
	}
	var found screening
	for _, o := range combine(e.entry, n.balanceFor(e.entry), e.partsOf) {
		if e.screenOption(o); o.verdict == startable {
			found.options = append(found.options, o)
		}
		if found.nearest == nil || o.verdict > found.nearest.verdict {
			found.nearest = o
		}
	}
	if hasKey {
		n.screened[key] = found
	}
	return found
}

// screenOption sets the verdict that an option would have if its team and the nodes were empty.
func (e *teamEntry) screenOption(o *option) {
	n := e.namespace
	if o.exceeded = e.exceededAlone(o.cost); o.exceeded != nil {
		o.verdict = exceedsEmptyQuota
		return
	}
	if !n.judgeQuotas(e.entry, o) {
		return
	}
	if o.verdict = o.onQuotaAlone(); !o.opaque() && !n.mayScaleUp(e.entry) && !n.fitsEmptyNodes(e.entry, o.pods()) {
		o.verdict = noSuitableNode
	}
}

// exceededAlone returns the maxes that could never hold the entry, and its team's guarantee too unless it can borrow.
func (e *teamEntry) exceededAlone(cost workload.Cost) budget.ExceededErrors {
	return e.namespace.team.ExceededAlone(cost, e.canBorrow)
}

// exceededMax returns the maxes that have no room for the entry now.
func (e *teamEntry) exceededMax(cost workload.Cost) budget.ExceededErrors {
	return e.namespace.team.exceededMax(cost, func(t *teamState) gpu.Usage { return t.taken().Subtract(e.reserved()) })
}

// partsOf prices the members of one template on each model that they could have. The plan must know which guarantee they count against.
func (e *teamEntry) partsOf(members []*Waiting) []part {
	n := e.namespace
	cached := n.prices.on(n.snapshot)
	key := priceKey{members[0].Template, n.keyNames}
	reusable := !e.rejoins() && members[0].Claims == nil
	if parts := cached[key]; reusable && parts != nil {
		return withMembers(parts, members)
	}
	parts := n.onOneModelEach(e.entry, members, func(workload.Cost) pricing.Fit { return pricing.FitsNow })
	if members[0].Claims != nil || slices.ContainsFunc(parts, func(p part) bool { return p.opaque }) {
		return []part{n.onAnyModel(members, e.rate)}
	}
	if reusable {
		cached[key] = withMembers(parts, nil)
	}
	return parts
}

func withMembers(parts []part, members []*Waiting) []part {
	parts = slices.Clone(parts)
	for i := range parts {
		parts[i].members = members
	}
	return parts
}

// rate is the headroom of an entry whose model the plan cannot choose. It prefers the models that its team's guarantee has room for.
func (e *teamEntry) rate(cost workload.Cost) pricing.Fit {
	n := e.namespace
	fit := max(n.rate(cost, n.balanceFor(e.entry)), e.exceededAlone(cost).Fit(), e.exceededMax(cost).Fit())
	if n.team.GuaranteeCaps.Exceeded(cost, n.team.inside) != nil {
		return max(fit, pricing.FitsLater)
	}
	return fit
}

// own returns a copy of one of couldStart's options that has the entry's own members, and no verdict.
func (e *teamEntry) own(o *option) *option {
	own := &option{parts: o.parts, cost: o.cost, balance: e.namespace.balanceFor(e.entry)}
	if len(o.parts) == 1 {
		own.parts = withMembers(o.parts, e.members)
	}
	return own
}

// Prices keeps what the pods of each template cost on each model, from one plan for teams to the next. Its zero value is ready for use.
type Prices struct {
	// inventory and cluster are those that the parts were priced on.
	inventory *pricing.Inventory
	cluster   *occupancy.Cluster
	parts     map[priceKey][]part
}

type priceKey struct {
	template any
	keys     string
}

// on returns the parts that are known for a snapshot's nodes.
func (p *Prices) on(s *Snapshot) map[priceKey][]part {
	if p.inventory != s.Inventory || !s.Cluster.SameNodes(p.cluster) {
		*p = Prices{s.Inventory, s.Cluster, map[priceKey][]part{}}
	}
	return p.parts
}

// keepAtMost forgets all once there are far more templates than this many pods can have.
func (p *Prices) keepAtMost(pods int) {
	const spare = 1024
	if len(p.parts) > 2*pods+spare {
		clear(p.parts)
	}
}
