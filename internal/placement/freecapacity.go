package placement

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

const (
	// fragmentWeight makes the prices of holes count for more than anything else, where they apply.
	fragmentWeight = 30
	// cpuSlack is how many times the GPU room that a node's CPU and memory could serve still counts as served.
	cpuSlack = 1.4
	// Hole prices keep a dozen or so cards part full for pods that are still to come. That is nothing to a large cluster and
	// all of a small one, so below this many cards an empty one has a bonus, the more the fewer there are.
	largeCluster = 256
)

// equalCards is some cards that have the same amounts free.
type equalCards struct {
	free  gpu.Amounts
	cards int64
}

// groupByFree appends what is left on n's cards of one model once the draft, if any, has taken its part. Their order does
// not depend on that of the cards, so that rounding cannot tell equal choices apart.
func (n *Node) groupByFree(model int, np *nodePlacement, groups []equalCards) []equalCards {
	for c := range n.cards {
		if n.cards[c].model != model || !n.usable(c) {
			continue
		}
		free := n.freeOn(c)
		if np != nil && np.requestsOn[c] != 0 {
			free = free.Subtract(np.peakOn(c, np.requestsOn[c]))
		}
		if free[gpu.TFlops] == 0 || free[gpu.VRAM] == 0 {
			continue
		}
		at, found := slices.BinarySearchFunc(groups, free, func(g equalCards, free gpu.Amounts) int { return slices.Compare(g.free[:], free[:]) })
		if !found {
			groups = slices.Insert(groups, at, equalCards{free: free})
		}
		groups[at].cards++
	}
	return groups
}

// freeCapacityScore returns what the free room of n is worth to the pods that have been arriving, once the draft, if any, has
// taken its part. It is the sum of what the holes on its cards are worth, and of how much of them each shape could use.
func (dm *demand) freeCapacityScore(n *Node, np *nodePlacement) float64 {
	free := n.free()
	if np != nil {
		free = free.minus(np.pod.requests)
	}
	freeCPU, freeMemory := float64(max(free[cpu], 1)), float64(max(free[memory], 1))
	var sum float64
	var buffer [8]equalCards
	for i, model := range n.models {
		groups := n.groupByFree(i, np, buffer[:0])
		if len(groups) == 0 {
			continue
		}
		md := dm.onModel(model)
		for _, g := range groups {
			sum += float64(g.cards) * md.fragmentScore(g.free, model.Capacity)
			if g.free == model.Capacity {
				sum += float64(g.cards) * dm.emptyBonus
			}
		}
		for _, class := range md.classes {
			var cards int64
			var usable float64
			for _, g := range groups {
				if class.fits(g.free) {
					cards += g.cards
					usable += float64(g.cards) * class.copies(g.free) * class.size
				}
			}
			if cards < class.count {
				continue
			}
			slack := cpuSlack * class.size * float64(class.count)
			for _, s := range class.shapes {
				if s.cpu <= freeCPU && s.memory <= freeMemory {
					sum += s.weight * (usable + fastMin(usable, slack*fastMin(freeCPU/s.cpu, freeMemory/s.memory)))
				}
			}
		}
	}
	return sum
}

// fragmentScore returns what the free part of one card is worth. The prices are those of packing in one dimension. As far as
// claims have two, the square of the part stands in for them, which makes the tightest card the cheapest.
func (md *modelDemand) fragmentScore(free, capacity gpu.Amounts) float64 {
	fragment, part := inSteps(free, capacity), fraction(free, capacity)
	return (1-md.uneven)*fragmentWeight*md.fragments[min(fragment[gpu.TFlops], fragment[gpu.VRAM])] + md.uneven*part*part
}

// fastMin is min without its care for NaN, which is slow in the innermost loop.
func fastMin(a, b float64) float64 {
	if a < b {
		return a
	}
	return b
}
