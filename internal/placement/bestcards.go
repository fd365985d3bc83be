package placement

import (
	"cmp"
	"slices"
)

// cardChoice is a set of cards for one request, and how well they suit it.
type cardChoice struct {
	cards []int
	zones zoneSet
	// reused is how much of them the pod holds anyway, for requests that run at another time.
	reused float64
	// distance is the distance among the cards, plus that to their NICs.
	distance distance
	cost     float64
	// spare counts the suitable cards that stay free in the cards' group. Filling one group keeps the others whole.
	spare int
}

func compareCardChoices(a, b cardChoice) int {
	return cmp.Or(cmp.Compare(b.reused, a.reused), cmp.Compare(a.distance, b.distance), cmp.Compare(a.cost, b.cost), cmp.Compare(a.spare, b.spare))
}

// chooseBestCards gives each request in turn the best cards that are left. If that leaves none for a later request, it returns the
// placement that the search found. scoreAfter scores the node's free capacity after a placement.
func (s *search) chooseBestCards(scoreAfter func(*nodePlacement) float64) *nodePlacement {
	np := s.withoutPicks()
	// The app's requests go first, so that those of init containers find cards to reuse.
	app := s.pod.phases[len(s.pod.phases)-1]
	for _, inApp := range [...]bool{true, false} {
		for _, i := range s.order {
			if app.has(i) != inApp {
				continue
			}
			best, ok := np.bestCards(i, s.choices[i], scoreAfter)
			if !ok {
				return s.nodePlacement
			}
			np.pin(i, best.zones)
			for _, c := range best.cards {
				np.take(i, c)
			}
		}
	}
	return np
}

func (np *nodePlacement) bestCards(i int, choices []zoneSet, scoreAfter func(*nodePlacement) float64) (best cardChoice, found bool) {
	count := np.pod.gpuRequests[i].Count
	singles := np.rankCards(i, scoreAfter)
	for _, zones := range choices {
		if !np.pin(i, zones) {
			continue
		}
		for _, g := range np.node.groups {
			choice := cardChoice{zones: zones}
			for _, single := range singles {
				c := single.cards[0]
				switch {
				case !slices.Contains(g.cards, c) || !np.admits(i, c):
				case len(choice.cards) == count:
					choice.spare++
				default:
					choice.cards = append(choice.cards, c)
					choice.reused += single.reused
					choice.cost += single.cost
				}
			}
			if len(choice.cards) < count {
				continue
			}
			choice.distance = np.distance(i, choice.cards)
			if !found || compareCardChoices(choice, best) < 0 {
				best, found = choice, true
			}
		}
	}
	return best, found
}

// rankCards scores each card that admits request i on its own, and returns the best first.
func (np *nodePlacement) rankCards(i int, scoreAfter func(*nodePlacement) float64) []cardChoice {
	n, all := np.node, indices(len(np.requestsOn))
	open := slices.DeleteFunc(slices.Clone(all), func(c int) bool { return !np.admits(i, c) })
	same := func(a, b int) bool {
		return n.cards[a].model == n.cards[b].model && n.byCard[a].used == n.byCard[b].used && np.requestsOn[a] == np.requestsOn[b]
	}
	differ := slices.ContainsFunc(open, func(c int) bool { return !same(c, open[0]) })
	choices := make([]cardChoice, len(open))
	for k, c := range open {
		before, after := np.peakOn(c, np.requestsOn[c]), np.peakOn(c, np.requestsOn[c]|1<<i)
		choice := cardChoice{cards: all[c : c+1], reused: fraction(before.Add(np.onCard(i, c).request).Subtract(after), n.capacity(c))}
		choice.distance = np.distance(i, choice.cards)
		earlier := slices.IndexFunc(open[:k], func(e int) bool { return same(c, e) })
		switch {
		case !differ: // All cards cost the same.
		case earlier >= 0:
			choice.cost = choices[earlier].cost
		case np.pod.gpuRequests[i].spreadOnCards():
			choice.cost = -fraction(n.freeOn(c).Subtract(before), n.capacity(c))
		default:
			np.take(i, c)
			choice.cost = -scoreAfter(np)
			np.undoTake(i)
		}
		choices[k] = choice
	}
	slices.SortStableFunc(choices, compareCardChoices)
	return choices
}

// distance says how far apart these cards are, and how far from their NICs if request i wants those.
func (np *nodePlacement) distance(i int, cards []int) distance {
	var among, toNICs distance
	if len(cards) > 1 {
		among = noNVLink + sameMachine
		for _, g := range np.node.groups {
			if g.distance < among && !slices.ContainsFunc(cards, func(c int) bool { return !slices.Contains(g.cards, c) }) {
				among = g.distance
			}
		}
	}
	if np.pod.gpuRequests[i].RDMA {
		for _, c := range cards {
			toNICs = max(toNICs, np.node.cards[c].nicShares[0].distance)
		}
	}
	return among*(sameMachine+1) + toNICs
}
