package scheduler

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
)

var (
	errColocatedNotLeading = errors.New("the kube-scheduler beside this replica does not lead")
	errColocatedReplaced   = errors.New("another pod's kube-scheduler leads now, so this replica makes way for that one's extender")
)

// colocatedScheduler is the kube-scheduler in the extender's pod, which calls no other extender. So the two must lead together.
type colocatedScheduler struct {
	leases coordinationv1.LeaseInterface
	// lease is that of the kube-schedulers, which hold it as HOST_UUID.
	lease, host string
}

// checkLeadership reports whether the extender may take its lease or, if it leads, keep it.
func (p *colocatedScheduler) checkLeadership(ctx context.Context, leading bool) error {
	lease, err := p.leases.Get(ctx, p.lease, metav1.GetOptions{})
	holder := ""
	if err == nil {
		holder = ptr.Deref(lease.Spec.HolderIdentity, "")
	}
	switch {
	case strings.HasPrefix(holder, p.host+"_"):
		return nil
	case leading && holder == "": // It may be the same one that comes back.
		return nil
	case leading:
		return errColocatedReplaced
	case err != nil:
		return fmt.Errorf("%w: %v", errColocatedNotLeading, err) //nolint:errorlint // The elector must not take it for an error about its own lease.
	}
	return errColocatedNotLeading
}
