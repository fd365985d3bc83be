package workload_test

import (
	"math"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestADeletedPodIsChargedForAsLongAsItsKubeletMayKeepItRunning(t *testing.T) {
	const never, day = -1, 24 * time.Hour
	deadline := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	deleted := func(grace int64) objects.PodOption {
		return func(p *corev1.Pod) {
			p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: deadline}, &grace
		}
	}
	condition := func(kind corev1.PodConditionType, status corev1.ConditionStatus, reason string) objects.PodOption {
		return func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: kind, Status: status, Reason: reason}}
		}
	}
	slowProbe := &corev1.Probe{TerminationGracePeriodSeconds: new(int64(day.Seconds()))}
	liveness := func(p *corev1.Pod) { p.Spec.Containers[0].LivenessProbe = slowProbe }
	startup := func(p *corev1.Pod) { p.Spec.InitContainers[0].StartupProbe = slowProbe }
	hook := func(p *corev1.Pod) {
		p.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{}}
	}
	type options = []objects.PodOption
	for name, tc := range map[string]struct {
		options options
		want    time.Duration
	}{
		"not deleted":                      {nil, never},
		"deleted":                          {options{deleted(30)}, 30 * time.Second},
		"deleted with a longer grace":      {options{deleted(60)}, time.Minute},
		"forced, and held by a finalizer":  {options{deleted(0)}, 30 * time.Second},
		"a grace that overflows":           {options{deleted(math.MaxInt64)}, 100 * 365 * day},
		"a liveness probe's grace":         {options{deleted(1), liveness}, day},
		"a sidecar's startup probe":        {options{deleted(1), objects.Sidecar("proxy"), startup}, day},
		"a hook":                           {options{deleted(1), hook}, never},
		"a hook, and no node":              {options{deleted(0), hook, objects.OnNode("")}, 0},
		"a hook, and a lost node":          {options{deleted(1), hook, condition(corev1.PodReady, corev1.ConditionFalse, "")}, time.Second},
		"a hook, and evicted from it":      {options{deleted(1), hook, condition(corev1.DisruptionTarget, corev1.ConditionTrue, workload.ReasonTaintEviction)}, time.Second},
		"a hook, and unready on its own":   {options{deleted(1), hook, condition(corev1.PodReady, corev1.ConditionFalse, "ContainersNotReady")}, never},
		"a hook, and evicted by its owner": {options{deleted(1), hook, condition(corev1.DisruptionTarget, corev1.ConditionTrue, "EvictionByEvictionAPI")}, never},
	} {
		pod := objects.Pod("p", append(options{objects.OnNode("n")}, tc.options...)...)
		pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
		if tc.want == never {
			if workload.Abandoned(pod, deadline.Add(1000*day)) {
				t.Errorf("%s: the charge ends at %s, and should not", name, workload.ChargedUntil(pod))
			}
		} else if end := deadline.Add(tc.want); workload.Abandoned(pod, end.Add(-time.Second)) || !workload.Abandoned(pod, end) {
			t.Errorf("%s: the charge ends at %s, want %s", name, workload.ChargedUntil(pod), end)
		}
	}
}
