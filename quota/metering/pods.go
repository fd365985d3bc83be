package metering

import (
	"fmt"
	"hash/crc32"
	"time"
	"unique"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/claimstore"
	"quotient.dev/quotient/quota/internal/podstore"
)

// maxLag is how far back a watch's event can move a pod's start or end. It bounds what a node's wrong clock can do.
const maxLag = 2 * time.Minute

// podEvent is a change and its time. For a pod that was there before the Meter, only seen is set.
type podEvent struct {
	podstore.Change
	interval
	// earliest bounds the times that the pod itself states.
	earliest time.Time
}

// followPods has the next step count the pods that exist, and then their changes.
func (m *Meter) followPods(pods *podstore.Cache) {
	var present []*podstore.Pod
	var seen time.Time
	m.inbox.put(func() { // This comes first, since a change may follow at once.
		for _, p := range present {
			if c := (podstore.Change{Pod: p, Source: podstore.Replayed}); matters(c) {
				m.applyPod(podEvent{Change: c, interval: interval{seen: seen}})
			}
		}
	})
	present = pods.Observe(m.observePod)
	seen = now()
}

func (m *Meter) observePod(c podstore.Change) {
	if !matters(c) {
		return
	}
	e := podEvent{Change: c, interval: m.lag.date(c.LastHeard)}
	if e.earliest = e.from; !e.listed {
		e.earliest = usage.Earliest(e.from, e.seen.Add(-maxLag))
	}
	m.inbox.put(func() { m.applyPod(e) })
}

// matters is false for the pods that hold nothing yet, and for most updates of a status.
func matters(c podstore.Change) bool {
	p, before := c.Pod, c.Before
	if !p.AsksForGPU || p.Node() == "" {
		return false
	}
	return c.Gone || before == nil || !pricedAlike(p, before) || !p.ChargedUntil().Equal(before.ChargedUntil())
}

func pricedAlike(a, b *podstore.Pod) bool {
	return a.Template() == b.Template() && a.AllocatedAlike(b) && a.User() == b.User()
}

func (m *Meter) applyPod(e podEvent) {
	p, h := e.Pod, m.holders[e.Pod.UID]
	end, ended := e.end()
	switch {
	case h == nil && e.Before != nil && e.Before.Node() != "":
		return // It has been counted to its end.
	case h == nil:
		h = &holder{uid: p.UID, pod: p, since: e.start()}
		if ended && !end.After(h.since) {
			return
		}
		held, version := m.pricePod(h)
		if held.cards == "" {
			return
		}
		h.held = unique.Make(held)
		if models := held.cards.Models(); ended && e.Source == podstore.Replayed && (models == gpu.UnknownModel || len(models.Names()) > 1) {
			return // Its node may have gone, and it would spend the hours of models that it never had.
		}
		if h.account = m.accountOf(p.Namespace()); !h.account.resumes(p.UID, version) {
			h.since = e.seen
		}
		m.begin(h, version)
	case !ended && !pricedAlike(p, h.pod):
		h.pod = p
		holding, version := m.pricePod(h)
		m.change(h, holding, version, e.interval)
	}
	if h.pod = p; ended {
		m.end(h, end)
	} else if p.DeletionTimestamp() != nil {
		m.writeSoon(h.account)
	}
}

// start returns when a pod was bound. Its status has that only to the second.
func (e podEvent) start() time.Time {
	bound := e.Pod.BoundAt()
	if bound.IsZero() { // It was created on its node.
		bound = e.Pod.Created()
	}
	return usage.Latest(e.earliest, usage.Earliest(onCalendar(bound).Add(time.Second), e.seen))
}

// end returns the earliest time at which a pod can have stopped holding its GPUs. It reports false if it has not.
func (e podEvent) end() (time.Time, bool) {
	p := e.Pod
	until := onCalendar(p.ChargedUntil())
	if !p.Finished && !e.Gone && (until.IsZero() || until.After(e.seen)) {
		return time.Time{}, false
	}
	end := wholeSecond(e.seen)
	switch deleted := p.DeletionTimestamp(); {
	case !p.EndedAt().IsZero():
		end = usage.Earliest(end, onCalendar(p.EndedAt()))
	case e.Gone && deleted != nil:
		end = usage.Earliest(e.from, onCalendar(deleted.Time))
	case p.Finished || e.Gone:
		end = e.from
	}
	if !until.IsZero() {
		end = usage.Earliest(end, until)
	}
	return usage.Latest(end, e.earliest), true
}

// pricePod returns what a holder's pod has while it runs. It has a version only if it has been resized.
func (m *Meter) pricePod(h *holder) (_ holding, version string) {
	pod := h.pod.Unpack()
	parsed := workload.Parse(pod)
	h.nodeModel = unique.Make(m.inventory.ModelOf(h.pod.Node()))
	if allocation := h.pod.Allocation(); allocation != "" && parsed.Revision > 0 {
		version = fmt.Sprintf("%d-%08x", parsed.Revision, crc32.ChecksumIEEE([]byte(allocation)))
	}
	return holdingOf(m.inventory.Held(pod, parsed, m.options.Dialects), h.pod.User()), version
}

// reprice follows the nodes and devices whose model has become known or been corrected. The pods of a node that has gone keep their price.
func (m *Meter) reprice(at time.Time) {
	var stale []*holder
	for _, h := range m.holders {
		if h.pod == nil {
			if h.claim.guessed != nil {
				stale = append(stale, h)
			}
		} else if model := m.inventory.ModelOf(h.pod.Node()); model != "" && model != h.nodeModel.Value() {
			stale = append(stale, h)
		}
	}
	when := interval{from: at, seen: at}
	for _, h := range stale {
		if h.pod == nil {
			m.applyClaim(claimstore.Change{Claim: h.claim.guessed}, when)
			continue
		}
		holding, version := m.pricePod(h)
		m.change(h, holding, version, when)
	}
}

// endAbandoned ends the pods that are still Terminating after their charge has ended. No watch announces that.
func (m *Meter) endAbandoned(at time.Time) {
	for _, h := range m.holders {
		if h.pod == nil {
			continue
		}
		if until := onCalendar(h.pod.ChargedUntil()); !until.IsZero() && !until.After(at) {
			m.end(h, until)
		}
	}
}
