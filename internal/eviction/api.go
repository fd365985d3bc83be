package eviction

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

const (
	// callTimeout bounds one call to the API server.
	callTimeout = 10 * time.Second
	// maxAttempts bounds the attempts to write to a pod that others keep changing.
	maxAttempts = 4
)

var (
	// ErrStaticPod says that a victim is a static pod. Its eviction would delete the mirror pod and leave the containers running.
	ErrStaticPod = errors.New("a static pod cannot be evicted")
	// ErrNotBorrowing says that a pod is not reclaimed, since it has lost its mark as a borrower.
	ErrNotBorrowing = errors.New("the pod does not borrow")
	// errNotSent marks a failure that came before the eviction was sent, so that the pod is known to stay.
	errNotSent = errors.New("the eviction was not sent")
)

// API makes an Evictor's calls about pods. Each call is about the pod with that very UID, and not a later one of the same name.
type API struct {
	client kubernetes.Interface
	// doubts tells RestoreFinalizers that a pod may have been left without its finalizer.
	doubts chan struct{}
}

// NewAPI returns an API. Whoever evicts through it must run RestoreFinalizers for as long as it leads.
func NewAPI(client kubernetes.Interface) *API {
	return &API{client: client, doubts: make(chan struct{}, 1)}
}

// GetPod returns the pod as the API server has it now, or nil if it has gone.
func (a *API) GetPod(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	live, err := a.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.UID != pod.UID {
		return nil, nil
	}
	return live, err
}

// EvictPod evicts a pod so that its Job, if it has one, counts no failure. It returns a NotFound error for a pod that has gone
// or has ended, since neither holds anything. A dry run rehearses every write.
func (a *API) EvictPod(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error {
	return a.evict(ctx, pod, false, dryRun)
}

// EvictBorrower is EvictPod for a pod that must still be marked as a borrower when the eviction is stored, however late that is.
func (a *API) EvictBorrower(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error {
	return a.evict(ctx, pod, true, dryRun)
}

func (a *API) evict(ctx context.Context, pod *metav1.ObjectMeta, mustBorrow, dryRun bool) error {
	var wrote bool
	var err error
	for range maxAttempts {
		var untracked bool
		untracked, err = a.tryEviction(ctx, pod, mustBorrow, dryRun)
		wrote = wrote || untracked
		if !untracked && !mustBorrow || !apierrors.IsConflict(err) {
			break
		}
	}
	if err == nil || dryRun || !wrote {
		return err
	}
	// The pod stays, or may. That must be put right even if the caller's time is up.
	if a.restoreFinalizer(context.WithoutCancel(ctx), pod) != nil || !manager.RefusedOutright(err) {
		a.doubt()
	}
	return err
}

// tryEviction makes one attempt, and reports whether that included a request to take off the Job's finalizer.
func (a *API) tryEviction(ctx context.Context, pod *metav1.ObjectMeta, mustBorrow, dryRun bool) (untracked bool, err error) {
	live, err := a.GetPod(ctx, pod)
	switch {
	case err != nil:
		return false, fmt.Errorf("%w: %w", errNotSent, err)
	case live == nil || workload.Finished(live):
		return false, apierrors.NewNotFound(corev1.Resource("pods"), pod.Name)
	case routing.IsMirror(live):
		return false, fmt.Errorf("%w: %w", errNotSent, ErrStaticPod)
	case mustBorrow && !borrow.Marked(live):
		return false, fmt.Errorf("%w: %w", errNotSent, ErrNotBorrowing)
	}
	only := metav1.Preconditions{UID: &pod.UID}
	if !mustUntrack(live) {
		if mustBorrow && !dryRun {
			only.ResourceVersion = &live.ResourceVersion
		}
		return false, a.sendEviction(ctx, pod, only, dryRun)
	}
	patched, err := a.removeFinalizer(ctx, live, dryRun)
	if err != nil {
		return true, fmt.Errorf("%w, since the Job's finalizer could not be taken off: %w", errNotSent, err)
	}
	if !dryRun {
		// This fails the eviction if the pod has succeeded meanwhile, or if anyone has put the finalizer back.
		only.ResourceVersion = &patched.ResourceVersion
	}
	return true, a.sendEviction(ctx, pod, only, dryRun)
}

// sendEviction sends one request to the Eviction API. The typed call would wait out a disruption budget's Retry-After and send more.
func (a *API) sendEviction(ctx context.Context, pod *metav1.ObjectMeta, only metav1.Preconditions, dryRun bool) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &only, DryRun: dryRunOption(dryRun)},
	}
	return a.client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(callTimeout).Do(ctx).Error()
}

func dryRunOption(dryRun bool) []string {
	if dryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}
