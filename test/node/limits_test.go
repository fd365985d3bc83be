//go:build node && linux

package node

import (
	"context"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/internal/standin"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/objects"
)

// memoryCap is also set by the image, so that a pod which sets it has it twice.
const memoryCap = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"

var (
	supervisor *realnode.Process
	mpsControl control.MPS
)

func startMPS(ctx context.Context) (err error) {
	const health = "127.0.0.1:8082"
	if mpsControl, err = control.Install(filepath.Join(root, control.Program), driver.Root); err != nil {
		return err
	}
	supervisor = node.NewProcess(filepath.Join(root, "bin", "quotient-agent"), "http://"+health+"/readyz",
		"mps", "--health-probe-bind-address="+health, "--driver-root="+driver.Root, "--probe-interval=200ms")
	return supervisor.Start(ctx)
}

// connect makes a pod's first process a client of MPS, and gives it once the supervisor lists it.
func connect(t *testing.T, pod *corev1.Pod) int {
	t.Helper()
	pid := pidOf(t, pod)
	must(t, mpsControl.On(serverCards(t, pod)...).Connect(pid))
	eventually(t, func() error {
		return same("whether the supervisor lists the client", true, mps.Remote{Dir: mps.DefaultDir}.Status(t.Context()).HasClient(pid))
	})
	return pid
}

// serverCards returns the cards of the server that a bound pod's first share joins.
func serverCards(t *testing.T, pod *corev1.Pod) []string {
	t.Helper()
	parsed := workload.Parse(pod)
	must(t, same("whether the pod has an allocation", true, parsed.Allocated))
	return parsed.Allocation.Assignments[0].ServerCards()
}

func (tm *team) caps(pod *corev1.Pod) []string {
	tm.t.Helper()
	return strings.Fields(tm.exec(tm.awaitRunning(pod), "main", `tr '\0' '\n' </proc/1/environ | grep -E '^(CUDA|QUOTIENT_VRAM)' | sort
[ -S /tmp/nvidia-mps/control ] && echo socket
df -m /dev/shm | awk 'END { print "shm=" $2 }'`))
}

func TestAShareHasItsCapsWhateverItsImageAndPodSay(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.apply("share", objects.VRAM("4Gi"), objects.Annotated(v1alpha1.AnnotationTFlopsLimit, "25%"), objects.Annotated(v1alpha1.AnnotationGPUCount, "2"),
		func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: memoryCap, Value: "0=80G"}, {Name: "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", Value: "100"}}
		})
	caps, uuids := tm.caps(pod), serverCards(t, pod)
	must(t, same("what the share has", []string{
		"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25", memoryCap + "=" + uuids[0] + "=4096M," + uuids[1] + "=4096M", "CUDA_MPS_PIPE_DIRECTORY=/tmp/nvidia-mps",
		"QUOTIENT_VRAM_BYTES=4294967296", "QUOTIENT_VRAM_FRACTION=0.0505", "socket", "shm=64",
	}, caps))
}

func TestAShareKeepsItsOwnSharedMemory(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.apply("share", objects.VRAM("4Gi"), func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "shm", VolumeSource: corev1.VolumeSource{
			EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: use("0", "96Mi").VRAM},
		}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "shm", MountPath: "/dev/shm/"}}
	})
	caps := tm.caps(pod)
	must(t, same("its mounts", []string{"socket", "shm=96"}, caps[len(caps)-2:]))
}

func TestAnOffenderIsStoppedBesideAnUntouchedNeighbour(t *testing.T) {
	tm, card := newTeam(t), cards[0]
	offender := tm.apply("offender", objects.VRAM("4Gi"), on(card), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })
	neighbour := tm.apply("neighbour", objects.VRAM("4Gi"), on(card))
	first, beside := connect(t, tm.awaitRunning(offender)), connect(t, tm.awaitRunning(neighbour))
	second := childOf(t, first)
	must(t, mpsControl.On(card.UUID).Connect(second))
	card.Processes = []standin.Process{
		{PID: first, Memory: 3 << 30, MPSClient: true}, {PID: second, Memory: 3 << 30, MPSClient: true}, {PID: beside, Memory: 4 << 30, MPSClient: true},
	}
	setCard(t, card)

	awaitPaused(t, first)
	awaitPaused(t, second)
	must(t, same("whether the neighbour is paused", false, isPaused(beside)))
	awaitEvent(t, offender, "VRAMOverLimit", "uses 6Gi")
	awaitEvent(t, offender, "ContainerStopped", "against a limit of 4Gi")
	tm.await(offender, "failed", func() bool { return offender.Status.Phase == corev1.PodFailed })
	if ended := statusOf(offender, "main").State.Terminated; ended.ExitCode != 137 || !strings.HasPrefix(ended.Message, "Quotient stopped container main, which used 6Gi") {
		t.Errorf("the offender ended as %s", asJSON(ended))
	}
	must(t, same("the neighbour's process", beside, pidOf(t, neighbour)))
}

func TestSharesWaitForMPSAndThoseThatItHitAreTold(t *testing.T) {
	tm := newTeam(t)
	running := tm.awaitRunning(tm.apply("running", objects.VRAM("4Gi")))
	pid := connect(t, running)
	var waiting *corev1.Pod
	whileStopped(t, supervisor, syscall.SIGKILL, func() {
		eventually(t, func() error {
			return same("whether limits are enforced", false, meta.IsStatusConditionTrue(gpuNode(t).Conditions, v1alpha1.ConditionLimitsEnforced))
		})
		waiting = tm.apply("waiting", objects.VRAM("4Gi"))
		awaitEvent(t, waiting, "FailedScheduling", "MPS")
		whole := tm.apply("whole", objects.Annotated(v1alpha1.AnnotationVRAMRequest, "100%"))
		must(t, same("what a whole GPU has", []string{memoryCap + "=0=1G", "QUOTIENT_VRAM_BYTES=85017493504", "QUOTIENT_VRAM_FRACTION=1", "shm=64"}, tm.caps(whole)))
	})
	awaitEvent(t, running, "MPSIncident", "MPS pod was restarted")
	must(t, same("the process that was hit", pid, pidOf(t, running)))
	// The new server's socket is in the folder that the container has had all along.
	must(t, same("what a share has", tm.caps(waiting), tm.caps(running)))
}
