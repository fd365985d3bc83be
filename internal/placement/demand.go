package placement

import (
	"cmp"
	"math"
	"slices"
	"unique"

	"quotient.dev/quotient/internal/gpu"
)

const (
	// weighEvery is the most GPU pods that arrive between two weighings. The first ones come sooner.
	weighEvery = 200
	// halfLife is the number of GPU pods after which one counts half.
	halfLife = 4000
	// maxShapes bounds the shapes that are kept at a weighing. The rarest go.
	maxShapes = 512
	// maxScarcity bounds how much more a shape counts for being hard to place.
	maxScarcity = 100
)

// shape is a kind of claim that has been arriving, with its part of the pod's CPU and memory.
type shape struct {
	key         shapeKey
	request     *gpuRequest
	cpu, memory float64
	// count is how many have come, the earlier ones counting less.
	count float64
	// share is the part of all claims that had this shape, as of the last weighing.
	share float64
	// weight is share, raised as far as the shape is short of places.
	weight float64
	// supply is the number of cards that claims of this shape could still fill in the cluster.
	supply float64
}

type shapeKey struct {
	request     digest
	cpu, memory int64
}

// demand is the mix of GPU pods that has been arriving.
type demand struct {
	shapes          []*shape
	byKey           map[shapeKey]*shape
	pods, weighedAt int
	byModel         map[gpu.Model]*modelDemand
	// valuesByMix saves solving one problem twice, as for two models that are asked for the same shares.
	valuesByMix map[sizeMix]*fragmentValues
	// emptyBonus is what a card is worth for being whole.
	emptyBonus float64
}

func newDemand() demand {
	dm := demand{byKey: map[shapeKey]*shape{}}
	dm.forgetModels()
	return dm
}

func (dm *demand) forgetModels() {
	dm.byModel, dm.valuesByMix = map[gpu.Model]*modelDemand{}, map[sizeMix]*fragmentValues{}
}

// count adds a pod's claims, and reports whether it is time to weigh.
func (dm *demand) count(p *Pod) bool {
	requests := int64(len(p.gpuRequests))
	if requests == 0 {
		return false
	}
	for i := range p.gpuRequests {
		key := shapeKey{p.gpuRequests[i].key, p.requests[cpu] / requests, p.requests[memory] / requests}
		s := dm.byKey[key]
		if s == nil {
			s = &shape{key: key, request: &p.gpuRequests[i], cpu: float64(max(key.cpu, 1)), memory: float64(max(key.memory, 1))}
			dm.shapes, dm.byKey[key] = append(dm.shapes, s), s
		}
		s.count++
	}
	dm.pods++
	return dm.pods-dm.weighedAt >= min(dm.weighedAt, weighEvery)
}

// weigh sets each shape's weight from how often it comes and how much room the cluster has left for it.
func (dm *demand) weigh(cluster []*Node) {
	slices.SortStableFunc(dm.shapes, func(a, b *shape) int { return cmp.Compare(b.count, a.count) })
	if len(dm.shapes) > maxShapes {
		for _, s := range dm.shapes[maxShapes:] {
			delete(dm.byKey, s.key)
		}
		dm.shapes = slices.Delete(dm.shapes, maxShapes, len(dm.shapes))
	}
	var total float64
	for _, s := range dm.shapes {
		total += s.count
	}
	ageing := math.Exp2(-float64(dm.pods-dm.weighedAt) / halfLife)
	for _, s := range dm.shapes {
		s.share, s.supply = s.count/total, 0
		s.count *= ageing
	}
	dm.weighedAt = dm.pods
	dm.forgetModels()

	alike := map[unique.Handle[state]]float64{}
	cards := 0
	for _, n := range cluster {
		alike[n.state]++
		cards += len(n.cards)
	}
	dm.emptyBonus = fragmentWeight * max(1-float64(cards)/largeCluster, 0)
	var free float64
	for _, n := range cluster {
		if times := alike[n.state]; times > 0 {
			delete(alike, n.state)
			free += times * n.freeCards()
			dm.addSupply(n, times)
		}
	}
	for _, s := range dm.shapes {
		s.weight = s.share * min(free/(s.supply+0.001), maxScarcity)
	}
}

// addSupply counts the claims of each shape that would fit on n, so many times.
func (dm *demand) addSupply(n *Node, times float64) {
	free := n.free()
	for model := range n.models {
		groups := n.groupByFree(model, nil, nil)
		if len(groups) == 0 {
			continue
		}
		for _, class := range dm.onModel(n.models[model]).classes {
			var places int64
			for _, g := range groups {
				if class.fits(g.free) {
					places += g.cards * int64(class.copies(g.free)+1e-9)
				}
			}
			if places /= class.count; places == 0 {
				continue
			}
			for _, s := range class.shapes {
				copies := min(float64(places), math.Floor(float64(free[cpu])/s.cpu), math.Floor(float64(free[memory])/s.memory))
				s.supply += times * copies * class.size * float64(class.count)
			}
		}
	}
}
