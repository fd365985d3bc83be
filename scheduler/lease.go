package scheduler

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"quotient.dev/quotient/internal/setup"
)

// lease is a leader-election lock that knows when it was last renewed. The elector notices a lost lease only on its next
// turn, which is too late for a process that was frozen and wakes up about to bind.
type lease struct {
	resourcelock.Interface
	renewed atomic.Pointer[time.Time]
}

func newLease(config *rest.Config, namespace string) (*lease, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, namespace, "quotient-scheduler",
		resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())}, config, setup.LeaseRenewal)
	return &lease{Interface: lock}, err
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *lease) write(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	if record.HolderIdentity != l.Identity() { // It is being handed over, and a successor will not wait.
		l.renewed.Store(nil)
		return write(ctx, record)
	}
	began := time.Now()
	err := write(ctx, record)
	if err == nil {
		l.renewed.Store(&began)
	}
	return err
}

// held reports whether no other replica can have the lease yet.
func (l *lease) held() bool {
	renewed := l.renewed.Load()
	return renewed != nil && time.Since(*renewed) < setup.LeaseRenewal
}
