// Package borrowers reads the Jobs and the disruption budgets that decide whether a pod can borrow, for admission and for the queue.
package borrowers

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/workload"
)

// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=list;watch

const (
	readTimeout = 2 * time.Second
	// maxJobs bounds the verdicts that are remembered. Each takes about 200 bytes.
	maxJobs = 1 << 16
	maxUID  = 64
)

// Reader is safe for concurrent use. It does not watch Jobs, since most are not for GPUs and no update changes their verdict.
type Reader struct {
	live, cached client.Reader
	jobs         *lru.Cache
}

// jobKey has the name too, since a tenant can write any UID into a reference.
type jobKey struct {
	namespace, name string
	uid             types.UID
}

// New returns a Reader. cached must watch disruption budgets.
func New(live, cached client.Reader) *Reader { return &Reader{live, cached, lru.New(maxJobs)} }

// Verdict decides on a whole pod. It reads disruption budgets as for a new pod if that has no resource version yet.
func (r *Reader) Verdict(ctx context.Context, pod *corev1.Pod) (borrow.Verdict, error) {
	all, err := r.DisruptionBudgets(ctx, pod.Namespace)
	if err != nil {
		return "", err
	}
	read := borrow.ForStoredPods
	if pod.ResourceVersion == "" {
		read = borrow.ForNewPod
	}
	return r.Decide(ctx, pod.Namespace, borrow.PodOf(pod), read(all))
}

// Decide decides on a pod whose namespace's budgets have been read.
func (r *Reader) Decide(ctx context.Context, namespace string, pod borrow.Pod, budgets borrow.Budgets) (ofJob borrow.Verdict, err error) {
	if pod.NeedsJob() {
		if ofJob, err = r.ofJob(ctx, namespace, pod.Owner); err != nil {
			return "", err
		}
	}
	return pod.Verdict(ofJob, budgets), nil
}

// DisruptionBudgets returns those of a namespace. They are shared with the cache, and must not be changed.
func (r *Reader) DisruptionBudgets(ctx context.Context, namespace string) ([]policyv1.PodDisruptionBudget, error) {
	var list policyv1.PodDisruptionBudgetList
	if err := r.cached.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing disruption budgets: %w", err)
	}
	return list.Items, nil
}

func (r *Reader) ofJob(ctx context.Context, namespace string, owner workload.Owner) (borrow.Verdict, error) {
	key := jobKey{namespace, owner.Name, owner.UID}
	if known, found := r.jobs.Get(key); found {
		return known.(borrow.Verdict), nil
	}
	if len(owner.UID) > maxUID || len(validation.IsDNS1123Subdomain(owner.Name)) > 0 { // No Job has such a UID or name.
		return borrow.OfJob(nil), nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	job := &batchv1.Job{}
	switch err := r.live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: owner.Name}, job); {
	case apierrors.IsNotFound(err) || err == nil && job.UID != owner.UID:
		job = nil
	case err != nil:
		return "", fmt.Errorf("reading the Job %s: %w", owner.Name, err)
	}
	verdict := borrow.OfJob(job)
	r.jobs.Add(key, verdict)
	return verdict, nil
}
