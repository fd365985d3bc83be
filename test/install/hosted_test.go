//go:build node && linux

package install

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// addCloudNode registers a Node with one GPU and these labels. It has no kubelet, so its pods are bound and never start.
func addCloudNode(t *testing.T, tm *team, labels map[string]string, taints ...corev1.Taint) *corev1.Node {
	t.Helper()
	simulated := objects.DevicePluginNode(tm.name, 1, objects.Card)
	simulated.Labels, simulated.Spec.Taints = labels, taints
	must(t, admin.Create(tm.ctx, simulated))
	t.Cleanup(func() { must(t, admin.Delete(tm.ctx, simulated)) })
	return simulated
}

func TestEachCloudsOwnSampleIsChargedItsTrueCard(t *testing.T) {
	installed(t)
	const instanceType = corev1.LabelInstanceTypeStable
	for cloud, c := range map[string]struct {
		labels       map[string]string
		taints       []corev1.Taint
		tflops, vram string
	}{
		"gke": {
			labels: map[string]string{instanceType: "n1-standard-4", "cloud.google.com/gke-nodepool": "gpus", "cloud.google.com/gke-accelerator": "nvidia-tesla-t4", "cloud.google.com/machine-family": "n1"},
			tflops: "65", vram: "15Gi",
		},
		"eks": {
			labels: map[string]string{instanceType: "g6.xlarge", "eks.amazonaws.com/compute-type": "auto", "eks.amazonaws.com/instance-family": "g6", "eks.amazonaws.com/instance-gpu-name": "l4"},
			taints: []corev1.Taint{{Key: workload.ResourceGPU, Effect: corev1.TaintEffectNoSchedule}}, tflops: "121", vram: "23034Mi",
		},
		"aks": {
			labels: map[string]string{instanceType: "Standard_NC4as_T4_v3", "kubernetes.azure.com/accelerator": "nvidia"},
			taints: []corev1.Taint{{Key: "sku", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}}, tflops: "65", vram: "15Gi",
		},
	} {
		t.Run(cloud, func(t *testing.T) {
			tm := newTeam(t)
			simulated := addCloudNode(t, tm, c.labels, c.taints...)
			tm.addQuota(c.vram)
			sample, err := os.ReadFile(filepath.Join(checkout, "config", "samples", "clouds", cloud+".yaml"))
			must(t, err)
			manifest := tempFile(t, strings.ReplaceAll(string(sample), "team-a", tm.name))
			kubectl(t, "apply", "-f", manifest)
			t.Cleanup(func() { kubectl(t, "delete", "-f", manifest, "--force") })

			eventually(t, func() error {
				return same("the pod's node", simulated.Name, kubectl(t, "get", "pods", "-n", tm.name, "-o", "jsonpath={.items[*].spec.nodeName}"))
			})
			tm.awaitCharged(c.vram)
			status := tm.quota().Status
			must(t, same("the TFlops charged, and the pods priced by a guess", c.tflops+" 0", fmt.Sprint(&status.Used.Requests.TFlops, " ", status.GuessedPods)))
		})
	}
}

func TestAPeersShareIsLeftToIt(t *testing.T) {
	installed(t)
	tm := newTeam(t)
	tm.addQuota("4Gi")
	pod := sleeper("hami", objects.Limits(workload.ResourceGPU, "1", "nvidia.com/gpumem", "3000"), objects.Scheduler("hami-scheduler"))
	must(t, tm.Create(tm.ctx, pod))
	must(t, same("its scheduler", "hami-scheduler", pod.Spec.SchedulerName))
	tm.awaitCharged("3000Mi")
}
