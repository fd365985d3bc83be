// Package parking marks the waiting pods that kube-scheduler must not try again by itself.
//
// kube-scheduler retries a pod that an extender has refused on every event in the cluster. To stop that, the extender puts
// a mark in its refusal, which kube-scheduler copies into the pod's PodScheduled condition. The API proxy then shows
// the pod to kube-scheduler as gated. A mark holds a digest of the pod, so it lapses when the extender wakes the pod or
// its owner changes it, even if that happened before the mark was stored.
package parking

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	resourcehelper "k8s.io/component-helpers/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
)

// Mark returns the text that parks this version of a pod. The label is what the metrics count the pod under.
func Mark(pod *corev1.Pod, label string) string { return reason.ParkingMark(label, digest(pod)) }

// Parked reports whether a pod is parked, and returns the label in its mark.
func Parked(pod *corev1.Pod) (label string, parked bool) {
	if pod.Spec.NodeName != "" || pod.Spec.SchedulerName != v1alpha1.SchedulerName || pod.DeletionTimestamp != nil {
		return "", false
	}
	for _, c := range pod.Status.Conditions {
		if c.Type != corev1.PodScheduled || c.Reason != corev1.PodReasonUnschedulable {
			continue
		}
		if label, marked := reason.ReadParkingMark(c.Message); marked != "" && marked == digest(pod) {
			return label, true
		}
	}
	return "", false
}

// Wake returns a new value for a pod's retry annotation. Setting it invalidates the pod's mark.
func Wake() string { return rand.String(10) }

// Keep returns a new value for a pod's retry annotation. Setting it leaves a parked pod parked, and wakes any other pod.
func Keep(pod *corev1.Pod) string {
	if _, parked := Parked(pod); !parked {
		return Wake()
	}
	return lastWake(pod) + "." + rand.String(10)
}

func lastWake(pod *corev1.Pod) string {
	value, _, _ := strings.Cut(pod.Annotations[v1alpha1.AnnotationRetry], ".")
	return value
}

// digest covers all that can change on a waiting pod and decides where it fits. Tolerations can only be added.
func digest(pod *corev1.Pod) string {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d %d %d", lastWake(pod), pod.Annotations[v1alpha1.AnnotationClaims], pod.Labels,
		len(pod.Spec.Tolerations), requests.Cpu().MilliValue(), requests.Memory().Value()))
	return fmt.Sprintf("%x", sum[:6])
}
