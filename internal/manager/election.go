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

// InTerms returns a view of a manager that starts a Runnable anew each time this replica gets the lease. A manager's own
// election would end the process with the lease, and a slow API server would so take the webhooks down with it.
// It takes one Runnable, which must end with its context.
func InTerms(mgr ctrlmanager.Manager, namespace, lease string) (ctrlmanager.Manager, error) {
	lock, err := ctrlelection.NewResourceLock(rest.CopyConfig(mgr.GetConfig()), mgr, ctrlelection.Options{
		LeaderElection: true, LeaderElectionNamespace: namespace, LeaderElectionID: lease, RenewDeadline: LeaseRenewal,
	})
	return electing{mgr, lock, lease}, err
}

type electing struct {
	ctrlmanager.Manager
	lock  resourcelock.Interface
	lease string
}

func (e electing) Add(work ctrlmanager.Runnable) error {
	return e.Manager.Add(candidate{e.lock, e.lease, work})
}

type candidate struct {
	lock  resourcelock.Interface
	lease string
	work  ctrlmanager.Runnable
}

func (candidate) NeedLeaderElection() bool { return false }

// Start stands for election until ctx ends, and then hands the lease over. No term's work begins before the last one's has ended.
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
