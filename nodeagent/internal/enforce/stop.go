package enforce

import (
	"cmp"
	"context"
	"slices"

	"quotient.dev/quotient/internal/reason"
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
