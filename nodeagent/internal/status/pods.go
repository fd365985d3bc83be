package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/internal/events"
)

// Refusals knows the pods whose containers have been refused for too long, as inject.Refusals does.
type Refusals interface {
	Overdue() map[checkpoint.Pod]string
	RestartWait(pod checkpoint.Pod)
}

// PodFailer fails those pods, so that their quota is released and their controllers replace them.
type PodFailer struct {
	Refusals Refusals
	Client   client.StatusClient
	Events   *events.Queue
	Clock    clock.PassiveClock
}

// FailOverdue fails every overdue pod. After an error, the next call tries that pod again.
func (f *PodFailer) FailOverdue(ctx context.Context) error {
	var errs []error
	for pod, message := range f.Refusals.Overdue() {
		err := f.fail(ctx, pod, message)
		switch {
		case err == nil:
			f.Events.WarnPod(pod, reason.EventPodFailed, "The pod is failed, so that its quota returns. %s", message)
			f.Refusals.RestartWait(pod)
		case apierrors.IsNotFound(err), apierrors.IsInvalid(err), apierrors.IsForbidden(err):
			f.Refusals.RestartWait(pod) // The pod is gone, has been replaced, or is not Quotient's.
		default:
			errs = append(errs, fmt.Errorf("failing the pod %s/%s: %w", pod.Namespace, pod.Name, err))
		}
	}
	return errors.Join(errs...)
}

// fail also changes an annotation. If only the status changed, the kubelet would undo that and keep running the pod.
func (f *PodFailer) fail(ctx context.Context, pod checkpoint.Pod, message string) error {
	annotations := map[string]string{v1alpha1.AnnotationRetry: f.Clock.Now().UTC().Format(time.RFC3339)}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": pod.UID, "annotations": annotations},
		"status":   map[string]any{"phase": corev1.PodFailed, "reason": reason.PodGPUUnavailable, "message": message},
	})
	if err != nil {
		return err
	}
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	return f.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}
