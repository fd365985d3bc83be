package pricing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/internal/workload"
)

// Fit says whether a cost fits the enforcing quotas. Lower is better.
type Fit int

const (
	// FitsNow is a cost that the quotas have room for.
	FitsNow Fit = iota
	// FitsLater is one that they would have room for once other pods finish.
	FitsLater
	// FitsNever is one that they could not hold even if they were empty.
	FitsNever
)

// Headroom returns the Fit of a cost. It is nil in a namespace without an enforcing quota.
type Headroom func(workload.Cost) Fit

// Quote is a priced pod.
type Quote struct {
	Set workload.RequestSet
	// Pin, if set, must be added to the pod's node affinity. It keeps a count-only pod off the models that it has not paid for.
	Pin *Pin
	// NoFeasibleNode is true if no node that the pod may use could hold it, even when empty.
	NoFeasibleNode bool
	// Warnings are for the pod's creator.
	Warnings []string
}

// Price prices a pod's GPU requests. Of the models that the pod could run on, it keeps those that fit the headroom, and charges
// their maximum in each dimension. If none fits it charges the cheapest. Its error is the reason to deny the pod.
//
// The keys are those of the enforcing quotas' caps in GPUs. They affect only the Pin.
func (inv *Inventory) Price(pod *corev1.Pod, set workload.RequestSet, headroom Headroom, keys ...gpu.Key) (Quote, error) {
	s := inv.search(pod, set.GPURequests)
	if set.CountOnly {
		if err := s.checkCountOnly(); err != nil {
			return Quote{}, err
		}
	}
	s.enforced, s.keys = headroom != nil, keys
	all, runnable := s.candidates(set.CountOnly)
	likely := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !c.likely() })
	costOf := func(c candidate) workload.Cost { return workload.PodCost(&pod.Spec, c.priced(set.GPURequests)) }
	kept := mergeAll(affordable(likely, costOf, headroom))

	quote := Quote{Set: workload.RequestSet{CountOnly: set.CountOnly, Revision: set.Revision, GPURequests: kept.priced(set.GPURequests)}}
	for _, m := range kept.models {
		quote.Set.PricedOn = append(quote.Set.PricedOn, m.Name)
	}
	slices.Sort(quote.Set.PricedOn)
	quote.Set.PricedOn = slices.Compact(quote.Set.PricedOn)

	quote.Set.Guessed = kept.guessed

	// Without an enforcing quota a pin is needed only for the pod's own model keys, and not even for those if a peer enforces them.
	excludesModels := !leftToPeer(pod, set.GPURequests) && slices.ContainsFunc(all, func(c candidate) bool { return c.unwanted })
	if set.CountOnly && s.canBePinned() && (s.enforced || excludesModels) {
		quote.Pin = s.pinFor(quote.Set, all, func(m gpu.Model) bool { return slices.Contains(quote.Set.PricedOn, m.Name) })
	}
	if !runnable {
		if err := s.checkLimits(kept.models); err != nil {
			return Quote{}, err
		}
		quote.NoFeasibleNode = true
		quote.Warnings = append(quote.Warnings, inv.describeShortage(&pod.Spec, set.GPURequests, quote.Set.PricedOn))
	}
	return quote, nil
}

// checkCountOnly refuses a count-only pod that cannot be kept to the models that it wants.
func (s *search) checkCountOnly() error {
	pod := s.pod
	if n := s.inv.byName[pod.Spec.NodeName]; n != nil && !s.suits(n.hardware) && !leftToPeer(pod, s.gpuRequests) {
		return fmt.Errorf("spec.nodeName %q has the GPU model %s, which the pod's own model keys rule out; name another node, or remove spec.nodeName",
			pod.Spec.NodeName, n.hardware.card.Name)
	}
	return affinity.CheckSize(&pod.Spec)
}

// canBePinned reports whether an affinity decides which cards a count-only pod gets.
func (s *search) canBePinned() bool { return s.pod.Spec.NodeName == "" && !s.remote() }

// pinFor returns the Pin of a count-only pod at these prices. Under a quota a taint is not enough, since tolerations can be added to a pod later.
func (s *search) pinFor(set workload.RequestSet, candidates []candidate, chosen func(gpu.Model) bool) *Pin {
	return s.pin(candidates, chosen, func(h *hardware) bool {
		if !s.suits(h) {
			return false
		}
		for i := range set.GPURequests {
			if req := &set.GPURequests[i]; s.enforced && !s.paysFor(req, h) {
				return false
			}
		}
		return true
	})
}

// paysFor reports whether a priced GPU request covers what it would cost on some hardware.
func (s *search) paysFor(req *workload.GPURequest, h *hardware) bool {
	cost := s.costOn(h, req)
	if covered := req.Price.Covers(cost.price); !covered || len(s.keys) == 0 {
		return covered
	}
	_, unpaid := gpu.FirstUnpaid(s.keys, req.Cards, gpu.CardsOf(gpu.SetOf(cost.countedOn...), cost.part*int64(req.Count)))
	return !unpaid
}

// affordable keeps the candidates whose joint price fits the headroom, or else the one that comes closest.
func affordable(candidates []candidate, cost func(candidate) workload.Cost, headroom Headroom) []candidate {
	if headroom == nil || len(candidates) == 1 {
		return candidates
	}
	// A pod that has paid only for an unpublished card might never run, so it rather waits for room for a known one.
	rank := func(c candidate, cost workload.Cost) int {
		if c.unpublished {
			return 2*int(max(headroom(cost), FitsLater)) + 1
		}
		return 2 * int(headroom(cost))
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		x, y := cost(a), cost(b)
		return cmp.Or(
			cmp.Compare(rank(a, x), rank(b, y)),
			slices.Compare(x.Total.Requests[:], y.Total.Requests[:]),
			slices.Compare(x.Total.Limits[:], y.Total.Limits[:]),
		)
	})
	// With several GPU requests, models that each fit may not fit together, so they are added one by one.
	kept := candidates[:1:1]
	for _, c := range candidates[1:] {
		if more := append(slices.Clone(kept), c); headroom(cost(mergeAll(more))) == FitsNow {
			kept = more
		}
	}
	return kept
}

