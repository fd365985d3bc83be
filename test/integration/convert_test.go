package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

// applyConverted applies what becomes of a manifest, and waits for the quota q.
func (tm *team) applyConverted(manifest string, args ...string) {
	tm.t.Helper()
	tm.convertAndApply(manifest, args...)
	tm.awaitCondition("q", v1alpha1.ConditionReady, metav1.ConditionTrue)
}

// convertAndApply pipes a manifest through `convert`, which is given no cluster, into the real kubectl. It returns what was applied.
func (tm *team) convertAndApply(manifest string, args ...string) string {
	tm.t.Helper()
	var errOut strings.Builder
	cmd := exec.CommandContext(tm.ctx, filepath.Join(binDir, "kubectl-quotient"), append([]string{"convert", "-f", "-"}, args...)...)
	cmd.Stdin, cmd.Stderr, cmd.Env = strings.NewReader(manifest), &errOut, []string{"HOME=" + tm.t.TempDir()}
	converted, err := cmd.Output()
	if err != nil {
		tm.t.Fatalf("convert: %v\n%s", err, &errOut)
	}
	if out, err := tm.kubectl(string(converted), "apply", "-f", "-"); err != nil || strings.Contains(out, "Warning") {
		tm.t.Fatalf("apply: %v\n%s\n%s", err, out, converted)
	}
	return string(converted)
}

// moveResourceQuota converts a ResourceQuota as the API server gives it back, and deletes it.
func (tm *team) moveResourceQuota(hard string, args ...string) {
	tm.t.Helper()
	run := func(stdin string, args ...string) string {
		out, err := tm.kubectl(stdin, args...)
		if err != nil {
			tm.t.Fatalf("%v: %v\n%s", args, err, out)
		}
		return out
	}
	run("apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: q}\nspec: {hard: {"+hard+"}}", "apply", "-f", "-")
	tm.applyConverted(run("", "get", "resourcequota", "-o", "yaml", "--show-managed-fields"), args...)
	run("", "delete", "resourcequota", "q")
}

func TestAConvertedCountAdmitsThatManyCards(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	tm.addManagedNode("n1", 4, objects.Model("NVIDIA H100 80GB HBM3=989/81559Mi"))
	tm.moveResourceQuota("requests.nvidia.com/gpu: 3, pods: 50", "--model", "H100")
	tm.admit("two", objects.Limits("nvidia.com/gpu", "2"))
	tm.admit("one", objects.Limits("nvidia.com/gpu", "1"))
	tm.deny(tm.pod("fourth", objects.Limits("nvidia.com/gpu", "1")), "total.max.gpus.H100")
}

func TestAConvertedHAMiQuotaChargesAmountTimesCount(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	tm.addManagedNode("n1", 2, objects.Card)
	tm.moveResourceQuota("limits.nvidia.com/gpumem: 9000, limits.nvidia.com/gpucores: 150", "--model", "TestGPU=100/24Gi", "-o", "json")
	share := func(count, memory, cores string) objects.PodOption {
		return objects.Limits("nvidia.com/gpu", count, "nvidia.com/gpumem", memory, "nvidia.com/gpucores", cores)
	}
	tm.admit("first", share("2", "3000", "60"))
	tm.deny(tm.pod("memory", share("1", "3001", "30")), "total.max.vram.request")
	tm.deny(tm.pod("cores", share("1", "3000", "31")), "total.max.tflops.request")
	tm.admit("rest", share("1", "3000", "30"))
}

func TestAConvertedMIGQuotaAdmitsThatManyInstances(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	tm.moveResourceQuota("requests.nvidia.com/mig-1g.10gb: 3", "--model", "A100")
	instances := func(n string) []objects.PodOption {
		return []objects.PodOption{objects.Limits("nvidia.com/mig-1g.10gb", n), objects.Annotated(v1alpha1.AnnotationGPUModel, "A100")}
	}
	tm.admit("three", instances("3")...)
	tm.deny(tm.pod("fourth", instances("1")...), "exceeded quota: q")
}

func TestAConvertedTensorFusionQuotaReadsZeroAsTensorFusionDid(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.applyConverted(`
apiVersion: tensor-fusion.ai/v1
kind: GPUResourceQuota
metadata: {name: q}
spec:
  total: {requests: {tflops: 62.5, vram: 12Gi, compute: "0"}, maxWorkers: 32768}
  single:
    maxRequests: {tflops: "0", vram: 8Gi}
    maxLimits: {tflops: "0", vram: "0"}
    defaultRequests: {tflops: "0", vram: 16Gi}
    defaultLimits: {tflops: "0", vram: "0"}
`)
	worker := func(tflops, vram int) []objects.PodOption {
		return []objects.PodOption{objects.Labelled("tensor-fusion.ai/enabled", "true"),
			objects.Annotated("tensor-fusion.ai/tflops-request", fmt.Sprint(tflops), "tensor-fusion.ai/vram-request", fmt.Sprint(vram, "Gi"))}
	}
	tm.deny(tm.pod("large", worker(1, 9)...), "single.max.vram.request")
	tm.admit("first", worker(60, 8)...)
	tm.deny(tm.pod("compute", worker(3, 4)...), "total.max.tflops.request")
	tm.admit("rest", worker(2, 4)...)
}

func TestConvertedQueuesAreAppliedAsTeams(t *testing.T) {
	kai, kueue := newBareTeam(t), newBareTeam(t)
	kai.addManagedNode("n1", 8, objects.Card)
	converted := kai.convertAndApply(strings.NewReplacer("KAI", kai.name, "KUEUE", kueue.name).Replace(`
---
{apiVersion: scheduling.run.ai/v2, kind: Queue, metadata: {name: KAI}, spec: {parentQueue: KAI-top, resources: {gpu: {quota: 1.5, limit: -1, overQuotaWeight: 2}}}}
---
{apiVersion: scheduling.run.ai/v2, kind: Queue, metadata: {name: KAI-top}, spec: {resources: {gpu: {quota: 1, limit: 4}}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: KUEUE}
spec:
  cohortName: KUEUE
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: KUEUE}}
  resourceGroups: [{flavors: [{name: f, resources: [{name: nvidia.com/gpu, nominalQuota: 2, borrowingLimit: 1}]}]}]
`), "--flavor", "f=TestGPU")
	defer func() {
		if out, err := kai.kubectl(converted, "delete", "-f", "-"); err != nil {
			t.Errorf("delete: %v\n%s", err, out)
		}
	}()
	for tm, limit := range map[*team]string{kai: kai.name + "-top", kueue: kueue.name + "-2"} {
		eventually(t, func() error {
			pod := tm.pod("large", objects.Limits("nvidia.com/gpu", "5"), objects.Annotated(v1alpha1.AnnotationBorrow, "true"))
			pod.Spec.NodeSelector[labelTeam] = kai.name
			return forbidden(tm.Create(tm.ctx, pod, client.DryRunAll), "max of team "+limit)
		})
	}
}
