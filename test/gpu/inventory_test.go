//go:build gpu && linux && cgo

package gpu

import (
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/meter"
)

// smi returns nvidia-smi's values of some fields, for one card.
func smi(t *testing.T, uuid, fields string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "nvidia-smi", "--id="+uuid, "--query-gpu="+fields, "--format=csv,noheader,nounits").CombinedOutput()
	if err != nil {
		t.Fatalf("nvidia-smi: %v\n%s", err, out)
	}
	return strings.Split(strings.TrimSpace(string(out)), ", ")
}

func smiNumber(t *testing.T, uuid, field string) float64 {
	t.Helper()
	number, err := strconv.ParseFloat(smi(t, uuid, field)[0], 64)
	must(t, err)
	return number
}

func mib(bytes int64) float64 { return float64(bytes) / float64(gpu.MiB) }

func TestTheInventoryAgreesWithNvidiaSMI(t *testing.T) {
	begin(t)
	count := int(smiNumber(t, card.UUID, "count"))
	record(t, "Cards found", fmt.Sprint(count), len(inventory.Cards) == count, "%d", len(inventory.Cards))
	for _, c := range inventory.Cards {
		want := smi(t, c.UUID, "name,compute_cap,driver_version,pci.bus_id")
		want[3] = strings.ToLower(strings.TrimPrefix(want[3], "0000"))
		got := []string{c.Model, fmt.Sprint(c.Compute.Major, ".", c.Compute.Minor), inventory.DriverVersion, c.PCIAddress}
		record(t, "Model, capability, driver, address", "as nvidia-smi", slices.Equal(want, got), "%s", strings.Join(got, ", "))
		usable := smiNumber(t, c.UUID, "memory.total") - smiNumber(t, c.UUID, "memory.reserved")
		record(t, "Usable VRAM", fmt.Sprintf("%.0f MiB", usable), math.Abs(mib(c.VRAM)-usable) <= 2, "%.0f MiB", mib(c.VRAM))
	}
}

func TestMeasuredVRAMAgreesWithNvidiaSMI(t *testing.T) {
	n := bareNode(t)
	compare := func(how string, c container) {
		idle := smiNumber(t, card.UUID, "memory.used")
		p := n.start(c)
		defer p.end()
		p.ask("hold", 6<<10)
		reading, used := (&meter.Meter{Driver: driver, Host: n}).Read(t.Context(), card.UUID), smiNumber(t, card.UUID, "memory.used")
		i := slices.IndexFunc(reading.Processes, func(each device.Process) bool { return slices.Contains(reading.ContainersOf(each.PID), c.name) })
		if i < 0 {
			t.Fatalf("the driver does not list process %d in %+v; run this in the host's pid namespace", p.pid(), reading)
		}
		for what, pair := range map[string][2]float64{"the card": {mib(reading.VRAM), used}, "a container": {mib(reading.Processes[i].VRAM), used - idle}} {
			record(t, "VRAM in use on "+what+", "+how, fmt.Sprintf("%.0f MiB ± 5%%", pair[1]), math.Abs(pair[0]/pair[1]-1) <= 0.05, "%.0f MiB", pair[0])
		}
	}
	compare("bare", container{name: "whole"})
	n.withMPS()
	compare("under MPS", container{name: "share", percent: 50, gib: 8})
}
