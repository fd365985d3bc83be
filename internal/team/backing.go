package team

import (
	"maps"
	"slices"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// Shortfall says that the guarantees of all teams together are more than the cluster has, in one amount.
type Shortfall struct {
	Cap               budget.Cap
	Promised, Healthy int64
}

// Unbacked returns the first shortfall of each team whose guarantee has a part in one. healthy is the cluster's healthy GPUs.
func (tree *Tree) Unbacked(healthy gpu.Usage) map[*Team]Shortfall {
	unbacked, named := map[*Team]Shortfall{}, tree.guaranteedCaps()
	allGPUs, modelIsShort := budget.GPUsCap(gpu.AnyModel), false
	check := func(limit budget.Cap, caps budget.Calculator, concerns func(*Team) bool) (short bool) {
		promised := map[*Team]int64{}
		shortfall := Shortfall{Cap: limit, Healthy: caps.Used(limit, healthy)}
		shortfall.Promised = sumOver(tree.Top, promised, func(t *Team) int64 { return t.Guaranteed.promised(limit, caps) })
		if shortfall.Promised <= shortfall.Healthy {
			return false
		}
		for t, amount := range promised {
			if _, known := unbacked[t]; !known && amount > 0 && concerns(t) {
				unbacked[t] = shortfall
			}
		}
		return true
	}
	for _, limit := range slices.Sorted(maps.Keys(named)) {
		if name, inGPUs := limit.Key(); !inGPUs || (gpu.Key{Name: name}).IsPattern() {
			modelIsShort = check(limit, named[limit], func(*Team) bool { return true }) && inGPUs || modelIsShort
		}
	}
	if len(tree.All) > 0 {
		// GPUs that are missing of one model say nothing of the teams that name only others.
		check(allGPUs, tree.All[0].GuaranteeCaps, func(t *Team) bool {
			return !modelIsShort || slices.ContainsFunc(t.Guaranteed.Keys(), func(key gpu.Key) bool { return !key.IsPattern() })
		})
	}
	return unbacked
}

// guaranteedCaps returns each amount that a guarantee names, with the calculator of the first team that does.
func (tree *Tree) guaranteedCaps() map[budget.Cap]budget.Calculator {
	named := map[budget.Cap]budget.Calculator{}
	for _, t := range slices.Backward(tree.All) {
		for _, limit := range t.Guaranteed.caps() {
			named[limit] = t.GuaranteeCaps
		}
	}
	return named
}

// sumOver adds up an amount over teams and those below them, and records it for each. A parent includes its children,
// so it has the larger of its own and their sum.
func sumOver(teams []*Team, each map[*Team]int64, own func(*Team) int64) (sum int64) {
	for _, t := range teams {
		each[t] = max(own(t), sumOver(t.Children, each, own))
		sum = gpu.Sum(sum, each[t])
	}
	return sum
}

// caps returns the amounts that are named.
func (a Amounts) caps() (named []budget.Cap) {
	for _, key := range a.Keys() {
		named = append(named, budget.GPUsCap(key.Name))
	}
	if a.TFlops != nil {
		named = append(named, budget.TotalTFlopsRequest)
	}
	if a.VRAM != nil {
		named = append(named, budget.TotalVRAMRequest)
	}
	return named
}
