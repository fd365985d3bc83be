package agent

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// warnEvery is the least time between two events of one kind about a container whose use comes and goes.
const warnEvery = 5 * time.Minute

// byCause holds something for each watchdog.Cause.
type byCause[T any] [watchdog.Short + 1]T

// conduct is what the watchdog has against a container.
type conduct struct {
	warned byCause[time.Time]
	// verdict says why it is to be stopped. It is lifted if its use falls before the first attempt, and never after.
	verdict  string
	cause    watchdog.Cause
	attempts int
	// stopped, stuck and uncapped are true once an event has told so.
	stopped, stuck, uncapped bool
	// outlived is true if the verdict is that its pod has ended, and missingSince is since when the watch has lacked that pod.
	outlived     bool
	missingSince time.Time
}

// watch judges the readings of a sample, and warns. Enforce does the stopping.
func (a *Agent) watch(readings map[string]meter.Reading) {
	if !a.limited() {
		return
	}
	for _, c := range a.containers {
		if c.conduct.attempts == 0 && !c.conduct.outlived {
			c.conduct.verdict = ""
		}
	}
	a.tellUncapped()
	a.tellStrays(readings)
	now := a.Clock.Now()
	a.usage.findings = a.watchdog.Judge(now, a.watched(readings))
	for _, f := range a.usage.findings {
		c := a.containers[f.Container]
		if f.New {
			a.breaches[f.Cause]++
		}
		if last := &c.conduct.warned[f.Cause]; f.New && (last.IsZero() || now.Sub(*last) >= warnEvery) {
			*last = now
			a.warn(c, &f)
		}
		if f.Due && a.settings.Limits == LimitsEnforce && c.conduct.verdict == "" {
			c.conduct.verdict, c.conduct.cause = fmt.Sprintf("Quotient stopped container %s, which used %s.", c.name, excess(&f)), f.Cause
		}
	}
}

// watched gives each card that has limits with its shares. Containers that share a claim share its limit.
func (a *Agent) watched(readings map[string]meter.Reading) []watchdog.Card {
	type key struct {
		pod   types.UID
		claim int
		gpu   string
	}
	places, shares := map[key]int{}, map[string][]watchdog.Share{}
	for _, e := range a.Checkpoint.Current().Entries {
		c := a.containers[e.ID]
		if c == nil || c.allocated == nil || !a.isShare(c.allocated) {
			continue
		}
		for i, card := range a.known(c.allocated) {
			k := key{c.pod.UID, c.allocated.index, card.UUID}
			if _, ok := places[k]; !ok {
				places[k] = len(shares[k.gpu])
				shares[k.gpu] = append(shares[k.gpu], watchdog.Share{Request: e.GPUs[i].Amounts[gpu.VRAM], Limit: c.allocated.priceOn(i, card).Limits[gpu.VRAM]})
			}
			share := &shares[k.gpu][places[k]]
			share.Containers = append(share.Containers, c.id)
		}
	}
	// A container that fails for want of VRAM is seldom running, and must still get its request.
	looping := map[key]bool{}
	awaited, absent := map[string]int64{}, map[key]watchdog.Share{}
	for _, d := range a.departed {
		if d.allocated == nil {
			continue
		}
		for _, given := range d.allocated.given.GPUs {
			k := key{d.pod.UID, d.allocated.index, given.UUID}
			if a.exitsOf(d) > 1 {
				looping[k] = true
			}
			if _, counted := places[k]; !counted && d.awaited {
				places[k], absent[k] = -1, watchdog.Share{Request: given.Requests[gpu.VRAM]}
				awaited[k.gpu] = gpu.Sum(awaited[k.gpu], given.Requests[gpu.VRAM])
			}
		}
	}
	failing := map[string][]watchdog.Share{}
	for k := range looping {
		if share, ok := absent[k]; ok {
			failing[k.gpu] = append(failing[k.gpu], share)
		} else if place, runs := places[k]; runs {
			failing[k.gpu] = append(failing[k.gpu], shares[k.gpu][place])
		}
	}
	var cards []watchdog.Card
	for _, c := range a.cards {
		if reading, ok := readings[c.UUID]; ok && a.limitsOn(c) && c.Capacity[gpu.TFlops] > 0 {
			cards = append(cards, watchdog.Card{UUID: c.UUID, VRAM: c.Capacity[gpu.VRAM], Shares: shares[c.UUID], Awaited: awaited[c.UUID], Failing: failing[c.UUID], Reading: reading})
		}
	}
	return cards
}

func excess(f *watchdog.Finding) string {
	used := fmt.Sprintf("%s of VRAM on GPU %s", gpu.VRAM.Describe(f.Used), f.GPU)
	if len(f.Share.Containers) > 1 {
		used += " together with the others of its claim"
	}
	if f.Cause == watchdog.Short {
		return fmt.Sprintf("%s against a request of %s, while the card has too little left for the requests of others", used, gpu.VRAM.Describe(f.Share.Request))
	}
	return fmt.Sprintf("%s against a limit of %s", used, gpu.VRAM.Describe(f.Share.Limit))
}

func (a *Agent) warn(c *container, f *watchdog.Finding) {
	reason, outlook, remedy := eventVRAMOverLimit, "it is stopped", "Raise its limit, or hold its processes together below QUOTIENT_VRAM_BYTES."
	if f.Cause == watchdog.Short {
		reason, outlook, remedy = eventVRAMShort, "the container that is furthest above its request is stopped", "Raise its request to what it uses."
	}
	if outlook = fmt.Sprintf("If that lasts for %s, %s.", a.settings.LimitsGrace, outlook); a.settings.Limits == LimitsWarn {
		outlook = "This node only warns."
	}
	a.podEvent(c.pod, reason, "Container %s uses %s. %s %s", c.name, excess(f), outlook, remedy)
}
