package integration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

const kueueGate = "kueue.x-k8s.io/admission"

func gatedBy(name string) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: name}} }
}

// liftKueuesGate does what Kueue does when it admits a pod.
func (tm *team) liftKueuesGate(name string) error {
	return tm.Patch(tm.ctx, tm.pod(name), client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil, `{"spec":{"schedulingGates":[{"$patch":"delete","name":%q}]}}`, kueueGate)))
}

func TestPodsBehindAnotherControllersGateWaitUncharged(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "16Gi"))
	for i := range 8 {
		tm.admit(fmt.Sprint("p", i), objects.VRAM("4Gi"), gatedBy(kueueGate))
	}
	tm.deny(tm.pod("never", objects.VRAM("17Gi"), gatedBy(kueueGate)), "Unresolvable")
	tm.awaitUsed("0", "0", 0)
	must(t, contains(tm.plugin("explain", "p7"), kueueGate, "not charged while it has a scheduling gate"))

	for i := range 4 {
		must(t, tm.liftKueuesGate(fmt.Sprint("p", i)))
		tm.awaitRunning(tm.pod(fmt.Sprint("p", i)))
		tm.awaitUsed("", fmt.Sprint(4*(i+1), "Gi"), int32(i+1))
	}
	must(t, forbidden(tm.liftKueuesGate("p4"), "exceeded quota: q", "asked 4Gi, used 16Gi"))
	tm.remove("p0")
	eventually(t, func() error { return tm.liftKueuesGate("p4") })
	tm.awaitRunning(tm.pod("p4"))
}

func TestAPodJoinsTheQueueOnceAnotherControllersGateIsLifted(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t, v1alpha1.LabelWholeGPUs, "count")
	tm.addDevicePluginNode("t4", 4, objects.Model("T4"))
	tm.addQueue("30Gi")
	for i := range 4 {
		tm.admit(fmt.Sprint("p", i), oneGPU, gatedBy(kueueGate), onLinux)
	}
	tm.awaitRunning(tm.admit("later", oneGPU))
	tm.awaitUsed("", "15Gi", 1)
	tm.awaitQueue()

	must(t, tm.liftKueuesGate("p0"))
	tm.awaitRunning(tm.pod("p0"))
	must(t, tm.liftKueuesGate("p1"))
	tm.awaitQueue("p1")
	tm.remove("later")
	tm.awaitRunning(tm.pod("p1"))
	tm.awaitUsed("", "30Gi", 2)
	if plain := tm.admit("plain"); len(plain.Spec.SchedulingGates) > 0 {
		t.Errorf("a pod with no GPU has the gates %v", plain.Spec.SchedulingGates)
	}
}
