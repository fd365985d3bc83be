// Package usage measures what each card, container and pod really uses.
package usage

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/meter"
)

// minPercentForIdle is the smallest request, in percent of a card's TFlops, for which a reading of 0 is reported.
//
// The driver reports whole percents of the card, so 0 means anything under 1%. That is under 5% of a request of this size,
// which is what gpu.Idle calls idle. It can be all of a small request: 1% of an H100 is about 10 TFlops.
const minPercentForIdle = 100 / gpu.IdleBelowPercent

// ContainerOnCard is a container's ID and a card's UUID.
type ContainerOnCard struct{ ID, UUID string }

type podOnCard struct {
	pod  types.UID
	uuid string
}

// Snapshot is one measurement. Nothing in it may be changed.
type Snapshot struct {
	// Readings, Cards and UnattributedVRAM are keyed by UUID, and hold the cards that respond.
	Readings map[string]meter.Reading
	Cards    map[string]Amounts
	// UnattributedVRAM is what is in use outside the known containers. It can be device.Unknown.
	UnattributedVRAM map[string]int64
	Containers       map[ContainerOnCard]Amounts
	// Problem says why the use of some pods is unknown.
	Problem string

	peaks map[types.UID]peak
	// idleSince has the pods that are idle.
	idleSince map[types.UID]time.Time
}

// Sampler measures the cards, and publishes a new Snapshot each time.
type Sampler struct {
	containers func() *containers.Snapshot
	clock      clock.PassiveClock
	// meter is used only by Measure.
	meter     meter.Meter
	published atomic.Pointer[Snapshot]
}

// NewSampler returns a sampler that has measured nothing yet.
func NewSampler(driver device.Driver, host meter.Host, containers func() *containers.Snapshot, clock clock.PassiveClock) *Sampler {
	s := &Sampler{containers: containers, clock: clock, meter: meter.Meter{Driver: driver, Host: host}}
	s.published.Store(&Snapshot{})
	return s
}

// Snapshot returns the last measurement. It never waits.
func (s *Sampler) Snapshot() *Snapshot { return s.published.Load() }

// Measure reads every card that responds. Only one call may run at a time.
func (s *Sampler) Measure(ctx context.Context, hardware *inventory.Snapshot) {
	next := &Snapshot{
		Readings: map[string]meter.Reading{}, Cards: map[string]Amounts{},
		UnattributedVRAM: map[string]int64{}, Containers: map[ContainerOnCard]Amounts{},
	}
	for _, card := range hardware.Cards {
		if card.Responds {
			next.Readings[card.UUID] = s.meter.Read(ctx, card.UUID)
		}
	}

	known := s.containers() // This comes after the readings, so that it has each container whose process they list.
	for _, e := range known.Entries {
		for _, g := range e.GPUs {
			next.Containers[ContainerOnCard{e.ID, g.UUID}] = withoutProcesses(next.Readings[g.UUID].Usage)
		}
	}
	for _, card := range hardware.Cards {
		if card.Responds {
			next.attribute(card, known)
		}
	}
	used, requested := next.byPodAndCard(known), requestedTFlops(known)
	ambiguous := next.dropAmbiguousZeros(used, requested, hardware, known)
	next.idleSince = nextIdle(s.Snapshot().idleSince, next.byPodAndCard(known), requested, hardware, s.clock.Now())
	next.peaks = nextPeaks(s.Snapshot().peaks, used, ambiguous, known, s.clock.Now())
	s.published.Store(next)
}

// withoutProcesses returns the use of a container that has no process in a reading.
func withoutProcesses(reading device.Usage) Amounts {
	switch {
	case !reading.Listed:
		return Unknown()
	case !reading.Timed:
		return Amounts{gpu.TFlops: device.Unknown, gpu.VRAM: 0}
	}
	return Amounts{}
}

