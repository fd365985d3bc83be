package placement

import "quotient.dev/quotient/internal/gpu"

// market is the demand as the cards of one model see it.
type market struct {
	classes []*class
	holes   *holeValues
	// uneven is the part of the claims for less than a card that take different parts of its TFlops and its VRAM.
	uneven float64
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

// copies returns how many claims this much of a card would hold, not rounded.
func (c *class) copies(free gpu.Amounts) float64 {
	return min(float64(free[gpu.TFlops])/float64(c.need[gpu.TFlops]), float64(free[gpu.VRAM])/float64(c.need[gpu.VRAM]))
}

func (m *demand) market(model gpu.Model) *market {
	if m.markets[model] == nil {
		mix, uneven := m.sizesOn(model)
		if m.holes[mix] == nil {
			m.holes[mix] = priceHoles(&mix)
		}
		m.markets[model] = &market{m.classesOn(model), m.holes[mix], uneven}
	}
	return m.markets[model]
}

func (m *demand) classesOn(model gpu.Model) []*class {
	type key struct {
		ask
		count int
	}
	var classes []*class
	byKey := map[key]*class{}
	for _, s := range m.shapes {
		k := key{s.want.on(model), s.want.Count}
		// Shapes that came after the last weighing have no share yet.
		if k.obstacle != none || s.share == 0 {
			continue
		}
		if byKey[k] == nil {
			byKey[k] = &class{need: k.need(), whole: k.whole, count: int64(k.count), capacity: model.Capacity, size: fraction(k.request, model.Capacity)}
			classes = append(classes, byKey[k])
		}
		byKey[k].shapes = append(byKey[k].shapes, s)
	}
	return classes
}

// sizesOn returns the mix of the claims that take the same part of both dimensions, and market.uneven.
func (m *demand) sizesOn(model gpu.Model) (mix sizeMix, uneven float64) {
	var parts float64
	for _, s := range m.shapes {
		a := s.want.on(model)
		if a.obstacle != none {
			continue
		}
		if a.request != model.Capacity {
			parts += s.share
		}
		if rest := inSteps(model.Capacity.Subtract(a.request), model.Capacity); rest[gpu.TFlops] == rest[gpu.VRAM] {
			mix[steps-rest[gpu.VRAM]] += s.share * float64(s.want.Count)
		} else {
			uneven += s.share
		}
	}
	return mix, uneven / max(parts, epsilon)
}

// inSteps rounds down.
func inSteps(a, capacity gpu.Amounts) gpu.Amounts {
	return gpu.Amounts{gpu.Scale(a[gpu.TFlops], steps, capacity[gpu.TFlops]), gpu.Scale(a[gpu.VRAM], steps, capacity[gpu.VRAM])}
}
