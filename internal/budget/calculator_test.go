package budget

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func calculator(spec string) Calculator { return NewCalculator(objects.Quota("budget", spec)) }

func amounts(tflops, gi int64) gpu.Amounts { return gpu.Amounts{tflops * gpu.TFlop, gi * gpu.GiB} }

// vram is a pod with this many GiB of one GPU, and no TFlops.
func vram(gi int64) workload.Cost {
	a := amounts(0, gi)
	return workload.Cost{Total: gpu.Usage{Requests: a, Limits: a, Workers: 1}, PerGPU: workload.Price{Requests: a, Limits: a}, GPUs: 1}
}

// threeGPUs is a pod whose every figure differs, so that no cap can pass for another.
var threeGPUs = workload.Cost{
	PerGPU: workload.Price{Requests: amounts(10, 4), Limits: amounts(20, 7)}, GPUs: 3,
	Total: gpu.Usage{Requests: amounts(30, 12), Limits: amounts(60, 21), Workers: 1},
}

func TestEachCap(t *testing.T) {
	used := gpu.Usage{Requests: amounts(100, 40), Limits: amounts(200, 50), Workers: 5}
	reserved := gpu.Usage{Requests: amounts(1, 2), Limits: amounts(3, 4), Workers: 2}
	for name, c := range map[string]struct {
		spec                        string
		unit, asked, used, reserved int64
	}{
		"single.max.tflops.request": {"single: {maxRequests: {tflops: %dm}}", gpu.TFlop, 10, 0, 0},
		"single.max.vram.request":   {"single: {maxRequests: {vram: '%d'}}", gpu.GiB, 4, 0, 0},
		"single.max.tflops.limit":   {"single: {maxLimits: {tflops: %dm}}", gpu.TFlop, 20, 0, 0},
		"single.max.vram.limit":     {"single: {maxLimits: {vram: '%d'}}", gpu.GiB, 7, 0, 0},
		"single.max.gpuCount.limit": {"single: {maxGPUCount: %d}", 1, 3, 0, 0},
		"total.max.tflops.request":  {"total: {requests: {tflops: %dm}}", gpu.TFlop, 30, 100, 1},
		"total.max.vram.request":    {"total: {requests: {vram: '%d'}}", gpu.GiB, 12, 40, 2},
		"total.max.tflops.limit":    {"total: {limits: {tflops: %dm}}", gpu.TFlop, 60, 200, 3},
		"total.max.vram.limit":      {"total: {limits: {vram: '%d'}}", gpu.GiB, 21, 50, 4},
		"total.max.workers.limit":   {"total: {maxWorkers: %d}", 1, 1, 5, 2},
	} {
		t.Run(name, func(t *testing.T) {
			asked, need := c.asked*c.unit, (c.asked+c.used+c.reserved)*c.unit
			// A cap that is just enough, just too little, and the same for the pod alone; and 0, which forbids.
			for _, allowed := range []int64{need, need - 1, asked, asked - 1, 0} {
				var want *ExceededError
				if allowed < need {
					want = &ExceededError{Quota: "budget", Breaches: []Breach{
						{Cap: Cap(name), Asked: asked, Used: c.used * c.unit, Reserved: c.reserved * c.unit, Allowed: allowed, Unresolvable: asked > allowed},
					}}
				}
				spec := fmt.Sprintf(c.spec, allowed)
				wantSame(t, spec, calculator(spec).ExceededBeside(threeGPUs, Balance{used, reserved}), want)
			}
		})
	}
}

func TestCheck(t *testing.T) {
	most := gpu.Amounts{math.MaxInt64, math.MaxInt64}
	huge := gpu.Usage{Requests: most, Limits: most, Workers: math.MaxInt64}
	for name, c := range map[string]struct {
		spec string
		pod  workload.Cost
		used gpu.Usage
		fits bool
	}{
		"an omitted cap is no cap":            {"{}", threeGPUs, huge, true},
		"a default is no cap":                 {"single: {defaultRequests: {vram: 1Gi}, defaultLimits: {vram: 1Gi}}", threeGPUs, gpu.Usage{}, true},
		"a cap that the pod adds nothing to":  {"total: {requests: {tflops: 10}}", vram(4), threeGPUs.Total, true},
		"a cap that was lowered below use":    {"total: {requests: {vram: 8Gi}}", vram(1), threeGPUs.Total, false},
		"a sum past int64 does not wrap":      {"total: {requests: {vram: 1Ei}}", vram(1), huge, false},
		"a cap past int64 does not wrap":      {"total: {requests: {tflops: 900E}}", threeGPUs, gpu.Usage{}, true},
		"the alert threshold blocks nothing":  {"total: {requests: {vram: 8Gi}, alertThresholdPercent: 10}", vram(8), gpu.Usage{}, true},
		"a quota that warns still finds this": {"{enforcement: Warn, total: {maxWorkers: 0}}", vram(1), gpu.Usage{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			if err := calculator(c.spec).ExceededBeside(c.pod, Balance{c.used, c.used}); (err == nil) != c.fits {
				t.Errorf("got %v, want it to fit: %v", err, c.fits)
			}
		})
	}
}

