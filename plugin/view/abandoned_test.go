package view

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/test/objects"
)

func TestAPodLongPastItsGraceKeepsItsCardButIsNotCharged(t *testing.T) {
	const charged, freed = "12Gi requested, 12Gi used, 1 holder, explained: false", "0 requested, 0 used, 1 holder, explained: true"
	nodeLost := []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	hooked := &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{}}
	for name, tc := range map[string]struct {
		overdue    time.Duration
		lifecycle  *corev1.Lifecycle
		conditions []corev1.PodCondition
		want       string
	}{
		"just past it":           {overdue: 29 * time.Second, want: charged},
		"long past it":           {overdue: 30 * time.Second, want: freed},
		"a hook may hold it up":  {overdue: time.Hour, lifecycle: hooked, want: charged},
		"a hook, on a lost node": {overdue: time.Hour, lifecycle: hooked, conditions: nodeLost, want: freed},
	} {
		s := newScene(t)
		pod := s.admitted("a", false, objects.VRAM("12Gi"), objects.OnNode("n"))
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{Time: now.Add(-tc.overdue)}, new(int64(30))
		pod.Spec.Containers[0].Lifecycle, pod.Status.Conditions = tc.lifecycle, tc.conditions
		s.add(pod)
		m := s.model()
		got := fmt.Sprintf("%s requested, %s used, %d holder, explained: %t",
			m.Pods[0].VRAM.Requested, m.Quotas[0].Resources[RequestsVRAM].Used, len(m.Nodes[0].Cards[0].Holders), m.Pods[0].Reason != "")
		if got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
