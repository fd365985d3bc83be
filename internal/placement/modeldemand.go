package placement

import "quotient.dev/quotient/internal/gpu"

// modelDemand is the demand for the cards of one model.
type modelDemand struct {
	classes   []*sizeClass
	fragments *fragmentValues
	// uneven is the fraction of the shares that take different fractions of a card's TFlops and of its VRAM.
	uneven float64
}

// sizeClass groups the shapes that ask the same of a card, and differ only in CPU and memory.
type sizeClass struct {
	need  gpu.Amounts
	whole bool
	count int64
	// capacity is that of a card, and size is the part of it that one request takes.
	capacity gpu.Amounts
	size     float64
	shapes   []*shape
}

func (c *sizeClass) fits(free gpu.Amounts) bool {
	return free[gpu.TFlops] >= c.need[gpu.TFlops] && free[gpu.VRAM] >= c.need[gpu.VRAM] && (!c.whole || free == c.capacity)
}

// copies returns how many requests this much of a card would hold, not rounded.
func (c *sizeClass) copies(free gpu.Amounts) float64 {
	return min(float64(free[gpu.TFlops])/float64(c.need[gpu.TFlops]), float64(free[gpu.VRAM])/float64(c.need[gpu.VRAM]))
}

func (dm *demand) onModel(model gpu.Model) *modelDemand {
	if dm.byModel[model] == nil {
		mix, uneven := dm.sizesOn(model)
		if dm.valuesByMix[mix] == nil {
			dm.valuesByMix[mix] = valueFragments(&mix)
		}
		dm.byModel[model] = &modelDemand{dm.classesOn(model), dm.valuesByMix[mix], uneven}
	}
	return dm.byModel[model]
}

func (dm *demand) classesOn(model gpu.Model) []*sizeClass {
	type key struct {
		cardRequest
		count int
	}
	var classes []*sizeClass
	byKey := map[key]*sizeClass{}
	for _, s := range dm.shapes {
		k := key{s.request.on(model), s.request.Count}
		// Shapes that came after the weights were last updated have no share yet.
		if k.why != none || s.share == 0 {
			continue
		}
		if byKey[k] == nil {
			byKey[k] = &sizeClass{need: k.need(), whole: k.whole, count: int64(k.count), capacity: model.Capacity, size: fraction(k.request, model.Capacity)}
			classes = append(classes, byKey[k])
		}
		byKey[k].shapes = append(byKey[k].shapes, s)
	}
	return classes
}

// sizesOn returns the mix of the requests that take the same part of both dimensions, and modelDemand.uneven.
func (dm *demand) sizesOn(model gpu.Model) (mix sizeMix, uneven float64) {
	var parts float64
	for _, s := range dm.shapes {
		cr := s.request.on(model)
		if cr.why != none {
			continue
		}
		if cr.request != model.Capacity {
			parts += s.share
		}
		if rest := inSteps(model.Capacity.Subtract(cr.request), model.Capacity); rest[gpu.TFlops] == rest[gpu.VRAM] {
			mix[steps-rest[gpu.VRAM]] += s.share * float64(s.request.Count)
		} else {
			uneven += s.share
		}
	}
	return mix, uneven / max(parts, epsilon)
}

// inSteps converts amounts to steps of a card, rounding down.
func inSteps(a, capacity gpu.Amounts) gpu.Amounts {
	return gpu.Amounts{gpu.Scale(a[gpu.TFlops], steps, capacity[gpu.TFlops]), gpu.Scale(a[gpu.VRAM], steps, capacity[gpu.VRAM])}
}
