package explain

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

const deniedBy = `admission webhook "validate-pod.quotient.dev" denied the request: `

// deniedFor returns a quota's refusal as a dry run brings it from the webhook.
func deniedFor(err error) *refusal {
	exceeded, _ := errors.AsType[*budget.ExceededError](err)
	all := budget.ExceededErrors{exceeded}
	status := metav1.Status{Details: &metav1.StatusDetails{Causes: reason.StatusCauses(all.Causes())}}
	return &refusal{deniedBy + all.Code().Tag(err.Error()), reason.CausesOf(status)}
}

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
		b := quotaState{quotas: []v1alpha1.GPUResourceQuota{*q}, balance: budget.Balance{Used: drawUsage(t, 8), Reserved: drawUsage(t, 2)}}
		const wanted = 8
		want, used, refusal := int64(0), b.balance.Used, error(nil)
		for ; want < wanted; want, used = want+1, used.Add(pod.Total) {
			if exceeded := budget.NewCalculator(q).ExceededBeside(pod, budget.Balance{Used: used, Reserved: b.balance.Reserved}); exceeded != nil {
				refusal = exceeded
				break
			}
		}
		result := b.admit(&corev1.Pod{}, func(pricing.Headroom) workload.Cost { return pod }, wanted)
		got, causes := result.admitted, result.causes
		if got != want || b.balance.Used != used {
			t.Fatalf("%d pods fit and use %v, want %d and %v", got, b.balance.Used, want, used)
		}
		exceeded, refused := errors.AsType[*budget.ExceededError](refusal)
		if !refused {
			return
		}
		if diff := cmp.Diff(deniedFor(refusal).explain(change{pods: wanted - want}), causes); diff != "" || len(causes) != len(exceeded.Breaches) {
			t.Fatalf("%v (-read +counted):\n%s", refusal, diff)
		}
		if hasReason(causes, reason.QuotaUnresolvable) != exceeded.Unresolvable() {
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
		if exceeded := budget.NewCalculator(objects.Quota("q", spec)).Exceeded(pod, usage); exceeded != nil {
			return exceeded
		}
		return nil
	}
	for _, k := range budget.Caps() {
		t.Run(string(k), func(t *testing.T) {
			causes := deniedFor(check(k.Field(), "1")).explain(change{pods: 1})
			if len(causes) != 1 || causes[0].Cap != string(k) || causes[0].Quota != "q" {
				t.Fatalf("got %+v", causes)
			}
			_, advised, _ := strings.Cut(causes[0].Remedy, "raise spec."+k.Field()+" to ")
			if err := check(k.Field(), strings.TrimSuffix(advised, ".")); err != nil || advised == "" {
				t.Errorf("after %q: %v", causes[0].Remedy, err)
			}
		})
	}
}

func TestRoundingDoesNotChangeWhetherWaitingHelps(t *testing.T) {
	const odd = 10*gpu.GiB + 307*gpu.MiB + 1
	for _, b := range []budget.Breach{{Asked: odd, Used: 1, Allowed: odd}, {Asked: 10*gpu.GiB + 1, Allowed: 10 * gpu.GiB}} {
		b.Cap, b.Unresolvable = budget.TotalVRAMRequest, b.Asked > b.Allowed
		refusal := &budget.ExceededError{Quota: "q", Breaches: []budget.Breach{b}}
		if causes := deniedFor(refusal).explain(change{pods: 1}); hasReason(causes, reason.QuotaUnresolvable) != refusal.Unresolvable() {
			t.Errorf("%v is read as %+v", refusal, causes)
		}
	}
}

func TestLaterReplicasFallBackOnCheaperModels(t *testing.T) {
	pod, set := admitted(t, "p", objects.VRAM("100%"))
	models := []gpu.Model{objects.Model("Large=100/80Gi"), objects.Model("Small=10/16Gi")}
	set.GPURequests = pricing.PriceOn(&pod.Spec, set.GPURequests, models, nil)
	tried := &trial{written: pod, pod: pod, set: set, models: models}
	b := quotaState{quotas: []v1alpha1.GPUResourceQuota{*objects.VRAMQuota("q", "200Gi"), *objects.Quota("soft", "{enforcement: Warn, total: {maxWorkers: 1}}")}}
	result := tried.admit(&b, 1<<31)
	if got, causes := result.admitted, result.causes; got != 4 || len(causes) != 1 || !strings.Contains(causes[0].Message, "asked 16Gi, used 192Gi") {
		t.Errorf("%d fit, and then %+v; want two of each", got, causes)
	}
}
