package integration

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/test/objects"
)

// priority makes a PriorityClass for the team, and returns the option that uses it.
func (tm *team) priority(value int32, policy corev1.PreemptionPolicy) objects.PodOption {
	tm.t.Helper()
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{GenerateName: tm.name + "-"}, Value: value, PreemptionPolicy: &policy}
	must(tm.t, admin.Create(tm.ctx, class))
	tm.t.Cleanup(func() { must(tm.t, admin.Delete(context.Background(), class)) })
	option := func(pod *corev1.Pod) { pod.Spec.PriorityClassName = class.Name }
	eventually(tm.t, func() error { return tm.Create(tm.ctx, tm.pod("probe", option), client.DryRunAll) })
	return option
}

// wantStaying checks which of the team's pods are there and not being deleted.
func (tm *team) wantStaying(want ...string) {
	tm.t.Helper()
	var got []string
	for _, pod := range tm.pods() {
		if pod.DeletionTimestamp == nil {
			got = append(got, pod.Name)
		}
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		tm.t.Errorf("the pods that stay are %q, want %q", got, want)
	}
}

func TestPreemptionEvictsTheFewestAndLowest(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	low, middle, high := tm.priority(1, corev1.PreemptLowerPriority), tm.priority(5, corev1.PreemptLowerPriority), tm.priority(9, corev1.PreemptLowerPriority)
	for name, options := range map[string][]objects.PodOption{
		"middle": {middle, objects.VRAM("8Gi")}, "low-large": {low, objects.VRAM("8Gi")}, "low-a": {low, objects.VRAM("4Gi")}, "low-b": {low, objects.VRAM("4Gi")},
	} {
		tm.awaitRunning(tm.admit(name, options...))
	}
	tm.awaitRunning(tm.admit("urgent", high, objects.VRAM("8Gi")))
	tm.wantStaying("urgent", "middle", "low-a", "low-b")
	tm.awaitEvent("Preempted", "priority 9")
	tm.awaitBound(4)
}

func TestNobodyIsEvictedInVainOrForAPodThatNeverPreempts(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	high := tm.priority(9, corev1.PreemptLowerPriority)
	tm.awaitRunning(tm.admit("peer", high, objects.VRAM("12Gi")))
	tm.awaitRunning(tm.admit("low", objects.VRAM("8Gi"), objects.Limits("cpu", "90")))
	tm.awaitWaiting(tm.admit("polite", tm.priority(9, corev1.PreemptNever), objects.VRAM("8Gi")), "at most 4Gi free")
	tm.awaitWaiting(tm.admit("too-large", high, objects.VRAM("16Gi")), "at most 4Gi free")
	// kube-scheduler itself would evict for the CPUs, and the pod would still lack its VRAM.
	tm.awaitWaiting(tm.admit("too-large-with-cpus", high, objects.VRAM("16Gi"), objects.Limits("cpu", "20")), "Insufficient cpu")
	tm.wantStaying("peer", "low", "polite", "too-large", "too-large-with-cpus")
}

func TestAPodThatLacksBothCPUsAndAGPUGetsBoth(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.awaitRunning(tm.admit("cpus", objects.Limits("cpu", "90")))
	tm.awaitRunning(tm.admit("card", objects.VRAM("20Gi")))
	tm.awaitRunning(tm.admit("bystander", objects.VRAM("2Gi")))
	tm.awaitRunning(tm.admit("urgent", tm.priority(9, corev1.PreemptLowerPriority), objects.VRAM("16Gi"), objects.Limits("cpu", "20")))
	tm.wantStaying("urgent", "bystander")
}

func TestPreemptionHonoursADisruptionBudget(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	for _, name := range []string{"a", "b"} {
		tm.awaitRunning(tm.admit(name, objects.VRAM("12Gi"), objects.Labelled("app", "guarded")))
	}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "guard"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}},
	}}
	must(t, tm.Create(tm.ctx, budget))
	eventually(t, func() error {
		if must(t, tm.Get(tm.ctx, client.ObjectKeyFromObject(budget), budget)); budget.Status.DisruptionsAllowed != 1 {
			return fmt.Errorf("the budget's status is %+v", budget.Status)
		}
		return nil
	})
	// The budget would let one of the two go, which does not help.
	urgent := tm.admit("urgent", tm.priority(9, corev1.PreemptLowerPriority), objects.VRAM("20Gi"))
	tm.awaitEvent("FilteringFailed", "Evicting 2 pods of lower priority", "the disruption budget guard allows 1 eviction.")
	tm.wantStaying("a", "b", "urgent")

	must(t, tm.Patch(tm.ctx, budget, merge(`{"spec":{"minAvailable":0}}`)))
	tm.awaitRunning(urgent)
	tm.wantStaying("urgent")
}

func TestFreedRoomIsHeldForThePodThatAsked(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	slow := tm.awaitRunning(tm.admit("slow", objects.VRAM("12Gi"), func(pod *corev1.Pod) { pod.Finalizers = []string{"test.quotient.dev/slow"} }))
	tm.awaitRunning(tm.admit("quick", objects.VRAM("12Gi")))
	urgent := tm.admit("urgent", tm.priority(9, corev1.PreemptLowerPriority), objects.VRAM("24Gi"))
	tm.awaitEvent("Preempting", "2 pods")
	tm.awaitCardUse("n1", "12Gi")
	tm.awaitWaiting(tm.admit("opportunist", objects.VRAM("4Gi")), "needs")

	must(t, tm.Patch(tm.ctx, slow, merge(`{"metadata":{"finalizers":null}}`)))
	tm.awaitRunning(urgent)
	tm.wantStaying("urgent", "opportunist")
	tm.awaitBound(1)
}
