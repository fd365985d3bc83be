//go:build linux && cgo

package nvml

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHangingCallIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			g       gate
			calls   atomic.Int32
			release = make(chan struct{})
			start   = time.Now()
		)
		call := func() (int32, error) {
			n := calls.Add(1)
			<-release
			return n, nil
		}
		for range 3 {
			if _, err := runGated(t.Context(), &g, call); !errors.Is(err, errHangs) {
				t.Fatalf("got %v, want %v", err, errHangs)
			}
		}
		if waited := time.Since(start); waited != callTimeout {
			t.Errorf("three callers waited for %v on the fake clock, want %v", waited, callTimeout)
		}
		close(release)
		synctest.Wait()
		if n, err := runGated(t.Context(), &g, call); n != 2 || err != nil {
			t.Errorf("once it returned, got call %d and %v, want call 2", n, err)
		}
	})
}

func TestSlowCallsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			g      gate
			inside atomic.Int32
			wg     sync.WaitGroup
		)
		for i := range 3 {
			wg.Go(func() {
				got, err := runGated(t.Context(), &g, func() (int, error) {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						t.Error("two calls are behind the gate")
					}
					time.Sleep(callTimeout - time.Second)
					return i, nil
				})
				if got != i || err != nil {
					t.Errorf("caller %d got %d, %v", i, got, err)
				}
			})
		}
		wg.Wait()
	})
}

func TestACallerCanLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := runGated(ctx, &gate{}, func() (int, error) { <-release; return 0, nil })
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want %v", err, context.DeadlineExceeded)
		}
	})
}
