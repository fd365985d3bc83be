package nodeagent

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/agent"
)

const (
	// batchDelay lets changes that come close together share one write.
	batchDelay = 50 * time.Millisecond
	// callTimeout bounds one round of calls to the API server.
	callTimeout = 20 * time.Second
	// A write that fails is tried again after a pause that doubles between these.
	shortestRetry = 100 * time.Millisecond
	longestRetry  = 5 * time.Second
)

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

// terminateDeleted does not wait for MPS, so that one server that hangs does not make the others miss the kubelet's kill.
func terminateDeleted(ctx context.Context, a *agent.Agent) {
	for _, id := range a.DueToTerminate() {
		go a.Terminate(ctx, id)
	}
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

// pause waits for d. It returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
