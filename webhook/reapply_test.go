package webhook

import (
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func hookedWithoutGrace(pod *corev1.Pod) {
	pod.Spec.TerminationGracePeriodSeconds, pod.Spec.Containers[0].Lifecycle = new(int64(0)), &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{}}
}

func TestACountOnlyPodThatCanHoldUpItsKubeletGetsAGracePeriod(t *testing.T) {
	c := newCluster(t)
	c.quota = objects.VRAMQuota("team", "1Ti")
	unhooked := func(pod *corev1.Pod) { pod.Spec.Containers[0].Lifecycle = nil }
	for name, tc := range map[string]struct {
		pod  objects.PodOption
		want int64
	}{
		"count-only": {all(oneGPU, hookedWithoutGrace), 1}, "without a hook": {all(oneGPU, hookedWithoutGrace, unhooked), 0},
		"managed, whose agent stops it": {all(objects.VRAM("1Gi"), hookedWithoutGrace), 0},
	} {
		if got, _ := c.admitted(tc.pod); *got.Spec.TerminationGracePeriodSeconds != tc.want {
			t.Errorf("%s: the grace period is %d, want %d", name, *got.Spec.TerminationGracePeriodSeconds, tc.want)
		}
	}
}

func TestAManifestAppliedAgainChangesNothing(t *testing.T) {
	linux := requiring(corev1.NodeSelectorTerm{MatchExpressions: in(corev1.LabelOSStable, "linux")})
	for name, written := range map[string]objects.PodOption{
		"its own NRI plugins":            all(objects.VRAM("4Gi"), objects.Annotated(requiredPlugins, "[audit]", requiredPlugins+"/container.main", "- net")),
		"a node name":                    all(objects.VRAM("4Gi"), objects.OnNode("n1"), linux),
		"an affinity that was narrowed":  all(oneGPU, linux),
		"a grace period that was raised": all(oneGPU, hookedWithoutGrace),
		"a variable that was removed":    all(oneGPU, withEnv(corev1.EnvVar{Name: void.Name, Value: "all"})),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.quota = objects.VRAMQuota("team", "20Gi")
			stored, _ := c.admitted(written)
			applied := podWith(written)
			annotations := maps.Clone(stored.Annotations)
			maps.Copy(annotations, applied.Annotations)
			applied.Annotations = annotations

			got, response := c.patch(c.reapplyPod, c.update(stored, applied))
			wantAllowed(t, response)
			if diff := cmp.Diff(stored, got); diff != "" {
				t.Errorf("(-stored +applied):\n%s", diff)
			}
		})
	}
}

func TestAnAffinityThatWasEditedIsLeftForTheAPIServerToRefuse(t *testing.T) {
	c := newCluster(t)
	c.quota = objects.VRAMQuota("team", "1Ti")
	stored, _ := c.admitted(oneGPU, requiring(corev1.NodeSelectorTerm{MatchExpressions: in("zone", "a")}))
	edited := stored.DeepCopy()
	requiring(corev1.NodeSelectorTerm{MatchExpressions: in("zone", "b")})(edited)
	if _, response := c.patch(c.reapplyPod, c.update(stored, edited)); len(response.Patches) > 0 {
		t.Errorf("the edit was undone with %v", response.Patches)
	}
}

func TestACopyOfAResizedPodHasItsNewSize(t *testing.T) {
	for name, asks := range map[string]objects.PodOption{
		"HAMi": hamiShare, "Volcano": objects.Limits("volcano.sh/vgpu-memory", "3000"), "KAI": objects.Annotated("gpu-memory", "3000"),
		"TensorFusion": fusion("vram-request", "3000Mi"), "Quotient's resource": objects.Limits("quotient.dev/vram", "3000Mi"),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			stored, _ := c.admitted(asks)
			smaller := stored.DeepCopy()
			objects.VRAM("2Gi")(smaller)
			c.denied(smaller, "disagrees") // It has not been resized.
			resized, response := c.patch(c.mutateUpdate, c.update(stored, smaller))
			wantAllowed(t, response)

			other := newCluster(t)
			other.options.ManagePeerShares = false
			copied, response := other.create(resized)
			wantAllowed(t, response)
			other.wantVRAM("2Gi")
			wantNoPatch(other, copied)
		})
	}
}

func TestANodeNameThatDoesNotExistYetBecomesAnAffinityUnderAQuota(t *testing.T) {
	c := newCluster(t)
	if got, _ := c.admitted(oneGPU, objects.OnNode("later")); got.Spec.NodeName != "later" {
		t.Errorf("without a quota nodeName became %q", got.Spec.NodeName)
	}
	c.quota = objects.VRAMQuota("team", "1Ti")
	got, warnings := c.admitted(oneGPU, objects.OnNode("later"))
	wantWarning(t, warnings, "no such node exists yet")
	for model, want := range map[string]string{"T4": "later", "B200": ""} {
		c.nodes = []corev1.Node{*objects.DevicePluginNode("later", 1, objects.Model(model)), *objects.DevicePluginNode("other", 1, t4)}
		if got.Spec.NodeName != "" || c.reachable(got) != want {
			t.Errorf("with a %s the pod on %q reaches %q, want %q", model, got.Spec.NodeName, c.reachable(got), want)
		}
	}
}

func TestAPodWithTooManyOrTooLargeAnnotationsIsDenied(t *testing.T) {
	many := func(n int) objects.PodOption {
		return func(pod *corev1.Pod) {
			for i := len(pod.Annotations); i < n; i++ {
				pod.Annotations["k"+strconv.Itoa(i)] = ""
			}
		}
	}
	c, share := newCluster(t), objects.VRAM("1Gi")
	c.admitted(share, many(1000))
	c.denied(podWith(share, many(1001)), "1001 annotations", "at most 1000")

	c.admitted(share, objects.Annotated("note", strings.Repeat("x", 240<<10)))
	c.denied(podWith(share, objects.Annotated("note", strings.Repeat("x", 255<<10))), "may have at most", "256 KiB")
	c.denied(podWith(share, objects.Annotated(v1alpha1.AnnotationGPUCount, "128", "note", strings.Repeat("x", 240<<10))), "may have at most")
}
