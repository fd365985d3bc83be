package nodeagent

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// batchDelay lets changes that come close together share one write.
	batchDelay = 50 * time.Millisecond
	// callTimeout bounds one round of calls to the API server.
	callTimeout = 20 * time.Second
	// stalledAfter is how long a sample may take before the agent counts as dead.
	stalledAfter = 2 * time.Minute
	// retireTimeout bounds the last write.
	retireTimeout = 2 * time.Second
	// A write that fails is tried again after a pause that doubles between these.
	shortestRetry = 100 * time.Millisecond
	longestRetry  = 5 * time.Second
)

// reporter is what an agent and an observer have in common.
type reporter interface {
	SetNode(*corev1.Node)
	GPUNodeChanged(version string)
	SetIgnored(labelled []string)
	Sample(context.Context)
	Heartbeat(context.Context) error
	Publish(context.Context) (time.Duration, error)
	Retire(context.Context) error
}

// runner drives an agent or an observer.
type runner struct {
	Options
	reporter reporter
	changed  chan struct{}
	// sampling is when the sample that is under way began.
	sampling atomic.Pointer[time.Time]
}

// requestPublish wakes the publish loop. It never blocks.
func (r *runner) requestPublish() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *runner) sample(ctx context.Context, sampled func()) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		r.sampling.Store(new(time.Now()))
		r.reporter.Sample(ctx)
		r.sampling.Store(nil)
		sampled()
	}, r.SampleInterval)
}

func (r *runner) alive() error {
	if began := r.sampling.Load(); began != nil && time.Since(*began) > stalledAfter {
		return errors.New("a sample has stalled; the driver or the checkpoint's disk hangs")
	}
	return nil
}

// renewLease renews the Lease for as long as samples are taken. Publish creates it.
func (r *runner) renewLease(ctx context.Context) {
	interval := r.Settings.HeartbeatInterval
	for pause(ctx, wait.Jitter(interval*9/10, 0.1)) {
		err := r.alive()
		if err == nil {
			call, cancel := context.WithTimeout(ctx, interval)
			err = r.reporter.Heartbeat(call)
			cancel()
		}
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Missed a heartbeat")
		}
	}
}

// publish follows the agent's changes until ctx ends.
func (r *runner) publish(ctx context.Context) {
	var due <-chan time.Time
	retry := shortestRetry
	logged := ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		case <-due:
		}
		if !pause(ctx, batchDelay) {
			return
		}
		call, cancel := context.WithTimeout(ctx, callTimeout)
		again, err := r.reporter.Publish(call)
		cancel()
		if err == nil {
			retry = shortestRetry
			logged = ""
			due = nil
			if again > 0 {
				due = time.After(again)
			}
			continue
		}
		// The first failure is often a conflict, or a watch that is still starting.
		if retry > shortestRetry && err.Error() != logged && ctx.Err() == nil {
			logged = err.Error()
			log.FromContext(ctx).Error(err, "Could not publish; running containers are not affected")
		}
		pause(ctx, wait.Jitter(retry, 0.2))
		retry = min(2*retry, longestRetry)
		r.requestPublish()
	}
}

// retire makes the last write, after ctx has ended.
func (r *runner) retire(ctx context.Context) {
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), retireTimeout)
	defer cancel()
	if err := r.reporter.Retire(last); err != nil {
		log.FromContext(ctx).Error(err, "Could not tell the cluster that the agent stops; its lease will run out instead")
	}
}

// pause waits for d. It returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