// attribute adds each process on a card to its container. A process of no known container counts only for the card.
func (s *Snapshot) attribute(card *inventory.Card, known *containers.Snapshot) {
	reading := s.Readings[card.UUID]
	s.Cards[card.UUID] = amountsOf(card.Capacity, reading.Busy, reading.VRAM)
	if !card.InMIGMode() {
		s.Problem = cmp.Or(s.Problem, reading.Problem)
	}
	base := withoutProcesses(reading.Usage)
	attributed := base
	for _, p := range reading.Processes {
		if c := known.FirstRunning(reading.ContainersOf(p.PID)); c != nil {
			key := ContainerOnCard{c.ID, card.UUID}
			used := base.Add(amountsOf(card.Capacity, busyOf(p, reading.Usage), p.VRAM))
			s.Containers[key] = s.Containers[key].Add(used)
			attributed = attributed.Add(used)
		}
	}
	s.UnattributedVRAM[card.UUID] = device.Unknown
	if reading.VRAM >= 0 && attributed[gpu.VRAM] >= 0 {
		// The driver reads the card and its processes at different times, so the difference can be negative.
		s.UnattributedVRAM[card.UUID] = max(reading.VRAM-attributed[gpu.VRAM], 0)
	}
}

func requestedTFlops(known *containers.Snapshot) map[podOnCard]int64 {
	requested := map[podOnCard]int64{}
	for _, e := range checkpoint.OnePerRequest(known.Entries) {
		for _, g := range e.GPUs {
			key := podOnCard{e.Pod.UID, g.UUID}
			requested[key] = gpu.Sum(requested[key], g.Amounts[gpu.TFlops])
		}
	}
	return requested
}

// dropAmbiguousZeros marks as unknown the TFlops of a pod whose processes on a card all read 0, if its request is too small
// for that to mean idle. It returns those pods. A container with no process on the card is known to be idle, and keeps its 0.
// So does a client of MPS on an idle card: a share that works keeps the card busy all the time, however small it is.
func (s *Snapshot) dropAmbiguousZeros(used map[podOnCard]Amounts, requested map[podOnCard]int64, hardware *inventory.Snapshot, known *containers.Snapshot) sets.Set[types.UID] {
	ambiguous := sets.New[types.UID]()
	for uuid, reading := range s.Readings {
		smallest := gpu.Scale(hardware.Card(uuid).Capacity[gpu.TFlops], minPercentForIdle, 100)
		for _, p := range reading.Processes {
			c := known.FirstRunning(reading.ContainersOf(p.PID))
			if c == nil || p.Busy == device.Unknown {
				continue
			}
			pod := podOnCard{c.Pod.UID, uuid}
			if used[pod][gpu.TFlops] == 0 && requested[pod] > 0 && requested[pod] < smallest {
				key := ContainerOnCard{c.ID, uuid}
				s.Containers[key] = Amounts{gpu.TFlops: device.Unknown, gpu.VRAM: s.Containers[key][gpu.VRAM]}
				ambiguous.Insert(c.Pod.UID)
			}
		}
	}
	return ambiguous
}

// byPodAndCard sums the use of the containers that still run.
func (s *Snapshot) byPodAndCard(known *containers.Snapshot) map[podOnCard]Amounts {
	sums := map[podOnCard]Amounts{}
	for key, used := range s.Containers {
		if c := known.Running[key.ID]; c != nil {
			pod := podOnCard{c.Pod.UID, key.UUID}
			sums[pod] = sums[pod].Add(used)
		}
	}
	return sums
}

// Pods sums the use of the containers that still run by pod, in the order of the pods' UIDs.
func (s *Snapshot) Pods(known *containers.Snapshot) []v1alpha1.PodUse {
	sums := map[types.UID]Amounts{}
	pods := map[types.UID]checkpoint.Pod{}
	for key, used := range s.Containers {
		if c := known.Running[key.ID]; c != nil {
			sums[c.Pod.UID] = sums[c.Pod.UID].Add(used)
			pods[c.Pod.UID] = c.Pod
		}
	}
	var all []v1alpha1.PodUse
	for _, uid := range slices.Sorted(maps.Keys(sums)) {
		if measured := sums[uid].API(); measured != nil {
			use := v1alpha1.PodUse{UID: uid, Namespace: pods[uid].Namespace, Name: pods[uid].Name, Measured: *measured, Peak: s.peaks[uid].api()}
			if since, idle := s.idleSince[uid]; idle {
				use.IdleSince = &metav1.Time{Time: since}
			}
			all = append(all, use)
		}
	}
	return all
}
