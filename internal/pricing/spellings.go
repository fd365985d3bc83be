package pricing

import (
	"slices"
	"strings"
	"sync"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/cloud"
)

// spelling holds the label values that name one card.
type spelling struct {
	hardware *hardware
	// usual and rare hold them by label key. To stay short, most pins have the rare ones only for the models that the pod is priced on.
	usual, rare map[string][]string
}

// shortNames returns the names such as T4 that an admin would give a card in a label, with the catalogue's model for each.
var shortNames = sync.OnceValue(func() map[string]gpu.Model {
	names := map[string]gpu.Model{}
	for _, m := range gpu.Catalogue() {
		for word := range strings.SplitSeq(m.ProductLabel(), "-") {
			if named, ok := gpu.Lookup(word); ok {
				names[word] = named
			}
		}
	}
	return names
})

// listSpellings returns the label values that name each known card.
func (inv *Inventory) listSpellings() []*spelling {
	var all []*spelling
	byModel := map[gpu.Model]*spelling{}
	of := func(m gpu.Model) *spelling {
		if byModel[m] == nil {
			byModel[m] = &spelling{hardware: inv.hardwareOfModel(inv.config.sized(m)), usual: map[string][]string{}, rare: map[string][]string{}}
			all = append(all, byModel[m])
		}
		return byModel[m]
	}
	const admin = v1alpha1.LabelGPUModel
	for _, m := range slices.Concat(inv.config.Pools, gpu.Catalogue()) {
		s, product := of(m), m.ProductLabel()
		s.usual[LabelProduct] = append(s.usual[LabelProduct], product)
		s.rare[LabelProduct] = append(s.rare[LabelProduct], product+sharedSuffix)
		s.rare[admin] = append(s.rare[admin], product)
	}
	for name, m := range shortNames() {
		if pool, ok := gpu.Find(inv.config.Pools, name); ok {
			m = pool
		}
		s := of(m)
		s.usual[admin] = append(s.usual[admin], name)
		s.rare[admin] = append(s.rare[admin], strings.ToLower(name))
	}
	for _, label := range cloud.Labels() {
		for value, m := range label.Cards {
			s := of(m)
			s.usual[label.Key] = append(s.usual[label.Key], value)
		}
	}
	return all
}
