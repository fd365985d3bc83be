package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"quotient.dev/quotient/nodeagent/watchdog"
)

// terminateAttempts is how often MPS is asked to let go of a container before that is killed regardless.
const terminateAttempts = 3

// Enforce stops the containers that had used too much VRAM for too long by the last sample, and those that have outlived their pods.
// It can wait long for MPS, and so is no part of Sample.
func (a *Agent) Enforce(ctx context.Context) {
	a.judgeOutlived(ctx)
	a.mu.Lock()
	due := slices.DeleteFunc(slices.Collect(maps.Values(a.containers)), func(c *container) bool { return c.conduct.verdict == "" })
	a.mu.Unlock()
	slices.SortFunc(due, func(x, y *container) int { return cmp.Compare(x.id, y.id) })
	for _, c := range due {
		a.stopOffender(ctx, c)
	}
}

func (a *Agent) stopOffender(ctx context.Context, c *container) {
	a.mu.Lock()
	record := c.conduct
	if a.containers[c.id] == nil || record.verdict == "" || ctx.Err() != nil { // Much can happen while MPS hangs on another.
		a.mu.Unlock()
		return
	}
	record.attempts++
	verdict, attempt := record.verdict, record.attempts
	a.mu.Unlock()

	if attempt == 1 { // A client often exits by itself once MPS has ended its work.
		a.leaveMessage(c, verdict)
	}
	var terminate func(context.Context, string) error
	if a.limited() {
		terminate = a.MPS.Terminate
	}
	err := watchdog.Stop(ctx, a.Host, c.id, terminate)
	if errors.Is(err, watchdog.ErrUnsafe) {
		if attempt < terminateAttempts || ctx.Err() != nil {
			return
		}
		verdict += fmt.Sprintf(" It was killed although %v.", err)
		err = watchdog.Stop(ctx, a.Host, c.id, nil)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err == nil && !record.stopped:
		record.stopped = true
		if !record.outlived {
			a.stops[record.cause]++
		}
		a.podEvent(c.pod, eventContainerStopped, "%s", verdict)
	case err != nil && !record.stuck:
		record.stuck = true
		if record.outlived {
			a.podEvent(c.pod, eventNotStopped, "Container %s has outlived its pod, and cannot be stopped: %v. Check that the agent has hostPID.", c.name, err)
		} else {
			a.podEvent(c.pod, eventNotStopped, "Container %s uses too much VRAM, and cannot be stopped: %v. Delete the pod, and check that the agent has hostPID.", c.name, err)
		}
	}
	a.Changed()
}

// leaveMessage puts the reason where the kubelet reads it into the pod's status, which outlasts the events.
func (a *Agent) leaveMessage(c *container, verdict string) {
	if c.messagePath == "" {
		return
	}
	if pids, _ := a.Host.ProcessesOf(c.id); len(pids) > 0 {
		_ = a.Host.Append(pids[0], c.id, c.messagePath, verdict+"\n") // The event says the same.
	}
}
