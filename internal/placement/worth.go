package placement

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

const (
	// holeWeight makes the prices of holes count for more than anything else, where they apply.
	holeWeight = 30
	// cpuSlack is how many times the GPU room that a node's CPU and memory could serve still counts as served.
	cpuSlack = 1.4
	// Hole prices keep a dozen or so cards part full for pods that are still to come. That is nothing to a large cluster and
	// all of a small one, so below this many cards an empty one has a bonus, the more the fewer there are.
	largeCluster = 256
)

// room is some cards that have the same amounts free.
type room struct {
	free  gpu.Amounts
	cards int64
}

// rooms appends what is left on n's cards of one model once the draft, if any, has taken its part. Their order does
// not depend on that of the cards, so that rounding cannot tell equal choices apart.
func (n *Node) rooms(model int, d *draft, rooms []room) []room {
	for c := range n.cards {
		if n.cards[c].model != model || !n.usable(c) {
			continue
		}
		free := n.freeOn(c)
		if d != nil && d.on[c] != 0 {
			free = free.Subtract(d.hold(c, d.on[c]))
		}
		if free[gpu.TFlops] == 0 || free[gpu.VRAM] == 0 {
			continue
		}
		at, found := slices.BinarySearchFunc(rooms, free, func(r room, free gpu.Amounts) int { return slices.Compare(r.free[:], free[:]) })
		if !found {
			rooms = slices.Insert(rooms, at, room{free: free})
		}
		rooms[at].cards++
	}
	return rooms
}

// worth returns what the free room of n is worth to the pods that have been arriving, once the draft, if any, has
// taken its part. It is the sum of what the holes on its cards are worth, and of how much of them each shape could use.
func (m *demand) worth(n *Node, d *draft) float64 {
	free := n.free()
	if d != nil {
		free = free.minus(d.pod.requests)
	}
	freeCPU, freeMemory := float64(max(free[cpu], 1)), float64(max(free[memory], 1))
	var sum float64
	var buffer [8]room
	for i, model := range n.models {
		rooms := n.rooms(i, d, buffer[:0])
		if len(rooms) == 0 {
			continue
		}
		k := m.market(model)
		for _, r := range rooms {
			sum += float64(r.cards) * k.holeWorth(r.free, model.Capacity)
			if r.free == model.Capacity {
				sum += float64(r.cards) * m.emptyBonus
			}
		}
		for _, class := range k.classes {
			var cards int64
			var usable float64
			for _, r := range rooms {
				if class.fits(r.free) {
					cards += r.cards
					usable += float64(r.cards) * class.copies(r.free) * class.size
				}
			}
			if cards < class.count {
				continue
			}
			slack := cpuSlack * class.size * float64(class.count)
			for _, s := range class.shapes {
				if s.cpu <= freeCPU && s.memory <= freeMemory {
					sum += s.weight * (usable + lesser(usable, slack*lesser(freeCPU/s.cpu, freeMemory/s.memory)))
				}
			}
		}
	}
	return sum
}

// holeWorth returns what the free part of one card is worth. The prices are those of packing in one dimension. As far as
// claims have two, the square of the part stands in for them, which makes the tightest card the cheapest.
func (k *market) holeWorth(free, capacity gpu.Amounts) float64 {
	hole, part := inSteps(free, capacity), fraction(free, capacity)
	return (1-k.uneven)*holeWeight*k.holes[min(hole[gpu.TFlops], hole[gpu.VRAM])] + k.uneven*part*part
}

// lesser is min without its care for NaN, which is slow in the innermost loop.
func lesser(a, b float64) float64 {
	if a < b {
		return a
	}
	return b
}
