package agent_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
)

// submit puts a container's pod in the API server, and gives a way to read its status.
func (r *rig) submit(c agent.Container) func() corev1.PodStatus {
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: c.Pod.Namespace, Name: c.Pod.Name, UID: c.Pod.UID}}
	r.must(r.api.Create(r.t.Context(), object))
	return func() corev1.PodStatus {
		r.must(r.api.Get(r.t.Context(), client.ObjectKeyFromObject(object), object))
		return object.Status
	}
}

// overdue has a container refused for as long as it takes to fail its pod.
func (r *rig) overdue(c agent.Container) {
	r.t.Helper()
	r.refused(c)
	r.clock.Step(r.settings.FailPodsAfter)
	r.refused(again(c))
}

func TestAPodThatIsRefusedForFiveMinutesIsFailedOnce(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 7))
	status := r.submit(a)
	r.refused(a)
	r.clock.Step(5*time.Minute - time.Second)
	r.refused(a)
	r.wantEvents("ContainerRefused a")
	equal(t, "the status", corev1.PodStatus{}, status())

	r.clock.Step(time.Second)
	r.refused(a)
	says(t, r.wantEvents("PodFailed a"), "quota returns")
	equal(t, "phase and reason", "Failed GPUUnavailable", string(status().Phase)+" "+status().Reason)
	says(t, status().Message, "for 5m0s", "has no GPU", "create the pod again")
	r.refused(a)
	equal(t, "later calls", nil, r.publish())
}

func TestAPodIsFailedOnceForAllItsContainersAndAgainIfThatIsUndone(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 7), vram(4, 7).in("second"))
	r.submit(a)
	r.refused(a)
	r.overdue(sibling(a, "second"))
	r.refused(a)
	r.wantEvents("ContainerRefused a", "ContainerRefused a", "PodFailed a")
	r.overdue(a)
	r.wantEvents("PodFailed a")
}

func TestAContainerThatNeverStartedHoldsNothingOnceItIsCreatedAgain(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 0))
	status := r.submit(a)
	r.run(a)
	r.Xid(device.Xid{UUID: uuid(0), Code: 79})
	if _, err := r.Create(t.Context(), again(a)); err == nil {
		t.Fatal("a container got the failed card")
	}
	r.overdue(again(a))
	r.publish()
	equal(t, "the phase", corev1.PodFailed, status().Phase)
	equal(t, "the cards that are held", 0, len(r.Machine().GPUs))
}

func TestTheWaitBeginsAgain(t *testing.T) {
	a, hog := pod("a", vram(4, 0)), pod("hog", vram(24, 0))
	for name, between := range map[string]func(*rig){
		"after a success": func(r *rig) {
			r.stop(hog)
			r.run(a)
			r.stop(a)
			r.run(hog)
		},
		"with a new sandbox":                         func(r *rig) { r.StopSandbox(a.Sandbox) },
		"when the runtime's news may have been lost": func(r *rig) { r.Synchronize(r.running, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t)
			status := r.submit(a)
			r.run(hog)
			r.overdue(a)
			between(r)
			r.refused(a)
			r.wantEvents("ContainerRefused a", "ContainerRefused a")
			equal(t, "the status", corev1.PodStatus{}, status())
		})
	}
}

func TestAPodThatOnlyWaitedForTheAPIServerIsNotFailedOnItsReturn(t *testing.T) {
	r, a := newRig(t), pod("a", vram(4, 0))
	status := r.submit(a)
	r.relaunch()
	r.sample()
	r.Synchronize(nil, nil)
	r.overdue(a)
	r.SetNode(r.node)
	r.wantEvents("ContainerRefused a")
	r.SetIgnored(nil)
	r.wantEvents()
	equal(t, "the status", corev1.PodStatus{}, status())
	r.run(a)
}

func TestAPodIsSparedWhileAnotherOfItsContainersHasAGPU(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 0), vram(4, 7).in("second"))
	r.submit(a)
	r.run(a)
	r.overdue(sibling(a, "second"))
	r.wantEvents("ContainerRefused a")
	r.stop(a)
	r.wantEvents("PodFailed a")
}

func TestFailingAPodIsTriedAgainUnlessItHasGone(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 7))
	r.overdue(pod("gone", vram(4, 7)))
	r.wantEvents("ContainerRefused gone")
	equal(t, "later calls", nil, r.publish())

	r.submit(a)
	r.overdue(a)
	r.failing("Pod", errAway)
	if _, err := r.Publish(t.Context()); !errors.Is(err, errAway) {
		t.Errorf("Publish gives %v, want %v", err, errAway)
	}
	r.fail = nil
	r.wantEvents("ContainerRefused a", "PodFailed a")
}