func TestADenialGivesEveryBrokenCapInNumbers(t *testing.T) {
	used, reserved := gpu.Usage{Requests: gpu.Amounts{62500, 6 * gpu.GiB}, Workers: 2}, vram(1).Total
	for name, c := range map[string]struct{ spec, want string }{
		"waiting can help": {
			"total: {requests: {tflops: 90, vram: 16Gi}, maxWorkers: 3}",
			"exceeded quota: budget, total.max.tflops.request: asked 30, used 62.5, reserved 0, allowed 90; " +
				"total.max.vram.request: asked 12Gi, used 6Gi, reserved 1Gi, allowed 16Gi; " +
				"total.max.workers.limit: asked 1, used 2, reserved 1, allowed 3. " +
				"Waiting can help: the pod fits once enough of the namespace's GPU pods finish. Or ask for less, or have an admin raise the quota. " +
				"What is reserved is for pods that were admitted but are not counted yet; if something else then refused them, " +
				"such as a ResourceQuota or a name that is taken, it is freed within 90 s",
		},
		"one of two caps is too small for the pod alone": {
			"{single: {maxGPUCount: 2}, total: {maxWorkers: 3}}",
			"exceeded quota: budget, single.max.gpuCount.limit: asked 3, used 0, reserved 0, allowed 2; " +
				"total.max.workers.limit: asked 1, used 2, reserved 1, allowed 3. " +
				"Unresolvable: waiting cannot help, since the pod alone is over a cap. Ask for less, or have an admin raise the quota",
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantSame(t, "message", fmt.Sprint(calculator(c.spec).ExceededBeside(threeGPUs, Balance{used, reserved})), c.want)
		})
	}
}

func TestAvailablePercent(t *testing.T) {
	for name, c := range map[string]struct {
		spec string
		used gpu.Usage
		want [5]string
	}{
		"no caps": {"{}", threeGPUs.Total, [5]string{"100.00", "100.00", "100.00", "100.00", "100.00"}},
		"two decimals": {
			"total: {requests: {tflops: 90, vram: 16Gi}, limits: {tflops: 90, vram: 21Gi}, maxWorkers: 8}",
			threeGPUs.Total, [5]string{"66.67", "25.00", "33.33", "0.00", "87.50"},
		},
		"caps of 0":   {"total: {requests: {vram: 0}, maxWorkers: 0}", gpu.Usage{}, [5]string{"100.00", "0.00", "100.00", "100.00", "0.00"}},
		"over a cap":  {"total: {requests: {tflops: 1}}", threeGPUs.Total, [5]string{"0.00", "100.00", "100.00", "100.00", "100.00"}},
		"a large cap": {"total: {requests: {vram: 4Ei}}", vram(1 << 30).Total, [5]string{"100.00", "75.00", "100.00", "100.00", "100.00"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantSame(t, "percent", calculator(c.spec).AvailablePercent(c.used), v1alpha1.AvailablePercent{
				RequestsTFlops: c.want[0], RequestsVRAM: c.want[1], LimitsTFlops: c.want[2], LimitsVRAM: c.want[3], Workers: c.want[4],
			})
		})
	}
}

func TestThreshold(t *testing.T) {
	for name, c := range map[string]struct {
		spec string
		used gpu.Usage
		want bool
	}{
		"at the default of 95":       {"total: {requests: {vram: 100Gi}}", vram(95).Total, true},
		"one byte below it":          {"total: {requests: {vram: 100Gi}}", gpu.Usage{Requests: gpu.Amounts{0, 95*gpu.GiB - 1}}, false},
		"at a threshold of its own":  {"total: {limits: {tflops: 120}, alertThresholdPercent: 50}", threeGPUs.Total, true},
		"below it":                   {"total: {limits: {tflops: 120}, alertThresholdPercent: 51}", threeGPUs.Total, false},
		"workers":                    {"total: {maxWorkers: 1}", vram(1).Total, true},
		"no use at a threshold of 0": {"total: {maxWorkers: 9, alertThresholdPercent: 0}", gpu.Usage{}, false},
		"use at a threshold of 0":    {"total: {maxWorkers: 900, alertThresholdPercent: 0}", vram(1).Total, true},
		"no use of a cap of 0":       {"total: {requests: {tflops: 0}}", vram(1).Total, false},
		"use of a cap of 0":          {"total: {requests: {vram: 0}}", vram(1).Total, true},
		"no total cap":               {"{total: {alertThresholdPercent: 0}, single: {maxGPUCount: 1}}", threeGPUs.Total, false},
		"amounts near int64":         {"total: {requests: {vram: 4Ei}}", vram(4 << 30).Total, true},
	} {
		t.Run(name, func(t *testing.T) { wantSame(t, "alert", anyAlerts(calculator(c.spec), c.used), c.want) })
	}
}

func TestUsageAddsAndSubtractsWithinItsBounds(t *testing.T) {
	usage := func(v [5]int64) gpu.Usage {
		return gpu.Usage{Requests: gpu.Amounts{v[0], v[1]}, Limits: gpu.Amounts{v[2], v[3]}, Workers: v[4]}
	}
	bounded := func(n *big.Int) int64 {
		if !n.IsInt64() {
			return math.MaxInt64
		}
		return max(n.Int64(), 0)
	}
	rapid.Check(t, func(t *rapid.T) {
		var a, b, sum, difference [5]int64
		for i := range a {
			a[i], b[i] = rapid.Int64Min(0).Draw(t, "a"), rapid.Int64Min(0).Draw(t, "b")
			sum[i] = bounded(new(big.Int).Add(big.NewInt(a[i]), big.NewInt(b[i])))
			difference[i] = bounded(new(big.Int).Sub(big.NewInt(a[i]), big.NewInt(b[i])))
		}
		if got := usage(a).Add(usage(b)); got != usage(sum) {
			t.Errorf("sum: got %v, want %v", got, sum)
		}
		if got := usage(a).Subtract(usage(b)); got != usage(difference) {
			t.Errorf("difference: got %v, want %v", got, difference)
		}
	})
}

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func anyAlerts(c Calculator, used gpu.Usage) bool {
	return slices.ContainsFunc(c.TotalCaps(), func(limit Cap) bool { return c.Alerts(limit, used) })
}
