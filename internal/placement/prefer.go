package placement

import (
	"cmp"
	"slices"
)

// offer is some cards for one claim, and how good they are for it.
type offer struct {
	cards []int
	zones zoneSet
	// reused is how much of them the pod holds anyway, for claims that run at another time.
	reused float64
	// distance is that among the cards, plus that to their NICs.
	distance distance
	cost     float64
	// spare counts the open cards that their group is left with. Filling a group keeps the others whole.
	spare int
}

func compareOffers(a, b offer) int {
	return cmp.Or(cmp.Compare(b.reused, a.reused), cmp.Compare(a.distance, b.distance), cmp.Compare(a.cost, b.cost), cmp.Compare(a.spare, b.spare))
}

// prefer gives each claim in turn the best cards that are left. That can corner a later claim, and then the placement
// that the search found stands. worth gives what the node's free room is worth after a draft.
func (s *search) prefer(worth func(*draft) float64) *draft {
	d := s.blank()
	// The app's claims go first, so that those of init containers find cards to reuse.
	app := s.pod.phases[len(s.pod.phases)-1]
	for _, inApp := range [...]bool{true, false} {
		for _, i := range s.claims {
			if app.has(i) != inApp {
				continue
			}
			best, ok := d.bestOffer(i, s.choices[i], worth)
			if !ok {
				return s.draft
			}
			d.pin(i, best.zones)
			for _, c := range best.cards {
				d.take(i, c)
			}
		}
	}
	return d
}

func (d *draft) bestOffer(i int, choices []zoneSet, worth func(*draft) float64) (best offer, found bool) {
	count := d.pod.wants[i].Count
	singles := d.singleOffers(i, worth)
	for _, zones := range choices {
		if !d.pin(i, zones) {
			continue
		}
		for _, g := range d.node.groups {
			o := offer{zones: zones}
			for _, single := range singles {
				switch c := single.cards[0]; {
				case !slices.Contains(g.cards, c) || !d.admits(i, c):
				case len(o.cards) == count:
					o.spare++
				default:
					o.cards = append(o.cards, c)
					o.reused += single.reused
					o.cost += single.cost
				}
			}
			if len(o.cards) < count {
				continue
			}
			if o.distance = d.distance(i, o.cards); !found || compareOffers(o, best) < 0 {
				best, found = o, true
			}
		}
	}
	return best, found
}

// singleOffers judges each card that admits claim i on its own, and returns the best first.
func (d *draft) singleOffers(i int, worth func(*draft) float64) []offer {
	n, all := d.node, indices(len(d.on))
	open := slices.DeleteFunc(slices.Clone(all), func(c int) bool { return !d.admits(i, c) })
	same := func(a, b int) bool {
		return n.cards[a].model == n.cards[b].model && n.loads[a].used == n.loads[b].used && d.on[a] == d.on[b]
	}
	differ := slices.ContainsFunc(open, func(c int) bool { return !same(c, open[0]) })
	offers := make([]offer, len(open))
	for k, c := range open {
		before, after := d.hold(c, d.on[c]), d.hold(c, d.on[c]|1<<i)
		o := offer{cards: all[c : c+1], reused: fraction(before.Add(d.ask(i, c).request).Subtract(after), n.capacity(c))}
		o.distance = d.distance(i, o.cards)
		switch earlier := slices.IndexFunc(open[:k], func(e int) bool { return same(c, e) }); {
		case !differ:
		case earlier >= 0:
			o.cost = offers[earlier].cost
		case d.pod.wants[i].spreadOnCards():
			o.cost = -fraction(n.freeOn(c).Subtract(before), n.capacity(c))
		default:
			d.take(i, c)
			o.cost = -worth(d)
			d.untake(i)
		}
		offers[k] = o
	}
	slices.SortStableFunc(offers, compareOffers)
	return offers
}

// distance says how far apart these cards are, and how far from their NICs if claim i wants those.
func (d *draft) distance(i int, cards []int) distance {
	var among, toNICs distance
	if len(cards) > 1 {
		among = noNVLink + sameMachine
		for _, g := range d.node.groups {
			if g.distance < among && !slices.ContainsFunc(cards, func(c int) bool { return !slices.Contains(g.cards, c) }) {
				among = g.distance
			}
		}
	}
	if d.pod.wants[i].RDMA {
		for _, c := range cards {
			toNICs = max(toNICs, d.node.cards[c].wires[0].distance)
		}
	}
	return among*(sameMachine+1) + toNICs
}
