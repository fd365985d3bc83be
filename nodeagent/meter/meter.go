// Package meter measures a card, and finds the container of each process on it.
package meter

import (
	"context"
	"fmt"
	"slices"

	"quotient.dev/quotient/nodeagent/device"
)

// Host finds the containers of a process, as host.Machine does.
type Host interface {
	ContainersOf(pid int) ([]string, error)
}

// InContainer reports whether a process is in this container now.
func InContainer(host Host, pid int, container string) bool {
	ids, _ := host.ContainersOf(pid) // A process that cannot be read has exited.
	return slices.Contains(ids, container)
}

// Reading is one card's use, and the owner of each process.
type Reading struct {
	device.Usage
	// Owners is keyed by pid.
	Owners map[int]Owner
	// Problem says why the use of some containers is not known.
	Problem string
}

// Owner is where a process on a card was found.
type Owner struct {
	// Containers holds IDs, the outermost first.
	Containers []string
	// Gone is true if the pid is no longer in those containers. What the driver lists under it then counts for no container.
	Gone bool
	vram int64
}

// ContainersOf returns the containers that a process's use counts for.
func (r *Reading) ContainersOf(pid int) []string {
	if owner := r.Owners[pid]; !owner.Gone {
		return owner.Containers
	}
	return nil
}

// Meter attributes the processes on cards to containers. It is not safe for concurrent use.
//
// The driver knows a process only by its pid. It can still list a process that has exited, even after the pid has been
// reused. So a pid stays with the container in which it was first found, until the driver drops it or its memory grows.
type Meter struct {
	Driver device.Driver
	Host   Host
	// last holds the previous Owners of each card, by UUID.
	last map[string]map[int]Owner
}

// Read measures a card. Amounts that cannot be measured are device.Unknown.
func (m *Meter) Read(ctx context.Context, uuid string) Reading {
	measured, err := m.Driver.Usage(ctx, uuid)
	if err != nil {
		return Reading{Usage: device.Usage{VRAM: device.Unknown, Busy: device.Unknown}, Problem: fmt.Sprintf("GPU %s cannot be measured: %v.", uuid, err)}
	}
	r := Reading{Usage: measured, Owners: map[int]Owner{}}
	if !r.Listed {
		r.Problem = fmt.Sprintf("The driver does not list the processes of GPU %s.", uuid)
	}
	var notInProcfs, added []int
	for _, p := range r.Processes {
		ids, err := m.Host.ContainersOf(p.PID)
		before, known := m.last[uuid][p.PID]
		switch {
		case err != nil:
			r.Owners[p.PID] = Owner{Containers: before.Containers, Gone: true, vram: p.VRAM}
			notInProcfs = append(notInProcfs, p.PID)
		case known && slices.Equal(ids, before.Containers):
			r.Owners[p.PID] = Owner{Containers: ids, vram: p.VRAM}
		case known && (before.vram < 0 || p.VRAM <= before.vram): // The pid has been reused, and the memory is the old process's.
			r.Owners[p.PID] = Owner{Containers: before.Containers, Gone: true, vram: p.VRAM}
		default:
			r.Owners[p.PID] = Owner{Containers: ids, vram: p.VRAM}
			added = append(added, p.PID)
		}
	}
	if len(notInProcfs)+len(added) > 0 {
		m.confirm(ctx, uuid, &r, notInProcfs, added)
	}
	if m.last == nil {
		m.last = map[string]map[int]Owner{}
	}
	m.last[uuid] = r.Owners
	return r
}

// confirm asks the driver again, and drops the owners of processes that have exited meanwhile. A process that is still on the
// card but is not in procfs is hidden from the agent, and could belong to any container.
func (m *Meter) confirm(ctx context.Context, uuid string, r *Reading, notInProcfs, added []int) {
	again, err := m.Driver.Usage(ctx, uuid)
	complete := err == nil && again.Listed
	mayBeOnCard := func(pid int) bool {
		return !complete || slices.ContainsFunc(again.Processes, func(p device.Process) bool { return p.PID == pid })
	}
	for _, pid := range slices.Concat(notInProcfs, added) {
		if !mayBeOnCard(pid) {
			delete(r.Owners, pid)
		}
	}
	if slices.ContainsFunc(notInProcfs, mayBeOnCard) {
		r.Listed = false
		r.Problem = fmt.Sprintf("The agent cannot see a process on GPU %s; give it hostPID, and check --proc-root.", uuid)
	}
}
