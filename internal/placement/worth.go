package placement

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

var (
	// holeWeight makes what the holes on the cards are worth count for more than the rest.
	holeWeight = 30.0
	// cpuSlack is how many times more GPU room than a node's CPU and memory could serve still counts as usable.
	cpuSlack = 1.4
)

// market is the demand as the cards of one model see it.
type market struct {
	classes []*class
	holes   [len(gpu.Dimensions)]*holeValues
}

// class is the shapes that ask the same of cards, and differ in CPU and memory.
type class struct {
	need  gpu.Amounts
	whole bool
	count int64
	// capacity is that of a card, and size is the part of it that one claim takes.
	capacity gpu.Amounts
	size     float64
	shapes   []*shape
}

func (c *class) fits(free gpu.Amounts) bool {
	return free[gpu.TFlops] >= c.need[gpu.TFlops] && free[gpu.VRAM] >= c.need[gpu.VRAM] && (!c.whole || free == c.capacity)
}

// copies gives how many claims this much of a card would hold, not rounded.
func (c *class) copies(free gpu.Amounts) float64 {
	return min(float64(free[gpu.TFlops])/float64(c.need[gpu.TFlops]), float64(free[gpu.VRAM])/float64(c.need[gpu.VRAM]))
}

func (m *demand) market(model gpu.Model) *market {
	if k := m.markets[model]; k != nil {
		return k
	}
	k := &market{}
	type classKey struct {
		ask
		count int
	}
	classes := map[classKey]*class{}
	var mixes [len(gpu.Dimensions)]sizeMix
	for _, s := range m.shapes {
		a := s.want.on(model)
		// Shapes that came after the last weighing have no share yet.
		if a.obstacle != none || s.share == 0 {
			continue
		}
		key := classKey{a, s.want.Count}
		if classes[key] == nil {
			classes[key] = &class{need: a.need(), whole: a.whole, count: int64(key.count), capacity: model.Capacity, size: fraction(a.request, model.Capacity)}
			k.classes = append(k.classes, classes[key])
		}
		classes[key].shapes = append(classes[key].shapes, s)
		for _, d := range gpu.Dimensions {
			mixes[d][steps-gpu.Scale(model.Capacity[d]-a.request[d], steps, model.Capacity[d])] += s.share * float64(key.count)
		}
	}
	for d := range mixes {
		if m.holes[mixes[d]] == nil {
			m.holes[mixes[d]] = priceHoles(&mixes[d])
		}
		k.holes[d] = m.holes[mixes[d]]
	}
	m.markets[model] = k
	return k
}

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

// worth gives what the free room of n is worth to the pods that have been arriving, once the draft, if any, has
// taken its part. It is the sum of what the holes on its cards are worth, and of how much of them each shape could use.
func (m *demand) worth(n *Node, d *draft) float64 {
	free := n.free()
	if d != nil {
		free = free.minus(d.pod.requests)
	}
	freeCPU, freeMemory := float64(free[cpu]), float64(free[memory])
	var sum float64
	var buffer [8]room
	for i, model := range n.models {
		rooms := n.rooms(i, d, buffer[:0])
		if len(rooms) == 0 {
			continue
		}
		k := m.market(model)
		for _, r := range rooms {
			sum += holeWeight * float64(r.cards) * k.holeValue(r.free, model.Capacity)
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
			for _, s := range class.shapes {
				if s.cpu <= max(freeCPU, 1) && s.memory <= max(freeMemory, 1) {
					served := min(freeCPU/s.cpu, freeMemory/s.memory) * class.size * float64(class.count)
					sum += s.weight * (usable + min(usable, cpuSlack*served))
				}
			}
		}
	}
	return sum
}

func (k *market) holeValue(free, capacity gpu.Amounts) float64 {
	tflops := k.holes[gpu.TFlops][gpu.Scale(free[gpu.TFlops], steps, capacity[gpu.TFlops])]
	vram := k.holes[gpu.VRAM][gpu.Scale(free[gpu.VRAM], steps, capacity[gpu.VRAM])]
	return min(tflops, vram)
}
