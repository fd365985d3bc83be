package parking_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/scheduler/internal/parking"
	"quotient.dev/quotient/test/objects"
)

const before, after = "0/3 nodes are available: 3 needs 8Gi VRAM", ". preemption: not eligible."

func parkedPod() *corev1.Pod {
	pod := objects.Pod("p", objects.Scheduler(v1alpha1.SchedulerName))
	pod.Status.Conditions = []corev1.PodCondition{{
		Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: before + parking.Mark(pod, "vram") + after,
	}}
	return pod
}

func TestAMarkLapsesWithWhateverCouldLetThePodFit(t *testing.T) {
	keep := func(pod *corev1.Pod) { objects.Annotated(v1alpha1.AnnotationRetry, parking.Keep(pod))(pod) }
	for name, tc := range map[string]struct {
		edit   objects.PodOption
		parked bool
	}{
		"another annotation": {objects.Annotated("note", "x"), true},
		"two failovers":      {func(pod *corev1.Pod) { keep(pod); keep(pod) }, true},
		"a wake":             {objects.Annotated(v1alpha1.AnnotationRetry, parking.Wake()), false},
		"a resize":           {objects.Annotated(v1alpha1.AnnotationClaims, "{}"), false},
		"a label":            {objects.Labelled("app", "x"), false},
		"a toleration":       {func(pod *corev1.Pod) { pod.Spec.Tolerations = make([]corev1.Toleration, 1) }, false},
		"other CPUs":         {func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = objects.ResourceList("cpu", "1") }, false},
		"a Binding":          {objects.OnNode("n1"), false},
		"an error":           {func(pod *corev1.Pod) { pod.Status.Conditions[0].Reason = corev1.PodReasonSchedulerError }, false},
	} {
		pod := parkedPod()
		tc.edit(pod)
		if label, parked := parking.Parked(pod); parked != tc.parked || parked && label != "vram" {
			t.Errorf("after %s: parked is %t for the reason %q, want %t", name, parked, label, tc.parked)
		}
	}
}

func TestStripLeavesKubeSchedulersOwnMessage(t *testing.T) {
	if got := reason.StripParkingMarks(parkedPod().Status.Conditions[0].Message); got != before+after {
		t.Errorf("got %q, want %q", got, before+after)
	}
}
