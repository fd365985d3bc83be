//go:build node && linux

package node

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/test/objects"
)

func whileAgentDead(t *testing.T, f func()) {
	t.Helper()
	whileStopped(t, agent, syscall.SIGKILL, f)
}

func whileAgentStalled(t *testing.T, f func()) {
	t.Helper()
	must(t, agent.Signal(syscall.SIGSTOP))
	defer func() { must(t, errors.Join(agent.Signal(syscall.SIGCONT), agent.Start(t.Context()))) }()
	f()
}

func TestOnlyGPUContainersWaitForTheAgent(t *testing.T) {
	for name, whileAway := range map[string]func(*testing.T, func()){"dead": whileAgentDead, "stalled": whileAgentStalled} {
		t.Run(name, func(t *testing.T) {
			tm := newTeam(t)
			var plain, share *corev1.Pod
			whileAway(t, func() {
				// The plain pod cannot start until the runtime has given up on the agent.
				plain = tm.awaitRunning(tm.apply("plain"))
				share = tm.apply("share", objects.VRAM("4Gi"), on(cards[0]))
				awaitEvent(t, share, "Failed", "required plugin")
			})
			id := containerID(plain)
			tm.expectView(share, "main", only(cards[0]))
			must(t, same("the number of bare starts", 0, tm.awaitInjected(share, only(cards[0]))))
			must(t, same("the plain container", id, containerID(tm.awaitRunning(plain))))
		})
	}
}

// The first container after a plugin has gone can pass even the validator.
func TestAContainerCreatedAsTheAgentStallsEndsUpInjected(t *testing.T) {
	tm := newTeam(t)
	var pod *corev1.Pod
	whileAgentStalled(t, func() {
		pod = tm.apply("share", objects.VRAM("4Gi"), on(cards[0]))
		tm.await(pod, "started or refused", func() bool {
			statuses := pod.Status.ContainerStatuses
			return len(statuses) > 0 && (statuses[0].State.Waiting == nil || statuses[0].State.Waiting.Reason != "ContainerCreating")
		})
	})
	t.Log("bare starts:", tm.awaitInjected(pod, only(cards[0])))
}

func TestAContainerThatStartedBareIsCreatedAgain(t *testing.T) {
	setValidator := func(on bool) {
		whileAgentDead(t, func() { must(t, node.SetValidator(t.Context(), on)) })
	}
	setValidator(false)
	defer setValidator(true)
	tm := newTeam(t)
	// Once this runs, the scheduler takes the node for ready.
	witness := tm.apply("witness", objects.VRAM("1Gi"), on(cards[1]))
	tm.expectView(witness, "main", only(cards[1]))
	var pod *corev1.Pod
	whileAgentDead(t, func() {
		pod = tm.apply("share", objects.VRAM("4Gi"), on(cards[0]))
		tm.expectView(pod, "main", noGPU("void"))
	})
	must(t, same("the number of bare starts", 1, tm.awaitInjected(pod, only(cards[0]))))
	awaitEvent(t, pod, "StartedWithoutAgent", "main")
	must(t, same("the restarts of the pod that had its card", 0, statusOf(tm.awaitRunning(witness), "main").RestartCount))
}

// awaitInjected waits until "main" has started with this view. It checks that it had no GPU at each start before, and counts those.
func (tm *team) awaitInjected(pod *corev1.Pod, want view) (bare int) {
	tm.t.Helper()
	var starts []view
	eventually(tm.t, func() (err error) {
		if starts, err = tm.starts(pod, "main"); len(starts) == 0 {
			return errors.Join(fmt.Errorf("pod %s has not started", pod.Name), err)
		}
		return same("what the latest container had", want, starts[len(starts)-1])
	})
	for _, got := range starts[:len(starts)-1] {
		must(tm.t, same("what an earlier container had", noGPU("void"), got))
	}
	return len(starts) - 1
}
