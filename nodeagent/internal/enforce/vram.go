package enforce

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// warnEvery is the least time between two warnings of one kind about a container whose use goes up and down.
const warnEvery = 5 * time.Minute

// CheckUsage compares one sample's readings with the limits. It warns, and marks containers as due for StopDue.
func (e *Enforcer) CheckUsage(hardware *inventory.Snapshot, readings map[string]meter.Reading, status *mps.Status) {
	if !e.config.Mode.On() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	known := e.syncRecords()
	e.reportUncapped(hardware, known)
	e.reportNonClients(hardware, known, readings, status)

	// A container is spared if its use has fallen before its stop has begun.
	for _, r := range e.records {
		if !r.stopBegun && !r.outlived() {
			r.stop = nil
		}
	}
	now := e.config.Clock.Now()
	e.findings = e.watchdog.Judge(now, e.watchedCards(hardware, known, readings))
	for _, f := range e.findings {
		c, r := known.Running[f.Container], e.records[f.Container]
		if f.New {
			e.breaches[f.Cause]++
			if last := r.lastWarned[f.Cause]; last.IsZero() || now.Sub(last) >= warnEvery {
				r.lastWarned[f.Cause] = now
				e.warn(c, &f)
			}
		}
		// A paused container keeps its VRAM until it is killed, which is no reason to stop another of its claim.
		stopping := slices.ContainsFunc(f.Share.Containers, func(id string) bool { return e.records[id].stopBegun })
		if f.Due && e.config.Mode == ModeEnforce && r.stop == nil && !stopping {
			message := fmt.Sprintf("Quotient stopped container %s, which used %s.", c.Name, describeExcess(&f))
			r.stop = &stopOrder{code: reason.StoppedOverVRAM, message: message, cause: &f.Cause}
		}
	}
}

// shareKey names one request of a pod on one card. The containers of a request have one limit together.
type shareKey struct {
	pod     types.UID
	request int
	uuid    string
}

// watchedCards returns the watchdog's view of each card whose limits are enforced.
func (e *Enforcer) watchedCards(hardware *inventory.Snapshot, known *containers.Snapshot, readings map[string]meter.Reading) []watchdog.Card {
	running, order := runningShares(hardware, known)
	restarting, crashLooping := stoppedShares(known)

	var cards []watchdog.Card
	for _, card := range hardware.Cards {
		reading, measured := readings[card.UUID]
		if !measured || !e.config.Mode.appliesTo(card) || card.Capacity[gpu.TFlops] == 0 {
			continue
		}
		watched := watchdog.Card{UUID: card.UUID, VRAM: card.Capacity[gpu.VRAM], Reading: reading}
		for _, key := range order {
			if key.uuid != card.UUID {
				continue
			}
			watched.Shares = append(watched.Shares, running[key])
			if crashLooping[key] {
				watched.Failing = append(watched.Failing, running[key])
			}
		}
		// A container that crashes for lack of VRAM is seldom running, and must still get its request.
		for key, request := range restarting {
			if _, runs := running[key]; runs || key.uuid != card.UUID {
				continue
			}
			watched.Restarting = gpu.Sum(watched.Restarting, request)
			if crashLooping[key] {
				watched.Failing = append(watched.Failing, watchdog.Share{Request: request})
			}
		}
		cards = append(cards, watched)
	}
	return cards
}

// runningShares returns the shares that have a running container, and their keys in the order of the checkpoint.
func runningShares(hardware *inventory.Snapshot, known *containers.Snapshot) (shares map[shareKey]watchdog.Share, order []shareKey) {
	shares = map[shareKey]watchdog.Share{}
	for _, entry := range known.Entries {
		c := known.Running[entry.ID]
		if c == nil || c.Allocation == nil || !isShare(c.Allocation, hardware) {
			continue
		}
		for i, card := range c.Allocation.Cards(hardware) {
			key := shareKey{c.Pod.UID, c.Allocation.Index, card.UUID}
			share, seen := shares[key]
			if !seen {
				share = watchdog.Share{Request: entry.GPUs[i].Amounts[gpu.VRAM], Limit: allowedOn(c.Allocation, i, card).Limits[gpu.VRAM]}
				order = append(order, key)
			}
			share.Containers = append(share.Containers, c.ID)
			shares[key] = share
		}
	}
	return shares, order
}

// stoppedShares returns the VRAM request of each share that has a container which may restart, and the shares that have a
// container which has recently exited more than once.
func stoppedShares(known *containers.Snapshot) (restarting map[shareKey]int64, crashLooping map[shareKey]bool) {
	type podContainer struct {
		pod  types.UID
		name string
	}
	exits := map[podContainer]int{}
	for _, stopped := range known.Stopped {
		exits[podContainer{stopped.Pod.UID, stopped.Name}]++
	}
	restarting = map[shareKey]int64{}
	crashLooping = map[shareKey]bool{}
	for _, stopped := range known.Stopped {
		if stopped.Allocation == nil {
			continue
		}
		for _, assigned := range stopped.Allocation.Assigned.GPUs {
			key := shareKey{stopped.Pod.UID, stopped.Allocation.Index, assigned.UUID}
			if exits[podContainer{stopped.Pod.UID, stopped.Name}] > 1 {
				crashLooping[key] = true
			}
			if stopped.MayRestart {
				restarting[key] = assigned.Requests[gpu.VRAM]
			}
		}
	}
	return restarting, crashLooping
}

func describeExcess(f *watchdog.Finding) string {
	used := fmt.Sprintf("%s of VRAM on GPU %s", gpu.VRAM.Describe(f.Used), f.GPU)
	if len(f.Share.Containers) > 1 {
		used += " together with the others of its claim"
	}
	if f.Cause == watchdog.Short {
		return fmt.Sprintf("%s against a request of %s, while the card has too little left for the requests of others", used, gpu.VRAM.Describe(f.Share.Request))
	}
	return fmt.Sprintf("%s against a limit of %s", used, gpu.VRAM.Describe(f.Share.Limit))
}

func (e *Enforcer) warn(c *containers.Container, f *watchdog.Finding) {
	eventReason := reason.EventVRAMOverLimit
	outlook := fmt.Sprintf("If that lasts for %s, it is stopped.", e.config.Grace)
	remedy := "Raise its limit, or hold its processes together below QUOTIENT_VRAM_BYTES."
	if f.Cause == watchdog.Short {
		eventReason = reason.EventVRAMShort
		outlook = fmt.Sprintf("If that lasts for %s, the container that is furthest above its request is stopped.", e.config.Grace)
		remedy = "Raise its request to what it uses."
	}
	if e.config.Mode == ModeWarn {
		outlook = "This node only warns."
	}
	e.config.Events.WarnPod(c.Pod, eventReason, "Container %s uses %s. %s %s", c.Name, describeExcess(f), outlook, remedy)
}
