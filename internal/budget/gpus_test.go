package budget_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func holding(amount int64, models ...string) gpu.Usage {
	return gpu.Usage{Workers: 1, Cards: gpu.CardsOf(gpu.SetOf(models...), amount)}
}

func TestCapsInGPUs(t *testing.T) {
	const h100, t4, l4 = "NVIDIA H100 80GB HBM3", "Tesla T4", "NVIDIA L4"
	used := holding(1000, h100).Add(holding(15_000, t4))
	for name, c := range map[string]struct {
		caps string
		pod  gpu.Usage
		want string
	}{
		"it fits":                  {`{H100: 2, T4: "15.5", other: 0}`, holding(500, t4), ""},
		"a thousandth too much":    {`{H100: 2, T4: "15.5", other: 0}`, holding(501, t4), "total.max.gpus.T4: asked 0.501, used 15, reserved 0, allowed 15.5"},
		"another model":            {`{H100: 2, T4: 16, other: 0}`, holding(1000, l4), "total.max.gpus.other: asked 1, used 0, reserved 0, allowed 0"},
		"a model without a cap":    {`{H100: 1}`, holding(8000, l4), ""},
		"every key that matches":   {`{H100: 8, any: 16}`, holding(1000, h100), "total.max.gpus.any: asked 1, used 16, reserved 0, allowed 16"},
		"any leaves other alone":   {`{any: 100, other: 16}`, holding(1000, l4), "total.max.gpus.other: asked 1, used 16, reserved 0, allowed 16"},
		"either of two models":     {`{H100: 2, T4: 15}`, holding(1000, h100, t4), "total.max.gpus.T4: asked 1, used 15, reserved 0, allowed 15"},
		"two models, counted once": {`{any: 17}`, holding(1000, h100, t4), ""},
		"an unknown card":          {`{H100: 1}`, holding(1000), "total.max.gpus.H100: asked 1, used 1, reserved 0, allowed 1"},
		"a cap that is over and that the pod does not need": {`{H100: 2, T4: 4}`, holding(1000, h100), ""},
	} {
		quotas := budget.Quotas{*objects.Quota("team", "total: {gpus: "+c.caps+"}")}
		got := ""
		if exceeded := quotas.Exceeded(workload.Cost{Total: c.pod}, budget.Balance{Used: used}); exceeded != nil {
			got = exceeded.Describe()[len("quota team, "):]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestCapsInGPUsAreReportedLikeTheOthers(t *testing.T) {
	calculator := budget.NewCalculator(objects.Quota("team", `total: {gpus: {H100: 2, T4: 4, other: 0}}`))
	used := holding(1900, "NVIDIA H100 PCIe").Add(holding(250, "Tesla T4"))
	if diff := cmp.Diff(map[string]string{"H100": "5.00", "T4": "93.75", "other": "0.00"}, calculator.AvailablePercent(used).GPUs); diff != "" {
		t.Errorf("what is left (-want +got):\n%s", diff)
	}
	if got := calculator.Summary(used).GPUs; got != "H100=1.9/2,T4=0.25/4,other=0/0" {
		t.Errorf("the summary is %q", got)
	}
	alerts := func(used gpu.Usage) bool {
		return slices.ContainsFunc(calculator.TotalCaps(), func(limit budget.Cap) bool { return calculator.Alerts(limit, used) })
	}
	if !alerts(used) || alerts(used.Subtract(holding(1, "NVIDIA H100 PCIe"))) {
		t.Error("the alert is not raised at just 95% of the H100s")
	}
}

func TestOnlyEnforcingQuotasKeepAPodToItsModels(t *testing.T) {
	quotas := budget.Quotas{*objects.Quota("a", `{enforcement: Warn, total: {gpus: {T4: 1}}}`)}
	if quotas.Keys() != nil || !quotas.CapsGPUs() {
		t.Errorf("a quota that warns has the keys %v", quotas.Keys())
	}
	quotas = append(quotas, *objects.Quota("b", `{enforcement: Queue, total: {gpus: {H100: 1}}}`))
	if keys := quotas.Keys(); len(keys) != 1 || keys[0].Name != "H100" {
		t.Errorf("the keys are %v", keys)
	}
}
