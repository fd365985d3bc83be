package enforce

import (
	"cmp"
	"context"
	"slices"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// StopDue stops the containers that CheckUsage found due, and those that have outlived their pods. It pauses a share, and a
// later call kills it. It calls attempted after each attempt that has a result. Only one call may run at a time.
func (e *Enforcer) StopDue(ctx context.Context, attempted func()) {
	e.checkOutlived(ctx)
	for _, c := range e.due() {
		if ctx.Err() != nil {
			return
		}
		r, order, first := e.beginStop(c)
		if r == nil {
			continue
		}
		if first {
			e.writeTerminationMessage(c, order.code.Tag(order.message))
			if order.code == reason.StoppedOverVRAM { // The next agent would find a pod that has ended by itself.
				e.saveStop(checkpoint.Stop{ID: c.ID, Message: order.message})
			}
		}
		if killed, err := e.killOnceIdle(c); killed || err != nil {
			e.reportAttempt(c, r, order, err)
			attempted()
		}
	}
}

func (e *Enforcer) due() []*containers.Container {
	e.mu.Lock()
	defer e.mu.Unlock()
	var due []*containers.Container
	for id, c := range e.syncRecords().Running {
		if e.records[id].stop != nil {
			due = append(due, c)
		}
	}
	slices.SortFunc(due, func(x, y *containers.Container) int { return cmp.Compare(x.ID, y.ID) })
	return due
}

// beginStop makes a container's stop final. It returns a nil record if the container has stopped or is no longer due.
func (e *Enforcer) beginStop(c *containers.Container) (r *record, order stopOrder, first bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.syncRecords()
	r = e.records[c.ID]
	if r == nil || r.stop == nil {
		return nil, stopOrder{}, false
	}
	first = !r.stopBegun
	r.stopBegun = true
	return r, *r.stop, first
}

// saveStop adds a stop to the checkpoint, and drops those of the containers that have ended.
func (e *Enforcer) saveStop(stop checkpoint.Stop) {
	running := e.config.Containers().Running
	stops := slices.DeleteFunc(slices.Clone(e.config.Checkpoint.Current().Stops), func(s checkpoint.Stop) bool { return running[s.ID] == nil })
	e.config.Checkpoint.SetStops(append(stops, stop))
	e.config.Checkpoint.Flush() // A disk that fails does not spare the container.
}

// killOnceIdle kills a container, unless it is a client of MPS that may still have work on its GPUs.
func (e *Enforcer) killOnceIdle(c *containers.Container) (killed bool, err error) {
	if c.Capped {
		if idle, err := e.pause(c.ID); !idle {
			return false, err
		}
	}
	err = watchdog.Kill(e.config.Host, c.ID)
	return err == nil, err
}

// pause pauses a running container unless it is paused already, and reports whether its work has had the time to end.
func (e *Enforcer) pause(id string) (idle bool, err error) {
	e.mu.Lock()
	r := e.records[id]
	if r == nil || !r.pausedAt.IsZero() {
		defer e.mu.Unlock()
		return r != nil && e.config.Clock.Since(r.pausedAt) >= watchdog.DrainTime, nil
	}
	e.mu.Unlock()

	if err := watchdog.Pause(e.config.Host, id); err != nil {
		return false, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	r.pausedAt = e.config.Clock.Now()
	return false, nil
}

// reportAttempt reports the first success and the first failure.
func (e *Enforcer) reportAttempt(c *containers.Container, r *record, order stopOrder, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	queue := e.config.Events
	switch {
	case err == nil && !r.reportedStop:
		r.reportedStop = true
		if order.cause != nil {
			e.stops[*order.cause]++
		}
		queue.WarnPod(c.Pod, reason.EventContainerStopped, "%s", order.code.Tag(order.message))
	case err != nil && !r.reportedFailure:
		r.reportedFailure = true
		if order.code == reason.OutlivedPod {
			queue.WarnPod(c.Pod, reason.EventNotStopped, "Container %s has outlived its pod, and cannot be stopped: %v. Check that the agent has hostPID.", c.Name, err)
		} else {
			queue.WarnPod(c.Pod, reason.EventNotStopped, "Container %s uses too much VRAM, and cannot be stopped: %v. Delete the pod, and check that the agent has hostPID.", c.Name, err)
		}
	}
}

// writeTerminationMessage writes to the file that the kubelet copies into the pod's status, which outlasts events.
func (e *Enforcer) writeTerminationMessage(c *containers.Container, line string) {
	if c.MessageFile != "" {
		_ = e.config.Host.AppendLine(c.MessageFile, line) // The event says the same.
	}
}
