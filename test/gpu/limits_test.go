//go:build gpu && linux && cgo

package gpu

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/watchdog"
)

var neighbour = container{name: "neighbour", percent: 50, gib: 4}

// expectCapped has a tenant try for twice its limit, and checks that it gets most of the limit and no more.
func (p *tenant) expectCapped(check string) {
	t := p.node.t
	t.Helper()
	limit := float64(p.gib << 10)
	got := p.ask("hold", 2*p.gib<<10).MiB
	record(t, check, fmt.Sprintf("fails below %.0f MiB", limit), got <= limit && got >= limit-1536, "got %.0f MiB", got)
	eventually(t, func() error {
		if clients := p.node.Status(t.Context()).Clients; !slices.ContainsFunc(clients, func(c mps.Client) bool { return c.PID == p.pid() }) {
			return fmt.Errorf("the supervisor does not list process %d among %+v", p.pid(), clients)
		}
		return nil
	})
}

// expectUnharmed checks that a tenant goes on with right results, and that MPS was not restarted.
func (p *tenant) expectUnharmed(check string) {
	t := p.node.t
	t.Helper()
	rate, incidents := throughput(p)[0], p.node.Status(t.Context()).Incidents
	record(t, check, "right results, no incident", len(incidents) == 0, "%.0f TFLOPS, %d incidents", rate, len(incidents))
}

func needMounts(t *testing.T) {
	t.Helper()
	if !canMount() {
		t.Skip("this needs the right to mount")
	}
}

func TestAnAllocationPastTheCapFails(t *testing.T) {
	bareNode(t).withMPS().start(container{name: "share", percent: 25, gib: 4}).expectCapped("An allocation past the cap")
}

func TestCapsHoldForEveryUser(t *testing.T) {
	n := bareNode(t).withMPS()
	for i, user := range []uint32{1000, 0, 1000} {
		n.start(container{name: fmt.Sprint(i), percent: 25, gib: 3, user: user}).expectCapped(fmt.Sprintf("The same for client %d, user %d", i+1, user))
	}
}

func TestCapsHoldInAnotherPIDNamespaceWithItsOwnSharedMemory(t *testing.T) {
	n := bareNode(t)
	needMounts(t)
	p := n.withMPS().start(container{name: "isolated", percent: 25, gib: 4, isolated: true})
	p.working().expectUnharmed("A client with its own pids and /dev/shm")
	p.end()
	n.start(p.container).expectCapped("Its allocation past the cap")
}

func TestTwoProcessesThatPassTheLimitTogetherAreStopped(t *testing.T) {
	n, offender := bareNode(t).withMPS(), container{name: "offender", percent: 25, gib: 4}
	beside, first, second := n.start(neighbour).working(), n.start(offender).working(), n.start(offender)
	first.ask("hold", 1536)
	second.ask("hold", 2048)

	found, began := n.awaitOffender(offender, neighbour), time.Now()
	must(t, watchdog.Stop(t.Context(), n, found.Container, n.Terminate))
	eventually(t, func() error {
		if !first.ended() || !second.ended() {
			return fmt.Errorf("%s still runs", offender.name)
		}
		return nil
	})
	record(t, "Two processes over one limit", "found above 4096 MiB", mib(found.Used) > 4096, "%.0f MiB, stopped in %.1f s", mib(found.Used), time.Since(began).Seconds())
	beside.expectUnharmed("Their neighbour")
}

func TestAProcessThatDropsItsVariablesIsFound(t *testing.T) {
	const check, target = "A process without its variables", "fails, or is found"
	n, offender := bareNode(t), container{name: "offender", percent: 25, gib: 2, forgetful: true}
	needMounts(t)
	beside := n.withMPS().start(neighbour).working()
	if got := n.start(offender).ask("hold", 5<<10).MiB; got <= 2<<10 {
		record(t, check, target, got > 0, "got %.0f MiB", got)
		return
	}
	found := n.awaitOffender(offender, neighbour)
	record(t, check, target, mib(found.Used) >= 5<<10, "found at %.0f MiB", mib(found.Used))
	must(t, watchdog.Stop(t.Context(), n, found.Container, n.Terminate))
	beside.expectUnharmed("Its neighbour")
}

func TestKillingABusyClientHarmsNobody(t *testing.T) {
	n, deleted := bareNode(t).withMPS(), container{name: "deleted", percent: 50, gib: 4}
	beside := n.start(neighbour).working()
	for range 3 {
		p := n.start(deleted).working()
		time.Sleep(time.Second)
		p.end()
	}
	beside.expectUnharmed("The neighbour of three killed clients")
	n.start(deleted).working().expectUnharmed("A new client after them")
}
