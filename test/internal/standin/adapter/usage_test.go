//go:build linux && cgo

package adapter

import (
	"testing"

	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/test/internal/standin"
)

func (m *machine) usage(card int) device.Usage {
	m.t.Helper()
	usage, err := m.driver.Usage(m.t.Context(), uuid(card))
	check(m.t, err)
	return usage
}

func TestUsage(t *testing.T) {
	const unknown = device.Unknown
	type (
		given = []standin.Process
		found = []device.Process
	)
	two := given{{PID: 8, Memory: 200}, {PID: 7, Memory: 100, SM: 30}}
	cases := map[string]struct {
		processes given
		faults    standin.Faults
		want      device.Usage
	}{
		"idle": {want: device.Usage{Listed: true, Timed: true}},
		"one busy, one idle": {processes: two, want: device.Usage{
			VRAM: 300, Busy: 30, Listed: true, Timed: true, Processes: found{{PID: 7, VRAM: 100, Busy: 30}, {PID: 8, VRAM: 200}},
		}},
		"on two lists": {
			processes: given{{PID: 7, Memory: 100}, {PID: 7, Memory: 100, Graphics: true}, {PID: 8, Memory: 5, Graphics: true}},
			want:      device.Usage{VRAM: 205, Listed: true, Timed: true, Processes: found{{PID: 7, VRAM: 100}, {PID: 8, VRAM: 5}}},
		},
		"no figure for memory": {
			processes: given{
				{PID: 7, Memory: standin.NotAvailable}, {PID: 8, Memory: 5}, {PID: 8, Memory: standin.NotAvailable, Graphics: true},
			},
			want: device.Usage{VRAM: 5, Listed: true, Timed: true, Processes: found{{PID: 7, VRAM: unknown}, {PID: 8, VRAM: 5}}},
		},
		"impossible samples": {
			processes: given{{PID: 7, EarlierSM: []int{1 << 30}}},
			want:      device.Usage{Listed: true, Timed: true, Processes: found{{PID: 7, Busy: unknown}}},
		},
		"MPS": {
			processes: given{{PID: 7, Memory: 100, SM: 25, MPSClient: true}, {PID: 8, Memory: 200, SM: 70, MPSClient: true}},
			want: device.Usage{VRAM: 300, Busy: 95, Listed: true, Timed: true, Processes: found{
				{PID: 7, VRAM: 100, Busy: unknown}, {PID: 8, VRAM: 200, Busy: unknown}, {PID: standin.H100(0).MPSServer, Busy: 95},
			}},
		},
		"no samples": {
			processes: two,
			faults:    standin.Faults{Unsupported: []string{"nvmlDeviceGetProcessUtilization", "nvmlDeviceGetUtilizationRates"}},
			want: device.Usage{VRAM: 300, Busy: unknown, Listed: true, Processes: found{
				{PID: 7, VRAM: 100, Busy: unknown}, {PID: 8, VRAM: 200, Busy: unknown},
			}},
		},
		"the samples outgrow their buffer": {
			faults: failing("nvmlDeviceGetProcessUtilization", insufficientSize),
			want:   device.Usage{Listed: true},
		},
		"no list": {
			processes: two,
			faults:    standin.Faults{Unsupported: []string{"nvmlDeviceGetComputeRunningProcesses_v3"}},
			want:      device.Usage{VRAM: 300, Busy: 30, Timed: true, Processes: found{{PID: 7, VRAM: unknown, Busy: 30}}},
		},
		"no figure for the card's memory": {
			faults: failing("nvmlDeviceGetMemoryInfo_v2", unknownError),
			want:   device.Usage{VRAM: unknown, Listed: true, Timed: true},
		},
	}
	alone(t, func() {
		base := newMachine(t, standin.State{})
		for name, tc := range cases {
			t.Run(name, func(t *testing.T) {
				m := base.sub(t, h100s(1))
				m.inventory()
				m.Cards[0].Processes, m.Cards[0].Faults = tc.processes, tc.faults
				m.apply()
				same(t, "usage", m.usage(0), tc.want)
			})
		}
	})
}

func TestEachSampleCountsOnce(t *testing.T) {
	alone(t, func() {
		state := h100s(1)
		state.Cards[0].Processes = []standin.Process{{PID: 7, EarlierSM: []int{10, 20}, SM: 90}}
		m := newMachine(t, state)
		same(t, "first", m.usage(0).Processes, []device.Process{{PID: 7, Busy: 40}})
		same(t, "second", m.usage(0).Processes, []device.Process{{PID: 7, Busy: 90}})
	})
}

func TestUsageOfACardThatIsNotThere(t *testing.T) {
	alone(t, func() {
		m := newMachine(t, h100s(2))
		m.inventory()
		m.Cards[1].Lost = true
		m.apply()
		_, err := m.driver.Usage(t.Context(), uuid(1))
		says(t, err, "GPU is lost")
		_, err = m.driver.Usage(t.Context(), uuid(2))
		says(t, err, "not in the last inventory")
	})
}
