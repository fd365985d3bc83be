package placement

import (
	"cmp"
	"slices"

	"quotient.dev/quotient/internal/workload"
)

// cell is a set of zones that strict claims are pinned to. As in the kubelet's memory manager, cells that are in use
// together must be equal or apart, however little they pin. The node agent refuses any other.
type cell struct {
	zones zoneSet
	// holders counts the claims that have it.
	holders int64
}

// lostZone stands in a cell for NUMA nodes that the node no longer offers, so that no new claim's set is equal to it.
const lostZone zoneSet = 1 << maxZones

// clashes reports whether two sets overlap without being equal.
func (s zoneSet) clashes(t zoneSet) bool { return s != t && s&t != 0 }

func (h *hardware) zonesOf(numa []workload.AllocatedNUMA) (zones zoneSet) {
	for _, given := range numa {
		if z := h.zoneIndex(given.ID); z != unknown {
			zones |= 1 << z
		} else {
			zones |= lostZone
		}
	}
	return zones
}

func (t *taken) addCell(more cell) {
	at, found := slices.BinarySearchFunc(t.cells, more.zones, func(c cell, zones zoneSet) int { return cmp.Compare(c.zones, zones) })
	if !found {
		t.cells = slices.Insert(t.cells, at, cell{zones: more.zones})
	}
	t.cells[at].holders += more.holders
}

// clashing counts the claims that keep a new one off these zones.
func (t *taken) clashing(zones zoneSet) (claims int64) {
	for _, c := range t.cells {
		if c.zones.clashes(zones) {
			claims += c.holders
		}
	}
	return claims
}

// beside returns the other claims that are in use at some time when claim i is.
func (p *Pod) beside(i int) (others claimSet) {
	for _, phase := range p.phases {
		if phase.has(i) {
			others |= phase
		}
	}
	return others &^ (1 << i)
}

// clashes reports whether another pod's cell, or that of a claim beside it, keeps claim i off these zones.
func (d *draft) clashes(i int, zones zoneSet) bool {
	for other := range d.pod.beside(i).all() {
		if d.picks[other].zones.clashes(zones) {
			return true
		}
	}
	return d.node.clashing(zones) > 0
}

// rivals returns two claims that are in use together and clash whichever zones they get.
func (s *search) rivals() (i, j int, found bool) {
	for i := range s.pod.wants {
		for j := range s.pod.beside(i).all() {
			if !slices.ContainsFunc(s.choices[i], func(a zoneSet) bool {
				return slices.ContainsFunc(s.choices[j], func(b zoneSet) bool { return !a.clashes(b) })
			}) {
				return i, j, true
			}
		}
	}
	return 0, 0, false
}
