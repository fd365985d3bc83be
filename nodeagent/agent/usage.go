package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// use is an amount in each dimension, or device.Unknown.
type use [2]int64

var unknownUse = use{device.Unknown, device.Unknown}

// plus is unknown where either is, since a part must not pass for the whole.
func (u use) plus(v use) use {
	for d := range u {
		if u[d] < 0 || v[d] < 0 {
			u[d] = device.Unknown
		} else {
			u[d] = gpu.Sum(u[d], v[d])
		}
	}
	return u
}

// useOf takes the part of the time that kernels ran for that part of the card's TFlops.
func useOf(capacity gpu.Amounts, busy, vram int64) use {
	if busy < 0 || capacity[gpu.TFlops] == 0 {
		return use{device.Unknown, vram}
	}
	return use{gpu.Scale(capacity[gpu.TFlops], min(busy, 100), 100), vram}
}

// api returns nil if nothing is known.
func (u use) api() *v1alpha1.Resources {
	of := func(d gpu.Dimension) *resource.Quantity {
		if u[d] < 0 {
			return nil
		}
		return new(d.Quantity(u[d]))
	}
	if r := (v1alpha1.Resources{TFlops: of(gpu.TFlops), VRAM: of(gpu.VRAM)}); r != (v1alpha1.Resources{}) {
		return &r
	}
	return nil
}

// usage is the last measurement.
type usage struct {
	cards map[string]use
	parts map[part]use
	// unattributed holds each card's VRAM that is in no part, or device.Unknown.
	unattributed map[string]int64
	// problem says why the use of some pods is not known.
	problem string
	// owners holds those of each card's processes.
	owners   map[string]map[int]meter.Owner
	findings []watchdog.Finding
}

// part is a container's ID and a card's UUID.
type part struct{ container, gpu string }

func (a *Agent) measure(ctx context.Context) {
	readings := map[string]meter.Reading{}
	a.mu.Lock()
	for _, c := range a.cards {
		if c.answers {
			readings[c.UUID] = meter.Reading{}
		}
	}
	a.mu.Unlock()
	for uuid := range readings {
		readings[uuid] = a.meter.Read(ctx, uuid)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.usage = usage{cards: map[string]use{}, parts: map[part]use{}, unattributed: map[string]int64{}, owners: map[string]map[int]meter.Owner{}}
	for _, e := range a.Checkpoint.Current().Entries {
		for _, g := range e.GPUs {
			a.usage.parts[part{e.ID, g.UUID}] = idle(readings[g.UUID].Usage)
		}
	}
	for _, c := range a.cards {
		if r, ok := readings[c.UUID]; ok {
			a.attribute(c, &r)
		}
	}
	a.notePeaks()
	a.watch(readings)
}

// idle is the use of a container that has no process on the card.
func idle(r device.Usage) use {
	switch {
	case !r.Listed:
		return unknownUse
	case !r.Timed:
		return use{device.Unknown, 0}
	}
	return use{}
}

// attribute books a card's processes. Those of no known container count for the card alone.
func (a *Agent) attribute(c *card, r *meter.Reading) {
	a.usage.cards[c.UUID], a.usage.owners[c.UUID] = useOf(c.Capacity, r.Busy, r.VRAM), r.Owners
	if c.found == nil || !c.found.MIG {
		a.usage.problem = cmp.Or(a.usage.problem, r.Problem)
	}
	attributed := idle(r.Usage)
	for _, p := range r.Processes {
		if owner := a.containerOf(r, p.PID); owner != nil {
			key, used := part{owner.id, c.UUID}, idle(r.Usage).plus(useOf(c.Capacity, p.Busy, p.VRAM))
			a.usage.parts[key], attributed = a.usage.parts[key].plus(used), attributed.plus(used)
		}
	}
	a.usage.unattributed[c.UUID] = device.Unknown
	if r.VRAM >= 0 && attributed[gpu.VRAM] >= 0 { // The driver reads the card and its processes at different times.
		a.usage.unattributed[c.UUID] = max(r.VRAM-attributed[gpu.VRAM], 0)
	}
}

// containerOf returns the container that a process on a card is in, if the agent knows it.
func (a *Agent) containerOf(r *meter.Reading, pid int) *container {
	for _, id := range r.In(pid) {
		if c := a.containers[id]; c != nil {
			return c
		}
	}
	return nil
}

// podUse sums the last measurement by pod, for the containers that still run.
func (a *Agent) podUse() []v1alpha1.PodUse {
	sums, pods := map[types.UID]use{}, map[types.UID]checkpoint.Pod{}
	for p, measured := range a.usage.parts {
		if c := a.containers[p.container]; c != nil {
			sums[c.pod.UID], pods[c.pod.UID] = sums[c.pod.UID].plus(measured), c.pod
		}
	}
	var all []v1alpha1.PodUse
	for _, uid := range slices.Sorted(maps.Keys(sums)) {
		if measured := sums[uid].api(); measured != nil {
			all = append(all, v1alpha1.PodUse{UID: uid, Namespace: pods[uid].Namespace, Name: pods[uid].Name, Measured: *measured, Peak: a.peaks[uid].api()})
		}
	}
	return first(all, maxListed)
}
