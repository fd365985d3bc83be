package pricing

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// candidate is one kind of node that a pod could run on, and what its GPU requests would cost there.
type candidate struct {
	models []gpu.Model
	prices []workload.Price
	// countedOn names the cards that count against caps in GPUs, and parts holds each GPU request's largest part of one.
	countedOn []string
	parts     []int64
	// hardware is set for a count-only pod, and exists is true if a node has it now.
	hardware *hardware
	exists   bool
	// guessed is true if the card is not known.
	guessed bool
	// unpublished is true for a managed node whose card is guessed until its agent reports. A share may be a larger part of the real card.
	unpublished bool
	// unwanted is true if the GPU requests' model lists rule it out. The scheduler of a count-only pod does not read those lists.
	unwanted bool
	// barred is true if a taint or the number of GPUs keeps the pod off, either of which can change.
	barred bool
}

// merge raises c to cover other as well.
func (c *candidate) merge(other candidate) {
	if c.prices == nil {
		c.prices = make([]workload.Price, len(other.prices))
		c.parts = make([]int64, len(other.parts))
	}
	c.guessed = c.guessed || other.guessed
	for i, price := range other.prices {
		c.prices[i] = c.prices[i].Max(price)
		c.parts[i] = max(c.parts[i], other.parts[i])
	}
	c.countedOn = union(c.countedOn, other.countedOn)
	c.models = union(c.models, other.models)
}

// addRequest records what the next of a count-only pod's GPU requests costs on the candidate.
func (c *candidate) addRequest(cost unitCost) {
	c.prices, c.parts = append(c.prices, cost.price), append(c.parts, cost.part)
	c.countedOn = union(c.countedOn, cost.countedOn)
	c.models = union(c.models, cost.models)
	c.guessed = c.guessed || cost.guessed
}

func mergeAll(candidates []candidate) candidate {
	var all candidate
	for _, c := range candidates {
		all.merge(c)
	}
	return all
}

// priced returns a copy of the GPU requests, at what they cost on the candidate.
func (c *candidate) priced(gpuRequests []workload.GPURequest) []workload.GPURequest {
	gpuRequests = slices.Clone(gpuRequests)
	models := gpu.SetOf(c.countedOn...)
	for i := range gpuRequests {
		gpuRequests[i].Price = c.prices[i]
		gpuRequests[i].CountOn(models, c.parts[i])
	}
	return gpuRequests
}

// paidBy reports whether priced GPU requests cover the candidate, in their prices and against each of these keys.
func (c *candidate) paidBy(paid []workload.GPURequest, keys []gpu.Key) bool {
	if !slices.EqualFunc(paid, c.prices, func(req workload.GPURequest, price workload.Price) bool { return req.Price.Covers(price) }) {
		return false
	}
	return len(keys) == 0 || slices.EqualFunc(paid, c.priced(paid), func(req, there workload.GPURequest) bool {
		_, unpaid := gpu.FirstUnpaid(keys, req.Cards, there.Cards)
		return !unpaid
	})
}

// onModel returns the candidate of all GPU requests landing on one model.
func onModel(gpuRequests []workload.GPURequest, m gpu.Model) candidate {
	c := candidate{models: []gpu.Model{m}, countedOn: []string{m.Name}}
	for i := range gpuRequests {
		c.parts = append(c.parts, gpuRequests[i].PartOn(m))
		c.prices = append(c.prices, gpuRequests[i].On(m))
		c.unwanted = c.unwanted || !gpuRequests[i].AllowsModel(m.Name)
	}
	return c
}

// holds reports whether a card of model m could serve a GPU request that Quotient places.
func holds(req *workload.GPURequest, m gpu.Model) bool {
	_, aboveLimit := req.AboveLimitOn(m)
	return req.AllowsModel(m.Name) && req.FitsOn(m) && !aboveLimit
}

func holdsAll(gpuRequests []workload.GPURequest, m gpu.Model) bool {
	return !slices.ContainsFunc(gpuRequests, func(req workload.GPURequest) bool { return !holds(&req, m) })
}

// onNodes calls offers for each group of nodes that the pod selects, and returns all their candidates.
func (s *search) onNodes(offers func(*node) []candidate) []candidate {
	var all []candidate
	for _, group := range s.inv.groups {
		candidates := offers(group[0])
		if len(candidates) == 0 || !slices.ContainsFunc(group, s.selects) {
			continue
		}
		tolerated := slices.ContainsFunc(group, func(n *node) bool { return s.tolerates(n) && s.selects(n) })
		for _, c := range candidates {
			c.barred = c.barred || !tolerated
			all = append(all, c)
		}
	}
	return all
}

