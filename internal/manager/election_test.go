package manager

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
)

func lockOn(api *fake.Clientset) resourcelock.Interface {
	lock := &resourcelock.LeaseLock{Client: api.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: "me"}}
	lock.LeaseMeta.Namespace, lock.LeaseMeta.Name = "own", "lease"
	return lock
}

func TestALostLeaseEndsTheTermAndNotTheCandidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fake.NewSimpleClientset()
		var down atomic.Bool
		api.PrependReactor("*", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, errors.New("connection refused")
		})
		var begun, ended atomic.Int64
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() {
			done <- candidate{lockOn(api), "lease", ctrlmanager.RunnableFunc(func(term context.Context) error {
				begun.Add(1)
				<-term.Done()
				<-time.After(time.Minute)
				ended.Add(1)
				return term.Err()
			})}.Start(ctx)
		}()
		after := func(d time.Duration, wantBegun, wantEnded int64) {
			t.Helper()
			if <-time.After(d); begun.Load() != wantBegun || ended.Load() != wantEnded || len(done) > 0 {
				t.Fatalf("%d terms have begun and %d ended, want %d and %d; the candidate has stopped: %t", begun.Load(), ended.Load(), wantBegun, wantEnded, len(done) > 0)
			}
		}
		after(time.Second, 1, 0)
		down.Store(true)
		after(20*time.Second, 1, 0)
		down.Store(false)
		after(20*time.Second, 1, 0) // The first term's work is slow to end.
		after(time.Minute, 2, 1)

		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
		if record, _, err := lockOn(api).Get(t.Context()); err != nil || record.HolderIdentity != "" {
			t.Errorf("the lease was not handed over: %+v, %v", record, err)
		}
	})
}

func TestWorkThatFailsInItsTermStopsTheCandidate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := errors.New("broken")
		c := candidate{lockOn(fake.NewSimpleClientset()), "lease", ctrlmanager.RunnableFunc(func(context.Context) error { return broken })}
		if err := c.Start(t.Context()); !errors.Is(err, broken) {
			t.Errorf("got %v, want the work's error", err)
		}
	})
}
