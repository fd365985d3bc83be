package dialect_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func ours(tflops, vram gpu.Size, options ...claimOption) workload.GPURequest {
	return asks(dialect.Quotient, tflops, vram, options...)
}

func TestOwnAmounts(t *testing.T) {
	cases{
		"all four": {
			pod:  pod{own("tflops-request", "500m", "tflops-limit", "40", "vram-request", "8Gi", "vram-limit", "50%")},
			want: claims{ours(gpu.Size{Value: 500}, gi(8), upTo(tflops(40), percent(50)))},
		},
		"a request defaults to its limit": {pod: pod{own("tflops-limit", "40", "vram-limit", "8Gi")}, want: claims{ours(tflops(40), gi(8))}},
		"TFlops follow VRAM":              {pod: pod{own("vram-request", "8Gi")}, want: claims{ours(proportional, gi(8))}},
		"VRAM follows TFlops":             {pod: pod{own("tflops-limit", "40")}, want: claims{ours(tflops(40), proportional)}},
		"a share is followed as a share":  {pod: pod{own("vram-request", "25%")}, want: claims{ours(percent(25), percent(25))}},
		"the request is followed, not the limit": {
			pod: pod{own("vram-request", "25%", "vram-limit", "50%")}, want: claims{ours(percent(25), percent(25), upTo(percent(25), percent(50)))},
		},
		"no amount is the whole card": {pod: pod{own("gpu-count", "2")}, want: claims{ours(whole, whole, count(2))}},
		"0 TFlops are uncapped":       {pod: pod{own("tflops-request", "0", "vram-request", "8Gi")}, want: claims{ours(none, gi(8), uncappedTFlops)}},
		"nothing at all":              {pod: pod{own("tflops-request", "0")}, denied: words{"neither", "vram-request", "example"}},
		"a limit of 0":                {pod: pod{own("tflops-limit", "0", "vram-request", "8Gi")}, denied: words{"tflops-limit", "example"}},
		"a request above its limit": {
			pod: pod{own("vram-request", "8Gi", "vram-limit", "8G")}, denied: words{`vram-request: "8Gi"`, `vram-limit: "8G"`, "example"},
		},
		"a share above its limit": {pod: pod{own("tflops-request", "51%", "tflops-limit", "50%")}, denied: words{"tflops-request", "tflops-limit", "example"}},

		"as resources": {pod: pod{limits("quotient.dev/tflops", "40", "quotient.dev/vram", "8Gi")}, want: claims{ours(tflops(40), gi(8))}},
		"a resource with a count": {
			pod: pod{limits("quotient.dev/vram", "8Gi", nvidiaGPU, "2")}, want: claims{ours(proportional, gi(8), count(2))},
		},
		"a resource without a unit": {pod: pod{limits("quotient.dev/vram", "8192")}, denied: words{"quotient.dev/vram", `"8192"`, `"8Gi"`}},
		"twice with the same value": {
			pod: pod{limits("quotient.dev/vram", "8Gi"), own("vram-request", "8192Mi")}, want: claims{ours(proportional, gi(8))},
		},
		"twice with different values": {
			pod: pod{limits("quotient.dev/vram", "8Gi"), own("vram-request", "4Gi")}, denied: words{`vram: "8Gi"`, `vram-request: "4Gi"`, "example"},
		},
		"two counts": {pod: pod{limits(nvidiaGPU, "1"), own("gpu-count", "2")}, denied: words{nvidiaGPU, "gpu-count", "example"}},
	}.run(t)
}

func TestQuotaDefaults(t *testing.T) {
	both := defaults(`defaultRequests: {tflops: "10", vram: 2Gi}, defaultLimits: {tflops: "20", vram: 4Gi}`)
	cases{
		"give no GPU to a pod that wants none": {opts: both},
		"fill what is absent": {
			pod: pod{own("gpu-count", "1")}, opts: both, want: claims{ours(tflops(10), gi(2), upTo(tflops(20), gi(4)))},
		},
		"come after the pod's limit": {
			pod: pod{own("vram-limit", "1Gi")}, opts: both, want: claims{ours(tflops(10), gi(1), upTo(tflops(20), gi(1)))},
		},
		"never cap below the request": {
			pod: pod{own("vram-request", "8Gi", "tflops-request", "50%")}, opts: both, want: claims{ours(percent(50), gi(8), upTo(atLeast(tflops(20)), gi(8)))},
		},
		"cap a request of 0": {pod: pod{own("tflops-request", "0")}, opts: both, want: claims{ours(none, gi(2), upTo(tflops(20), gi(4)))}},
		"are followed by the other amount": {
			pod: pod{own("gpu-count", "1")}, opts: defaults("defaultRequests: {vram: 2Gi}"), want: claims{ours(proportional, gi(2))},
		},
	}.run(t)
}

