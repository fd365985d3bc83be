package pricing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Charge is what a stored pod costs.
type Charge struct {
	// Current is what the pod counts against its quotas now. It is zero while the pod has a scheduling gate and once it has finished.
	// A bound pod costs its real cards, and any other pod its stored price.
	Current workload.Cost
	// Asked equals Current, except that for a gated pod it is what the pod will cost once its gates are lifted.
	Asked workload.Cost
	// Guessed is true if Current is based on a card whose model is not known.
	Guessed bool
	// Problem says what could not be read of the pod. The costs are valid even if it is set.
	Problem error
}

// Charge returns what a stored pod costs. A pod that admission never saw, or whose stored requests cannot be read, is charged
// from its spec. Such a pod is charged while it is gated too, since no webhook will charge it when its gates are lifted.
func (inv *Inventory) Charge(pod *corev1.Pod, opts dialect.Options) Charge {
	if workload.Finished(pod) {
		return Charge{}
	}
	return inv.charge(pod, workload.Parse(pod), opts, forQuota)
}

// Held returns what a pod with a node has, or had until it finished. While a resize waits for room, that is less than its charge.
// It may change parsed, which must be the pod's.
func (inv *Inventory) Held(pod *corev1.Pod, parsed workload.Pod, opts dialect.Options) gpu.Usage {
	if parsed.Resizing() {
		for i, assignment := range parsed.Allocation.Assignments {
			given := gpu.MaxPerGPU
			for _, g := range assignment.GPUs {
				given = given.Min(g.Requests)
			}
			parsed.GPURequests[i].Requests = gpu.Sizes{{Value: given[gpu.TFlops]}, {Value: given[gpu.VRAM]}}
		}
	}
	return inv.charge(pod, parsed, opts, forReport).Current.Total
}

// purpose says which way a cost errs where it is in doubt.
type purpose int

const (
	// forQuota is never below the truth, and forReport never above it.
	forQuota purpose = iota
	forReport
)

func (inv *Inventory) charge(pod *corev1.Pod, parsed workload.Pod, opts dialect.Options, use purpose) (charge Charge) {
	set := parsed.RequestSet
	if !parsed.Admitted {
		set, charge.Problem = inv.PriceFromSpec(pod, opts, parsed.RequestsErr)
	} else if !parsed.CountOnly && parsed.AllocationErr != nil {
		charge.Problem = fmt.Errorf("the pod is charged for its node's most expensive card, since %w", parsed.AllocationErr)
	}

	// A bound pod costs its node's cards, and those of its allocation if it has one.
	requests := set.GPURequests
	if n := inv.byName[pod.Spec.NodeName]; n != nil {
		n.reprice(&set, use)
	}
	for i, assignment := range parsed.Allocation.Assignments {
		requests[i].Price = inv.allocatedPrice(pod.Spec.NodeName, &requests[i], assignment.GPUs)
		requests[i].Cards = inv.allocatedCards(pod.Spec.NodeName, &requests[i], assignment.GPUs)
	}

	charge.Asked = workload.PodCost(&pod.Spec, requests)
	if !parsed.Admitted || !workload.Held(pod) {
		charge.Current = charge.Asked
		charge.Guessed = set.Guessed
	}
	return charge
}

// reprice prices the requests of a pod that is bound to this node. A managed pod keeps its price while the node's card is only a guess.
func (n *node) reprice(set *workload.RequestSet, use purpose) {
	keepsPrice := !set.CountOnly && !n.labelled() && n.guessed()
	set.Guessed = set.Guessed && keepsPrice
	for i := range set.GPURequests {
		req := &set.GPURequests[i]
		cost := n.costOf(req, set.CountOnly)
		if !set.CountOnly && cost.guessed {
			cost.part = partOfUnknownCard(req, cost.part, use)
		}
		if keepsPrice {
			req.CountOn(req.Cards.Models(), cost.part)
			continue
		}
		req.Price = cost.price
		req.CountOn(gpu.SetOf(cost.countedOn...), cost.part)
		set.Guessed = set.Guessed || set.CountOnly && cost.guessed
	}
}

