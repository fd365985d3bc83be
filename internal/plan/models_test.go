package plan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

// twoModels gives the cluster a cheap and an expensive model of 8Gi each, and a queue with room for one card of each.
func twoModels(s *Snapshot) {
	cheap, cheapGPUs := objects.ManagedNode("n1", 8, objects.Model("Cheap=10/8Gi"))
	fast, fastGPUs := objects.ManagedNode("n2", 8, objects.Model("Fast=100/8Gi"))
	s.Inventory = pricing.NewInventory(pricing.Config{Reference: objects.Card}, []corev1.Node{*cheap, *fast}, []v1alpha1.GPUNode{*cheapGPUs, *fastGPUs})
	s.Cluster = occupancy.NewCluster([]*occupancy.Node{occupancy.NewNode(cheap, cheapGPUs, false), occupancy.NewNode(fast, fastGPUs, false)})
	quota("{enforcement: Queue, queue: {preemption: LowerPriority}, total: {gpus: {Cheap: 1, Fast: 1}}}")(s)
}

func holdsA(model gpu.ModelSet, name string, options ...objects.PodOption) step {
	return func(s *Snapshot) {
		runs(name, 8, options...)(s)
		s.Holders[len(s.Holders)-1].Usage.Cards = gpu.CardsOf(model, gpu.WholeCard)
		s.Balance.Used.Cards = s.Balance.Used.Cards.Add(gpu.CardsOf(model, gpu.WholeCard))
	}
}

func TestAPodThatNamesNoModelGetsWhicheverCanBeHad(t *testing.T) {
	urgent := waits("urgent", 8, high)
	evicts := func(victim string) outcome {
		return outcome{Evict: names(victim), Head: "urgent", Code: reason.Preempting, Blocks: true, Preemption: Evicting}
	}
	cases{
		"the one with room":               {[]step{twoModels, holdsA("Cheap", "a", low), urgent}, outcome{Release: names("urgent")}},
		"the cheapest that can be freed":  {[]step{twoModels, holdsA("Cheap", "a", low), holdsA("Fast", "b", low), urgent}, evicts("a")},
		"another if only that one can be": {[]step{twoModels, holdsA("Cheap", "a", high), holdsA("Fast", "b", low), urgent}, evicts("b")},
		"the one that is being freed, with no second victim": {
			[]step{twoModels, holdsA("Cheap", "a", low), holdsA("Fast", "b", low, deleted(time.Minute)), urgent},
			outcome{Head: "urgent", Code: reason.Preempting, Blocks: true, Preemption: AwaitingVictims, Leaving: 1, RequeueAfter: 90 * time.Second},
		},
		"none": {
			[]step{twoModels, holdsA("Cheap", "a", high), holdsA("Fast", "b", high), urgent},
			outcome{Head: "urgent", Code: reason.QuotaExceeded, Blocks: true, Preemption: TooLittleToEvict},
		},
	}.run(t)
}

func TestAPodWaitsForSpentHoursOnlyIfItAcceptsNoOtherModel(t *testing.T) {
	spent := func(model string) step {
		return func(s *Snapshot) {
			q := &s.Quotas[0]
			q.Spec.Total.Hours = &v1alpha1.HoursBudget{GPUs: map[string]v1alpha1.GPUHours{model: {}}}
			q.Status.Hours = &v1alpha1.HoursStatus{GPUs: []v1alpha1.HoursUse{{Key: model}}}
		}
	}
	onFast := waits("urgent", 8, high, objects.Annotated(v1alpha1.AnnotationGPUModel, "Fast"))
	cases{
		"it keeps its place for the other": {
			[]step{twoModels, spent("Cheap"), holdsA("Fast", "b", high), waits("urgent", 8, high)},
			outcome{Head: "urgent", Code: reason.QuotaExceeded, Blocks: true, Preemption: TooLittleToEvict},
		},
		"it evicts nobody, and holds up nobody": {
			[]step{twoModels, spent("Fast"), holdsA("Fast", "b", low), onFast, waits("later", 8)},
			outcome{Release: names("later"), PassedOver: names("urgent"), Head: "urgent", Code: reason.QuotaExceeded},
		},
	}.run(t)
}