func TestVRAMSpellings(t *testing.T) {
	all := cases{}
	for text, bytes := range map[string]int64{"6Gi": 6442450944, "6144Mi": 6442450944, "1.5Gi": 1610612736, "6G": 6000000000, " 1Mi ": 1048576} {
		tc := all[text]
		tc.pod, tc.want = pod{objects.VRAM(text)}, claims{ours(proportional, gpu.Size{Value: bytes})}
		all[text] = tc
	}
	all.run(t)
}

func TestMalformedValuesAreDeniedWithAnExampleThatWorks(t *testing.T) {
	badVRAM := words{"6GB", "6gi", "-2Gi", "NaN", "500m", "", "4096", "1023Ki", "0", "0%", "101%", "17Ti", "1e999999999"}
	badTFlops := words{"fast", "-1", "", "40TF", "101%", "8Gi", "1e999999999"}
	badList := words{"", " , ", "A100;H100", "A100|H100", "\x1b[2J"}
	for key, texts := range map[string]words{
		"vram-request": badVRAM, "vram-limit": badVRAM, "tflops-request": badTFlops, "tflops-limit": badTFlops,
		"gpu-count": {"0", "-1", "1.5", "129", "two", "", "1e999999999", "18446744073709551617"},
		"gpu-model": badList, "gpu-model-exclude": badList, "containers": {"", "mian", "main,other"},
		"numa": {"", "true"}, "rdma": {"", "yes"}, "placement": {"", "binpack"},
	} {
		for _, text := range texts {
			t.Run(key+"="+text, func(t *testing.T) {
				_, err := dialect.Parse(objects.Pod("p", own("gpu-count", "1", key, text)), dialect.Options{})
				wantDenial(t, err, "quotient.dev/"+key+": "+strconv.Quote(text), "a valid example is ")
				if t.Failed() {
					return
				}
				_, rest, _ := strings.Cut(err.Error(), `a valid example is "`)
				example, _, _ := strings.Cut(rest, `"`)
				if _, err := dialect.Parse(objects.Pod("p", own("gpu-count", "1", key, example)), dialect.Options{}); err != nil {
					t.Errorf("the example is denied too: %v", err)
				}
			})
		}
	}
}

func TestLongValuesAreDeniedBriefly(t *testing.T) {
	for _, tc := range []struct{ key, text, want string }{
		{"vram-request", strings.Repeat("1", 100_000), "longer than 32"},
		{"gpu-model", strings.Repeat("T4,", 100_000), "longer than 8192"},
		{"gpu-model", strings.Repeat("T4,", 129), "more than 128"},
		{"gpu-model", strings.Repeat("x", 97), "longer than 96"},
	} {
		_, err := dialect.Parse(objects.Pod("p", own(tc.key, tc.text)), dialect.Options{})
		wantDenial(t, err, tc.key, tc.want)
		if err != nil && len(err.Error()) > 256 {
			t.Errorf("the denial for %s has %d characters", tc.key, len(err.Error()))
		}
	}
}

