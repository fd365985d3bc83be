package plan

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

// preemptForQuotas lets a namespace's own quota evict for the first pod that waits for it, as it would without a team.
func (c *teamsCycle) preemptForQuotas() {
	for _, n := range c.namespaces {
		if c.stopped() {
			return
		}
		if len(n.short) == 0 || len(n.plan.Release) > 0 {
			continue
		}
		n.teamHasRoom = n.hasRoomWithout
		n.chooseVictims()
		c.evicts = n.plan.Eviction != nil
	}
}

// hasRoomWithout reports whether the team's amounts would let an option start once these pods of the namespace had gone.
func (n *teamNamespace) hasRoomWithout(e *entry, o *option, victims []*unit) bool {
	without := func(t *teamState, wanted func(*Holder) bool) gpu.Usage {
		used := t.stayingUsage(wanted)
		for _, u := range victims {
			for _, h := range u.holders {
				if wanted(h) {
					used = used.Subtract(h.Usage)
				}
			}
		}
		return used
	}
	all := func(*Holder) bool { return true }
	if n.team.exceededMax(o.cost, func(t *teamState) gpu.Usage { return without(t, all).Add(t.added) }) != nil {
		return false
	}
	canBorrow := slices.ContainsFunc(n.queue, func(queued teamEntry) bool { return queued.entry == e && queued.canBorrow })
	return canBorrow || n.team.GuaranteeCaps.Exceeded(o.cost, without(n.team, func(h *Holder) bool { return !h.Borrowed })) == nil
}
