package queue

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/livefit"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// create adds a pod that has just been made.
func (f *fixture) create(name, vram string, options ...objects.PodOption) *corev1.Pod {
	pod := f.wait(name, vram, options...)
	pod.CreationTimestamp = metav1.NewTime(f.clock.Now())
	return pod
}

func TestAVictimsReplacementTakesItsPlaceOnceAlsoUnderANewLeader(t *testing.T) {
	f := newFixture(t, "8Gi", preempts)
	f.run("a", "8Gi", ofReplicaSet("web"))
	place := workload.FormatQueuedAt(f.pods[0].CreationTimestamp.Time)
	f.wait("earlier", "8Gi")
	urgentPod := f.wait("urgent", "8Gi", urgent)
	f.cycle(append([]string{"keep places"}, evictsA...)...)

	f.newTerm()
	f.remove("a")
	urgentPod.Spec.SchedulingGates, urgentPod.Spec.NodeName = nil, "n1"
	replacement := f.create("replacement", "8Gi", ofReplicaSet("web"))
	f.wantHead(f.cycle("place replacement"), "replacement", reason.QuotaExceeded)
	f.wantText(f.patches["replacement"], place)

	f.newTerm()
	replacement.Annotations[v1alpha1.AnnotationQueuedAt] = place
	f.create("sibling", "8Gi", ofReplicaSet("web"))
	f.same("the kept places", len(f.cycle().KeptPlaces), 0)
	f.remove("replacement")
	f.wantHead(f.cycle(), "earlier", reason.QuotaExceeded)
}

// The gate may come from a pod's template while the webhooks are suspended.
func TestAPodWithoutAnnotationsCanInheritAPlace(t *testing.T) {
	place := time.Unix(1000, 0)
	if got := workload.QueuedAt(withPlace(&corev1.Pod{}, place)); !got.Equal(place) {
		t.Errorf("its place is %s, want %s", got, place)
	}
}

func TestNoPlaceIsKeptForAVictimThatStays(t *testing.T) {
	f := newFixture(t, "8Gi", preempts)
	f.run("a", "8Gi", ofReplicaSet("web"))
	f.wait("urgent", "8Gi", urgent)
	f.fails["dry-evict a"] = errForbidden
	f.same("the kept places", len(f.cycle(append([]string{"keep places"}, evictsA[:4]...)...).KeptPlaces), 0)
}

func TestNobodyIsEvictedUnlessANodePassesTheCheckOnLiveData(t *testing.T) {
	refusal := func(node string, anyNode bool) *livefit.Refusal {
		return &livefit.Refusal{Node: node, Text: "its volume is elsewhere", AnyNode: anyNode}
	}
	checked := []string{"get urgent", "dry-ungate urgent"}

	f := contested(t)
	f.refusals = map[string]*livefit.Refusal{"n1": refusal("n1", false)}
	f.cycle(append(checked, evictsA...)...)

	f = contested(t)
	f.refusals = map[string]*livefit.Refusal{"n1": refusal("n1", true)}
	f.wantHead(f.cycle(evictsA[:3]...), "urgent", reason.PreemptionBlocked, "Nobody is evicted for it, since its volume is elsewhere.")

	f = contested(t)
	f.refusals = map[string]*livefit.Refusal{"n1": refusal("n1", false), "n2": refusal("n2", false)}
	f.cycle(append(checked, evictsA[:3]...)...)
	f.clock.Step(evictAgainAfter)
	f.wantHead(f.cycle(), "urgent", reason.PreemptionBlocked, "its volume is elsewhere")
	clear(f.refusals)
	f.clock.Step(barFor)
	f.cycle(evictsA...)
}

func TestAPodThatFindsNoNodeIsTakenBackAndItsReplacementBacksOff(t *testing.T) {
	f := newFixture(t, "8Gi")
	f.add("a", "8Gi", objects.Admitted, ofReplicaSet("web"))
	f.wait("next", "8Gi")
	f.same("the time to the next cycle", f.cycle().RequeueAfter, 15*time.Minute)
	f.wantEvents("Normal Queued next")
	f.clock.Step(15 * time.Minute)
	f.wantHead(f.cycle("list budgets", "get next", "dry-ungate next", "get a", "dry-evict a", "evict a"), "next", reason.Preempting, "taken back")
	f.wantText(f.events[0], "TakenBack a")

	f.remove("a")
	f.remove("next")
	f.create("replacement", "8Gi", ofReplicaSet("web"))
	result := f.cycle()
	f.wantHead(result, "replacement", reason.TakenBack, "ReplicaSet web")
	f.same("the backoff", result.RequeueAfter, 5*time.Minute)
	f.clock.Step(5 * time.Minute)
	f.cycle("ungate replacement")
}