func TestOwnWishes(t *testing.T) {
	cases{
		"spaces and letter case": {
			pod: pod{own("gpu-count", " 2 ", "gpu-model", " H100 , a100 80GB,", "gpu-model-exclude", "PCIe", "containers", " Main ",
				"numa", " Strict", "rdma", "TRUE ", "placement", "SPREAD")},
			want: claims{ours(whole, whole, count(2), models("a100 80GB", "H100"), notModels("PCIe"), strictNUMA, rdma, spread)},
		},
		"the defaults, spelt out": {pod: pod{own("gpu-count", "1", "numa", "prefer", "rdma", "false", "placement", "pack")}, want: claims{ours(whole, whole)}},
		"a model asks for a GPU":  {pod: pod{own("gpu-model", "T4")}, want: claims{ours(whole, whole, models("T4"))}},
		"placement does not":      {pod: pod{own("placement", "spread")}},
		"one list twice, in another order and case": {
			pod: pod{own("gpu-model", "a10,H100", "gpu-count", "1"), annotated("nvidia.com/use-gputype", "h100,A10,a10")}, want: claims{ours(whole, whole, models("A10", "h100"))},
		},
		"two lists with the same words": {
			pod: pod{own("gpu-model", "A100 PCIe"), annotated("nvidia.com/use-gputype", "A100,PCIe")}, denied: words{"gpu-model", "use-gputype"},
		},
	}.run(t)
}

func TestWhichContainers(t *testing.T) {
	vram := objects.VRAM("8Gi")
	eight := func(options ...claimOption) workload.GPURequest { return ours(proportional, gi(8), options...) }
	cases{
		"the first app container": {pod: pod{vram, objects.InitContainer("i"), objects.Container("b")}, want: claims{eight()}},
		"those that name a GPU resource": {
			pod: pod{vram, objects.InitContainer("i", nvidiaGPU, "1"), objects.Container("b", nvidiaGPU, "2")}, want: claims{eight(in("i")), eight(in("b"), count(2))},
		},
		"only an init container": {pod: pod{vram, own("containers", "i"), objects.InitContainer("i")}, want: claims{eight(in("i"))}},
		"listed ones share a claim": {
			pod: pod{vram, own("containers", "b,main,s"), objects.Sidecar("s"), objects.Container("b"), objects.Container("c")}, want: claims{eight(in("s", "main", "b"))},
		},
		"a listed one with a resource has its own": {
			pod: pod{vram, own("containers", "main,b"), objects.Container("b", nvidiaGPU, "2")}, want: claims{eight(), eight(in("b"), count(2))},
		},
		"an unlisted one keeps its whole GPU": {
			pod: pod{vram, own("containers", "main"), objects.Container("b", nvidiaGPU, "1")}, want: claims{eight(), wholeGPUs(1, in("b"))},
		},
		"the only listed one is switched off": {
			pod:  pod{vram, own("containers", "main"), limits(nvidiaGPU, "0"), objects.Container("b", nvidiaGPU, "1")},
			want: claims{wholeGPUs(1, in("b"))}, warns: words{"asks for no GPU"},
		},
		"one of the listed is switched off": {
			pod:  pod{vram, own("containers", "main,b"), limits(nvidiaGPU, "0"), objects.Container("b", nvidiaGPU, "1")},
			want: claims{eight(in("b"))}, warns: words{"asks for no GPU"},
		},
	}.run(t)
}

func TestAddedAnnotations(t *testing.T) {
	for name, tc := range map[string]struct {
		pod  pod
		want words
	}{
		"a whole GPU": {pod{limits(nvidiaGPU, "2")}, words{
			"gpu-count", "2", "containers", "main", "tflops-request", "100%", "tflops-limit", "100%", "vram-request", "100%", "vram-limit", "100%",
		}},
		"HAMi's memory": {pod{objects.Container("b", "nvidia.com/gpumem", "3000")}, words{
			"gpu-count", "1", "containers", "b", "tflops-request", "0", "tflops-limit", "100%", "vram-request", "3000Mi", "vram-limit", "3000Mi",
		}},
		"what depends on the card is left out": {pod{objects.VRAM("8Gi")}, words{"gpu-count", "1", "containers", "main", "vram-request", "8Gi", "vram-limit", "8Gi"}},
		"a time-sliced card":                   {pod{limits("nvidia.com/gpu.shared", "1")}, words{"gpu-count", "1", "containers", "main"}},
		"two claims":                           {pod{limits(nvidiaGPU, "1"), objects.Container("b", nvidiaGPU, "1")}, nil},
	} {
		got, err := dialect.Parse(objects.Pod("p", tc.pod...), dialect.Options{})
		if diff := cmp.Diff(objects.Pod("p", own(tc.want...)).Annotations, got.Annotations); err != nil || diff != "" {
			t.Errorf("%s: error %v (-want +got):\n%s", name, err, diff)
		}
	}
}
