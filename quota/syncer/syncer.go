package syncer

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/internal/ledger"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuresourcequotas/status,verbs=update
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuledgers,verbs=create;delete
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// syncer settles each namespace's ledger, lets its queue move, and writes its quotas' status. Its requests are named after namespaces.
type syncer struct {
	*syncerRunner
	podWatch *toolscache.ListWatch
	pods     *podCounter
	settler  *ledger.Settler
	lines    lines
	pacer    pacer
	// agents is set by a source, and so before any worker runs.
	agents  *heartbeat.Watcher
	backlog backlog
}

// Reconcile works from the namespace's current state, so running it twice is the same as running it once.
func (s *syncer) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if left := s.pacer.left(request.Name); left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	s.backlog.begin(request.Name)
	wait, err := s.sync(ctx, request.Name)
	if err == nil {
		s.backlog.counted(request.Name)
	}
	if errors.Is(err, ledger.ErrContended) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return reconcile.Result{RequeueAfter: settleDelay}, nil // Someone else was quicker, or the cache is behind.
	}
	return reconcile.Result{RequeueAfter: wait}, err
}

func (s *syncer) sync(ctx context.Context, name string) (time.Duration, error) {
	quotas, err := quota.List(ctx, s.client, name)
	if err != nil {
		return 0, err
	}
	if len(quotas) == 0 {
		if err := s.dropLedger(ctx, name, false); err != nil {
			return 0, err
		}
		return s.releaseAll(ctx, name)
	}
	var namespace corev1.Namespace
	if err := s.client.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return 0, err
	}
	if routing.Ignored(&namespace, s.options.Namespace) {
		if err := s.dropLedger(ctx, name, true); err != nil {
			return 0, err
		}
		wait, err := s.releaseAll(ctx, name)
		return wait, errors.Join(err, s.publish(ctx, quotas, ignoredStatus))
	}

	began := time.Now()
	settled, wait, err := s.settler.Settle(ctx, &namespace, quotas.UIDs())
	if err != nil {
		return 0, err
	}
	settling, wait := time.Since(began), sooner(wait, s.pods.nextEnd(name))
	queued, due, err := s.release(ctx, name, quotas, settled, s.pods.view(name).pods)
	if err != nil {
		return 0, err
	}
	began, wait = time.Now().Add(-settling), sooner(wait, due) // Lifts wait for the webhooks, and say nothing of the API server's pace.
	measured, err := s.measured(ctx, name)
	if err != nil {
		return 0, err
	}
	count := count{ledger.BalanceOf(settled), queued, measured, settled.Spec.State == v1alpha1.LedgerClosed, s.pods.doubts(name)}
	if err := s.publish(ctx, quotas, count.status); err != nil {
		return 0, err
	}
	s.pacer.counted(settled, time.Since(began), len(s.lines.of(name).lifted) > 0)
	if settled.Spec.State == v1alpha1.LedgerOpening {
		wait = time.Millisecond // The quotas are marked now, so it can open.
	}
	return wait, nil
}

// dropLedger deletes a ledger that is no longer kept up. Unless the namespace is ignored, it first makes sure that no quota is left.
func (s *syncer) dropLedger(ctx context.Context, name string, ignored bool) error {
	s.settler.Forget(name)
	s.pods.forget(name)
	s.pacer.forget(name)
	var l v1alpha1.GPULedger
	if err := s.client.Get(ctx, client.ObjectKey{Name: name}, &l); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !ignored {
		if quotas, err := quota.List(ctx, s.live, name); err != nil || len(quotas) > 0 {
			return err
		}
	}
	return s.ledgers.Delete(ctx, &l)
}
