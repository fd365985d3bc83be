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
	want        *want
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
	want        digest
	cpu, memory int64
}

// demand is the mix of GPU pods that has been arriving.
type demand struct {
	shapes          []*shape
	byKey           map[shapeKey]*shape
	pods, weighedAt int
	markets         map[gpu.Model]*market
	// holes saves solving one problem twice, as for two models that are asked for the same shares.
	holes map[sizeMix]*holeValues
	// emptyBonus is what a card is worth for being whole.
	emptyBonus float64
}

func newDemand() demand {
	m := demand{byKey: map[shapeKey]*shape{}}
	m.forgetMarkets()
	return m
}

func (m *demand) forgetMarkets() {
	m.markets, m.holes = map[gpu.Model]*market{}, map[sizeMix]*holeValues{}
}

// count adds a pod's claims, and reports whether it is time to weigh.
func (m *demand) count(p *Pod) bool {
	claims := int64(len(p.wants))
	if claims == 0 {
		return false
	}
	for i := range p.wants {
		key := shapeKey{p.wants[i].key, p.requests[cpu] / claims, p.requests[memory] / claims}
		s := m.byKey[key]
		if s == nil {
			s = &shape{key: key, want: &p.wants[i], cpu: float64(max(key.cpu, 1)), memory: float64(max(key.memory, 1))}
			m.shapes, m.byKey[key] = append(m.shapes, s), s
		}
		s.count++
	}
	m.pods++
	return m.pods-m.weighedAt >= min(m.weighedAt, weighEvery)
}

// weigh sets each shape's weight from how often it comes and how much room the cluster has left for it.
func (m *demand) weigh(cluster []*Node) {
	slices.SortStableFunc(m.shapes, func(a, b *shape) int { return cmp.Compare(b.count, a.count) })
	if len(m.shapes) > maxShapes {
		for _, s := range m.shapes[maxShapes:] {
			delete(m.byKey, s.key)
		}
		m.shapes = slices.Delete(m.shapes, maxShapes, len(m.shapes))
	}
	var total float64
	for _, s := range m.shapes {
		total += s.count
	}
	ageing := math.Exp2(-float64(m.pods-m.weighedAt) / halfLife)
	for _, s := range m.shapes {
		s.share, s.supply = s.count/total, 0
		s.count *= ageing
	}
	m.weighedAt = m.pods
	m.forgetMarkets()

	alike := map[unique.Handle[state]]float64{}
	cards := 0
	for _, n := range cluster {
		alike[n.state]++
		cards += len(n.cards)
	}
	m.emptyBonus = holeWeight * max(1-float64(cards)/largeCluster, 0)
	var free float64
	for _, n := range cluster {
		if times := alike[n.state]; times > 0 {
			delete(alike, n.state)
			free += times * n.freeCards()
			m.addSupply(n, times)
		}
	}
	for _, s := range m.shapes {
		s.weight = s.share * min(free/(s.supply+0.001), maxScarcity)
	}
}

// addSupply counts the claims of each shape that would fit on n, so many times.
func (m *demand) addSupply(n *Node, times float64) {
	free := n.free()
	for model := range n.models {
		rooms := n.rooms(model, nil, nil)
		if len(rooms) == 0 {
			continue
		}
		for _, class := range m.market(n.models[model]).classes {
			var places int64
			for _, r := range rooms {
				if class.fits(r.free) {
					places += r.cards * int64(class.copies(r.free)+1e-9)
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
