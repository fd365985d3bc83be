package enforce

import (
	"time"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/mps"
)

// nonClientGrace gives the supervisor time to list a new client.
const nonClientGrace = 20 * time.Second

// reportUncapped warns once about each share that was created without caps.
func (e *Enforcer) reportUncapped(hardware *inventory.Snapshot, known *containers.Snapshot) {
	for _, entry := range known.Entries {
		c, r := known.Running[entry.ID], e.records[entry.ID]
		if c == nil || c.Capped || r.reportedNotCapped || c.Allocation == nil || !isShare(c.Allocation, hardware) {
			continue
		}
		r.reportedNotCapped = true
		if e.config.Mode.needsMPS(c.Allocation, hardware) {
			e.config.Events.WarnPod(c.Pod, reason.EventNotCapped, "Container %s started as a whole GPU or before the node had limits, so MPS does not cap it. "+
				"Its VRAM is watched; create the pod again to have it capped.", c.Name)
		} else {
			e.config.Events.WarnPod(c.Pod, reason.EventNotCapped, "Container %s has a share of a card that MPS does not support, so nothing holds it or its neighbours there to their limits. "+
				"Ask for a newer model or a whole GPU.", c.Name)
		}
	}
}

// reportNonClients warns once about each capped share that has a process which is not a client of MPS. CUDA silently runs
// uncapped if it finds no server, and a process can start using CUDA long after its container started.
func (e *Enforcer) reportNonClients(hardware *inventory.Snapshot, known *containers.Snapshot, readings map[string]meter.Reading, status *mps.Status) {
	before := e.nonClients
	e.nonClients = map[int]time.Time{}
	now := e.config.Clock.Now()
	for _, card := range hardware.Cards {
		reading := readings[card.UUID]
		for _, p := range reading.Processes {
			c := known.FirstRunning(reading.ContainersOf(p.PID))
			if c == nil || !c.Capped || c.Allocation == nil || status.HasClient(p.PID) {
				continue
			}
			if !status.ServerOf(serverCards(c.Allocation)).Serves(card.UUID) {
				continue // Its list of clients may be out of date.
			}
			r := e.records[c.ID]
			if r.reportedNotCapped || r.stopBegun {
				continue
			}
			since, seen := before[p.PID]
			if !seen {
				since = now
			}
			e.nonClients[p.PID] = since
			if now.Sub(since) >= nonClientGrace {
				r.reportedNotCapped = true
				e.config.Events.WarnPod(c.Pod, reason.EventNotCapped, "Container %s has a process on %s that is no client of MPS, and so is not capped (pid %d on the node). "+
					"It started while MPS was away, changed CUDA_MPS_PIPE_DIRECTORY, or does not use CUDA. Its VRAM is watched; restart it to have it capped.", c.Name, card, p.PID)
			}
		}
	}
}
