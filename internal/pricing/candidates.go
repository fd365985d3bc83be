package pricing

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/claim"
	"quotient.dev/quotient/internal/gpu"
)

// candidate is one way for a pod to land, and what its claims would cost there.
type candidate struct {
	models []gpu.Model
	prices []claim.Price
	// product is the label by which a node affinity can tell a count-only candidate from the others. It is empty for nodes without one.
	product string
	// unwanted is true if the claims' model lists rule it out. The scheduler of a count-only pod does not know those.
	unwanted bool
	// barred is true if a taint or the number of GPUs keeps the pod off, either of which can change.
	barred bool
}

// merge raises c to cover other as well.
func (c *candidate) merge(other candidate) {
	if c.prices == nil {
		c.prices = make([]claim.Price, len(other.prices))
	}
	for i, price := range other.prices {
		c.prices[i] = c.prices[i].Max(price)
	}
	for _, m := range other.models {
		if !slices.Contains(c.models, m) {
			c.models = append(c.models, m)
		}
	}
}

func mergeAll(candidates []candidate) candidate {
	var all candidate
	for _, c := range candidates {
		all.merge(c)
	}
	return all
}

// paidBy reports whether prices cover the candidate.
func (c *candidate) paidBy(prices []claim.Price) bool {
	return slices.EqualFunc(prices, c.prices, claim.Price.Covers)
}

// onModel gives the candidate of all claims landing on one model.
func onModel(claims []claim.Claim, m gpu.Model) candidate {
	c := candidate{models: []gpu.Model{m}, product: m.ProductLabel()}
	for i := range claims {
		c.prices = append(c.prices, claims[i].On(m))
		c.unwanted = c.unwanted || !claims[i].AllowsModel(m.Name)
	}
	return c
}

// holds reports whether a card of model m could serve a claim that Quotient places.
func holds(c *claim.Claim, m gpu.Model) bool {
	_, aboveLimit := c.AboveLimitOn(m)
	return c.AllowsModel(m.Name) && c.FitsOn(m) && !aboveLimit
}

func holdsAll(claims []claim.Claim, m gpu.Model) bool {
	return !slices.ContainsFunc(claims, func(c claim.Claim) bool { return !holds(&c, m) })
}

// onNodes gathers what offers makes of each kind of node that the pod selects.
func (s *search) onNodes(offers func(*node) []candidate) []candidate {
	var all []candidate
	for _, kind := range s.inv.kinds {
		candidates := offers(kind[0])
		if len(candidates) == 0 || !slices.ContainsFunc(kind, s.selects) {
			continue
		}
		tolerated := slices.ContainsFunc(kind, func(n *node) bool { return s.tolerates(n) && s.selects(n) })
		for _, c := range candidates {
			c.barred = c.barred || !tolerated
			all = append(all, c)
		}
	}
	return all
}

// onModels gives a candidate for each of these models that the pod would accept on a node that does not exist yet.
func (s *search) onModels(models []gpu.Model, accept func(gpu.Model) bool) []candidate {
	var all []candidate
	for _, m := range models {
		if accept(m) && s.selectsProduct(m) {
			all = append(all, onModel(s.claims, m))
		}
	}
	return all
}

// guess gives the candidates where no model is known: those of the catalogue that the pod names, else the reference model.
// Of the named ones it keeps those that suit the pod, if any do.
func (s *search) guess(suits func(gpu.Model) bool) []candidate {
	if s.namesModel {
		wanted := func(m gpu.Model) bool { return !onModel(s.claims, m).unwanted }
		for _, accept := range []func(gpu.Model) bool{func(m gpu.Model) bool { return wanted(m) && suits(m) }, wanted} {
			if found := s.onModels(gpu.Catalogue(), accept); len(found) > 0 {
				return found
			}
		}
	}
	reference := onModel(s.claims, s.inv.config.Reference)
	reference.product, reference.unwanted = "", false // It stands for whatever model turns up.
	return []candidate{reference}
}

// managed gives the candidates of a pod that Quotient places, and reports whether any of them is there or in a pool.
func (s *search) managed() ([]candidate, bool) {
	holds := func(m gpu.Model) bool { return holdsAll(s.claims, m) }
	if found := append(s.onNodes(s.onStock), s.onModels(s.pools(), holds)...); len(found) > 0 {
		return found, true
	}
	// No node that suits the pod is handed over yet, so those that have a device plugin are the best guess at the ones that will be.
	if found := s.onNodes(func(n *node) []candidate {
		if n.product == "" || !holds(n.card) {
			return nil
		}
		return []candidate{onModel(s.claims, n.card)}
	}); len(found) > 0 {
		return found, false
	}
	return s.guess(holds), false
}

