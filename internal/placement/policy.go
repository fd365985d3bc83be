package placement

import (
	"cmp"
	"math"
	"slices"
	"unique"

	"quotient.dev/quotient/internal/workload"
)

const (
	// fullerFirst is the cost of each free card on a node. It settles near ties for the node that is already in use.
	fullerFirst = 0.016
	// maxRemembered bounds the scores that a Policy keeps.
	maxRemembered = 1 << 18
)

// Policy chooses among the places where a pod fits. It learns which pods to keep room for from those that arrive.
// It is not safe for concurrent use.
type Policy struct {
	demand demand
	// scores and worths remember results until the demand is next weighed. remembered counts their entries.
	scores     map[digest]map[unique.Handle[state]]score
	worths     map[unique.Handle[state]]float64
	remembered int
}

// Choice is a place for a pod.
type Choice struct {
	Node       *Node
	Allocation workload.Allocation
}

// score says how good a node is for a pod. Less is better.
type score struct {
	distance distance
	cost     float64
}

var noFit = score{distance: math.MaxInt}

func (s score) compare(t score) int {
	if s.distance != t.distance {
		return cmp.Compare(s.distance, t.distance)
	}
	return cmp.Compare(s.cost, t.cost)
}

// NewPolicy returns a policy that has seen no pod.
func NewPolicy() *Policy {
	y := &Policy{demand: newDemand()}
	y.forget()
	return y
}

func (y *Policy) forget() {
	y.scores, y.worths, y.remembered = map[digest]map[unique.Handle[state]]score{}, map[unique.Handle[state]]float64{}, 0
}

// Observe learns from an arriving pod. Call it once for each, before placing it and whether or not it fits.
func (y *Policy) Observe(p *Pod, cluster []*Node) {
	if y.demand.count(p) {
		y.demand.weigh(cluster)
		y.forget()
	}
}

// Best returns the best place for p. Ties go to the earlier node.
func (y *Policy) Best(p *Pod, nodes []*Node) (Choice, bool) {
	known := y.scoresOf(p)
	var best *Node
	bestScore := noFit
	for _, n := range nodes {
		if !n.outline.covers(&p.outline) {
			continue
		}
		s, ok := known[n.state]
		if !ok {
			if _, s = y.place(p, n); known != nil {
				known[n.state] = s
				y.remembered++
			}
		}
		if s.compare(bestScore) < 0 {
			best, bestScore = n, s
		}
	}
	if best == nil {
		return Choice{}, false
	}
	d, _ := y.place(p, best)
	return Choice{best, d.allocation()}, true
}

// Rank returns the best place on every node where p fits, best first.
func (y *Policy) Rank(p *Pod, nodes []*Node) []Choice {
	y.trim()
	var choices []Choice
	scores := map[*Node]score{}
	for _, n := range nodes {
		if d, s := y.place(p, n); d != nil {
			choices, scores[n] = append(choices, Choice{n, d.allocation()}), s
		}
	}
	slices.SortStableFunc(choices, func(a, b Choice) int { return scores[a.Node].compare(scores[b.Node]) })
	return choices
}

func (y *Policy) trim() {
	if y.remembered > maxRemembered {
		y.demand.forgetMarkets()
		y.forget()
	}
}

// scoresOf returns the scores that are remembered for pods like p. It is nil if p can tell nodes of one state apart.
func (y *Policy) scoresOf(p *Pod) map[unique.Handle[state]]score {
	y.trim()
	for i := range p.wants {
		if p.wants[i].namesUUIDs() {
			return nil
		}
	}
	if y.scores[p.key] == nil {
		y.scores[p.key] = map[unique.Handle[state]]score{}
		y.remembered++
	}
	return y.scores[p.key]
}

// place returns the best placement of p on n, or nil. Its cost is the worth that it takes from the node's free room.
func (y *Policy) place(p *Pod, n *Node) (*draft, score) {
	s := newSearch(p, n)
	if s == nil || !s.run() {
		return nil, noFit
	}
	after := func(d *draft) float64 { return y.demand.worth(n, d) }
	d := s.prefer(after)
	var result score
	spread := false
	for i := range p.wants {
		result.distance += d.distance(i, d.picks[i].cards)
		spread = spread || p.wants[i].spread()
	}
	if spread {
		result.cost = -n.freeCards() / float64(len(n.cards))
		return d, result
	}
	before, ok := y.worths[n.state]
	if !ok {
		before = y.demand.worth(n, nil)
		y.worths[n.state] = before
		y.remembered++
	}
	result.cost = before - after(d) + fullerFirst*n.freeCards()
	return d, result
}
