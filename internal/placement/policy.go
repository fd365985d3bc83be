package placement

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"unique"

	"quotient.dev/quotient/internal/workload"
)

const (
	// fullerFirst is the cost of each free card on a node. It settles near ties for the node that is already in use.
	fullerFirst = 0.016
	// maxCached bounds the scores that a Policy keeps.
	maxCached = 1 << 18
)

// Policy chooses among the places where a pod fits. It learns which pods to keep room for from those that arrive.
// It is not safe for concurrent use.
type Policy struct {
	demand demand
	// scores and freeScores cache results until the weights of the demand are updated. cached counts their entries.
	scores     map[digest]map[unique.Handle[state]]score
	freeScores map[unique.Handle[state]]float64
	cached     int
}

// Choice is a place for a pod.
type Choice struct {
	Node       *Node
	Allocation workload.Allocation
}

// score says how good a node is for a pod. Less is better.
type score struct {
	distance   distance
	extraCards int
	cost       float64
}

var noFit = score{distance: math.MaxInt}

func (s score) compare(t score) int {
	if s.distance != t.distance {
		return cmp.Compare(s.distance, t.distance)
	}
	if s.extraCards != t.extraCards {
		return cmp.Compare(s.extraCards, t.extraCards)
	}
	return cmp.Compare(s.cost, t.cost)
}

// NewPolicy returns a policy that has seen no pod.
func NewPolicy() *Policy {
	policy := &Policy{demand: newDemand()}
	policy.clearCache()
	return policy
}

func (policy *Policy) clearCache() {
	policy.scores = map[digest]map[unique.Handle[state]]score{}
	policy.freeScores = map[unique.Handle[state]]float64{}
	policy.cached = 0
}

// Observe learns from an arriving pod. Call it once for each, before placing it and whether or not it fits.
// It goes through the cluster's nodes only when it updates its weights.
func (policy *Policy) Observe(p *Pod, cluster iter.Seq[*Node]) {
	if policy.demand.count(p) {
		policy.demand.weigh(slices.Collect(cluster))
		policy.clearCache()
	}
}

// Best returns the best place for p. Ties go to the earlier node.
func (policy *Policy) Best(p *Pod, nodes []*Node) (Choice, bool) {
	scores := policy.scoresOf(p)
	var best *Node
	bestScore := noFit
	for _, n := range nodes {
		if !n.bounds.covers(&p.bounds) {
			continue
		}
		if s := policy.score(p, n, scores); s.compare(bestScore) < 0 {
			best, bestScore = n, s
		}
	}
	if best == nil {
		return Choice{}, false
	}
	np, _ := policy.place(p, best)
	return Choice{best, np.allocation()}, true
}

// Fits is Node.Fits, with one search for all nodes that are in the same state.
func (policy *Policy) Fits(p *Pod, n *Node) bool {
	return n.bounds.covers(&p.bounds) && policy.score(p, n, policy.scoresOf(p)) != noFit
}

// Rank returns the nodes where p fits, best first.
func (policy *Policy) Rank(p *Pod, nodes []*Node) []*Node {
	known := policy.scoresOf(p)
	byScore := map[score][]*Node{}
	for _, n := range nodes {
		if !n.bounds.covers(&p.bounds) {
			continue
		}
		if s := policy.score(p, n, known); s != noFit {
			byScore[s] = append(byScore[s], n)
		}
	}
	var ranked []*Node
	for _, s := range slices.SortedFunc(maps.Keys(byScore), score.compare) {
		ranked = append(ranked, byScore[s]...)
	}
	return ranked
}

// score returns a node's score for p. It searches only the first node in each state, if p has cached scores.
func (policy *Policy) score(p *Pod, n *Node, known map[unique.Handle[state]]score) score {
	s, ok := known[n.state]
	if !ok {
		if _, s = policy.place(p, n); known != nil {
			known[n.state] = s
			policy.cached++
		}
	}
	return s
}

func (policy *Policy) limitCache() {
	if policy.cached > maxCached {
		policy.demand.forgetModels()
		policy.clearCache()
	}
}

// scoresOf returns the cached scores for pods like p. It returns nil if p names UUIDs, since nodes in the same state then differ for
// it.
func (policy *Policy) scoresOf(p *Pod) map[unique.Handle[state]]score {
	policy.limitCache()
	if p.namesUUIDs() {
		return nil
	}
	if policy.scores[p.key] == nil {
		policy.scores[p.key] = map[unique.Handle[state]]score{}
		policy.cached++
	}
	return policy.scores[p.key]
}

// place returns the best placement of p on n, or nil. Its cost is how much it lowers the node's freeCapacityScore.
func (policy *Policy) place(p *Pod, n *Node) (*nodePlacement, score) {
	s := newSearch(p, n)
	if s == nil || !s.run() {
		return nil, noFit
	}
	after := func(np *nodePlacement) float64 { return policy.demand.freeCapacityScore(n, np) }
	np := s.chooseBestCards(after)
	var result score
	spread := false
	for i := range p.gpuRequests {
		result.distance += np.distance(i, np.picks[i].cards)
		result.extraCards += np.extraCards(i, np.picks[i].cards...)
		spread = spread || p.gpuRequests[i].spread()
	}
	if spread {
		result.cost = -n.freeCards() / float64(len(n.cards))
		return np, result
	}
	before, ok := policy.freeScores[n.state]
	if !ok {
		before = policy.demand.freeCapacityScore(n, nil)
		policy.freeScores[n.state] = before
		policy.cached++
	}
	result.cost = before - after(np) + fullerFirst*n.freeCards()
	return np, result
}
