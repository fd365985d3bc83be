package gpu_test

import (
	"math/big"
	"testing"

	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
)

func TestAmountsNeitherWrapNorGoBelowZero(t *testing.T) {
	const top = gpu.Overflow
	for name, tc := range map[string]struct{ got, want gpu.Amounts }{
		"sum":                      {gpu.Amounts{1, 20}.Add(gpu.Amounts{2, 30}), gpu.Amounts{3, 50}},
		"sum just under the top":   {gpu.Amounts{top - 2, 0}.Add(gpu.Amounts{1, 0}), gpu.Amounts{top - 1, 0}},
		"sum past the top":         {gpu.Amounts{top - 1, top}.Add(gpu.Amounts{2, top}), gpu.Amounts{top, top}},
		"difference":               {gpu.Amounts{5, 50}.Subtract(gpu.Amounts{2, 50}), gpu.Amounts{3, 0}},
		"difference below zero":    {gpu.Amounts{1, 0}.Subtract(gpu.Amounts{2, top}), gpu.Amounts{}},
		"product":                  {gpu.Amounts{500, 3}.Times(2), gpu.Amounts{1000, 6}},
		"product past the top":     {gpu.Amounts{1 << 61, top}.Times(4), gpu.Amounts{top, top}},
		"maximum of each separate": {gpu.Amounts{1, 9}.Max(gpu.Amounts{8, 2}), gpu.Amounts{8, 9}},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: got %v, want %v", name, tc.got, tc.want)
		}
	}
}

func TestCoversNeedsBothDimensions(t *testing.T) {
	for other, want := range map[gpu.Amounts]bool{{5, 5}: true, {0, 4}: true, {6, 0}: false, {0, 6}: false} {
		if got := (gpu.Amounts{5, 5}).Covers(other); got != want {
			t.Errorf("{5 5} covers %v = %v, want %v", other, got, want)
		}
	}
}

func TestUsageKeepsItsPartsApart(t *testing.T) {
	usage := func(a, b, c, d, workers int64) gpu.Usage {
		return gpu.Usage{Requests: gpu.Amounts{a, b}, Limits: gpu.Amounts{c, d}, Workers: workers}
	}
	u, v := usage(1, 20, 3, 40, 5), usage(10, 2, 30, 4, 7)
	for name, tc := range map[string]struct{ got, want gpu.Usage }{
		"Add":      {u.Add(v), usage(11, 22, 33, 44, 12)},
		"Subtract": {u.Subtract(v), usage(0, 18, 0, 36, 0)},
		"Max":      {u.Max(v), usage(10, 20, 30, 40, 7)},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: got %v, want %v", name, tc.got, tc.want)
		}
	}
}

func TestScaleAgreesWithBigIntegers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, num, den := rapid.Int64Min(0).Draw(t, "v"), rapid.Int64Min(0).Draw(t, "num"), rapid.Int64Min(0).Draw(t, "den")
		want := gpu.Overflow
		if exact := new(big.Int).Mul(big.NewInt(v), big.NewInt(num)); den != 0 && exact.Div(exact, big.NewInt(den)).IsInt64() {
			want = exact.Int64()
		}
		if got := gpu.Scale(v, num, den); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}
