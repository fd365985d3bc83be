package gpu_test

import (
	"math"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/internal/gpu"
)

func TestParseAccepts(t *testing.T) {
	for d, cases := range map[gpu.Dimension]map[string]int64{
		gpu.TFlops: {
			"40": 40_000, "500m": 500, "0.5": 500, ".5": 500, "+2": 2000, "0": 0, "1k": 1e6, "1e2": 100_000, " 40\n": 40_000,
			"0.0001": 1, "1M": 1e9,
		},
		gpu.VRAM: {"6Gi": 6442450944, "6144Mi": 6442450944, "1.5Gi": 1610612736, "6G": 6e9, "4096": 4096, "16Ti": 1 << 44},
	} {
		for text, want := range cases {
			if got, err := d.Parse(text); err != nil || got != want {
				t.Errorf("%s %q = %d, %v; want %d", d, text, got, err, want)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for reason, texts := range map[string][]string{
		"is empty":    {"", "  "},
		"is negative": {"-2Gi", "-1"},
		"is not a quantity": {
			"6GB", "6gi", "6 Gi", "NaN", "Inf", "Gi", ".", "1,5", "1_000", "0x10", "25%", "６", "1e", "1e999999999", "1e-999999999", "1E100",
		},
		"is longer than": {strings.Repeat("1", 33), strings.Repeat("0", 1<<20)},
		"is above":       {"17Ti", "8Ei", "100Ei", "1e99", "9223372036854775807", "18446744073709551617", strings.Repeat("9", 32)},
	} {
		for _, text := range texts {
			for _, d := range gpu.Dimensions {
				if got, err := d.Parse(text); err == nil || !strings.Contains(err.Error(), reason) {
					t.Errorf("%s %.40q = %d, %v; want an error that it %s", d, text, got, err, reason)
				}
			}
		}
	}
}

func TestValueStaysInRange(t *testing.T) {
	for text, want := range map[string]gpu.Amounts{
		"-1":                   {0, 0},
		"1n":                   {1, 1},
		"1500m":                {1500, 2},
		"9223372036854775":     {9223372036854775000, 9223372036854775},
		"9223372036854776":     {gpu.Overflow, 9223372036854776},
		"9223372036854775806":  {gpu.Overflow, gpu.Overflow - 1},
		"9223372036854775808":  {gpu.Overflow, gpu.Overflow},
		"18446744073709551617": {gpu.Overflow, gpu.Overflow},
		"8Ei":                  {gpu.Overflow, gpu.Overflow},
		// An API object can hold this, and an exact comparison would build a number of a billion digits.
		"1e999999999": {gpu.Overflow, gpu.Overflow},
	} {
		q := resource.MustParse(text)
		if got := (gpu.Amounts{gpu.TFlops.Value(q), gpu.VRAM.Value(q)}); got != want {
			t.Errorf("%s = %v, want %v", text, got, want)
		}
	}
}

func TestAmountsAsText(t *testing.T) {
	for _, tc := range []struct {
		d                            gpu.Dimension
		v                            int64
		format, describe, abbreviate string
	}{
		{gpu.TFlops, 0, "0", "0", "0"},
		{gpu.TFlops, 5, "0.005", "0.005", "0.005"},
		{gpu.TFlops, 100_000, "100", "100", "100"},
		{gpu.TFlops, 247_259, "247.259", "247.259", "247.25"},
		{gpu.VRAM, 0, "0", "0", "0"},
		{gpu.VRAM, 512 * gpu.MiB, "512Mi", "512Mi", "512Mi"},
		{gpu.VRAM, 3000 * gpu.MiB, "3000Mi", "3000Mi", "2.92Gi"},
		{gpu.VRAM, 8 * gpu.GiB, "8Gi", "8Gi", "8Gi"},
		{gpu.VRAM, 6e9, "6G", "6G", "5.58Gi"},
		{gpu.VRAM, 81079 * gpu.MiB / 4, "20756224Ki", "19.79Gi", "19.79Gi"},
	} {
		got := [...]string{tc.d.Format(tc.v), tc.d.Describe(tc.v), tc.d.Abbreviate(tc.v)}
		if want := [...]string{tc.format, tc.describe, tc.abbreviate}; got != want {
			t.Errorf("%s %d: got %q, want %q", tc.d, tc.v, got, want)
		}
	}
}

func TestUsageInAPIObjects(t *testing.T) {
	u := gpu.Usage{Requests: gpu.Amounts{40_500, 8 * gpu.GiB}, Limits: gpu.Amounts{gpu.Overflow, gpu.Overflow}, Workers: 3}
	api := u.API()
	if tflops, vram := api.Requests.TFlops.String(), api.Requests.VRAM.String(); tflops != "40500m" || vram != "8Gi" {
		t.Errorf("requests are %s and %s, want 40500m and 8Gi", tflops, vram)
	}
	if got := gpu.UsageFromAPI(api); got != u {
		t.Errorf("read back %v, want %v", got, u)
	}
	if got := (gpu.Usage{Workers: 1 << 40}).API().Workers; got != math.MaxInt32 {
		t.Errorf("2^40 workers are stored as %d, want the largest int32", got)
	}
}
