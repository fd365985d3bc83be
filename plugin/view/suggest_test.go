package view

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

func TestASuggestionLeavesAQuarterAboveThePeak(t *testing.T) {
	for _, test := range []struct{ tflops, vram, want string }{
		{"", "4Gi", " 5Gi"}, {"", "4100Mi", " 5376Mi"}, {"", "8Gi", " 10Gi"}, {"", "8193Mi", "none"}, {"0", "0", "1 1Gi"}, {"10", "12Gi", "13 "}, {"21", "", "none"},
	} {
		var peak v1alpha1.PeakUse
		if test.tflops != "" {
			peak.TFlops = new(resource.MustParse(test.tflops))
		}
		if test.vram != "" {
			peak.VRAM = new(resource.MustParse(test.vram))
		}
		got := "none"
		if s := suggest(gpu.Amounts{40 * gpu.TFlop, 16 * gpu.GiB}, &peak); s != nil {
			got = s.TFlops + " " + s.VRAM
		}
		if got != test.want {
			t.Errorf("a peak of %q TFlops and %q: got %q, want %q", test.tflops, test.vram, got, test.want)
		}
	}
}