// partOfUnknownCard returns what a managed GPU request counts as while its node has no GPUNode, and no label names a known model.
// The guess is the largest card, so the truth lies between the part of that and the part that the request has paid for.
func partOfUnknownCard(req *workload.GPURequest, partOfGuess int64, use purpose) int64 {
	paid := countedPart(req)
	if use == forReport {
		return min(paid, partOfGuess)
	}
	return paid
}

// PriceFromSpec prices a pod that has no usable claims annotation. damage says why that annotation cannot be read, and is nil if
// the pod has none. The set is valid even if there is an error, which is the Charge's Problem.
func (inv *Inventory) PriceFromSpec(pod *corev1.Pod, opts dialect.Options, damage error) (workload.RequestSet, error) {
	var problem error
	if damage != nil {
		problem = fmt.Errorf("the pod is charged from its spec, since %w", damage)
	}
	opts.WholeGPUResources = slices.Concat(opts.WholeGPUResources, dialect.ClassResources(inv.config.DeviceClasses))
	requests, err := dialect.Existing(pod, opts, damage != nil)
	if err != nil {
		problem = fmt.Errorf("the pod's GPU request cannot be read, so it is charged for whole GPUs: %w", err)
	}
	if len(requests) == 0 {
		return workload.RequestSet{}, problem
	}
	// Whichever scheduler the pod names, only Quotient can serve a share in Quotient's own keys.
	usesOwnKeys := slices.ContainsFunc(requests, func(r workload.GPURequest) bool { return r.Dialect == string(dialect.Quotient) })
	countOnly := pod.Spec.SchedulerName != v1alpha1.SchedulerName && !usesOwnKeys
	all, _ := inv.search(pod, requests).candidates(countOnly)
	likely := mergeAll(slices.DeleteFunc(all, func(c candidate) bool { return !c.likely() }))
	return workload.RequestSet{CountOnly: countOnly, GPURequests: likely.priced(requests), Guessed: likely.guessed}, problem
}

// allocatedPrice returns what a GPU request costs on the most expensive of the cards that it was given.
func (inv *Inventory) allocatedPrice(nodeName string, req *workload.GPURequest, gpus []workload.AllocatedGPU) workload.Price {
	var cards map[string]gpu.Model
	if n := inv.byName[nodeName]; n != nil {
		cards = n.cards
	}
	price := req.On(gpu.Model{}) // What it asks for on any card.
	for _, g := range gpus {
		price = price.Max(workload.Price{Requests: g.Requests, Limits: g.Requests})
		if m, ok := cards[g.UUID]; ok {
			price = price.Max(req.On(m))
			continue
		}
		// The card is no longer published. The allocation still has the requests, and the limits that equal them.
		for _, d := range gpu.Dimensions {
			if req.Limits[d] != req.Requests[d] {
				price.Limits[d] = max(price.Limits[d], req.Price.Limits[d])
			}
		}
	}
	return price
}

// Cards returns the models of the cards that a pod was allocated on the named node.
func (inv *Inventory) Cards(nodeName string, pod *workload.Pod) ([]gpu.Model, error) {
	if !pod.Allocated {
		return nil, cmp.Or(pod.AllocationErr, errNoAllocation)
	}
	n := inv.byName[nodeName]
	var models []gpu.Model
	for _, assignment := range pod.Allocation.Assignments {
		for _, g := range assignment.GPUs {
			if n == nil || n.cards[g.UUID].Capacity == (gpu.Amounts{}) {
				return nil, fmt.Errorf("the GPUNode of %s does not list the pod's card %s", nodeName, g.UUID)
			}
			models = append(models, n.cards[g.UUID])
		}
	}
	return models, nil
}

var errNoAllocation = errors.New("annotation " + v1alpha1.AnnotationAllocation + " cannot be read: the pod has none")