// onModels returns a candidate for each of these models that the pod would accept on a node that does not exist yet.
func (s *search) onModels(models []gpu.Model, accept func(gpu.Model) bool) []candidate {
	var all []candidate
	for _, m := range models {
		if accept(m) && s.selectsModel(m) {
			all = append(all, onModel(s.gpuRequests, m))
		}
	}
	return all
}

// onNamedModels returns a candidate for each model of the catalogue that the pod names. It keeps those that suit the pod, if any do.
func (s *search) onNamedModels(suits func(gpu.Model) bool) []candidate {
	if !s.namesModel() {
		return nil
	}
	wanted := func(m gpu.Model) bool { return !onModel(s.gpuRequests, m).unwanted }
	var models []gpu.Model
	for _, m := range gpu.Catalogue() {
		models = append(models, s.inv.config.sized(m))
	}
	if found := s.onModels(models, func(m gpu.Model) bool { return wanted(m) && suits(m) }); len(found) > 0 {
		return found
	}
	return s.onModels(models, wanted)
}

// managed returns the candidates of a pod that Quotient places, and reports whether any of them exists or is in a node pool.
func (s *search) managed() ([]candidate, bool) {
	holds := func(m gpu.Model) bool { return holdsAll(s.gpuRequests, m) }
	if found := append(s.onNodes(s.onAllocatable), s.onModels(s.pools(), holds)...); len(found) > 0 {
		return found, true
	}
	// No node that suits the pod is managed by Quotient yet, so those that have a device plugin are the best guess at the ones that will be.
	if found := s.onNodes(func(n *node) []candidate {
		if !n.labelled() || !holds(n.hardware.card) {
			return nil
		}
		return []candidate{onModel(s.gpuRequests, n.hardware.card)}
	}); len(found) > 0 {
		return found, false
	}
	if found := s.onNamedModels(holds); len(found) > 0 {
		return found, false
	}
	reference := onModel(s.gpuRequests, s.inv.config.Reference)
	reference.unwanted = false // It stands in for any model that joins later.
	return []candidate{reference}, false
}

// onAllocatable returns the candidates among the cards that Quotient may allocate on n.
func (s *search) onAllocatable(n *node) []candidate {
	models := n.allocatableModels()
	// On a node with several models a pod may get some cards of each.
	mixed := candidate{prices: make([]workload.Price, len(s.gpuRequests)), parts: make([]int64, len(s.gpuRequests))}
	for i := range s.gpuRequests {
		req, cards := &s.gpuRequests[i], 0
		for _, m := range models {
			if holds(req, m) {
				cards += n.allocatable[m]
				mixed.prices[i] = mixed.prices[i].Max(req.On(m))
				mixed.parts[i] = max(mixed.parts[i], req.PartOn(m))
				mixed.merge(candidate{models: []gpu.Model{m}, countedOn: []string{m.Name}})
			}
		}
		if cards == 0 {
			return nil
		}
		mixed.barred = mixed.barred || cards < req.Count
	}
	var found []candidate
	for _, m := range models {
		if holdsAll(s.gpuRequests, m) {
			c := onModel(s.gpuRequests, m)
			c.unpublished = n.guessed()
			c.barred = slices.ContainsFunc(s.gpuRequests, func(wanted workload.GPURequest) bool { return n.allocatable[m] < wanted.Count })
			found = append(found, c)
		}
	}
	if len(mixed.models) > 1 {
		found = append(found, mixed)
	}
	return found
}

// candidates returns all the pod's candidates, of which at least one is wanted and not barred.
// It also reports whether the cluster seems able to run the pod. For a count-only pod that is always true, since another scheduler decides.
func (s *search) candidates(countOnly bool) ([]candidate, bool) {
	var found []candidate
	runnable := true
	if countOnly {
		found = s.counted()
	} else {
		found, runnable = s.managed()
	}
	if !slices.ContainsFunc(found, candidate.likely) {
		runnable = countOnly
		for i := range found {
			found[i].barred = false
		}
	}
	return found, runnable
}

// likely reports whether the pod could run there as things are.
func (c candidate) likely() bool { return !c.unwanted && !c.barred }
