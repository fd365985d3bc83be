package explain

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

const deniedBy = `admission webhook "validate-pod.quotient.dev" denied the request: `

func drawAmounts(t *rapid.T, most int64) gpu.Amounts {
	return gpu.Amounts{rapid.Int64Range(0, most).Draw(t, "tflops") * 250, rapid.Int64Range(0, most).Draw(t, "vram") * 256 * gpu.MiB}
}

func drawUsage(t *rapid.T, most int64) gpu.Usage {
	return gpu.Usage{Requests: drawAmounts(t, most), Limits: drawAmounts(t, most), Workers: rapid.Int64Range(0, most).Draw(t, "workers")}
}

func drawQuota(t *rapid.T) *v1alpha1.GPUResourceQuota {
	q := objects.Quota("q", "")
	for _, r := range []*v1alpha1.Resources{&q.Spec.Total.Requests, &q.Spec.Total.Limits, &q.Spec.Single.MaxRequests, &q.Spec.Single.MaxLimits} {
		amounts := drawAmounts(t, 60).API()
		if rapid.Bool().Draw(t, "tflops capped") {
			r.TFlops = &amounts.TFlops
		}
		if rapid.Bool().Draw(t, "vram capped") {
			r.VRAM = &amounts.VRAM
		}
	}
	q.Spec.Total.MaxWorkers = rapid.Ptr(rapid.Int32Range(0, 30), true).Draw(t, "maxWorkers")
	q.Spec.Single.MaxGPUCount = rapid.Ptr(rapid.Int32Range(0, 8), true).Draw(t, "maxGPUCount")
	return q
}

func TestReplicasAreCountedAndRefusalsReadAsTheQuotaItselfHasThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, each, gpus := drawQuota(t), drawUsage(t, 4), rapid.Int64Range(1, 3).Draw(t, "gpus")
		pod := workload.Cost{
			Total:  gpu.Usage{Requests: each.Requests.Times(gpus), Limits: each.Limits.Times(gpus), Workers: 1},
			PerGPU: workload.Price{Requests: each.Requests, Limits: each.Limits}, GPUs: gpus,
		}
		b := quotaState{quotas: []v1alpha1.GPUResourceQuota{*q}, used: drawUsage(t, 8), reserved: drawUsage(t, 2)}
		const wanted = 8
		want, used, refusal := int64(0), b.used, error(nil)
		for ; want < wanted; want, used = want+1, used.Add(pod.Total) {
			if refusal = budget.NewCalculator(q).Check(pod, used, b.reserved); refusal != nil {
				break
			}
		}
		got, causes := b.charge([]workload.Cost{pod}, wanted)
		if got != want || b.used != used {
			t.Fatalf("%d pods fit and use %v, want %d and %v", got, b.used, want, used)
		}
		exceeded, refused := errors.AsType[*budget.ExceededError](refusal)
		if !refused {
			return
		}
		if diff := cmp.Diff(denialCauses(deniedBy+refusal.Error(), wanted-want), causes); diff != "" || len(causes) != len(exceeded.Breaches) {
			t.Fatalf("%v (-read +counted):\n%s", refusal, diff)
		}
		if hasReason(causes, reason.QuotaUnresolvable) != exceeded.Unresolvable {
			t.Fatalf("%v is read as %v", refusal, causes)
		}
	})
}

// Each cap's advice is followed, on amounts that the denial has rounded.
func TestRaisingTheNamedFieldAsAdvisedAdmitsThePod(t *testing.T) {
	amounts := gpu.Amounts{40_500, 10*gpu.GiB + 307*gpu.MiB + 1}
	usage := gpu.Usage{Requests: amounts, Limits: amounts, Workers: 1}
	pod := workload.Cost{Total: usage, PerGPU: workload.Price{Requests: amounts, Limits: amounts}, GPUs: 2}
	check := func(field, value string) error {
		spec := value
		for _, name := range slices.Backward(strings.Split(field, ".")) {
			spec = fmt.Sprintf("{%s: %s}", name, spec)
		}
		return budget.NewCalculator(objects.Quota("q", spec)).Check(pod, usage, gpu.Usage{})
	}
	for _, k := range caps {
		t.Run(k.name, func(t *testing.T) {
			causes := denialCauses(deniedBy+check(k.field, "1").Error(), 1)
			if len(causes) != 1 || causes[0].Cap != k.name || causes[0].Quota != "q" {
				t.Fatalf("got %+v", causes)
			}
			_, advised, _ := strings.Cut(causes[0].Remedy, "raise spec."+k.field+" to ")
			if err := check(k.field, strings.TrimSuffix(advised, ".")); err != nil || advised == "" {
				t.Errorf("after %q: %v", causes[0].Remedy, err)
			}
		})
	}
}

func TestRoundingDoesNotChangeWhetherWaitingHelps(t *testing.T) {
	const odd = 10*gpu.GiB + 307*gpu.MiB + 1
	for _, b := range []budget.Breach{{Asked: odd, Used: 1, Allowed: odd}, {Asked: 10*gpu.GiB + 1, Allowed: 10 * gpu.GiB}} {
		b.Cap = "total.max.vram.request"
		refusal := &budget.ExceededError{Quota: "q", Breaches: []budget.Breach{b}, Unresolvable: b.Asked > b.Allowed}
		if causes := denialCauses(deniedBy+refusal.Error(), 1); hasReason(causes, reason.QuotaUnresolvable) != refusal.Unresolvable {
			t.Errorf("%v is read as %+v", refusal, causes)
		}
	}
}

func TestLaterReplicasFallBackOnCheaperModels(t *testing.T) {
	costing := func(gib int64) workload.Cost {
		return workload.Cost{Total: gpu.Usage{Requests: gpu.Amounts{0, gib * gpu.GiB}, Workers: 1}}
	}
	b := quotaState{quotas: []v1alpha1.GPUResourceQuota{*objects.VRAMQuota("q", "200Gi"), *objects.Quota("soft", "{enforcement: Warn, total: {maxWorkers: 1}}")}}
	if got, causes := b.charge([]workload.Cost{costing(80), costing(16)}, 1<<31); got != 4 || len(causes) != 1 || !strings.Contains(causes[0].Message, "asked 16Gi, used 192Gi") {
		t.Errorf("%d fit, and then %+v; want two of each", got, causes)
	}
}
