//go:build node && linux

package node

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/test/internal/standin/control/files"
	"quotient.dev/quotient/test/objects"
)

// busyShare is a pod whose first process is a client of MPS. It notes SIGTERM in /signalled, and runs until there is a file /finish.
type busyShare struct {
	t   *testing.T
	pod *corev1.Pod
	pid int
}

func (tm *team) busyShare(name string, grace time.Duration) busyShare {
	tm.t.Helper()
	pod := objects.Pod(name, objects.VRAM("1Gi"))
	pod.Namespace = tm.name
	pod.Spec.TerminationGracePeriodSeconds = new(int64(grace.Seconds()))
	main := &pod.Spec.Containers[0]
	main.Image = image
	main.Command = []string{"sh", "-c", "trap ': >/signalled' TERM; : >/started; until [ -e /finish ]; do sleep 1 & wait; done"}
	must(tm.t, tm.Create(tm.ctx, pod))
	share := busyShare{t: tm.t, pod: pod, pid: connect(tm.t, tm.awaitRunning(pod))}
	share.awaitFile("started")
	return share
}

func (s busyShare) path(name string) string { return fmt.Sprintf("/proc/%d/root/%s", s.pid, name) }

func (s busyShare) awaitFile(name string) {
	s.t.Helper()
	eventually(s.t, func() error {
		_, err := os.Stat(s.path(name))
		return err
	})
}

// isPaused reports whether a process has been stopped by a signal.
func isPaused(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // One that has exited is not paused.
	return strings.Contains(string(stat), ") T ")
}

// awaitPaused fails if a process ends before it has been seen paused.
func awaitPaused(t *testing.T, pid int) {
	t.Helper()
	eventually(t, func() error {
		if !files.Lives(pid) {
			t.Fatalf("process %d was killed without a pause", pid)
		}
		return same(fmt.Sprint("whether process ", pid, " is paused"), true, isPaused(pid))
	})
}

func (s busyShare) awaitExit() {
	s.t.Helper()
	eventually(s.t, func() error { return same("whether "+s.pod.Name+" runs", false, files.Lives(s.pid)) })
}

func TestADeletedShareHasItsGracePeriodAndIsPausedBeforeTheKill(t *testing.T) {
	t.Parallel()
	const grace, lead = 15 * time.Second, 5 * time.Second
	tm := newTeam(t)
	stubborn, finishing := tm.busyShare("stubborn", grace), tm.busyShare("finishing", time.Minute)

	deleted := time.Now()
	for _, share := range []busyShare{finishing, stubborn} {
		must(t, tm.Delete(tm.ctx, share.pod))
	}
	stubborn.awaitFile("signalled")
	awaitPaused(t, stubborn.pid)
	if had := time.Since(deleted); had < grace-lead {
		t.Errorf("it was paused %s into a grace period of %s", had, grace)
	}
	stubborn.awaitExit()

	finishing.awaitFile("signalled")
	must(t, same("whether a pod with time left is paused", false, isPaused(finishing.pid)))
	must(t, os.WriteFile(finishing.path("finish"), nil, 0o644))
	finishing.awaitExit()
}

// It is not parallel, because the kubelet leaves the agent only 2 s.
func TestAShareThatIsDeletedByForceIsPausedBeforeTheKill(t *testing.T) {
	tm := newTeam(t)
	share := tm.busyShare("forced", time.Minute)
	must(t, tm.Delete(tm.ctx, share.pod, client.GracePeriodSeconds(0)))
	awaitPaused(t, share.pid)
	share.awaitExit()
}
