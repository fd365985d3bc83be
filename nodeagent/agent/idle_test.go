package agent_test

import (
	"testing"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
)

// idleFor returns how long each idle pod has been so.
func idleFor(r *rig, status v1alpha1.GPUNodeStatus) map[string]time.Duration {
	idle := map[string]time.Duration{}
	for _, p := range status.Pods {
		if p.IdleSince != nil {
			idle[p.Name] = r.clock.Since(p.IdleSince.Time)
		}
	}
	return idle
}

func TestAPodIsIdleSinceItLastWorked(t *testing.T) {
	type idle = map[string]time.Duration
	r := started(t)
	r.run(pod("a", percent(100, 0)))
	for _, step := range []struct {
		busy int64
		want idle
	}{{50, nil}, {4, idle{"a": 0}}, {0, idle{"a": sampleInterval}}, {1, idle{"a": 2 * sampleInterval}}, {5, nil}, {0, idle{"a": 0}}} {
		r.sample(work(uses("a/main", 0, 3, step.busy)))
		equal(t, "the idle pods", step.want, idleFor(r, r.Status()))
	}

	r.Xid(device.Xid{UUID: uuid(0), Code: 63})
	r.sample()
	equal(t, "the idle pods on a card with a fault", nil, idleFor(r, r.Status()))
}

func TestAShareUnderMPSIsIdleOnlyWhileItsWholeCardIs(t *testing.T) {
	r := started(t)
	r.run(pod("large", vram(12, 0)))
	r.run(pod("small", sized(gpu.Sizes{{Value: 2 * gpu.TFlop}, {Value: gpu.GiB}}, 0)))
	r.run(pod("unstarted", vram(4, 0)))
	underServer := func(busy int64) func(*machine) {
		return work(uses("large/main", 0, 3, device.Unknown), uses("small/main", 0, 1, device.Unknown), uses("", 0, 0, busy))
	}

	r.sample(underServer(0))
	equal(t, "the use of an idle card", map[string]string{"card": "4Gi 0", "large": "3Gi 0", "small": "1Gi 0", "unstarted": "0 0"}, measured(r.Status()))
	equal(t, "the idle pods", map[string]time.Duration{"large": 0, "small": 0, "unstarted": 0}, idleFor(r, r.Status()))

	r.sample(underServer(1))
	equal(t, "the use of a card that works", map[string]string{"card": "4Gi 1", "large": "3Gi ?", "small": "1Gi ?", "unstarted": "0 0"}, measured(r.Status()))
	equal(t, "the idle pods", map[string]time.Duration{"unstarted": sampleInterval}, idleFor(r, r.Status()))
}

func TestNoPodIsIdleOnABusyCardWhoseProcessesHaveNoSamples(t *testing.T) {
	r := started(t)
	r.run(pod("a", percent(100, 0)))
	r.sample(work(uses("a/main", 0, 3, 0)), func(m *machine) { m.Cards[0].UnsampledBusy = 90 })
	equal(t, "the use", map[string]string{"card": "3Gi 90", "a": "3Gi ?"}, measured(r.Status()))
	equal(t, "the idle pods", nil, idleFor(r, r.Status()))
}

func TestIdlenessCostsNoWrite(t *testing.T) {
	r := started(t, work(uses("a/main", 0, 3, 0)))
	r.run(pod("a", percent(100, 0)))
	writesInAnHour := func(busy func(sample int) int64) (writes int) {
		for i := range int(time.Hour / sampleInterval) {
			r.sample(work(uses("a/main", 0, 3, busy(i))))
			writes += len(r.publish())
		}
		return writes
	}
	writesInAnHour(func(int) int64 { return 0 })
	equal(t, "the writes for a pod that stays idle", 0, writesInAnHour(func(int) int64 { return 0 }))
	if writes, most := writesInAnHour(func(i int) int64 { return int64(i % 2 * 50) }), int(time.Hour/r.settings.ReportInterval); writes > most {
		t.Errorf("a pod that rests every other sample took %d writes, want at most %d", writes, most)
	}
}
