package placement

import (
	"cmp"
	"math"
	"slices"
	"unique"

	"quotient.dev/quotient/internal/gpu"
)

const (
	// weighEvery is the most GPU pods that arrive between two updates of the weights. The first updates come sooner.
	weighEvery = 200
	// halfLife is the number of arrivals after which an earlier pod counts half as much.
	halfLife = 4000
	// maxShapes bounds the shapes that survive an update of the weights. The rarest are dropped.
	maxShapes = 512
	// maxScarcity bounds how much more a shape counts for being hard to place.
	maxScarcity = 100
)

// shape is a kind of request that has been arriving, with its part of the pod's CPU and memory.
type shape struct {
	key         shapeKey
	request     *gpuRequest
	cpu, memory float64
	// count is how many have arrived. Earlier ones count less.
	count float64
	// share is the fraction of all requests that had this shape when the weights were last updated.
	share float64
	// weight is share, multiplied by how scarce the room for this shape is.
	weight float64
	// supply is the number of cards that requests of this shape could still fill in the cluster.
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
	// emptyBonus is added to the score for each card that is entirely free.
	emptyBonus float64
}

func newDemand() demand {
	dm := demand{byKey: map[shapeKey]*shape{}}
	dm.forgetModels()
	return dm
}

func (dm *demand) forgetModels() {
	dm.byModel = map[gpu.Model]*modelDemand{}
	dm.valuesByMix = map[sizeMix]*fragmentValues{}
}

// count records a pod's requests, and reports whether the weights are due for an update.
func (dm *demand) count(p *Pod) bool {
	requests := int64(len(p.gpuRequests))
	if requests == 0 {
		return false
	}
	for i := range p.gpuRequests {
		key := shapeKey{p.gpuRequests[i].key, p.nodeResources[cpu] / requests, p.nodeResources[memory] / requests}
		s := dm.byKey[key]
		if s == nil {
			s = &shape{key: key, request: &p.gpuRequests[i], cpu: float64(max(key.cpu, 1)), memory: float64(max(key.memory, 1))}
			dm.shapes = append(dm.shapes, s)
			dm.byKey[key] = s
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
		s.share = s.count / total
		s.supply = 0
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

// addSupply adds to each shape's supply the room that n has for it. times is the number of nodes in the same state as n.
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
			places /= class.count
			if places == 0 {
				continue
			}
			for _, s := range class.shapes {
				copies := min(float64(places), math.Floor(float64(free[cpu])/s.cpu), math.Floor(float64(free[memory])/s.memory))
				s.supply += times * copies * class.size * float64(class.count)
			}
		}
	}
}
