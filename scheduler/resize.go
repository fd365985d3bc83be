package scheduler

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const reasonResized = "Resized"

// followResizes updates the allocations of bound pods that have been resized.
func (e *extender) followResizes(ctx context.Context) {
	var writes errgroup.Group
	writes.SetLimit(maxConcurrentWrites)
	for _, r := range e.cache.Resizes() {
		writes.Go(func() error {
			if !e.leads() { // This comes after the version was read; see fence.
				return nil
			}
			err := e.pods.resize(ctx, r)
			if err == nil && r.Pending == "" {
				e.event(r.Pod.Reference(), corev1.EventTypeNormal, reasonResized, "Resized on node %s%s", r.Pod.Node, describeAllocation(r.Allocation))
			}
			if apierrors.IsConflict(err) { // The watch brings the newer version.
				return nil
			}
			return client.IgnoreNotFound(err)
		})
	}
	if err := writes.Wait(); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Could not resize a pod; trying again")
	}
}
