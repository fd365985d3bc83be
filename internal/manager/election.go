package manager

import (
	"context"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrlelection "sigs.k8s.io/controller-runtime/pkg/leaderelection"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
)

// WhileLeader returns a manager whose Add starts a Runnable each time this replica becomes the leader, and stops it when the replica
// loses the lease. Add at most one Runnable, which must return when its context ends.
//
// A manager's own leader election ends the process when the lease is lost, so a slow API server would take the webhooks down.
func WhileLeader(mgr ctrlmanager.Manager, namespace, lease string) (ctrlmanager.Manager, error) {
	lock, err := ctrlelection.NewResourceLock(rest.CopyConfig(mgr.GetConfig()), mgr, ctrlelection.Options{
		LeaderElection: true, LeaderElectionNamespace: namespace, LeaderElectionID: lease, RenewDeadline: LeaseRenewal,
	})
	return electing{mgr, lock, lease}, err
}

// electing is a manager that wraps each added Runnable in a candidate.
type electing struct {
	ctrlmanager.Manager
	lock  resourcelock.Interface
	lease string
}

func (e electing) Add(work ctrlmanager.Runnable) error {
	return e.Manager.Add(candidate{e.lock, e.lease, work})
}

// candidate runs its work whenever it holds the lease.
type candidate struct {
	lock  resourcelock.Interface
	lease string
	work  ctrlmanager.Runnable
}

func (candidate) NeedLeaderElection() bool { return false }

// Start takes part in leader election until ctx ends, and then releases the lease.
// The work of one leadership term always ends before that of the next begins.
func (c candidate) Start(ctx context.Context) error {
	terms := make(chan context.Context)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: c.lease, Lock: c.lock, LeaseDuration: leaseDuration, RenewDeadline: LeaseRenewal, RetryPeriod: leaseRetry, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				select {
				case terms <- term:
				case <-term.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for ctx.Err() == nil {
			elector.Run(ctx)
		}
		return nil
	})
	group.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case term := <-terms:
				if err := c.work.Start(term); err != nil && term.Err() == nil {
					return err
				}
			}
		}
	})
	return group.Wait()
}

// OnEveryReplica is a Runnable that needs no lease.
type OnEveryReplica func(context.Context)

// NeedLeaderElection is false.
func (OnEveryReplica) NeedLeaderElection() bool { return false }

// Start runs the function.
func (run OnEveryReplica) Start(ctx context.Context) error {
	run(ctx)
	return nil
}
