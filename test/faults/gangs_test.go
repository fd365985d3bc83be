//go:build faults

package faults

import (
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/objects"
)

// mostJobs is more than the gangs that fit the quota at once.
const mostJobs = 5

// gangAsks holds whole GPUs and shares, with the largest gang of each that the quota holds with room to spare.
var gangAsks = []struct {
	ask
	most int
}{
	{wholeCard, 2},
	{resizable(10, 2), 4},
	{asking(1, size{25_000, 6144}, size{37_500, 6144}, objects.VRAM("6Gi")), 4},
	{asking(1, size{10_000, 3000}, size{30_000, 3000}, objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "3000", "nvidia.com/gpucores", "10")), 3},
}

func jobOf(member *corev1.Pod, pods int) *batchv1.Job {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: member.Namespace, Name: member.Name},
		Spec: batchv1.JobSpec{
			Parallelism: new(int32(pods)), Completions: new(int32(pods)), BackoffLimit: new(int32(100)),
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: member.Annotations}, Spec: member.Spec},
		},
	}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return job
}

// runGangs is act for the tenant whose pods are all in gangs. It does one thing at a time, and Kubernetes' Job controller does the rest.
func (tn *tenant) runGangs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, actWithin)
	defer cancel()
	var jobs batchv1.JobList
	var pods corev1.PodList
	if tn.api.List(ctx, &jobs, client.InNamespace(tn.namespace)) != nil || tn.api.List(ctx, &pods, client.InNamespace(tn.namespace)) != nil {
		return
	}
	_ = tn.chooseForGangs(jobs.Items, pods.Items)(ctx) // A refusal is shrugged off.
}

func (tn *tenant) chooseForGangs(jobs []batchv1.Job, pods []corev1.Pod) func(context.Context) error {
	roll := tn.random.IntN(100)
	if len(jobs) == 0 || roll < 50 && len(jobs) < mostJobs {
		job := tn.newGang()
		return func(ctx context.Context) error { return tn.api.Create(ctx, job) }
	}
	job := pick(tn.random, jobs)
	running := slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	switch {
	case job.Name == job.Spec.Template.Annotations[history.AnnotationGang] && roll%2 == 0: // Its last member comes late, in a Job of its own.
		last := jobOf(&corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}, 1)
		last.Namespace, last.Name = job.Namespace, job.Name+"-last"
		return func(ctx context.Context) error { return tn.api.Create(ctx, last) }
	case len(running) > 0 && roll < 15:
		pod := pick(tn.random, running)
		return func(ctx context.Context) error { return tn.api.Delete(ctx, &pod) }
	case len(running) > 0 && roll < 30:
		pod := pick(tn.random, running)
		return func(ctx context.Context) error {
			return tn.api.Status().Patch(ctx, &pod, finish(&pod, corev1.PodSucceeded))
		}
	case roll < 70:
		return func(context.Context) error { return nil }
	}
	return func(ctx context.Context) error {
		return tn.api.Delete(ctx, &job, client.PropagationPolicy(metav1.DeletePropagationBackground))
	}
}

// newGang returns a Job. One in four is urgent, and one in four is a named gang that lacks a member.
func (tn *tenant) newGang() *batchv1.Job {
	tn.made++
	a, name := pick(tn.random, gangAsks), fmt.Sprint("gang-", tn.made)
	member, pods := a.pod(tn.namespace, name), 2+tn.random.IntN(a.most-1)
	member.Annotations[history.AnnotationGangSize] = fmt.Sprint(pods)
	if tn.random.IntN(4) == 0 {
		member.Spec.PriorityClassName = urgent
	}
	if tn.random.IntN(4) == 0 {
		member.Annotations[history.AnnotationGang] = name
		pods--
	}
	return jobOf(member, pods)
}
