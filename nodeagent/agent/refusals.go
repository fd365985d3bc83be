package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

// podUnavailable is the status.reason of a pod that the agent failed.
const podUnavailable = "GPUUnavailable"

type refusalKey struct {
	pod       types.UID
	container string
}

// refusal is a container that has been refused on each attempt since some time.
type refusal struct {
	pod     checkpoint.Pod
	sandbox string
	since   time.Time
	// overdue is the message that its pod is to be failed with.
	overdue string
}

func (a *Agent) refuse(c *container, cause error) {
	key, now := refusalKey{c.pod.UID, c.name}, a.Clock.Now()
	a.refused++
	r := a.refusals[key]
	if r == nil {
		// The kubelet has an event for each later attempt.
		r = &refusal{pod: c.pod, sandbox: c.sandbox, since: now}
		a.refusals[key] = r
		a.podEvent(c.pod, eventContainerRefused, "Container %s cannot have its GPUs: %v", c.name, cause)
	} else if waited := now.Sub(r.since); waited >= a.settings.FailPodsAfter {
		r.overdue = clip(fmt.Sprintf("Container %s could not have its GPUs for %s: %v", c.name, waited.Round(time.Second), cause))
	}
}

// failPods fails the pods that have been refused for too long, so that their quota returns and their controllers replace them.
// It spares one in which another container is at work on a GPU.
func (a *Agent) failPods(ctx context.Context) error {
	if !a.knowsIgnored() { // The API server has only just come back, and the next attempt may succeed.
		return nil
	}
	entries := a.Checkpoint.Current().Entries
	due := map[checkpoint.Pod]string{}
	a.mu.Lock()
	for _, r := range a.refusals {
		if r.overdue != "" && !slices.ContainsFunc(entries, func(e checkpoint.Entry) bool { return e.Pod.UID == r.pod.UID }) {
			due[r.pod] = max(due[r.pod], r.overdue)
		}
	}
	a.mu.Unlock()

	var errs []error
	for pod, message := range due {
		err := a.failPod(ctx, pod, message)
		if err == nil {
			a.podEvent(pod, eventPodFailed, "The pod is failed, so that its quota returns. %s", message)
		} else if !apierrors.IsNotFound(err) && !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) { // It has gone, was replaced, or is not Quotient's.
			errs = append(errs, fmt.Errorf("failing the pod %s/%s: %w", pod.Namespace, pod.Name, err))
			continue
		}
		a.waitAgain(pod)
	}
	return errors.Join(errs...)
}

// waitAgain starts a failed pod's wait afresh. If the kubelet has missed the failure, its containers go on being refused.
func (a *Agent) waitAgain(pod checkpoint.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.refusals {
		if r.pod == pod {
			r.since, r.overdue = a.Clock.Now(), ""
		}
	}
}

// failPod changes an annotation too: the kubelet undoes a change to the status alone, and carries on with the pod.
func (a *Agent) failPod(ctx context.Context, pod checkpoint.Pod, message string) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": pod.UID, "annotations": map[string]string{v1alpha1.AnnotationRetry: a.Clock.Now().UTC().Format(time.RFC3339)}},
		"status":   map[string]any{"phase": corev1.PodFailed, "reason": podUnavailable, "message": message},
	})
	if err != nil {
		return err
	}
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	return a.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}
