package dialect_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// The values are few and mostly valid, so that keys often agree and many pods get past the first check.
var (
	someCounts     = words{"1", "2", "0"}
	someTFlops     = words{"10", "0", "100%", "50%", "0%"}
	someVRAM       = words{"4Gi", "100%", "50%", "0"}
	someMiB        = words{"4096", "0", "4Gi"}
	somePercents   = words{"50", "100", "0"}
	someContainers = words{"main", "b", "main,b", "i", "i,main"}

	someResources = map[string]words{
		nvidiaGPU: {"1", "2", "0", "500m"}, "nvidia.com/gpu.shared": someCounts, "nvidia.com/mig-1g.4gb": someCounts,
		"quotient.dev/tflops": {"10", "0"}, "quotient.dev/vram": {"4Gi", "1"},
		"nvidia.com/gpumem": someMiB, "nvidia.com/gpumem-percentage": somePercents, "nvidia.com/gpucores": somePercents, "nvidia.com/priority": {"0"},
		"volcano.sh/vgpu-number": someCounts, "volcano.sh/vgpu-memory": someMiB, "volcano.sh/vgpu-memory-percentage": somePercents,
		"volcano.sh/vgpu-cores": somePercents, "volcano.sh/gpu-number": someCounts, "volcano.sh/gpu-memory": someMiB,
	}
	someAnnotations = map[string]words{
		"quotient.dev/tflops-request": someTFlops, "quotient.dev/tflops-limit": someTFlops,
		"quotient.dev/vram-request": someVRAM, "quotient.dev/vram-limit": someVRAM,
		"quotient.dev/gpu-count": someCounts, "quotient.dev/containers": someContainers, "quotient.dev/gpu-model": {"T4"}, "quotient.dev/numa": {"strict"},
		"nvidia.com/use-gputype": {"t4", ""}, "nvidia.com/vgpu-mode": {"mps", "mig"},
		"gpu-fraction": {"0.5"}, "gpu-memory": someMiB, "gpu-fraction-num-devices": someCounts, "gpu-fraction-container-name": someContainers,
	}
	someFusionAnnotations = map[string]words{
		"tflops-request": {"10", "0"}, "tflops-limit": {"10", "0"}, "vram-request": {"4Gi", "0"}, "vram-limit": {"4Gi", "0"},
		"compute-percent-request": somePercents, "compute-percent-limit": somePercents, "gpu-count": someCounts, "gpu-indices": {"0", "0,1"},
		"inject-container": someContainers, "container-gpu-count": {`{"main":1,"b":1}`, `{"main":0,"b":2}`}, "isolation": {"shared", "soft"},
	}
	someDefaults = words{
		"", `defaultRequests: {tflops: "5"}`, `defaultRequests: {tflops: "0", vram: 1Gi}`, `defaultLimits: {tflops: "20", vram: 2Gi}`,
		`defaultRequests: {vram: "0"}, defaultLimits: {tflops: "0", vram: "0"}`,
	}
)

func drawPairs(t *rapid.T, from map[string]words, most int, junk bool) []string {
	var pairs []string
	for _, key := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(from))), 0, most).Draw(t, "keys") {
		values := rapid.SampledFrom(from[key])
		if junk {
			values = rapid.OneOf(values, rapid.String())
		}
		pairs = append(pairs, key, values.Draw(t, key))
	}
	return pairs
}

func drawPod(t *rapid.T) *corev1.Pod {
	oneIn := func(n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }
	resources := func(name string) []string {
		if !oneIn(2, name+" has resources") {
			return nil
		}
		pairs := drawPairs(t, someResources, 2, false)
		if oneIn(2, "has a count") {
			pairs = append(pairs, nvidiaGPU, rapid.SampledFrom(someCounts).Draw(t, nvidiaGPU))
		}
		return pairs
	}
	junk := oneIn(8, "junk")
	p := objects.Pod("p", limits(resources("main")...), objects.Container("b", resources("b")...), annotated(drawPairs(t, someAnnotations, 3, junk)...))
	if oneIn(3, "init container") {
		objects.InitContainer("i", resources("i")...)(p)
	}
	if oneIn(4, "TensorFusion") {
		fusion(drawPairs(t, someFusionAnnotations, 4, junk)...)(p)
	}
	if oneIn(50, "no app container") { // Mutation sees a pod before the API server validates it.
		p.Spec.Containers = nil
	}
	return p
}

func checkAnyPod(t *rapid.T) {
	p := drawPod(t)
	opts := defaults(rapid.SampledFrom(someDefaults).Draw(t, "defaults"))
	opts.Disabled = rapid.SliceOfN(rapid.SampledFrom(dialect.Peers()), 0, 1).Draw(t, "disabled")
	before := p.DeepCopy()

	got, denial := dialect.Parse(p, opts)
	existing, problem := dialect.Existing(p, opts, false)
	if diff := cmp.Diff(before, p); diff != "" {
		t.Fatalf("reading changed the pod:\n%s", diff)
	}
	if len(p.Spec.Containers) == 0 {
		return
	}
	if denial == nil {
		checkAccepted(t, p, opts, got)
	}
	forPeer, isPeerShare, _ := dialect.ParsePeerShare(p, opts)
	if diff := cmp.Diff(forPeer.GPURequests, existing); isPeerShare && diff != "" {
		t.Errorf("a peer's share (-new +existing):\n%s", diff)
	}
	if problem != nil && (denial == nil && !isPeerShare || len(existing) == 0) {
		t.Errorf("Existing gives %d claims and error %v, and Parse error %v", len(existing), problem, denial)
	}
	if len(existing) > 0 && !dialect.MayAsk(p) {
		t.Errorf("MayAsk is false for a pod that is charged")
	}
	for _, req := range existing {
		if req.Count < 1 || req.On(objects.Card).Requests == (gpu.Amounts{}) {
			t.Errorf("the claim %+v is free", req)
		}
	}
	for _, container := range workload.Containers(&p.Spec) {
		for name, q := range container.Resources.Limits {
			if workload.IsDeviceResource(string(name)) && !q.IsZero() && !slices.ContainsFunc(existing, func(req workload.GPURequest) bool {
				return slices.Contains(req.Containers, container.Name) && int64(req.Count) >= q.Value()
			}) {
				t.Errorf("no claim covers %s of container %s: %+v", name, container.Name, existing)
			}
		}
	}
}

func TestAnyMixOfKeys(t *testing.T) { rapid.Check(t, checkAnyPod) }

// FuzzParse puts any text under each annotation in turn.
func FuzzParse(f *testing.F) {
	keys := []string{"tensor-fusion.ai/vendor", "tensor-fusion.ai/is-local-gpu"}
	for _, k := range dialect.AllKeys() {
		keys = slices.Concat(keys, k.Asking, k.Modifying)
	}
	for _, text := range (words{"8Gi", "25%", "0.5", "2", "main, b", "true", "spread", `{"b":2}`, "1e999999999", ""}) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range keys {
			p := objects.Pod("p", objects.Container("b"), own("gpu-model-exclude", "T4"))
			if strings.HasPrefix(key, "tensor-fusion.ai/") {
				fusion("vram-request", "1Gi")(p)
			}
			annotated(key, text)(p)
			if got, err := dialect.Parse(p, dialect.Options{}); err == nil {
				checkAccepted(t, p, dialect.Options{}, got)
			}
			if existing, _ := dialect.Existing(p, dialect.Options{}, false); len(existing) == 0 {
				t.Errorf("with %s: %q the pod is free", key, text)
			}
		}
	})
}
