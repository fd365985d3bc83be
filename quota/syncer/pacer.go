package syncer

import (
	"sync"
	"time"

	"k8s.io/utils/clock"

	"quotient.dev/quotient/api/v1alpha1"
)

const (
	// burstPause is the time between two counts of a ledger that has had more than burstWrites since the last.
	burstPause, burstWrites = 500 * time.Millisecond, 3
	// maxYield bounds how long the syncer leaves a busy ledger to the webhooks.
	maxYield = time.Second
)

// pacer slows the counts of namespaces in which pods are being admitted. Each of the syncer's writes can make a webhook's write conflict.
type pacer struct {
	clock clock.PassiveClock

	mu   sync.Mutex
	last map[string]pace
}

func newPacer(clock clock.PassiveClock) *pacer { return &pacer{clock: clock, last: map[string]pace{}} }

// pace holds a ledger's generation at its last count, and the earliest time for the next.
type pace struct {
	generation int64
	next       time.Time
}

// left returns the time until a namespace may be counted again.
func (p *pacer) left(namespace string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last[namespace].next.Sub(p.clock.Now())
}

// counted records a count, and how long its calls took. A queue that moves needs the next one soon.
func (p *pacer) counted(settled *v1alpha1.GPULedger, took time.Duration, queueMoves bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var pause time.Duration
	if len(settled.Spec.Reservations) > 0 {
		pause = min(2*took, maxYield) // On a slow API server the syncer must leave most writes to the webhooks.
		if settled.Generation > p.last[settled.Name].generation+burstWrites && !queueMoves {
			pause = max(pause, burstPause)
		}
	}
	p.last[settled.Name] = pace{settled.Generation, p.clock.Now().Add(pause)}
}

func (p *pacer) forget(namespace string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.last, namespace)
}
