package enforce

import (
	"context"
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
		if !deadline.Equal(e.deadlines[uid]) {
			e.pauseAt[uid] = pauseTime(now, deadline)
		}
	}
}

// PauseDeleted pauses the shares that the kubelet is about to kill.
func (e *Enforcer) PauseDeleted(ctx context.Context) {
	var pausing sync.WaitGroup
	for _, id := range e.dueToPause() {
		pausing.Go(func() {
			if _, err := e.pause(id); err != nil {
				log.FromContext(ctx).Error(err, "Could not pause a deleted pod, so the kubelet's kill may fault the other shares of its GPU", "container", id)
			}
		})
	}
	pausing.Wait()
}

// dueToPause returns the IDs of containers, each once for each deadline.
func (e *Enforcer) dueToPause() (ids []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.config.Clock.Now()
	for uid, at := range e.pauseAt {
		if now.Before(at) {
			continue
		}
		delete(e.pauseAt, uid)
		for id, c := range e.syncRecords().Running {
			if c.Pod.UID == uid && c.Capped && e.config.Mode.On() {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
