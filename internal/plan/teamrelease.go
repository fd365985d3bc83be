package plan

import (
	"cmp"
	"slices"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
)

// The level of an entry that one of its team's ancestors holds is that ancestor's depth. These come before all such entries.
const (
	// ownLevel is for an entry that its own team's guarantee holds, and freedLevel for one that pods have been evicted for.
	ownLevel = team.MaxDepth + iota
	freedLevel
)

// startGuaranteed releases the waiting entries that a guarantee holds, or evicts for them. One that can have no node claims those that
// are nearest to free, and the later ones take these only if they can have no others. No guarantee waits for another.
func (c *teamsCycle) startGuaranteed() {
	var behindClaims []*teamEntry
	// stuck holds an entry of each kind that has neither got nor claimed room. Room only shrinks during a pass.
	stuck := map[stuckKey]*Wait{}
	for _, e := range c.guaranteedInOrder() {
		if c.stopped() {
			return
		}
		afterClaims := c.claims > 0
		if !e.waitsLike(stuck) {
			best, hasRoom := c.start(e)
			if hasRoom {
				continue
			}
			if best.verdict != noFreeNode || !c.claim(e, best, c.cluster.Without(among(c.evictableFor(e, nil)...))) {
				e.addTo(stuck)
			}
		}
		if afterClaims {
			behindClaims = append(behindClaims, e)
		}
	}
	if c.claims == 0 {
		return
	}
	*c.cluster, c.claims, c.claimsTried = *c.cluster.Without(func(p *occupancy.Pod) bool { return p.State == occupancy.Claiming }), 0, 0
	clear(stuck)
	for _, e := range behindClaims {
		if c.stopped() || e.waitsLike(stuck) {
			continue
		}
		before := e.wait
		if _, hasRoom := c.start(e); !hasRoom {
			e.wait = before
			e.addTo(stuck)
		}
	}
}

// guaranteedInOrder returns the waiting entries that a guarantee holds. Each comes before those that it could evict once they ran,
// and else the teams take turns by age, since priority counts only inside a team.
func (c *teamsCycle) guaranteedInOrder() (entries []*teamEntry) {
	type turn struct {
		*teamEntry
		level int
		since time.Time
	}
	var turns []turn
	for _, t := range c.leaves {
		first, since := len(turns), c.snapshot.Now
		for _, e := range slices.Backward(t.queue) {
			if e.guarantor == nil || e.awaitsMarks() {
				continue
			}
			if e.place.QueuedAt.Before(since) {
				since = e.place.QueuedAt
			}
			next := turn{e, e.guarantor.depth, since}
			if e.guarantor == t {
				next.level = ownLevel
			}
			if e.reclaimedBy != "" {
				next.level = freedLevel
			}
			turns = append(turns, next)
		}
		slices.Reverse(turns[first:])
	}
	slices.SortStableFunc(turns, func(a, b turn) int { return cmp.Or(cmp.Compare(b.level, a.level), a.since.Compare(b.since)) })
	for _, next := range turns {
		entries = append(entries, next.teamEntry)
	}
	return entries
}

// stuckKey is equal for entries that would fail to start for the same reason.
type stuckKey struct {
	teamAlikeKey
	namespace *teamNamespace
	guarantor *teamState
}

// waitsLike reports whether an alike entry is stuck. If so, it has this one wait for the same reason.
func (e *teamEntry) waitsLike(stuck map[stuckKey]*Wait) bool {
	key, hasKey := e.alike()
	alike := stuck[stuckKey{key, e.namespace, e.guarantor}]
	if !hasKey || alike == nil {
		return false
	}
	if e.wait == nil {
		e.wait = e.newWaitLike(alike)
	}
	return true
}

func (e *teamEntry) addTo(stuck map[stuckKey]*Wait) {
	// With several models, the room that a guarantee has on each differs from one entry to the next.
	if key, hasKey := e.alike(); hasKey && (e.guarantor == nil || len(e.options) == 1) {
		stuck[stuckKey{key, e.namespace, e.guarantor}] = e.wait
	}
}

