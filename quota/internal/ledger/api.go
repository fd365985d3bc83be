package ledger

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"quotient.dev/quotient/api/v1alpha1"
)

// clusterAPI reads and writes the ledgers of a real cluster.
type clusterAPI struct {
	cached, live client.Reader
	writer       client.Writer
}

// NewAPI returns the API of a cluster's ledgers.
func NewAPI(c cluster.Cluster) API {
	return clusterAPI{c.GetCache(), c.GetAPIReader(), c.GetClient()}
}

func (a clusterAPI) Cached(ctx context.Context, namespace string) *v1alpha1.GPULedger {
	l := &v1alpha1.GPULedger{}
	if a.cached.Get(ctx, client.ObjectKey{Name: namespace}, l, client.UnsafeDisableDeepCopy) != nil {
		return nil // Callers go on to a live read, which reports what is wrong.
	}
	return l
}

func (a clusterAPI) Get(ctx context.Context, namespace string) (*v1alpha1.GPULedger, error) {
	l := &v1alpha1.GPULedger{}
	return l, a.live.Get(ctx, client.ObjectKey{Name: namespace}, l)
}

func (a clusterAPI) Create(ctx context.Context, l *v1alpha1.GPULedger) error {
	return a.writer.Create(ctx, l)
}

func (a clusterAPI) Update(ctx context.Context, l *v1alpha1.GPULedger) error {
	return a.writer.Update(ctx, l)
}

// Delete first takes off others' finalizers, since the namespace admits no GPU pod while a deleted ledger stays.
func (a clusterAPI) Delete(ctx context.Context, l *v1alpha1.GPULedger) error {
	if len(l.Finalizers) > 0 {
		l = l.DeepCopy()
		l.Finalizers = nil
		if err := a.writer.Update(ctx, l); err != nil {
			return err
		}
	}
	return client.IgnoreNotFound(a.writer.Delete(ctx, l, client.Preconditions{UID: &l.UID, ResourceVersion: &l.ResourceVersion}))
}
