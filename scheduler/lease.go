package scheduler

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manager"
)

// lease is a leader-election lock that knows when it was last renewed. The elector notices a lost lease only on its next
// turn, which is too late for a process that was frozen and wakes up about to bind.
type lease struct {
	resourcelock.Interface
	renewed atomic.Pointer[time.Time]
	// term is the lease's count of transitions when this replica got it.
	term atomic.Pointer[int]
	// colocated, if set, must lead for this replica to lead. resign stops this replica once another kube-scheduler leads.
	colocated *colocatedScheduler
	resign    context.CancelCauseFunc
}

// errLeadershipInterrupted keeps a replica from leading twice. A successor may have come and gone while this replica was frozen. The
// elector would then take the free lease as if renewing it, with no fence and a stale cache.
var errLeadershipInterrupted = errors.New("this replica has not held the lease without interruption")

func newLease(config *rest.Config, api kubernetes.Interface, options *Options, resign context.CancelCauseFunc) (*lease, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, options.Namespace, v1alpha1.SchedulerLease,
		resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())}, config, manager.LeaseRenewal)
	l := &lease{Interface: lock, resign: resign}
	if options.KubeSchedulerLease != "" {
		l.colocated = &colocatedScheduler{leases: api.CoordinationV1().Leases(options.Namespace), lease: options.KubeSchedulerLease, host: host}
	}
	return l, err
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if l.term.Load() != nil {
		l.renewed.Store(nil)
		return errLeadershipInterrupted
	}
	return l.write(ctx, record, l.Interface.Create)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *lease) write(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	if record.HolderIdentity != l.Identity() { // The lease is being released, and a successor takes it at once.
		l.renewed.Store(nil)
		return write(ctx, record)
	}
	if term := l.term.Load(); term != nil && *term != record.LeaderTransitions {
		l.renewed.Store(nil)
		return errLeadershipInterrupted
	}
	if l.colocated != nil {
		if err := l.colocated.checkLeadership(ctx, l.term.Load() != nil); err != nil {
			if errors.Is(err, errColocatedReplaced) {
				l.resign(err)
			}
			return err
		}
	}
	began := time.Now()
	err := write(ctx, record)
	if err == nil {
		l.term.Store(&record.LeaderTransitions)
		l.renewed.Store(&began)
	}
	return err
}

// held reports whether this replica renewed the lease so recently that no other can hold it.
func (l *lease) held() bool {
	renewed := l.renewed.Load()
	return renewed != nil && time.Since(*renewed) < manager.LeaseRenewal
}
