package agent_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/test/metricstest"
)

// pass has the agent sample and enforce for this long.
func (r *rig) pass(d time.Duration) {
	for range d / sampleInterval {
		r.sample()
		r.Enforce(r.t.Context())
	}
}

func distinct(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

// wantStopped checks the shares that the agent has begun to stop. If there are any, it gives their work the time to end, and
// checks that they are killed only then.
func (r *rig) wantStopped(want ...string) {
	r.t.Helper()
	equal(r.t, "the containers that were paused", want, distinct(r.now().Paused))
	equal(r.t, "the containers that were killed while they may have had work", nil, r.now().Killed)
	if len(want) > 0 {
		r.pass(5 * time.Second)
		equal(r.t, "the containers that were killed", want, distinct(r.now().Killed))
	}
}

// twoProcesses returns a rig on which a has two processes of 3Gi under a limit of 4Gi, beside b.
func twoProcesses(t *testing.T, mode string) *rig {
	r, a := inMode(t, mode), pod("a", vram(4, 0))
	a.MessageFile = "/messages/a"
	r.run(a)
	r.run(pod("b", vram(4, 0)))
	r.sample(work(uses("a/main", 0, 3, 0), uses("a/main", 0, 3, 0), uses("b/main", 0, 4, 0)))
	return r
}

func TestTwoProcessesUnderTheCapThatPassTheLimitTogetherAreStopped(t *testing.T) {
	r := twoProcesses(t, agent.LimitsEnforce)
	says(t, r.wantEvents("VRAMOverLimit a"), "uses 6Gi", "limit of 4Gi", "If that lasts for 30s")
	wantOnCard(t, r, 0, series{"a limit": 2 * gibibyte}, "quotient_container_excess_vram_bytes", "pod", "above")
	wantOnCard(t, r, 0, series{"a": 4 * gibibyte, "b": 4 * gibibyte}, "quotient_container_limit_vram_bytes", "pod")

	r.pass(25 * time.Second)
	r.wantStopped()
	r.pass(5 * time.Second)
	r.wantStopped("a/main")
	note := r.wantEvents("ContainerStopped a")
	says(t, note, "Quotient stopped container main, which used 6Gi")
	equal(t, "the termination messages", map[string]string{"/messages/a": note + "\n"}, r.now().Appended)
	for _, metric := range []string{"quotient_agent_vram_breaches_total", "quotient_agent_containers_stopped_total"} {
		equal(t, metric, series{"limit": 1, "request": 0}, metricstest.Sum(scrape(t, r), metric, "above"))
	}
}

func TestWarnOnlyWarnsAndOffDoesNeither(t *testing.T) {
	r := twoProcesses(t, agent.LimitsWarn)
	r.pass(time.Minute)
	says(t, r.wantEvents("VRAMOverLimit a"), "only warns")
	r.wantProblems("LimitsEnforced=WarnOnly")
	r.wantStopped()

	r = twoProcesses(t, agent.LimitsOff)
	r.pass(time.Minute)
	r.wantEvents()
	r.wantStopped()
}

func TestAContainerThatShrinksInTimeIsSpared(t *testing.T) {
	r := twoProcesses(t, agent.LimitsEnforce)
	for range 6 {
		r.sample() // The last finds it due, and nothing has acted on that yet.
	}
	r.sample(work(uses("a/main", 0, 3, 0)))
	r.pass(time.Minute)
	r.wantStopped()
	wantOnCard(t, r, 0, nil, "quotient_container_excess_vram_bytes")
}

func TestAProcessThatDroppedItsCapsCountsAgainstItsOwnContainer(t *testing.T) {
	r, escaped := started(t), uses("a/main", 0, 5, 0)
	escaped.Stray = true
	r.run(pod("a", vram(2, 0)))
	r.run(pod("b", vram(4, 0)))
	r.sample(work(escaped, uses("b/main", 0, 4, 0)))
	says(t, r.wantEvents("VRAMOverLimit a"), "uses 5Gi", "limit of 2Gi")
	r.pass(30 * time.Second)
	r.wantStopped("a/main")
}

func TestContainersOfOneClaimHaveOneLimit(t *testing.T) {
	r, main := started(t), pod("a", vram(4, 0).in("main", "side"))
	r.run(main)
	r.run(sibling(main, "side"))
	r.sample(work(uses("a/main", 0, 2, 0), uses("a/side", 0, 3, 0)))
	says(t, r.wantEvents("VRAMOverLimit a"), "Container side uses 5Gi", "together with the others")
	r.pass(30 * time.Second)
	r.wantStopped("a/side")
}

func TestAShortCardLosesTheContainerFurthestAboveItsRequest(t *testing.T) {
	r, starved := started(t), pod("starved", vram(8, 0))
	r.run(pod("large", vram(12, 0).upTo(24)))
	r.run(pod("greedy", vram(2, 0).upTo(24)))
	r.sample(work(uses("large/main", 0, 14, 0), uses("greedy/main", 0, 10, 0)))
	r.pass(time.Minute)
	r.wantEvents() // Nobody lacks anything yet.

	r.run(starved)
	r.stop(starved) // It fails for want of VRAM, and the kubelet will start it again.
	r.sample()
	says(t, r.wantEvents("VRAMShort greedy", "VRAMShort large"), "uses 10Gi", "request of 2Gi")
	r.pass(30 * time.Second)
	r.wantStopped("greedy/main")
}

func TestAContainerThatKeepsFailingGetsItsRequestThoughTheCardIsNotFull(t *testing.T) {
	r, starved := started(t), pod("starved", vram(12, 0))
	r.run(pod("greedy", vram(2, 0).upTo(24)))
	r.run(starved)
	r.stop(starved)
	r.sample(work(uses("greedy/main", 0, 18, 0)))
	r.pass(time.Minute)
	r.wantEvents() // One exit says nothing.

	starved.ID += "-2"
	r.run(starved)
	r.stop(starved)
	r.sample()
	r.wantEvents("VRAMShort greedy")
	r.pass(15 * time.Second)
	starved.ID += "-3"
	r.run(starved)
	r.pass(15 * time.Second)
	r.wantStopped("greedy/main")
}

func TestNoContainerPaysForMemoryThatMayNotBeItsOwn(t *testing.T) {
	hidden, exits := uses("a/main", 0, 20, 0), uses("a/main", 0, 20, 0)
	hidden.Hidden, exits.Exits = true, true
	for name, p := range map[string]process{
		"the host's": uses("", 0, 20, 0), "an unknown container's": uses("other", 0, 20, 0), "hidden": hidden, "exits during the sample": exits,
		"of no known size": uses("a/main", 0, device.Unknown, 0),
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t)
			r.run(pod("a", vram(2, 0).upTo(4)))
			r.run(pod("b", vram(8, 0)))
			for range 10 {
				r.sample(work(uses("a/main", 0, 3, 0), p))
				r.Enforce(t.Context())
			}
			r.wantEvents()
			r.wantStopped()
		})
	}
}

func TestAReusedPIDDoesNotBringItsMemoryAlong(t *testing.T) {
	r := started(t)
	r.run(pod("large", vram(12, 0)))
	r.run(pod("small", vram(2, 0)))
	r.sample(work(uses("large/main", 0, 10, 0)))
	// The driver goes on listing the process that has exited, and procfs has its pid in the other container.
	r.sample(work(uses("small/main", 0, 10, 0)))
	r.pass(time.Minute)
	r.wantEvents()
	r.wantStopped()

	r.sample(work(uses("small/main", 0, 11, 0))) // Only a process that lives can grow.
	r.wantEvents("VRAMOverLimit small")
}

func TestAnOffenderThatCannotBeKilledIsReportedOnce(t *testing.T) {
	r := twoProcesses(t, agent.LimitsEnforce)
	r.machine.With(func(m *machine) { m.KillErr = errors.New("operation not permitted") })
	r.pass(time.Minute)
	says(t, r.wantEvents("VRAMOverLimit a", "NotStopped a"), "operation not permitted", "Delete the pod")
}
