package agent

import (
	"fmt"
	"maps"
	"slices"

	"quotient.dev/quotient/nodeagent/watchdog"
)

// checkIdle keeps a card from moving between shared and whole use while the other kind of work is on it. The Store
// cannot tell: a share may reserve nothing, and a process can outlast its container.
func (a *Agent) checkIdle(c *container, card *card) error {
	if !a.limitsOn(card) {
		return nil
	}
	share := a.isShare(c.allocated)
	busy := func(what string) error {
		now := map[bool]string{true: "whole", false: "shared"}[share]
		return fmt.Errorf("%s is still in %s use by %s; it starts once the card is idle", card, now, what)
	}
	if slices.ContainsFunc(a.beside(c, card), func(other *container) bool { return a.isShare(other.allocated) != share }) {
		return busy("a running container")
	}
	owners := a.usage.owners[card.UUID]
	for _, pid := range slices.Sorted(maps.Keys(owners)) {
		for _, id := range owners[pid].Containers {
			if gone := a.departed[id].allocated; gone != nil && a.isShare(gone) != share && (owners[pid].Gone || watchdog.StillIn(a.Host, pid, id)) {
				return busy(fmt.Sprintf("process %d, whose container has stopped", pid))
			}
		}
	}
	return nil
}
