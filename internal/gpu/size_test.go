package gpu_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
)

func ppm(n int64) gpu.Size { return gpu.Size{Kind: gpu.Share, Value: n} }

func TestParseSize(t *testing.T) {
	for text, want := range map[string]gpu.Size{
		"8Gi": {Value: 8 * gpu.GiB}, "25%": ppm(250_000), " 25 % ": ppm(250_000), "12.5%": ppm(125_000), "0%": ppm(0),
		"100%": gpu.Whole, "100.0%": gpu.Whole, "66.66666%": ppm(666_666),
	} {
		if got, err := gpu.VRAM.ParseSize(text); err != nil || got != want {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{
		"%", "25%%", "%25", "-1%", "101%", "100.0000001%", "500m%", "1k%", "NaN%", "1.2.3%", "1e99%", "1e999999999%", "1e-999999999%",
		"proportional", "3 slices", "8Gi or the request",
	} {
		if got, err := gpu.VRAM.ParseSize(text); err == nil {
			t.Errorf("%q = %v, want an error", text, got)
		}
	}
}

func TestParseShareOfOne(t *testing.T) {
	for text, want := range map[string]gpu.Size{"0.5": ppm(500_000), "5e-2": ppm(50_000), "0.3333339": ppm(333_333), "1": gpu.Whole} {
		if got, err := gpu.ParseShare(text, 1); err != nil || got != want {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	if got, err := gpu.ParseShare("1.01", 1); err == nil {
		t.Errorf("1.01 = %v, want an error", got)
	}
}

func TestSizesOnACard(t *testing.T) {
	var (
		card         = gpu.Model{Name: "Card", Capacity: gpu.Amounts{100_000, 24 * gpu.GiB}}
		a30          = gpu.Model{Name: "NVIDIA A30", Capacity: gpu.Amounts{165_000, 24 * gpu.GiB}}
		proportional = gpu.Size{Kind: gpu.Proportional}
		sixGi        = gpu.Size{Value: 6 * gpu.GiB}
	)
	for name, tc := range map[string]struct {
		sizes gpu.Sizes
		model gpu.Model
		want  gpu.Amounts
	}{
		"quantities ignore the card":  {gpu.Sizes{{Value: 500_000}, sixGi}, card, gpu.Amounts{500_000, 6 * gpu.GiB}},
		"whole":                       {gpu.Sizes{gpu.Whole, gpu.Whole}, card, card.Capacity},
		"shares round down":           {gpu.Sizes{ppm(666_666), ppm(1)}, card, gpu.Amounts{66_666, 25_769}},
		"TFlops follow VRAM":          {gpu.Sizes{proportional, sixGi}, card, gpu.Amounts{25_000, 6 * gpu.GiB}},
		"VRAM follows TFlops":         {gpu.Sizes{{Value: 25_000}, proportional}, card, gpu.Amounts{25_000, 6 * gpu.GiB}},
		"following a share":           {gpu.Sizes{proportional, ppm(500_000)}, card, gpu.Amounts{50_000, 12 * gpu.GiB}},
		"following rounds down":       {gpu.Sizes{proportional, {Value: 16 * gpu.GiB}}, card, gpu.Amounts{66_666, 16 * gpu.GiB}},
		"following stops at the card": {gpu.Sizes{proportional, {Value: 48 * gpu.GiB}}, card, gpu.Amounts{100_000, 48 * gpu.GiB}},
		"following on no card":        {gpu.Sizes{proportional, sixGi}, gpu.Model{}, gpu.Amounts{0, 6 * gpu.GiB}},
		"MIG is sevenths":             {gpu.Sizes{{Kind: gpu.Slices, Value: 3}, sixGi}, card, gpu.Amounts{42_857, 6 * gpu.GiB}},
		"MIG is quarters of an A30":   {gpu.Sizes{{Kind: gpu.Slices, Value: 1}, sixGi}, a30, gpu.Amounts{41_250, 6 * gpu.GiB}},
		"MIG stops at the card":       {gpu.Sizes{{Kind: gpu.Slices, Value: 7}, sixGi}, a30, gpu.Amounts{165_000, 6 * gpu.GiB}},
	} {
		if got := tc.sizes.On(tc.model, tc.sizes); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestSharesThatAddUpToTheCardFitIt(t *testing.T) {
	const onePercent int64 = 1e12 // Finer than a share is stored, so that parsing has to round too.
	rapid.Check(t, func(t *rapid.T) {
		m := rapid.SampledFrom(gpu.Catalogue()).Draw(t, "model")
		var byPercent, byVRAM gpu.Amounts
		percentLeft, vramLeft := 100*onePercent, m.Capacity[gpu.VRAM]
		for n := rapid.IntRange(1, 12).Draw(t, "tenants"); n > 0; n-- {
			percent, vram := percentLeft, vramLeft
			if n > 1 {
				percent, vram = rapid.Int64Range(0, percentLeft).Draw(t, "percent"), rapid.Int64Range(0, vramLeft).Draw(t, "vram")
			}
			percentLeft, vramLeft = percentLeft-percent, vramLeft-vram
			share, err := gpu.VRAM.ParseSize(fmt.Sprintf("%d.%012d%%", percent/onePercent, percent%onePercent))
			if err != nil {
				t.Fatal(err)
			}
			shares, following := gpu.Sizes{share, share}, gpu.Sizes{{Kind: gpu.Proportional}, {Value: vram}}
			byPercent, byVRAM = byPercent.Add(shares.On(m, shares)), byVRAM.Add(following.On(m, following))
		}
		if !m.Capacity.Covers(byPercent) || !m.Capacity.Covers(byVRAM) {
			t.Fatalf("percentages take %v and amounts of VRAM take %v of %v", byPercent, byVRAM, m.Capacity)
		}
	})
}

func TestStoredSizesRefuseDamage(t *testing.T) {
	for _, text := range []string{
		`null`, `[]`, `{"tflops":"1"}`, `{"tflops":1,"vram":"1Gi"}`, `{"tflops":"0 slices","vram":"1Gi"}`, `{"tflops":"8 slices","vram":"1Gi"}`,
		`{"tflops":"25% or the request","vram":"1Gi"}`, `{"tflops":"1","vram":"-1Gi"}`, `{"tflops":"1e999999999","vram":"1Gi"}`,
	} {
		var sizes gpu.Sizes
		if err := json.Unmarshal([]byte(text), &sizes); err == nil {
			t.Errorf("%s reads as %v, want an error", text, sizes)
		}
	}
}
