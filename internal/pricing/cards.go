package pricing

import (
	"slices"
	"strings"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// models returns those that the hardware's card may be.
func (h *hardware) models() []gpu.Model {
	if h.variants != nil {
		return h.variants
	}
	return []gpu.Model{h.whole}
}

// countedOn returns the models that the hardware's GPUs count as against caps in GPUs. A MIG instance counts as a part of its card.
func (h *hardware) countedOn() []string {
	if h.guessed {
		return []string{gpu.UnknownModel}
	}
	return namesOf(h.models())
}

// partOf returns the part of a card that a GPU request is at this price. Like the price, no label can raise it but the one that names the card.
func (h *hardware) partOf(req *workload.GPURequest, price workload.Price) (part int64) {
	instance := h.instance.Name != h.whole.Name || strings.HasPrefix(req.Resource, workload.ResourceMIGPrefix)
	for _, m := range h.models() {
		if instance {
			part = max(part, PartOfInstance(price.Requests, m))
		} else {
			part = max(part, gpu.PartOf(price.Requests, m.Capacity))
		}
	}
	return part
}

// PartOfInstance returns the part of a card that a MIG instance of this size is. Profiles are named after the card's nominal
// memory, so that two instances of 3g.40gb are one H100 although it has a little under 80Gi.
func PartOfInstance(size gpu.Amounts, card gpu.Model) int64 {
	nominal := card.Capacity
	nominal[gpu.VRAM] = (nominal[gpu.VRAM] + gpu.GiB - 1) / gpu.GiB * gpu.GiB
	return gpu.PartOf(size, nominal)
}

// pricedByCards reports whether the node's GPUNode says more of its cards than its labels do.
func (n *node) pricedByCards() bool { return len(n.cards) > 0 && (n.hardware.guessed || !n.plugin) }

// countedOn returns the models that a GPU of the node may be, where it is not known which of its cards a pod has.
func (n *node) countedOn() []string {
	if !n.pricedByCards() {
		return n.hardware.countedOn()
	}
	return namesOf(n.models)
}

// partOf is priceOf for the part of a card.
func (n *node) partOf(req *workload.GPURequest) (part int64) {
	price := n.priceOf(req)
	if !n.pricedByCards() {
		return n.hardware.partOf(req, price)
	}
	for _, m := range n.models {
		part = max(part, gpu.PartOf(price.Min(req.On(m)).Requests, m.Capacity))
	}
	return part
}

// countedPart returns the part of a card that each GPU of a priced request counts as.
func countedPart(req *workload.GPURequest) int64 { return req.Cards.Total() / int64(req.Count) }

// allocatedCards returns what a GPU request counts on the cards that it was given.
func (inv *Inventory) allocatedCards(nodeName string, req *workload.GPURequest, gpus []workload.AllocatedGPU) (cards gpu.Cards) {
	n := inv.byName[nodeName]
	for _, g := range gpus {
		if n == nil || n.cards[g.UUID] == (gpu.Model{}) { // The card is no longer published, so it counts as it did before it was chosen.
			cards = cards.Add(gpu.CardsOf(req.Cards.Models(), countedPart(req)))
			continue
		}
		m := n.cards[g.UUID]
		cards = cards.Add(gpu.CardsOf(gpu.SetOf(m.Name), max(req.PartOn(m), gpu.PartOf(g.Requests, m.Capacity))))
	}
	return cards
}

// ModelNames lists the models of the cluster's cards and node pools, and then those of the catalogue.
func (inv *Inventory) ModelNames() []string {
	return append(inv.PresentModelNames(), namesOf(gpu.Catalogue())...)
}

// UnknownProducts lists, in order, the product names of the DRA devices whose price is a guess.
func (inv *Inventory) UnknownProducts() (products []string) {
	for k, d := range inv.byKind {
		if d.guessed {
			products = append(products, k.Product)
		}
	}
	slices.Sort(products)
	return slices.Compact(products)
}

// PresentModelNames lists the models of the cluster's cards and node pools.
func (inv *Inventory) PresentModelNames() []string {
	names := namesOf(inv.config.Pools)
	for _, group := range inv.groups {
		names = append(names, group[0].countedOn()...)
	}
	for _, d := range inv.byKind {
		names = append(names, d.countedOn())
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == gpu.UnknownModel })
}

func namesOf(models []gpu.Model) []string {
	names := make([]string, len(models))
	for i, m := range models {
		names[i] = m.Name
	}
	return names
}
