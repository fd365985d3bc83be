package plan

import (
	"slices"
	"time"

	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
)

// unboundPatience is how long a released pod's scheduler has to find it a node, before borrowers are evicted for it.
const unboundPatience = 2 * time.Second

// reclaimForUnbound evicts borrowers for the pods inside a guarantee that have been released, and for which no node has room.
// A scheduler may have put another pod on their planned node, or they were released without one.
func (c *teamsCycle) reclaimForUnbound() {
	if len(c.snapshot.Unbound) == 0 {
		return
	}
	tried := 0
	for _, t := range c.leaves {
		if t.top().uncounted || t.demoting || t.isOverfilled() {
			continue
		}
		for _, n := range t.namespaces {
			for _, o := range c.unboundIn(n) {
				if tried++; c.stopped() || tried > maxSharedClaims {
					return
				}
				e := &teamEntry{entry: &entry{}, namespace: n, guarantor: t}
				for _, p := range o.parts {
					e.members = append(e.members, p.members...)
				}
				e.wait = e.newWait(reason.NoFreeNode)
				c.reclaim(e, []*option{o})
			}
		}
	}
}

// isOverfilled reports whether the team's guarantee, or one above it, holds more than it may. Pods that cannot borrow stay inside one that was lowered.
func (t *teamState) isOverfilled() bool {
	for above := range t.andAncestors() {
		if len(above.GuaranteeCaps.CapsOver(above.inside)) > 0 {
			return true
		}
	}
	return false
}

// unboundIn returns an option for each such pod or gang of a namespace. It costs nothing, since its pods are charged already.
func (c *teamsCycle) unboundIn(n *teamNamespace) (options []*option) {
	var unbound []*Holder
	for i := range n.snapshot.Holders {
		h := &n.snapshot.Holders[i]
		if c.snapshot.Unbound[h.UID] != nil && !h.Borrowed && !h.UnboundSince.IsZero() && h.stays(n.snapshot.Now) && n.reached(h.UnboundSince.Add(unboundPatience)) {
			unbound = append(unbound, h)
		}
	}
	slices.SortFunc(unbound, func(a, b *Holder) int { return a.place().Compare(b.place()) })
	ofGang := map[gang.ID]*option{}
	for _, h := range unbound {
		o := ofGang[h.Gang.ID]
		if o == nil {
			o = &option{balance: n.balance}
			options = append(options, o)
		}
		if h.Gang.ID != (gang.ID{}) {
			ofGang[h.Gang.ID] = o
		}
		o.parts = append(o.parts, part{members: []*Waiting{{Pod: h.Pod.Unpack(), Owner: h.Owner}}, needs: c.snapshot.Unbound[h.UID]})
	}
	return options
}
