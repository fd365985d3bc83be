package usage

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/internal/inventory"
)

func worked(p device.Process) bool { return p.Busy > 0 }

// busyOf returns how busy a process is, as far as its card's own figure bears that out.
//
// The driver puts the work of MPS's clients on their server, so a client is known to be idle only while the whole card is.
// And a card that works while none of its processes does has lost their samples, so their zeros mean nothing.
func busyOf(p device.Process, card device.Usage) int64 {
	switch {
	case slices.ContainsFunc(card.Processes, worked):
		return p.Busy
	case card.Busy == 0:
		return 0
	case card.Busy >= gpu.IdleBelowPercent:
		return device.Unknown
	}
	return p.Busy
}

// nextIdle returns since when each pod has been idle in every measurement. A pod whose TFlops are unknown on any card is not idle,
// and neither is one that may have stalled on a card with a fault.
func nextIdle(before map[types.UID]time.Time, used map[podOnCard]Amounts, requested map[podOnCard]int64, hardware *inventory.Snapshot, now time.Time) map[types.UID]time.Time {
	sums, requests := map[types.UID]Amounts{}, map[types.UID]int64{}
	for key, amounts := range used {
		if card := hardware.Card(key.uuid); card == nil || card.Fault.Reason != "" {
			amounts = Unknown()
		}
		sums[key.pod] = sums[key.pod].Add(amounts)
		requests[key.pod] = gpu.Sum(requests[key.pod], requested[key])
	}
	idle := map[types.UID]time.Time{}
	for pod, sum := range sums {
		if !gpu.Idle(sum[gpu.TFlops], requests[pod]) {
			continue
		}
		since, ok := before[pod]
		if !ok {
			since = now.Truncate(time.Second)
		}
		idle[pod] = since
	}
	return idle
}
