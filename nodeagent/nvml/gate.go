//go:build linux && cgo

package nvml

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// callTimeout is how long a call may take before it counts as hanging.
const callTimeout = 4 * time.Second

var errHangs = errors.New("a call to the driver hangs")

// gate lets one call through at a time, so that a card which hangs blocks only one thread.
type gate struct {
	mu sync.Mutex
	// done is closed when the last call returns, and deadline is when it counts as hanging.
	done     chan struct{}
	deadline time.Time
}

// runGated runs call behind the gate. It fails with errHangs once that call, or one ahead of it, has taken longer than
// callTimeout. The call then keeps running, and its result is dropped.
func runGated[T any](ctx context.Context, g *gate, call func() (T, error)) (T, error) {
	var (
		result, none T
		err          error
	)
	for ctx.Err() == nil {
		g.mu.Lock()
		ours := g.done == nil || isClosed(g.done)
		if ours {
			g.done = make(chan struct{})
			g.deadline = time.Now().Add(callTimeout)
		}
		done, deadline := g.done, g.deadline
		g.mu.Unlock()
		if ours {
			go func() {
				defer close(done)
				result, err = call()
			}()
		}

		select {
		case <-ctx.Done():
		case <-done:
		case <-time.After(time.Until(deadline)):
			if !isClosed(done) {
				return none, fmt.Errorf("%w for over %v", errHangs, callTimeout)
			}
		}
		if ours && isClosed(done) {
			return result, err
		}
	}
	return none, ctx.Err()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
