//go:build gpu && linux && cgo

package gpu

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/meter"
)

// hostPIDNamespace is how /proc names the first pid namespace. The kernel fixes that number.
const hostPIDNamespace = "pid:[4026531836]"

// smi returns nvidia-smi's values of some fields, for one card.
func (n *node) smi(uuid, fields string) []string {
	cmd := exec.CommandContext(n.ctx, "nvidia-smi", "--id="+uuid, "--query-gpu="+fields, "--format=csv,noheader,nounits")
	n.need(cmd.Err)
	out, err := output(n.ctx, cmd, container{}, "")
	if err != nil {
		n.fatal("nvidia-smi: %v: %s", err, out)
	}
	return strings.Split(out, ", ")
}

func (n *node) smiNumber(uuid, field string) float64 {
	number, err := strconv.ParseFloat(n.smi(uuid, field)[0], 64)
	n.must(err)
	return number
}

func mib(bytes int64) float64 { return float64(bytes) / float64(gpu.MiB) }

// measure returns the card's reading and the tenant's process in it.
func (p *tenant) measure() (reading meter.Reading, process device.Process) {
	n := p.node
	reading = (&meter.Meter{Driver: driver, Host: n}).Read(n.ctx, card.UUID)
	i := slices.IndexFunc(reading.Processes, func(each device.Process) bool { return each.PID == p.pid() })
	if i < 0 {
		if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace != hostPIDNamespace {
			n.skip(fmt.Sprintf("it needs the host's pid namespace: the driver lists %+v, and not process %d", reading.Processes, p.pid()))
		}
		n.fatal("the driver does not list process %d in %+v", p.pid(), reading)
	}
	return reading, reading.Processes[i]
}

func checkInventory(n *node) {
	count := int(n.smiNumber(card.UUID, "count"))
	n.record("Cards found", fmt.Sprint(count), len(inventory.Cards) == count, "%d", len(inventory.Cards))
	for _, c := range inventory.Cards {
		want := n.smi(c.UUID, "name,compute_cap,driver_version,pci.bus_id")
		want[3] = strings.ToLower(strings.TrimPrefix(want[3], "0000"))
		got := []string{c.Model, fmt.Sprint(c.Compute.Major, ".", c.Compute.Minor), inventory.DriverVersion, c.PCIAddress}
		n.record("Model, capability, driver and address", strings.Join(want, ", "), slices.Equal(want, got), "%s", strings.Join(got, ", "))
		usable := n.smiNumber(c.UUID, "memory.total") - n.smiNumber(c.UUID, "memory.reserved")
		n.record("Usable VRAM", fmt.Sprintf("%.0f MiB", usable), math.Abs(mib(c.VRAM)-usable) <= 2, "%.0f MiB", mib(c.VRAM))
	}
}

func checkMeasuredVRAM(n *node) {
	expectNear := func(what string, got int64, want float64) {
		n.record(what, fmt.Sprintf("%.0f MiB ± 5%%", want), math.Abs(mib(got)/want-1) <= 0.05, "%.0f MiB", mib(got))
	}
	compare := func(how string, c container) {
		idle := n.smiNumber(card.UUID, "memory.used")
		p := n.start(c)
		p.ask("hold", 6<<10)
		reading, process := p.measure()
		used := n.smiNumber(card.UUID, "memory.used")
		expectNear("VRAM in use on the card, "+how, reading.VRAM, used)
		expectNear("VRAM of a container, "+how, process.VRAM, used-idle)
		p.end()
	}
	compare("bare", container{name: "whole"})
	n.withMPS()
	compare("under MPS", container{name: "share", percent: 50, gib: 8})
}

// busyOver returns the part of the time that a tenant is measured to use the card while f runs, as between two samples.
func (p *tenant) busyOver(f func()) int64 {
	p.measure()
	f()
	_, process := p.measure()
	return process.Busy
}

func checkMeasuredCompute(n *node) {
	const interval, burst = 5 * time.Second, 500 * time.Millisecond
	wait := func() { n.sleep(interval) }
	p := n.start(container{name: "whole"})
	n.sleep(time.Second) // Its first kernel leaves the driver's samples.
	idle := p.busyOver(wait)
	n.record("A process that holds VRAM and does no work", "0%", idle == 0, "%d%%", idle)
	busy := p.working().busyOver(wait)
	n.record("One that always works", "at least 90%", busy >= 90, "%d%%", busy)
	half := p.busyOver(func() {
		defer n.resume(p.name)
		for range interval / (2 * burst) {
			n.resume(p.name)
			n.sleep(burst)
			n.pause(p.name)
			n.sleep(burst)
		}
	})
	n.record("One that works for half of each second", "50% ± 10", half >= 40 && half <= 60, "%d%%", half)
	p.end()

	share := n.withMPS().start(neighbour).working().busyOver(func() { n.sleep(time.Second) })
	n.record("Whether the use of a share that works is unknown", "true", share == device.Unknown, "%t", share == device.Unknown)
}
