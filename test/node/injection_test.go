//go:build node && linux

package node

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/standin"
	"quotient.dev/quotient/test/objects"
)

func TestAShareGetsItsCardAndNoOther(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.apply("share", objects.VRAM("4Gi"), objects.Container("helper"))
	card := tm.allocated(pod)[0]
	tm.expectView(pod, "main", only(card))
	tm.expectView(pod, "helper", noGPU("void"))

	// A node that the container makes itself opens only for its own card.
	want := only(card)
	for _, c := range cards {
		path := fmt.Sprint("/dev/nvidiamade", c.Minor)
		tm.exec(pod, "main", fmt.Sprintf("mknod %s c %d %d", path, standin.DeviceMajor, c.Minor))
		if made := fmt.Sprint(path, ":", c.Minor); c.UUID == card.UUID {
			want.Devices = append(want.Devices, made)
		} else {
			want.Denied = append(want.Denied, made)
		}
	}
	slices.Sort(want.Denied)
	tm.expectView(pod, "main", want)
}

func TestAClaimOfTwoCardsGetsBoth(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.apply("pair", objects.VRAM("4Gi"), objects.Annotated(v1alpha1.AnnotationGPUCount, "2"))
	given := tm.allocated(pod)
	must(t, same("the number of cards", 2, len(given)))
	tm.expectView(pod, "main", only(given...))
}

func TestPodsWithTheSameContainerNameEachGetTheirOwnCard(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	var pods []*corev1.Pod
	for i, card := range cards {
		pods = append(pods, tm.apply(fmt.Sprint("pod-", i), objects.VRAM("1Gi"), on(card)))
	}
	for i, pod := range pods {
		tm.expectView(pod, "main", only(cards[i]))
	}
}

func TestOnlyAStrictClaimIsPinned(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	size := objects.Limits("cpu", "300m", "memory", "64Mi")
	strict := tm.apply("strict", objects.VRAM("4Gi"), size, objects.Annotated(v1alpha1.AnnotationNUMA, "strict"))
	prefer := tm.apply("prefer", objects.VRAM("4Gi"), size, objects.Annotated(v1alpha1.AnnotationNUMA, "prefer"))

	pinned := only(tm.allocated(strict)...)
	pinned.CPUs = nearCPU.String()
	tm.expectView(strict, "main", pinned)
	tm.expectView(prefer, "main", only(tm.allocated(prefer)...))
	// With one real memory node, only the spec can tell the two apart.
	must(t, same("the memory nodes of strict", "0", specOf(t, strict).Linux.Resources.CPU.Mems))
	must(t, same("the memory nodes of prefer", "", specOf(t, prefer).Linux.Resources.CPU.Mems))
}

func TestAnRDMAClaimGetsTheNIC(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.apply("rdma", objects.VRAM("4Gi"), objects.Annotated(v1alpha1.AnnotationRDMA, "true"))
	want := only(tm.allocated(pod)...)
	want.NICs, want.Devices = []string{nic}, append([]string{nicDevice + ":192"}, want.Devices...)
	tm.expectView(pod, "main", want)
}

func TestAskingForAllDevicesGivesOnlyWhatWasAllocated(t *testing.T) {
	t.Parallel()
	for source, setting := range map[string]corev1.Container{
		"image": {},
		"env":   {Env: []corev1.EnvVar{{Name: visibleDevices, Value: "all"}}},
		"ConfigMap": {EnvFrom: []corev1.EnvFromSource{{
			ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "all"}},
		}}},
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			tm := newTeam(t)
			must(t, tm.Create(tm.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "all"}, Data: map[string]string{visibleDevices: "all"}}))
			all := func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Env, pod.Spec.Containers[0].EnvFrom = setting.Env, setting.EnvFrom
			}
			plain, share := tm.apply("plain", all), tm.apply("share", all, objects.VRAM("1Gi"))
			for pod, want := range map[*corev1.Pod]view{plain: noGPU("void"), share: only(tm.allocated(share)...)} {
				tm.expectView(pod, "main", want)
				// NVIDIA's runtime reads the variable from the spec, and takes its last value.
				var last string
				for _, variable := range specOf(t, pod).Process.Env {
					if value, found := strings.CutPrefix(variable, visibleDevices+"="); found {
						last = value
					}
				}
				must(t, same("the variable in the spec of "+pod.Name, want.Visible[0], last))
			}
		})
	}
}

