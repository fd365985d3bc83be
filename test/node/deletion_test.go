//go:build node && linux

package node

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

const day = 24 * 60 * 60

// stubborn creates a pod that ignores SIGTERM and has a day's grace, and returns once its process runs.
func (tm *team) stubborn(name string, options ...objects.PodOption) *corev1.Pod {
	tm.t.Helper()
	pod := objects.Pod(name, options...)
	pod.Namespace, pod.Spec.TerminationGracePeriodSeconds = tm.name, new(int64(day))
	main := &pod.Spec.Containers[0]
	main.Image, main.Command = image, []string{"sh", "-c", "trap '' TERM; while true; do sleep 86400; done", marker(pod)}
	must(tm.t, tm.Create(tm.ctx, pod))
	tm.t.Cleanup(func() { tm.kill(pod) })
	eventually(tm.t, func() error { return same("whether "+name+" runs", true, processOf(pod) != 0) })
	return pod
}

// marker ends the command line of a stubborn pod's process.
func marker(pod *corev1.Pod) string { return "stubborn:" + pod.Namespace + "/" + pod.Name }

// processOf returns the process of a stubborn pod, or 0 if it has ended. It does not ask the API server, which may have dropped the pod.
func processOf(pod *corev1.Pod) int {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // The pattern is valid.
	for _, file := range files {
		if line, _ := os.ReadFile(file); bytes.HasSuffix(line, []byte(marker(pod)+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			return pid
		}
	}
	return 0
}

// kill deletes a stubborn pod, and ends its process.
func (tm *team) kill(pod *corev1.Pod) {
	must(tm.t, client.IgnoreNotFound(tm.Delete(tm.ctx, pod)))
	eventually(tm.t, func() error {
		if pid := processOf(pod); pid != 0 {
			return errors.Join(fmt.Errorf("pod %s still runs", pod.Name), syscall.Kill(pid, syscall.SIGKILL))
		}
		return nil
	})
}

// beginDeletion deletes a pod with its own grace period, and waits until the kubelet has begun to stop it.
func (tm *team) beginDeletion(pod *corev1.Pod) {
	must(tm.t, tm.Delete(tm.ctx, pod))
	awaitEvent(tm.t, pod, "Killing", "")
}

var failingCommand = &corev1.ExecAction{Command: []string{"sh", "-c", "exit 1"}}

// The kubelet finishes what it has begun for a pod before it looks at a shorter grace period. The policy quotient-deletions and
// workload.ChargedUntil rest on that, so the pods without a GPU show here whether it still holds.
func TestTheKubeletLetsAContainerOutliveItsPodAndTheAgentDoesNot(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	force := func(pod *corev1.Pod) error { return tm.Delete(tm.ctx, pod, client.GracePeriodSeconds(0)) }
	cases := []struct {
		name     string
		option   objects.PodOption
		before   func(*corev1.Pod)
		end      func(*corev1.Pod) error
		outlives bool
	}{
		{name: "forced", end: force},
		{name: "deleted-then-forced", before: tm.beginDeletion, end: force, outlives: true},
		{name: "deleted-then-shortened", before: tm.beginDeletion, outlives: true, end: func(pod *corev1.Pod) error {
			return tm.Delete(tm.ctx, pod, client.GracePeriodSeconds(1))
		}},
		{name: "deleted-then-evicted", before: tm.beginDeletion, outlives: true, end: func(pod *corev1.Pod) error {
			return tm.SubResource("eviction").Create(tm.ctx, pod, &policyv1.Eviction{DeleteOptions: metav1.NewDeleteOptions(0)})
		}},
		{name: "deleted-then-collected", before: tm.beginDeletion, outlives: true, end: func(pod *corev1.Pod) error {
			return tm.DeleteAllOf(tm.ctx, &corev1.Pod{}, client.MatchingFields{metav1.ObjectNameField: pod.Name}, client.GracePeriodSeconds(0))
		}},
		{name: "reported-failed", before: func(pod *corev1.Pod) { tm.awaitRunning(pod) }, outlives: true, end: func(pod *corev1.Pod) error {
			return tm.Status().Patch(tm.ctx, pod, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Failed"}}`)))
		}},
		{name: "unhealthy-then-forced", end: force, outlives: true, before: func(pod *corev1.Pod) { awaitEvent(t, pod, "Killing", "liveness") }, option: func(pod *corev1.Pod) {
			pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: failingCommand}, PeriodSeconds: 1, FailureThreshold: 1}
		}},
		{name: "hooked-then-forced", end: force, outlives: true, option: func(pod *corev1.Pod) {
			hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "sleep 86400"}}}
			pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: hook}
		}},
	}
	leaving := tm.stubborn("within-its-grace", objects.VRAM("1Gi"))
	tm.beginDeletion(leaving)
	stopping, staying := []*corev1.Pod{}, []*corev1.Pod{leaving}
	for _, kind := range []string{"plain", "gpu"} {
		for _, c := range cases {
			var options []objects.PodOption
			if c.option != nil {
				options = append(options, c.option)
			}
			if kind == "gpu" {
				options = append(options, objects.VRAM("1Gi"))
			}
			pod := tm.stubborn(kind+"-"+c.name, options...)
			if c.before != nil {
				c.before(pod)
			}
			must(t, c.end(pod))
			if kind == "plain" && c.outlives {
				staying = append(staying, pod)
			} else {
				stopping = append(stopping, pod)
			}
		}
	}
	eventually(t, func() error { return same("the pods that should have stopped", nil, running(stopping)) })
	for _, pod := range staying {
		must(t, same("whether "+pod.Name+" runs on", true, processOf(pod) != 0))
	}
}

func running(pods []*corev1.Pod) (names []string) {
	for _, pod := range pods {
		if processOf(pod) != 0 {
			names = append(names, pod.Name)
		}
	}
	return names
}

func TestDeletingANamespaceWaitsForItsPodsGracePeriod(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.stubborn("slow", objects.VRAM("1Gi"))
	must(t, admin.Delete(tm.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tm.name}}))
	tm.await(pod, "being deleted", func() bool { return pod.DeletionTimestamp != nil })
	must(t, same("its grace period", day, *pod.DeletionGracePeriodSeconds))
}

// No agent stops a pod that a device plugin serves, so the pod must stay until its kubelet removes it.
func TestACountOnlyPodIsChargedUntilItsContainerHasStopped(t *testing.T) {
	remove := servePlugin(t, cards[2].UUID)
	awaitOffered(t, "1")
	awaitWithdrawn(t, map[string]string{cards[2].UUID: "OtherOwner"})
	tm := newTeam(t, v1alpha1.LabelWholeGPUs, "count")
	tm.addQuota()
	_, err := kubectl("", "create", "rolebinding", "tenant", "-n", tm.name, "--clusterrole=edit", "--user=tenant")
	must(t, err)
	pod := tm.awaitRunning(tm.stubborn("theirs", objects.Limits(workload.ResourceGPU, "1")))
	awaitWorkers := func(want int32) {
		eventually(t, func() error { return same("the pods charged", want, tm.quota().Used.Workers) })
	}

	tm.beginDeletion(pod)
	if _, err := kubectl("", "delete", "pod", pod.Name, "-n", tm.name, "--force", "--as=tenant"); !strings.Contains(fmt.Sprint(err), "quotient-deletions") {
		t.Fatalf("the tenant's forced deletion was not refused by the policy: %v", err)
	}
	awaitWorkers(1)
	tm.kill(pod)
	awaitWorkers(0)
	tm.deletePods()

	remove()
	awaitOffered(t, "")
	awaitWithdrawn(t, nil)
}