// onStock gives the candidates among the cards that Quotient hands out on n.
func (s *search) onStock(n *node) []candidate {
	models := n.stocked()
	// On a node with several models a pod may get some cards of each.
	mixed := candidate{prices: make([]claim.Price, len(s.claims))}
	for i := range s.claims {
		c, cards := &s.claims[i], 0
		for _, m := range models {
			if holds(c, m) {
				cards += n.stock[m]
				mixed.prices[i] = mixed.prices[i].Max(c.On(m))
				mixed.merge(candidate{models: []gpu.Model{m}})
			}
		}
		if cards == 0 {
			return nil
		}
		mixed.barred = mixed.barred || cards < c.Count
	}
	var found []candidate
	for _, m := range models {
		if holdsAll(s.claims, m) {
			c := onModel(s.claims, m)
			c.barred = slices.ContainsFunc(s.claims, func(wanted claim.Claim) bool { return n.stock[m] < wanted.Count })
			found = append(found, c)
		}
	}
	if len(mixed.models) > 1 {
		found = append(found, mixed)
	}
	return found
}

// counted gives the candidates of a count-only pod, one for each product label.
func (s *search) counted() []candidate {
	if name := s.pod.Spec.NodeName; name != "" {
		// It is bound from the start, and so costs that node's card whatever its selectors say.
		c := s.boundTo(s.inv.byName[name])
		c.unwanted = false
		return []candidate{c}
	}
	found := append(s.onNodes(s.onDevices), s.onModels(s.pools(), s.mayOffer)...)
	if !slices.ContainsFunc(found, func(c candidate) bool { return !c.unwanted }) {
		found = append(found, s.guess(s.mayOffer)...)
	}
	var byProduct []candidate
	for _, c := range found {
		i := slices.IndexFunc(byProduct, func(other candidate) bool { return other.product == c.product })
		if i < 0 {
			byProduct = append(byProduct, c)
			continue
		}
		same := &byProduct[i]
		same.merge(c)
		same.barred, same.unwanted = same.barred && c.barred, same.unwanted && c.unwanted
	}
	return byProduct
}

// mayOffer reports whether a device plugin could serve the claims from cards of model m.
func (s *search) mayOffer(m gpu.Model) bool {
	return !slices.ContainsFunc(s.claims, func(c claim.Claim) bool { return strings.HasPrefix(c.Resource, claim.ResourceMIGPrefix) }) || m.MayHaveMIG()
}

// onDevices gives the candidate among the resources that a device plugin offers on n, if it offers all that the pod asks for.
func (s *search) onDevices(n *node) []candidate {
	if !n.plugin || len(n.devices) == 0 && !s.mayOffer(n.card) {
		return nil
	}
	barred := false
	for i := range s.claims {
		capacity, offered := n.devices[s.claims[i].Resource]
		if !offered && len(n.devices) > 0 {
			return nil
		}
		barred = barred || offered && capacity < int64(s.claims[i].Count)
	}
	c := s.boundTo(n)
	c.barred = barred
	return []candidate{c}
}

// boundTo gives the candidate of a count-only pod on n, at the price that Current will charge there. A nil n is not known yet.
func (s *search) boundTo(n *node) candidate {
	if n == nil || len(n.known()) == 0 {
		// What the pod's affinity says of product labels tells nothing about a node without one.
		return mergeAll(s.inv.search(&corev1.Pod{}, s.claims).guess(s.mayOffer))
	}
	c := candidate{models: slices.Clone(n.known()), product: n.product}
	for i := range s.claims {
		price, _ := n.priceOf(&s.claims[i])
		c.prices = append(c.prices, price)
		c.unwanted = c.unwanted || n.product != "" && !s.claims[i].AllowsModel(n.card.Name)
	}
	return c
}

// candidates gives all the pod's candidates, of which at least one is wanted and not barred.
// It reports whether the cluster, as it is, seems able to run the pod; that is not for Quotient to judge of a count-only pod.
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

func (c candidate) likely() bool { return !c.unwanted && !c.barred }