func TestAskingForZeroGPUsGivesNone(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.expectView(tm.apply("zero", objects.Limits("nvidia.com/gpu", "0")), "main", noGPU("void"))
}

func TestAnInitContainersCardIsNotTheApps(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.apply("init", objects.InitContainer("setup", v1alpha1.ResourceVRAM, "8Gi"))
	tm.expectView(pod, "main", noGPU("void"))
	starts, err := tm.starts(pod, "setup")
	must(t, err)
	must(t, same("what the init container had", []view{only(tm.allocated(pod)...)}, starts))
}

func TestADebugContainerGetsNoGPU(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.awaitRunning(tm.apply("share", objects.VRAM("1Gi")))
	_, err := kubectl("", "debug", "-n", tm.name, pod.Name, "--image="+image, "--container=debugger", "--profile=baseline", "--", "sleep", "86400")
	must(t, err)
	tm.await(pod, "being debugged", func() bool {
		return len(pod.Status.EphemeralContainerStatuses) == 1 && pod.Status.EphemeralContainerStatuses[0].State.Running != nil
	})
	tm.expectView(pod, "debugger", noGPU("void"))
}

func TestResizingItsCPUsLeavesAStrictPodItsCardAndCpuset(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	pod := tm.awaitRunning(tm.apply("strict", objects.VRAM("1Gi"), objects.Limits("cpu", "100m", "memory", "64Mi"), objects.Annotated(v1alpha1.AnnotationNUMA, "strict")))
	before := containerID(pod)
	_, err := kubectl("", "patch", "pod", "-n", tm.name, pod.Name, "--subresource=resize",
		`--patch={"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"150m"},"limits":{"cpu":"150m"}}}]}}`)
	must(t, err)
	tm.await(pod, "resized", func() bool {
		resources := pod.Status.ContainerStatuses[0].Resources
		return resources != nil && resources.Limits.Cpu().MilliValue() == 150
	})
	want := only(tm.allocated(pod)...)
	want.CPUs = nearCPU.String()
	tm.expectView(pod, "main", want)
	must(t, same("the container", before, containerID(pod)))
}

func TestAnIgnoredNamespaceKeepsItsVariable(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, v1alpha1.LabelIgnore, "true")
	tm.expectView(tm.apply("operator"), "main", noGPU("all"))
}

// A device that only a hook added would be lost when the runtime next writes the cgroup.
func TestADeviceOutlastsAnUpdateOfTheCgroup(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	card := cards[2]
	pod := tm.awaitRunning(tm.apply("share", objects.VRAM("4Gi"), on(card)))
	nodes, allowed := map[string]int{}, map[int]bool{}
	linux := specOf(t, pod).Linux
	for _, device := range linux.Devices {
		nodes[device.Path] = device.Minor
	}
	for _, rule := range linux.Resources.Devices {
		if rule.Allow && rule.Type == "c" && rule.Major == standin.DeviceMajor {
			allowed[rule.Minor] = strings.HasPrefix(rule.Access, "rw")
		}
	}
	must(t, same("the devices in the spec", map[string]int{"/dev/nvidia1": 1, "/dev/nvidia-uvm": 254, "/dev/nvidiactl": 255}, nodes))
	must(t, same("the rules in the spec", map[int]bool{1: true, 254: true, 255: true}, allowed))

	if out, err := exec.Command("runc", "--root=/run/containerd/runc/k8s.io", "update", "--cpuset-cpus="+nearCPU.String(), containerID(pod)).CombinedOutput(); err != nil {
		t.Fatalf("runc update: %v: %s", err, out)
	}
	want := only(card)
	want.CPUs = nearCPU.String()
	tm.expectView(pod, "main", want)
}