// checkLimits refuses a GPU request whose request is above its limit on every model that it could use.
// A pod that some node can run has no such GPU request.
func (s *search) checkLimits(guessed []gpu.Model) error {
	selected := slices.DeleteFunc(slices.Clone(s.pools()), func(m gpu.Model) bool { return !s.selectsModel(m) })
	for _, group := range s.inv.groups {
		if slices.ContainsFunc(group, s.selects) {
			selected = append(selected, group[0].allocatableModels()...)
		}
	}
	for i := range s.gpuRequests {
		req := &s.gpuRequests[i]
		models := slices.DeleteFunc(slices.Clone(selected), func(m gpu.Model) bool { return !req.AllowsModel(m.Name) || !req.FitsOn(m) })
		if len(models) == 0 {
			models = guessed
		}
		if slices.ContainsFunc(models, func(m gpu.Model) bool { _, above := req.AboveLimitOn(m); return !above }) {
			continue
		}
		d, _ := req.AboveLimitOn(models[0])
		request := d.Format(req.On(models[0]).Requests[d])
		return fmt.Errorf("quotient.dev/%[1]s-request %[2]q is above its limit, quotient.dev/%[1]s-limit %[3]q, on %[4]s; raise the limit, for example to %[5]q",
			d, d.FormatSize(req.Requests[d]), d.FormatSize(req.Limits[d]), models[0], request)
	}
	return nil
}

// allocatableModels lists the models that Quotient allocates, largest memory first.
func (inv *Inventory) allocatableModels() []gpu.Model {
	models := slices.Clone(inv.config.Pools)
	for _, group := range inv.groups {
		models = append(models, group[0].allocatableModels()...)
	}
	slices.SortFunc(models, largestFirst)
	return slices.Compact(models)
}

// describeShortage returns the warning for a pod that no node can hold.
func (inv *Inventory) describeShortage(spec *corev1.PodSpec, gpuRequests []workload.GPURequest, pricedOn []string) string {
	const mostNamed = 3
	req := &gpuRequests[0]
	var amounts []string
	for _, d := range gpu.Dimensions {
		if size := req.Requests[d]; size.Kind != gpu.Proportional && !size.IsZero() {
			amounts = append(amounts, d.String()+" "+d.FormatSize(size))
		}
	}
	need := fmt.Sprintf("%d GPU(s) with %s", req.Count, strings.Join(amounts, " and "))
	if len(gpuRequests) > 1 {
		need = fmt.Sprintf("%d GPU claims", len(gpuRequests))
	}
	have := "no node is managed by Quotient yet"
	if models := inv.allocatableModels(); len(models) > 0 {
		var names []string
		for _, m := range models[:min(len(models), mostNamed)] {
			names = append(names, m.String())
		}
		have = "the largest cards are " + strings.Join(names, ", ")
	}
	return fmt.Sprintf("no node that the pod may use%s can hold its %s, so it will wait for one; %s; it is priced on %s",
		restrictions(spec, req), need, have, strings.Join(pricedOn[:min(len(pricedOn), mostNamed)], ", "))
}

// restrictions lists what narrows a pod's choice of nodes, which is more often the cause of a shortage than its size.
func restrictions(spec *corev1.PodSpec, req *workload.GPURequest) string {
	var all []string
	for _, list := range []struct {
		name  string
		items []string
	}{{"model", req.Models}, {"not model", req.ExcludedModels}, {"UUID", req.UUIDs}, {"not UUID", req.ExcludedUUIDs}} {
		if len(list.items) > 0 {
			all = append(all, fmt.Sprintf("%s %.48s", list.name, strings.Join(list.items, " or ")))
		}
	}
	if len(workload.OwnNodeSelector(spec)) > 0 {
		all = append(all, "its node selector")
	}
	if affinity.Required(spec) != nil {
		all = append(all, "its node name or affinity")
	}
	if len(all) == 0 {
		return ""
	}
	return " (" + strings.Join(all, "; ") + ")"
}

// ErrUnderpaid says that a pod could run on a GPU model that its price does not cover.
var ErrUnderpaid = errors.New("its price does not cover the GPU models that it could land on")

// Verify checks the stored price of a pod that is created or updated, whatever headroom it was priced under. Quotient's
// scheduler keeps a pod to the cards that it has paid for, so there must be one of those. Under an enforcing quota, a count-only pod
// that can be scheduled must have paid for every node that it could reach, now or later.
func (inv *Inventory) Verify(pod *corev1.Pod, set workload.RequestSet, enforced bool, keys ...gpu.Key) error {
	if set.CountOnly && (!enforced || len(pod.Spec.SchedulingGates) > 0) {
		return nil
	}
	s := inv.search(pod, set.GPURequests)
	s.enforced, s.keys = enforced, keys
	all, _ := s.candidates(set.CountOnly)
	var paid bool
	if set.CountOnly && s.canBePinned() {
		paid = affinity.CheckSize(&pod.Spec) == nil && affinity.Within(&pod.Spec, s.pinFor(set, all, func(gpu.Model) bool { return true }).terms)
	} else {
		paid = slices.ContainsFunc(all, func(c candidate) bool { return c.paidBy(set.GPURequests, keys) })
	}
	if !paid {
		return ErrUnderpaid
	}
	return nil
}
