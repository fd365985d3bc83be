package webhook

import (
	"strings"
	"testing"

	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/test/objects"
)

func TestTheKeysOfCapsInGPUsAreChecked(t *testing.T) {
	models := append([]string{"Acme Z9"}, pricing.NewInventory(pricing.Config{}, nil, nil).ModelNames()...)
	for caps, want := range map[string]struct{ warning, problem string }{
		`{H100: 2, "a100 80gb": 1, Z9: 1, Any: 9, other: 0}`: {},
		`{H1OO: 2}`:                            {warning: `"H1OO" matches no GPU model of the cluster or the catalogue, and so caps nothing yet; the nearest is "NVIDIA H100`},
		`{RTX4090: 2}`:                         {warning: `the nearest is "NVIDIA GeForce RTX 4090"`},
		`{Z8: 2}`:                              {warning: `the nearest is "Acme Z9"`},
		`{nvidia.com/gpu: 2}`:                  {warning: "caps nothing"},
		`{T4: 16Gi}`:                           {problem: "unit of memory"},
		`{H100: 2, h100: 3}`:                   {problem: `"h100" differs only in case from "H100"`},
		`{"H100,T4": 2}`:                       {problem: "give each model a key of its own"},
		`{"*": 2}`:                             {problem: "or any, or other"},
		`{"T4\e[31m": 2}`:                      {problem: `"T4\x1b[31m" is not the name of a model`},
		`{` + strings.Repeat("x", 64) + `: 2}`: {problem: "up to 63 characters"},
		`{T4: 2G}`:                             {problem: "above the largest allowed"},
	} {
		warnings, problems := checkGPUCaps("spec.total.gpus", objects.Quota("team", "total: {gpus: "+caps+"}").Spec.Total.GPUs, models)
		for words, got := range map[*string][]string{&want.warning: warnings, &want.problem: problems} {
			if (*words == "") != (got == nil) || !strings.Contains(strings.Join(got, "\n"), *words) {
				t.Errorf("%s: got %q, want %q", caps, got, *words)
			}
		}
	}
}
