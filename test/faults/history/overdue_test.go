package history

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server moves a deletion timestamp that has passed to the present when the kubelet at last deletes the pod.
func TestAnOverduePodStaysFreeWhenItIsDeletedAgain(t *testing.T) {
	start := time.Unix(1e9, 0)
	deleted := func(after time.Duration, grace int64) Entry {
		at := start.Add(after)
		return Entry{At: at, Key: "p", Pod: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: "1", DeletionTimestamp: new(metav1.NewTime(at)), DeletionGracePeriodSeconds: &grace},
			Spec:       corev1.PodSpec{NodeName: "n1", TerminationGracePeriodSeconds: new(int64(30))},
		}}
	}
	for after, want := range map[time.Duration]bool{29 * time.Second: false, 31 * time.Second: true} {
		s := Replay([]Entry{deleted(0, 30), deleted(after, 0)})
		if got := s.pods["p"].overdue(s.now); got != want {
			t.Errorf("deleted again after %s, the pod is overdue: %t, want %t", after, got, want)
		}
	}
}

func TestADeletedPodCostsNothingAfterOneMoreGracePeriod(t *testing.T) {
	deletion := time.Unix(1e9, 0)
	for name, tc := range map[string]struct {
		node        string
		grace, free int64
	}{
		"with its own grace period":  {"n1", 30, 30},
		"with a shorter one":         {"n1", 5, 5},
		"after its kubelet's delete": {"n1", 0, 30},
		"before it was given a node": {"", 0, 0},
	} {
		p := pod{Pod: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(deletion)), DeletionGracePeriodSeconds: &tc.grace},
			Spec:       corev1.PodSpec{NodeName: tc.node, TerminationGracePeriodSeconds: new(int64(30))},
		}}
		if at := deletion.Add(time.Duration(tc.free) * time.Second); p.overdue(at.Add(-time.Second)) || !p.overdue(at) {
			t.Errorf("%s: it should be free from %d s after its deletion timestamp, and not before", name, tc.free)
		}
	}
}

func TestOnlyALostNodeFreesAPodWithNoGraceLeftAtOnce(t *testing.T) {
	deletion := time.Unix(1e9, 0)
	for reason, want := range map[string]bool{"": true, "ContainersNotReady": false} {
		p := pod{Pod: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(deletion)), DeletionGracePeriodSeconds: new(int64(0))},
			Spec:       corev1.PodSpec{NodeName: "n1", TerminationGracePeriodSeconds: new(int64(30))},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: reason}}},
		}}
		if got := p.overdue(deletion.Add(time.Second)); got != want {
			t.Errorf("not ready with the reason %q, the pod is overdue: %t, want %t", reason, got, want)
		}
	}
}
