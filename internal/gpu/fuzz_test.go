package gpu_test

import (
	"math/big"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/internal/gpu"
)

var seeds = []string{
	"40", "500m", "1.5Gi", "6G", "16Ti", "1n", "+.5e1", " 8Gi ", "0", "6GB", "-2Gi", "1e999999999", "8Ei", "18446744073709551617",
	"25%", "33.333333333333%", "100%", "1e-2 %",
}

// FuzzParse holds the parser to Kubernetes' own, with exact arithmetic.
func FuzzParse(f *testing.F) {
	for _, text := range seeds {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for d, unit := range map[gpu.Dimension]int64{gpu.TFlops: 1000, gpu.VRAM: 1} {
			v, err := d.Parse(text)
			if err != nil {
				continue
			}
			q, err := resource.ParseQuantity(strings.TrimSpace(text))
			if err != nil {
				t.Fatalf("%s %q is accepted, but Kubernetes says: %v", d, text, err)
			}
			exact, ok := new(big.Rat).SetString(q.AsDec().String())
			if !ok || v < 0 || v > gpu.MaxPerGPU[d] || exact.Cmp(big.NewRat(v, unit)) > 0 || exact.Cmp(big.NewRat(v-1, unit)) <= 0 {
				t.Fatalf("%s %q = %d, which is not %v rounded up", d, text, v, exact)
			}
			if again, err := d.Parse(d.Format(v)); err != nil || again != v {
				t.Fatalf("%s %d is written %q, which reads as %d, %v", d, v, d.Format(v), again, err)
			}
		}
	})
}

func FuzzParseSize(f *testing.F) {
	for _, text := range seeds {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, d := range gpu.Dimensions {
			s, err := d.ParseSize(text)
			if err != nil {
				continue
			}
			isShare := strings.Contains(text, "%")
			if s.Value < 0 || isShare != (s.Kind == gpu.Share) || isShare && s.Value > gpu.WholeShare {
				t.Fatalf("%s %q = %v", d, text, s)
			}
			if again, err := d.ParseSize(d.FormatSize(s)); err != nil || again != s {
				t.Fatalf("%s %v is written %q, which reads as %v, %v", d, s, d.FormatSize(s), again, err)
			}
		}
	})
}
