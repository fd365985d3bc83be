package placement

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

const (
	// fragmentWeight makes the values of fragments outweigh the rest of the score, where they apply.
	fragmentWeight = 30
	// cpuSlack is how far a node's free GPU room may exceed what its free CPU and memory could serve, and still count in full.
	cpuSlack = 1.4
	// largeCluster is the number of cards below which an empty card earns a bonus, which grows as the cluster shrinks. Fragment values
	// keep about a dozen cards partly full for future pods. A large cluster can afford that, and a small one cannot.
	largeCluster = 256
)

// equalCards is a group of cards that have the same amounts free.
type equalCards struct {
	free  gpu.Amounts
	cards int64
}

// groupByFree appends n's usable cards of one model to groups, by what they have free once np, if set, is placed. The groups are
// sorted, so that floating-point sums do not depend on the order of the cards.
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

// freeCapacityScore says how useful n's free capacity is to the pods that have been arriving, once np, if set, is placed. It adds the
// values of the fragments on n's cards to how much of them each shape could use.
func (dm *demand) freeCapacityScore(n *Node, np *nodePlacement) float64 {
	free := n.free()
	if np != nil {
		free = free.minus(np.pod.nodeResources)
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

// fragmentScore returns the score of one card's free part. The fragment values come from packing in one dimension. For requests that
// differ between the two dimensions, the square of the free part is used instead, which favours the fullest card.
func (md *modelDemand) fragmentScore(free, capacity gpu.Amounts) float64 {
	fragment, part := inSteps(free, capacity), fraction(free, capacity)
	return (1-md.uneven)*fragmentWeight*md.fragments[min(fragment[gpu.TFlops], fragment[gpu.VRAM])] + md.uneven*part*part
}

// fastMin is min without the check for NaN, which is slow in the innermost loop.
func fastMin(a, b float64) float64 {
	if a < b {
		return a
	}
	return b
}
