package webhook

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// Ordinary and large requests have separate pools, so that large ones hold up no others. These bound the weight of each.
	smallPoolWeight, largePoolWeight = 8 << 20, 4 << 20
	// A request counts as at least leastBytes, and is large above largeBytes.
	leastBytes, largeBytes = 8 << 10, 64 << 10
	// throttleWait is how long a request waits for its turn.
	throttleWait = time.Second
)

var errOverloaded = unavailable(errors.New("this replica of Quotient's webhooks has more pods to check than it can hold"))

// throttle bounds the memory that requests take, by refusing those that it has no room for.
type throttle struct{ small, large *semaphore.Weighted }

func newThrottle() throttle {
	return throttle{semaphore.NewWeighted(smallPoolWeight), semaphore.NewWeighted(largePoolWeight)}
}

// enter waits for room for a request of this weight, and returns errOverloaded if none comes. One that outweighs its pool has it alone.
func (t throttle) enter(ctx context.Context, weight int64) (leave func(), err error) {
	pool, weight := t.small, min(max(weight, leastBytes), largePoolWeight)
	if weight > largeBytes {
		pool = t.large
	}
	if !pool.TryAcquire(weight) {
		ctx, cancel := context.WithTimeout(ctx, throttleWait)
		defer cancel()
		if pool.Acquire(ctx, weight) != nil {
			return nil, errOverloaded
		}
	}
	return func() { pool.Release(weight) }, nil
}
