package usage

import (
	"math"
	"strings"
	"testing"
)

func TestTheMostSpecificKeyGivesThePrice(t *testing.T) {
	const none = -1
	for _, tc := range []struct {
		list, model string
		want        float64
	}{
		{"h100=2.50", h100, 2.5},
		{" H100 = $2.50/h , ", h100, 2.5},
		{"H100=0", h100, 0},
		{"A10=1", "NVIDIA A100-SXM4-80GB", none},
		{"NVIDIA H100=3,H100 PCIe=2", "NVIDIA H100 PCIe", 2},
		{"any=9,other=1,T4=.35", t4, 0.35},
		{"any=9,other=1,T4=.35", h100, 1},
		{"any=9,T4=.35", h100, 9},
		{"H100=2", "unknown", none},
		{"H100=2,other=1", "unknown", 1},
		{"L4=1,T4=1", "NVIDIA L4 or Tesla T4", 1},
		{"L4=2,T4=1", "NVIDIA L4 or Tesla T4", none},
		{"L4=2", "NVIDIA L4 or Tesla T4", none},
	} {
		list, err := parsePrices(tc.list)
		got, known := list.of(tc.model)
		if !known {
			got = none
		}
		if err != nil || got != tc.want {
			t.Errorf("%s under %q: got %v, %v, want %v", tc.model, tc.list, got, err, tc.want)
		}
	}
}

func FuzzParsePrices(f *testing.F) {
	for _, text := range []string{"H100=2.50,other=1", "any=€3", "H100=2,50", "a=NaN", "=", "T4=1e999"} {
		f.Add(text, h100)
	}
	f.Fuzz(func(t *testing.T, text, model string) {
		list, err := parsePrices(text)
		if err != nil {
			return
		}
		if len(list) != strings.Count(text, "=") {
			t.Fatalf("%q has the prices %v", text, list)
		}
		if price, _ := list.of(model); price < 0 || math.IsNaN(price) || math.IsInf(price, 0) {
			t.Fatalf("%q prices %q at %v", text, model, price)
		}
	})
}
