package enforce

import (
	"errors"
	"maps"
	"slices"
	"time"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// A paused container never ends by itself, so each pause is saved in the checkpoint, for the next agent to kill or resume it.

const (
	// repeatPauseAfter is when a paused container is signalled again, for the processes that it has gained meanwhile.
	repeatPauseAfter = time.Second
	// saveTimeout keeps a disk that hangs from holding up a kill.
	saveTimeout = time.Second
)

// pause pauses a running container, and reports whether its work has had the time to end. That time runs from the first
// call that finds a process, even if some of its processes cannot be signalled.
func (e *Enforcer) pause(id string) (idle bool, err error) {
	if e.beginSignal(id) {
		var found int
		if found, err = watchdog.Pause(e.config.Host, id); found > 0 && e.notePause(id) {
			e.savePauses()
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.records[id]
	return r != nil && r.pausedFor(watchdog.DrainTime, e.config.Clock.Now()), err
}

// beginSignal reports whether it is time to signal a container again.
func (e *Enforcer) beginSignal(id string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.records[id]
	if r == nil || e.config.Clock.Since(r.signalledAt) < repeatPauseAfter {
		return false
	}
	r.signalledAt = e.config.Clock.Now()
	return true
}

// notePause reports whether the pause is new.
func (e *Enforcer) notePause(id string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.records[id]
	if r == nil || r.paused() {
		return false
	}
	r.pausedAt = e.config.Clock.Now()
	return true
}

// resume undoes a pause.
func (e *Enforcer) resume(id string) error {
	err := watchdog.Resume(e.config.Host, id)
	e.mu.Lock()
	if r := e.records[id]; r != nil {
		r.pausedAt, r.signalledAt = time.Time{}, time.Time{}
	}
	e.mu.Unlock()
	e.savePauses()
	return err
}

// savePauses writes the pauses of the running containers to the checkpoint.
func (e *Enforcer) savePauses() {
	e.mu.Lock()
	var pauses []checkpoint.Pause
	for _, id := range slices.Sorted(maps.Keys(e.records)) {
		switch r := e.records[id]; {
		case r.stopBegun && r.stop.code == reason.StoppedOverVRAM:
			pauses = append(pauses, checkpoint.Pause{ID: id, OverVRAM: r.stop.message})
		case r.paused():
			pauses = append(pauses, checkpoint.Pause{ID: id})
		}
	}
	e.config.Checkpoint.SetPauses(pauses)
	e.mu.Unlock()

	saved := make(chan struct{})
	go func() {
		e.config.Checkpoint.Flush() // The GPUNode reports a failure.
		close(saved)
	}()
	select {
	case <-saved:
	case <-time.After(saveTimeout):
	}
}

// newRecord takes over what an earlier agent had begun. A stop for VRAM pauses again, because that agent may have resumed it.
func (e *Enforcer) newRecord(id string) *record {
	pauses := e.config.Checkpoint.Current().Pauses
	i := slices.IndexFunc(pauses, func(p checkpoint.Pause) bool { return p.ID == id })
	switch {
	case i < 0:
		return &record{}
	case pauses[i].OverVRAM != "":
		return &record{stop: &stopOrder{code: reason.StoppedOverVRAM, message: pauses[i].OverVRAM}, stopBegun: true}
	}
	return &record{pausedAt: e.config.Clock.Now()}
}

// ResumeOffenders resumes the containers that were paused for their VRAM, since no agent may come after this one to kill them.
// The kubelet kills those of deleted pods. It is for the agent's exit, after the last StopDue.
func (e *Enforcer) ResumeOffenders() error {
	var errs []error
	for _, p := range e.config.Checkpoint.Current().Pauses {
		if p.OverVRAM != "" {
			errs = append(errs, watchdog.Resume(e.config.Host, p.ID))
		}
	}
	return errors.Join(errs...)
}