// start releases an entry that a guarantee holds, or evicts for it, and reports whether it did. It also returns its best option.
func (c *teamsCycle) start(e *teamEntry) (best *option, hasRoom bool) {
	n, counted := e.namespace, e.inside[0]
	n.team.uncount(e.guarantor, counted.cost.Total)
	defer func() { n.team.count(e.guarantor, counted.cost.Total) }()
	options := []*option{e.own(counted)}
	for _, o := range e.inside[1:] { // Later entries may have taken the room on its other models.
		if e.guarantor.GuaranteeCaps.Exceeded(o.cost, e.guarantor.inside) == nil {
			options = append(options, e.own(o))
		}
	}

	for _, o := range options {
		o.guaranteed = e.guarantor == n.team
	}
	best = e.best(options, c.placerFor(e))
	e.wait = e.waitFor(best)
	// Taking back what is guaranteed comes before a release without a node, such as one for an autoscaler.
	if lacksRoom := best.verdict < nodeKept || best.placed == nil && !best.opaque(); lacksRoom {
		if o := c.reclaim(e, options); o != nil {
			counted = o
			return best, true
		}
	}
	if best.verdict == startable {
		counted = best
		c.release(e, best, e.guarantor != n.team)
	}
	return best, e.released
}

// placerFor puts a pod that nobody can evict beside others like it. The nodes that have only borrowers then stay so, and can be
// cleared whole for a large pod.
func (c *teamsCycle) placerFor(e *teamEntry) placer {
	if c.borrowers == nil {
		var outside []*unit
		for _, t := range c.leaves {
			outside = append(outside, t.outside...)
		}
		c.borrowers = uidsOf(outside...)
	}
	if e.guarantor != e.namespace.team || len(c.borrowers) == 0 {
		return (*occupancy.Cluster).Place
	}
	return func(cluster *occupancy.Cluster, p occupancy.Pod) string {
		return cluster.PlaceBeside(p, func(other *occupancy.Pod) bool { return !c.borrowers.Has(other.UID) })
	}
}

// best judges an entry's own options against its quotas, each max above it and the nodes. No scheduler's preemption is counted on.
func (e *teamEntry) best(options []*option, place placer) *option {
	n := e.namespace
	return bestOf(options, func(o *option) {
		o.exceeded = append(n.snapshot.Quotas.Exceeded(o.cost, o.balance), e.exceededMax(o.cost)...)
		for above := range n.team.withMax() {
			if blocked := holdsUp(above.blockedMax, o.cost); blocked != nil {
				o.verdict, o.behind = heldUp, blocked.by
				return
			}
		}
		n.judgeRoom(e.entry, o, place)
	})
}

// waitFor returns why the entry stays, if its best option does not start.
func (e *teamEntry) waitFor(o *option) *Wait {
	switch o.verdict {
	case exceedsQuota:
		w := e.newWait(reason.QuotaExceeded)
		w.Exceeded = o.exceeded
		return w
	case noSuitableNode, heldUp, nodeKept:
		w, _ := e.namespace.keepWaiting(e.entry, o)
		return w
	}
	w := e.newWait(reason.NoFreeNode)
	if !o.opaque() {
		w.SuitableNodes = e.namespace.fewestSuitable(o)
	}
	return w
}

func (c *teamsCycle) release(e *teamEntry, o *option, borrowed bool) {
	n := e.namespace
	before, woken := len(n.plan.Release), len(n.plan.Wake)
	n.steers = c.claims > 0 || !borrowed && len(c.borrowers) > 0
	n.release(e.entry, o)
	for i := before; i < len(n.plan.Release); i++ {
		n.plan.Release[i].Borrowed = borrowed
	}
	e.released = true
	e.setAside(o)
	c.releases += len(n.plan.Release) - before + len(n.plan.Wake) - woken // An entry that is backing off only keeps its room.
}

// setAside counts an option against each max above it.
func (e *teamEntry) setAside(o *option) {
	for above := range e.namespace.team.withMax() {
		above.added = above.added.Add(o.cost.Total.Subtract(e.reserved()))
	}
}

