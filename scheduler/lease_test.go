package scheduler

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"quotient.dev/quotient/internal/manager"
)

type record = resourcelock.LeaderElectionRecord

// slowLock takes some time over each write.
type slowLock struct {
	resourcelock.Interface
	takes time.Duration
	err   error
}

func (l *slowLock) Identity() string { return "me" }

func (l *slowLock) Create(ctx context.Context, r record) error { return l.Update(ctx, r) }

func (l *slowLock) Update(context.Context, record) error {
	<-time.After(l.takes)
	return l.err
}

func TestLeaseIsHeldFromTheStartOfItsLastWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &slowLock{takes: manager.LeaseRenewal - time.Second}
		l, mine := &lease{Interface: lock}, record{HolderIdentity: "me"}
		equal(t, "held before any write", false, l.held())
		must(t, l.Create(t.Context(), mine))
		equal(t, "held after a slow write", true, l.held())
		<-time.After(time.Second)
		equal(t, "held a second later", false, l.held())

		lock.takes, lock.err = 0, errConflict
		equal(t, "the renewal fails", true, l.Update(t.Context(), mine) != nil)
		equal(t, "held after a failed renewal", false, l.held())
		lock.err = nil
		must(t, l.Update(t.Context(), mine))
		equal(t, "held after a renewal", true, l.held())

		lock.err = errNoAnswer
		equal(t, "the handover fails", true, l.Update(t.Context(), record{}) != nil)
		equal(t, "held after a handover that may have landed", false, l.held())
	})
}

func TestLeaseIsNotTakenASecondTime(t *testing.T) {
	for name, retake := range map[string]func(*lease) error{
		"after a successor has released it": func(l *lease) error { return l.Update(t.Context(), record{HolderIdentity: "me", LeaderTransitions: 2}) },
		"after it was deleted":              func(l *lease) error { return l.Create(t.Context(), record{HolderIdentity: "me"}) },
	} {
		l := &lease{Interface: &slowLock{}}
		must(t, l.Create(t.Context(), record{HolderIdentity: "me"}))
		equal(t, "refused "+name, true, retake(l) != nil)
		equal(t, "held "+name, false, l.held())
	}
}
