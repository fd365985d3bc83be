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

// colocatedScheduler is the kube-scheduler in the extender's pod. It calls no other extender, so the two must lead together.
type colocatedScheduler struct {
	leases coordinationv1.LeaseInterface
	// lease names the kube-schedulers' Lease, whose holder has the form HOST_UUID. host is this pod's.
	lease, host string
}

// checkLeadership returns an error unless the extender may take its own lease or, if it is leading, keep it.
func (s *colocatedScheduler) checkLeadership(ctx context.Context, leading bool) error {
	lease, err := s.leases.Get(ctx, s.lease, metav1.GetOptions{})
	holder := ""
	if err == nil {
		holder = ptr.Deref(lease.Spec.HolderIdentity, "")
	}
	switch {
	case strings.HasPrefix(holder, s.host+"_"):
		return nil
	case leading && holder == "": // The colocated kube-scheduler may yet get its lease back.
		return nil
	case leading:
		return errColocatedReplaced
	case err != nil:
		return fmt.Errorf("%w: %v", errColocatedNotLeading, err) //nolint:errorlint // The elector must not take it for an error about its own lease.
	}
	return errColocatedNotLeading
}
