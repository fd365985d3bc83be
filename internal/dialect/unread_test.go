package dialect_test

import (
	"fmt"
	"strings"
	"testing"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/test/objects"
)

func TestNearMissesAreDenied(t *testing.T) {
	for key, meant := range map[string]string{
		"quotient.dev/vram-requests": "vram-request", "quotient.dev/vram_limit": "vram-limit", "quotient.dev/VRAM-Request": "vram-request",
		"quotient.dev/vram": "vram-request", "quotient.dev/tflop-limit": "tflops-limit", "quotient.dev/gpucount": "gpu-count",
		"quotient.dev/gpu-models": "gpu-model", "quotient.dev/container": "containers", "quotient.dev/placment": "placement",
		"Quotient.dev/numa": "numa", "quotient.io/vram-request": "vram-request", "qoutient.dev/tflops-limit": "tflops-limit",
		"quotient/vram-limit": "vram-limit", "quotient-dev/vram-limit": "vram-limit",
	} {
		_, err := dialect.Parse(objects.Pod("p", annotated(key, "1")), dialect.Options{})
		wantDenial(t, err, key, "did you mean quotient.dev/"+meant, "valid example")
	}
}

func TestKeysThatAreNotRead(t *testing.T) {
	cases{
		"an unknown key of Quotient's": {pod: pod{own("team", "vision")}, warns: words{"quotient.dev/team"}},
		"other people's keys":          {pod: pod{annotated("example.com/vram-request", "1", "queue.example.com/vram-limit", "1", "note", "gpu")}},
		"what a copied pod brings":     {pod: pod{own("claims", "{", "allocation", "{")}},
		"a label in place of the annotation": {
			pod: pod{objects.Labelled("quotient.dev/vram-request", "8Gi")}, denied: words{"label quotient.dev/vram-request", "annotation", "example"},
		},
		"an unknown resource": {pod: pod{limits("quotient.dev/vram-request", "8Gi")}, denied: words{"quotient.dev/vram-request", "example"}},
	}.run(t)
}

func TestWarningsAreBoundedAndPrintable(t *testing.T) {
	p := objects.Pod("p")
	for i := range 100 {
		annotated(fmt.Sprint("hami.io/\x1b[2J", i), "\n"+strings.Repeat("x", 1000))(p)
	}
	got, err := dialect.Parse(p, dialect.Options{})
	if all := strings.Join(got.Warnings, ""); err != nil || all == "" || len(all) > 4096 || strings.ContainsAny(all, "\x1b\n") {
		t.Errorf("got error %v and %d bytes of warnings: %q", err, len(all), all)
	}
}

func TestDisabledDialects(t *testing.T) {
	without := func(names ...dialect.Name) dialect.Options { return dialect.Options{Disabled: names} }
	cases{
		"HAMi": {
			pod: pod{hamiLimits("gpu", "1", "gpumem", "3000"), annotated("nvidia.com/numa-bind", "maybe")}, opts: without(dialect.HAMi),
			want: claims{wholeGPUs(1)}, warns: words{"nvidia.com/gpumem", "numa-bind"},
		},
		"Volcano":      {pod: pod{limits("volcano.sh/vgpu-number", "1")}, opts: without(dialect.Volcano), warns: words{"vgpu-number"}},
		"KAI":          {pod: pod{annotated("gpu-fraction", "half")}, opts: without(dialect.KAI), warns: words{"gpu-fraction"}},
		"TensorFusion": {pod: pod{fusion("workload-profile", "small")}, opts: without(dialect.TensorFusion), warns: words{"workload-profile", "enabled"}},
		"the others stay on": {
			pod: pod{hamiLimits("gpumem", "3000")}, opts: without(dialect.KAI, dialect.Volcano, dialect.TensorFusion), want: claims{hamiMemory(mi(3000))},
		},
	}.run(t)
}

func TestOnlyPeersCanBeSwitchedOff(t *testing.T) {
	for text, want := range map[string]dialect.Name{
		" HAMi ": dialect.HAMi, "tensorfusion": dialect.TensorFusion, "kai": dialect.KAI, "Volcano": dialect.Volcano, "quotient": "", "kubernetes": "", "": "",
	} {
		if got, err := dialect.ParsePeer(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q = %q, %v; want %q", text, got, err, want)
		}
	}
}
