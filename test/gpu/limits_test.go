//go:build gpu && linux && cgo

package gpu

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/watchdog"
)

func checkCapByUUID(n *node) {
	share := container{name: "share", percent: 25, gib: 4}
	p := n.withMPS().start(share)
	n.addRow(figure, fmt.Sprintf("The total that CUDA reports under MPS's cap of 4096 MiB: %.0f MiB", p.ask("total").MiB))
	p.expectCapped(fmt.Sprint("An allocation past the cap, with ", share.caps()))
}

func checkEveryUser(n *node) {
	n.need(errNoPyTorch)
	n.withMPS()
	cmd := n.command(n.ctx, container{user: ordinaryUser}, *python, "-c", "import importlib.util; assert importlib.util.find_spec('torch')")
	if out, err := output(n.ctx, cmd, container{}, ""); err != nil {
		n.skip(fmt.Sprintf("it needs a PyTorch that user %d can run (%v: %s)", ordinaryUser, err, lastLine(out)))
	}
	var tenants []*tenant
	for i, id := range []uint32{ordinaryUser, 0, ordinaryUser} {
		tenants = append(tenants, n.spawn(container{name: fmt.Sprint("user-", id, "-", i), percent: 25, gib: 3, user: id}))
	}
	for i, p := range tenants {
		p.expectCapped(fmt.Sprintf("An allocation past the cap by client %d, of user %d", i+1, p.user))
	}
}

// limitedCgroup returns a new cgroup on which the driver has this limit, until the check ends.
func (n *node) limitedCgroup(limit int64) *os.File {
	n.need(errors.Join(driver.CheckMemoryLimits(n.ctx), host.Machine{Cgroups: *cgroupRoot}.CheckVRAMCgroups()))
	path, err := os.MkdirTemp(*cgroupRoot, "quotient-gpu-test-")
	n.must(err)
	n.t.Cleanup(func() {
		n.endTenants()
		ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
		defer cancel()
		// The driver would keep the limit after the cgroup has gone.
		if err := errors.Join(driver.SetMemoryLimit(ctx, card.UUID, path, device.NoMemoryLimit), os.Remove(path)); err != nil {
			n.record("Removing the limit and its cgroup", "no error", false, "%v", err)
		}
	})
	started := time.Now()
	n.must(driver.SetMemoryLimit(n.ctx, card.UUID, path, limit))
	took := time.Since(started)
	n.record("Setting the driver's limit", "within the agent's 1 s", took < time.Second, "%.3f s", took.Seconds())
	cgroup, err := os.Open(path)
	n.must(err)
	n.t.Cleanup(func() { _ = cgroup.Close() })
	return cgroup
}

func checkDriverLimit(n *node) {
	const gib, limitMiB, contextsMiB = 8, 8 << 10, 2 << 10
	share := container{name: "share", percent: 25, gib: gib, cgroup: n.limitedCgroup(gib * gpu.GiB)}
	first, second := n.withMPS().spawn(share), n.spawn(share)
	total := first.ask("total").MiB
	n.record("The total that CUDA reports", fmt.Sprint(limitMiB, " MiB"), math.Abs(total-limitMiB) <= 2, "%.0f MiB", total)
	// MPS's cap alone would let each have nearly all of the limit.
	a, b := first.ask("hold", limitMiB/2).MiB, second.ask("hold", limitMiB).MiB
	n.record("Two processes of one container", fmt.Sprintf("together a little below %d MiB", limitMiB), a+b <= limitMiB && a+b >= limitMiB-contextsMiB, "got %.0f and %.0f MiB", a, b)
}

func checkTwoProcesses(n *node) {
	offender := container{name: "offender", percent: 25, gib: 4}
	beside, first, second := n.withMPS().spawn(neighbour), n.spawn(offender), n.spawn(offender)
	beside.working().measure()
	first.working().ask("hold", 1536)
	second.ask("hold", 2048)

	found := n.awaitOffender(offender, neighbour)
	n.record("Two processes over one limit", "found above 4096 MiB", mib(found.Used) > 4096, "%.0f MiB", mib(found.Used))
	n.stop(found.Container)
	beside.expectUnharmed("Their neighbour")
}

func checkDroppedVariables(n *node) {
	const what, target = "A process without its variables", "fails, or is found"
	n.needMounts()
	offender := container{name: "offender", percent: 25, gib: 2, mounted: true, forgetful: true}
	beside, p := n.withMPS().spawn(neighbour), n.spawn(offender)
	beside.working().measure()
	if got := p.ask("hold", 5<<10).MiB; got <= 2<<10 {
		n.record(what, target, got > 0, "got %.0f MiB", got)
		return
	}
	found := n.awaitOffender(offender, neighbour)
	n.record(what, target, mib(found.Used) >= 5<<10, "found at %.0f MiB", mib(found.Used))
	n.stop(found.Container)
	beside.expectUnharmed("Its neighbour")
}

// awaitOffender samples as the agent does, and returns the first finding that is due. One of any other container fails the check.
func (n *node) awaitOffender(offender container, others ...container) (due watchdog.Finding) {
	reader, dog := meter.Meter{Driver: driver, Host: n}, watchdog.Watchdog{Grace: 2 * time.Second}
	watched := watchdog.Card{UUID: card.UUID, VRAM: card.VRAM}
	for _, c := range append(others, offender) {
		watched.Shares = append(watched.Shares, watchdog.Share{Containers: []string{c.name}, Request: c.gib * gpu.GiB, Limit: c.gib * gpu.GiB})
	}
	n.eventually(func() error {
		watched.Reading = reader.Read(n.ctx, card.UUID)
		for _, due = range dog.Judge(time.Now(), []watchdog.Card{watched}) {
			if due.Container != offender.name {
				n.fatal("the watchdog blames %+v", due)
			}
			if due.Due {
				return nil
			}
		}
		return fmt.Errorf("the watchdog finds nothing in %+v", watched.Reading)
	})
	return due
}
