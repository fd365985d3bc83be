package webhook

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// These bound the weight that each lane holds at a time.
	smallLane, largeLane = 8 << 20, 4 << 20
	// A request counts as at least leastBytes, and above largeBytes has a lane in which it holds up no ordinary one.
	leastBytes, largeBytes = 8 << 10, 64 << 10
	// lanePatience is how long a request waits for its turn.
	lanePatience = time.Second
)

var errOverloaded = unavailable(errors.New("this replica of Quotient's webhooks has more pods to check than it can hold"))

// throttle bounds the memory that requests take, by refusing those that it has no room for.
type throttle struct{ small, large *semaphore.Weighted }

func newThrottle() throttle {
	return throttle{semaphore.NewWeighted(smallLane), semaphore.NewWeighted(largeLane)}
}

// enter waits for room for a request of this weight, and returns errOverloaded if none comes. One that outweighs its lane has it alone.
func (t throttle) enter(ctx context.Context, weight int64) (leave func(), err error) {
	lane, weight := t.small, min(max(weight, leastBytes), largeLane)
	if weight > largeBytes {
		lane = t.large
	}
	if !lane.TryAcquire(weight) {
		ctx, cancel := context.WithTimeout(ctx, lanePatience)
		defer cancel()
		if lane.Acquire(ctx, weight) != nil {
			return nil, errOverloaded
		}
	}
	return func() { lane.Release(weight) }, nil
}