// claim keeps for an entry the nodes that are nearest to free in this view of the cluster, and reports whether there are any.
func (c *teamsCycle) claim(e *teamEntry, o *option, view *occupancy.Cluster) bool {
	if c.claimsTried++; c.claimsTried > maxSharedClaims {
		return false
	}
	n := e.namespace
	n.cluster = view.Clone()
	nodes := n.claimNodes(e.entry, o)
	c.cluster.CopyPods(n.cluster, nodes, e.hasMember)
	n.cluster = c.cluster
	if nodes != nil {
		c.claims++
		e.wait.Nodes, e.wait.Holders = nodes, n.holdersOfNodes(e.first().Pod.Namespace, nodes)
	}
	return nodes != nil
}

func (e *entry) hasMember(p *occupancy.Pod) bool {
	return slices.ContainsFunc(e.members, func(w *Waiting) bool { return w.Pod.UID == p.UID })
}

// lend gives the idle GPUs to borrowers. Of the pods that wait, only those of other namespaces and those that no guarantee could hold keep nodes from them.
func (c *teamsCycle) lend() {
	if c.stopped() {
		return
	}
	for _, claim := range c.snapshot.OtherClaims {
		claim.addTo(c.cluster)
	}
	c.claims = len(c.snapshot.OtherClaims)
	stuck := map[stuckKey]*Wait{}
	for _, t := range c.leaves {
		for _, e := range t.queue {
			if e.hasFreed && e.guarantor == nil && !c.stopped() { // Its namespace's quota has evicted for it, which must not be in vain.
				c.lendTo(e, stuck)
			}
		}
	}
	c.root.offer(c.snapshot.Capacity, c.stopped, func(e *teamEntry) bool { return c.lendTo(e, stuck) })
}

// lendTo releases an entry as a borrower if there is room for it, and reports whether it did. The entries behind it may pass it,
// since its guarantee will come. Only one that is larger than its whole guarantee keeps room.
func (c *teamsCycle) lendTo(e *teamEntry, stuck map[stuckKey]*Wait) bool {
	n, t := e.namespace, e.namespace.team
	if e.released || e.wait != nil && e.wait.Preemption.keepsRoom() || e.awaitsMarks() {
		return false
	}
	if !e.isScreened && n.judged >= maxJudged && !n.hasChance(e.entry) || len(e.couldStart()) == 0 || !e.canBorrow || e.waitsLike(stuck) {
		return false
	}
	var options []*option
	for _, o := range e.options {
		if !slices.Contains(e.inside, o) { // On those it has had its turn.
			options = append(options, e.own(o))
		}
	}
	if len(options) == 0 {
		return false
	}
	best := e.best(options, (*occupancy.Cluster).Place)
	if best.verdict == startable {
		if e.guarantor != nil {
			t.uncount(e.guarantor, e.inside[0].cost.Total)
		}
		t.count(c.root, best.cost.Total)
		c.release(e, best, true)
		return true
	}
	if e.guarantor == nil {
		n.judged++
		e.wait = e.waitFor(best)
		e.addTo(stuck)
		c.keepRoomForLarge(e, best)
	}
	return false
}

// keepRoomForLarge keeps the nodes or the max that a team's first entry waits for, of those that its guarantee could never hold.
func (c *teamsCycle) keepRoomForLarge(e *teamEntry, o *option) {
	t := e.namespace.team
	if t.claiming || slices.ContainsFunc(e.options, func(o *option) bool { return t.GuaranteeCaps.Exceeded(o.cost, gpu.Usage{}) == nil }) {
		return
	}
	switch o.verdict {
	case noFreeNode:
		t.claiming = c.claim(e, o, c.cluster)
	case exceedsQuota:
		for above := range t.withMax() {
			for _, limit := range capsOf(above.MaxCaps.Exceeded(o.cost, above.taken().Subtract(e.reserved()))) {
				above.blockedMax, t.claiming = append(above.blockedMax, blockedCap{above.MaxCaps, limit, e.wait}), true
			}
		}
	}
}
