package placement

import (
	"cmp"
	"slices"
)

// maxSteps bounds the cards tried for one pod on one node, since fitting several claims is bin packing.
// A pod with one claim never comes near it.
const maxSteps = 20_000

// search walks through the placements of a pod on a node, by backtracking.
type search struct {
	*draft
	claims  []int       // in the order in which they are placed
	cards   []int       // in the order in which they are tried
	choices [][]zoneSet // by claim
	steps   int
	// everyCard makes the search try cards that are just like one that it has tried.
	everyCard bool
	// found is called with each placement, and returns true to stop there.
	found func() bool
}

// fit returns a placement of p on n, or nil if there is none.
func fit(p *Pod, n *Node) *draft {
	if s := newSearch(p, n); s != nil && s.run() {
		return s.draft
	}
	return nil
}

// newSearch returns a search that stops at the first placement, or nil if it is plain that there is none.
func newSearch(p *Pod, n *Node) *search {
	if !n.free().covers(p.requests) {
		return nil
	}
	d := newDraft(p, n)
	for i := range p.wants {
		if d.open(i) < p.wants[i].Count || p.wants[i].RDMA && len(n.nics) == 0 {
			return nil
		}
	}
	s := &search{draft: d, claims: indices(len(p.wants)), cards: indices(len(n.cards)), found: func() bool { return true }}
	for i := range p.wants {
		choices := d.zoneChoices(i)
		if len(choices) == 0 {
			return nil
		}
		s.choices = append(s.choices, choices)
	}
	// The hardest go first.
	slices.SortStableFunc(s.claims, func(i, j int) int {
		return cmp.Or(cmp.Compare(d.open(i), d.open(j)), cmp.Compare(d.size(j), d.size(i)))
	})
	return s
}

func indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// size returns the largest part of a card that claim i could take.
func (d *draft) size(i int) float64 {
	var most float64
	for c := range d.on {
		if a := d.ask(i, c); a.obstacle == none {
			most = max(most, fraction(a.request, d.node.capacity(c)))
		}
	}
	return most
}

// run reports whether found stopped the search. The draft then holds that placement.
func (s *search) run() bool { return s.placeClaim(0) }

func (s *search) gaveUp() bool { return s.steps > maxSteps }

// placeClaim places the k-th claim and all after it.
func (s *search) placeClaim(k int) bool {
	if k == len(s.claims) {
		return s.found()
	}
	i, from := s.claims[k], 0
	if k > 0 && s.twins(i, s.claims[k-1]) {
		from = slices.Index(s.cards, s.picks[s.claims[k-1]].cards[0])
	}
	for _, zones := range s.choices[i] {
		if s.steps++; !s.gaveUp() && s.pin(i, zones) && s.placeCards(k, from) {
			return true
		}
	}
	s.pin(i, 0)
	return false
}

// placeCards returns the k-th claim the rest of its cards out of s.cards[from:], and places all claims after it.
func (s *search) placeCards(k, from int) bool {
	i := s.claims[k]
	missing := s.pod.wants[i].Count - len(s.picks[i].cards)
	if missing == 0 {
		return s.placeClaim(k + 1)
	}
	var open []int
	for at := from; at < len(s.cards); at++ {
		if s.admits(i, s.cards[at]) {
			open = append(open, at)
		}
	}
	for tried, at := range open[:max(len(open)-missing+1, 0)] {
		c := s.cards[at]
		if !s.everyCard && slices.ContainsFunc(open[:tried], func(earlier int) bool { return s.alike(c, s.cards[earlier]) }) {
			continue
		}
		if s.steps++; s.gaveUp() {
			return false
		}
		s.take(i, c)
		if s.placeCards(k, at+1) {
			return true
		}
		s.untake(i)
	}
	return false
}

// twins reports whether two claims could swap their cards, so that only one of the two orders needs trying.
func (s *search) twins(i, j int) bool {
	return s.pod.wants[i].key == s.pod.wants[j].key && !s.pod.wants[i].strict() &&
		!slices.ContainsFunc(s.pod.phases, func(phase claimSet) bool { return phase.has(i) != phase.has(j) })
}

// alike reports whether whatever fits with card a in the place of card b also fits the other way round.
func (s *search) alike(a, b int) bool {
	if s.on[a] != s.on[b] || s.node.freeOn(a) != s.node.freeOn(b) || s.node.freeClients(a) != s.node.freeClients(b) {
		return false
	}
	for i := range s.pod.wants {
		apart := func(zones zoneSet) bool { return zones != 0 && s.within(zones, i, a) != s.within(zones, i, b) }
		if s.ask(i, a) != s.ask(i, b) || slices.ContainsFunc(s.choices[i], apart) {
			return false
		}
	}
	return true
}
