// Package meter measures a card, and finds the container of each process on it.
package meter

import (
	"context"
	"fmt"
	"slices"

	"quotient.dev/quotient/nodeagent/device"
)

// Host is the machine's processes, as host.Machine describes them.
type Host interface {
	ContainersOf(pid int) ([]string, error)
}

// Reading is one card's use, and whose it is.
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
	// Gone is true if the pid no longer leads there. What the driver lists under it is then nobody's.
	Gone bool
	vram int64
}

// In returns the containers that a process's use counts for.
func (r *Reading) In(pid int) []string {
	if owner := r.Owners[pid]; !owner.Gone {
		return owner.Containers
	}
	return nil
}

// Meter puts the processes on cards to containers. It is for one goroutine.
//
// The driver knows a process only by its pid, and can list it after it has exited and another has been given that number.
// So a pid stays with the container in which it was first found, until the driver drops it or its memory grows.
type Meter struct {
	Driver device.Driver
	Host   Host
	last   map[string]map[int]Owner
}

// Read measures a card. What it cannot tell it leaves unknown.
func (m *Meter) Read(ctx context.Context, uuid string) Reading {
	measured, err := m.Driver.Usage(ctx, uuid)
	if err != nil {
		return Reading{Usage: device.Usage{VRAM: device.Unknown, Busy: device.Unknown}, Problem: fmt.Sprintf("GPU %s cannot be measured: %v.", uuid, err)}
	}
	r := Reading{Usage: measured, Owners: map[int]Owner{}}
	if !r.Listed {
		r.Problem = fmt.Sprintf("The driver does not list the processes of GPU %s.", uuid)
	}
	var unseen, fresh []int
	for _, p := range r.Processes {
		ids, err := m.Host.ContainersOf(p.PID)
		before, known := m.last[uuid][p.PID]
		switch {
		case err != nil:
			r.Owners[p.PID], unseen = Owner{before.Containers, true, p.VRAM}, append(unseen, p.PID)
		case known && slices.Equal(ids, before.Containers):
			r.Owners[p.PID] = Owner{ids, false, p.VRAM}
		case known && (before.vram < 0 || p.VRAM <= before.vram):
			r.Owners[p.PID] = Owner{before.Containers, true, p.VRAM}
		default:
			r.Owners[p.PID], fresh = Owner{ids, false, p.VRAM}, append(fresh, p.PID)
		}
	}
	if len(unseen)+len(fresh) > 0 {
		m.confirm(ctx, uuid, &r, unseen, fresh)
	}
	if m.last == nil {
		m.last = map[string]map[int]Owner{}
	}
	m.last[uuid] = r.Owners
	return r
}

// confirm asks the driver again, since a process that exited before procfs was read is off the card too.
// One that is still there and was not in procfs is hidden from the agent, and could be anyone's.
func (m *Meter) confirm(ctx context.Context, uuid string, r *Reading, unseen, fresh []int) {
	again, err := m.Driver.Usage(ctx, uuid)
	sure := err == nil && again.Listed
	stays := func(pid int) bool {
		return slices.ContainsFunc(again.Processes, func(p device.Process) bool { return p.PID == pid })
	}
	for _, pid := range slices.Concat(unseen, fresh) {
		if sure && !stays(pid) {
			delete(r.Owners, pid)
		}
	}
	if len(unseen) > 0 && !sure || slices.ContainsFunc(unseen, stays) {
		r.Listed, r.Problem = false, fmt.Sprintf("The agent cannot see a process on GPU %s; give it hostPID, and check --proc-root.", uuid)
	}
}
