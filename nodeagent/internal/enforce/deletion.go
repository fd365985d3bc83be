package enforce

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/watchdog"
)

// When a pod's grace period is over, the kubelet kills its containers, and a share must be idle by then. The runtime tells of
// a stop only afterwards, so the agent goes by the pod's deletion.

// pauseTime returns when to pause a share that the kubelet kills at this deadline. It keeps at least half of its grace period.
func pauseTime(now, deadline time.Time) time.Time {
	return deadline.Add(-min(watchdog.DrainTime, deadline.Sub(now)/2))
}

// schedulePauses notes when to pause the pods whose deadline is new, and those that have gone. A pod that is deleted by force
// can leave the watch without ever showing a grace period. The caller holds the lock.
func (e *Enforcer) schedulePauses(deadlines map[types.UID]time.Time) {
	now := e.config.Clock.Now()
	for uid := range e.deadlines {
		if _, listed := deadlines[uid]; !listed {
			e.pauseAt[uid] = now
		}
	}
	for uid, deadline := range deadlines {
		switch {
		case deadline.IsZero():
			delete(e.pauseAt, uid)
		case !deadline.Equal(e.deadlines[uid]):
			e.pauseAt[uid] = pauseTime(now, deadline)
		}
	}
}

// PauseDeleted pauses the shares that the kubelet is about to kill. It resumes those whose pod turns out not to be deleted,
// as after a restore of etcd.
func (e *Enforcer) PauseDeleted(ctx context.Context) {
	toPause, toResume := e.sortOutDeleted()
	var signalling sync.WaitGroup
	for _, id := range toPause {
		signalling.Go(func() {
			if _, err := e.pause(id); err != nil {
				log.FromContext(ctx).Error(err, "Could not pause a deleted pod, so the kubelet's kill may fault the other shares of its GPU", "container", id)
			}
		})
	}
	for _, id := range toResume {
		if err := e.resume(id); err != nil {
			log.FromContext(ctx).Error(err, "Could not resume a pod that is no longer being deleted; delete it", "container", id)
		}
	}
	signalling.Wait()
}

// sortOutDeleted returns the IDs of containers, and forgets the pods that have gone with all of theirs.
func (e *Enforcer) sortOutDeleted() (toPause, toResume []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pauseAt) == 0 && !slices.ContainsFunc(slices.Collect(maps.Values(e.records)), (*record).paused) {
		return nil, nil // This runs five times a second, and seldom needs a snapshot of the containers.
	}
	now := e.config.Clock.Now()
	running := map[types.UID]bool{}
	for id, c := range e.syncRecords().Running {
		running[c.Pod.UID] = true
		at, deleted := e.pauseAt[c.Pod.UID]
		_, listed := e.deadlines[c.Pod.UID]
		switch r := e.records[id]; {
		case !c.Capped || r.stopBegun:
		case deleted && !now.Before(at):
			toPause = append(toPause, id)
		case listed && !deleted && r.paused():
			toResume = append(toResume, id)
		}
	}
	maps.DeleteFunc(e.pauseAt, func(uid types.UID, _ time.Time) bool {
		_, listed := e.deadlines[uid]
		return !listed && !running[uid]
	})
	return toPause, toResume
}
