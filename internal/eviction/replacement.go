package eviction

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

// Fate says whether an evicted pod would be replaced by one that may go to another node, or why not.
type Fate int

// The fates.
const (
	WouldBeReplaced Fate = iota
	StaticPod
	NoController
	DaemonSetPod
	UnknownController
	// JobIsEnding is the fate of a pod whose Job starts no more pods.
	JobIsEnding
	// WouldFailJob is the fate of a pod whose Job has a podFailurePolicy that may fail it for the eviction.
	WouldFailJob
)

// Fate returns the fate of a pod that has just been read. It reads the pod's Job, if it has one.
func (e *Evictor) Fate(ctx context.Context, pod *corev1.Pod) (Fate, error) {
	owner := workload.OwnerOf(pod)
	if !owner.IsJob() {
		return fateOf(pod, nil), nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	job := &batchv1.Job{}
	err := e.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}, job)
	if apierrors.IsNotFound(err) || err == nil && job.UID != owner.UID {
		return fateOf(pod, nil), nil
	}
	if err != nil {
		return NoController, fmt.Errorf("reading the Job %s: %w", owner.Name, err)
	}
	return fateOf(pod, job), nil
}

// fateOf takes the pod's Job, if it has one that exists. No backoff limit matters, since the Job does not count the eviction.
func fateOf(pod *corev1.Pod, job *batchv1.Job) Fate {
	owner := workload.OwnerOf(pod)
	switch {
	case routing.IsMirror(pod):
		return StaticPod
	case owner == workload.Owner{}, owner.IsJob() && job == nil:
		return NoController
	case owner.GroupKind == appsv1.SchemeGroupVersion.WithKind("DaemonSet").GroupKind():
		return DaemonSetPod
	case !owner.ReplacesPods():
		return UnknownController
	case owner.IsJob() && isEnding(job):
		return JobIsEnding
	case owner.IsJob() && pod.Spec.NodeName != "" && workload.MayFailOnEviction(job.Spec.PodFailurePolicy): // An unbound pod vanishes without failing.
		return WouldFailJob
	}
	return WouldBeReplaced
}

func isEnding(job *batchv1.Job) bool {
	ends := []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete, batchv1.JobFailureTarget, batchv1.JobFailed}
	return job.DeletionTimestamp != nil ||
		job.Spec.Completions == nil && job.Status.Succeeded > 0 || // Such a Job starts no pod once one has succeeded.
		slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return c.Status == corev1.ConditionTrue && slices.Contains(ends, c.Type)
		})
}
