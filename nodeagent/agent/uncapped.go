package agent

import (
	"slices"
	"time"

	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/mps"
)

// strayAfter leaves the supervisor time to list a new client.
const strayAfter = 20 * time.Second

// tellUncapped warns, once, of each share that was created without caps.
func (a *Agent) tellUncapped() {
	for _, e := range a.Checkpoint.Current().Entries {
		c := a.containers[e.ID]
		if c == nil || c.capped || c.conduct.uncapped || c.allocated == nil || !a.isShare(c.allocated) {
			continue
		}
		if c.conduct.uncapped = true; a.needsMPS(c.allocated) {
			a.podEvent(c.pod, eventNotCapped, "Container %s started as a whole GPU or before the node had limits, so MPS does not cap it. Its VRAM is watched; create the pod again to have it capped.", c.name)
		} else {
			a.podEvent(c.pod, eventNotCapped, "Container %s has a share of a card that MPS does not support, so nothing holds it or its neighbours there to their limits. Ask for a newer model or a whole GPU.", c.name)
		}
	}
}

// tellStrays warns, once, of each capped share that has a process on a card which is no client of MPS. CUDA does not
// complain where it finds no server, and it may start long after the container did.
func (a *Agent) tellStrays(readings map[string]meter.Reading) {
	before, now := a.strays, a.Clock.Now()
	if a.strays = map[int]time.Time{}; a.mps.State != mps.Ready {
		return
	}
	for _, card := range a.cards {
		r := readings[card.UUID]
		for _, p := range r.Processes {
			c := a.containerOf(&r, p.PID)
			if c == nil || !c.capped || c.conduct.uncapped || c.conduct.attempts > 0 || slices.ContainsFunc(a.mps.Clients, func(client mps.Client) bool { return client.PID == p.PID }) {
				continue
			}
			since, known := before[p.PID]
			if !known {
				since = now
			}
			if a.strays[p.PID] = since; now.Sub(since) >= strayAfter {
				c.conduct.uncapped = true
				a.podEvent(c.pod, eventNotCapped, "Container %s has a process on %s that is no client of MPS, and so is not capped (pid %d on the node). "+
					"It started while MPS was away, changed CUDA_MPS_PIPE_DIRECTORY, or does not use CUDA. Its VRAM is watched; restart it to have it capped.", c.name, card, p.PID)
			}
		}
	}
}
