package placement

import (
	"cmp"
	"fmt"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

type nic struct {
	name string
	location
}

// nicShare is a card's fixed part of a NIC. A request gets the same fraction of that part as it has of the card. So NICs need no
// accounting of their own: they cannot be overcommitted unless a card is.
type nicShare struct {
	nic      int
	distance distance
	// units is the size of the part. A NIC has as many units as the node has cards.
	units int
}

// readNICs divides the NICs evenly among the cards, nearest first.
func (h *hardware) readNICs(nics []v1alpha1.NIC) error {
	for _, n := range nics {
		if n.Name == "" || slices.ContainsFunc(h.nics, func(earlier nic) bool { return earlier.name == n.Name }) {
			return fmt.Errorf("the NIC name %.64q is empty or listed twice", n.Name)
		}
		h.nics = append(h.nics, nic{n.Name, h.locate(n.NUMANode)})
	}
	due := slices.Repeat([]int{len(h.nics)}, len(h.cards))  // the units that each card still gets
	left := slices.Repeat([]int{len(h.cards)}, len(h.nics)) // the units that each NIC still has
	for within := sameNUMANode; within <= sameMachine; within++ {
		for c := range h.cards {
			for n := range h.nics {
				if units := min(due[c], left[n]); units > 0 && h.cards[c].distanceTo(h.nics[n].location) == within {
					h.cards[c].nicShares = append(h.cards[c].nicShares, nicShare{n, within, units})
					due[c] -= units
					left[n] -= units
				}
			}
		}
	}
	return nil
}

// nicsOf returns the NICs for request i: the nearest of its cards' NICs, in the node's ratio of NICs to cards.
func (np *nodePlacement) nicsOf(i int) []workload.AllocatedNIC {
	n, pick := np.node, &np.picks[i]
	var shares []nicShare
	ppm := map[int]int64{}
	for _, c := range pick.cards {
		for _, share := range n.cards[c].nicShares {
			if pick.zones == 0 || pick.zones.has(n.nics[share.nic].zone) {
				shares = append(shares, share)
				for _, dim := range gpu.Dimensions {
					part := gpu.WholeShare * int64(share.units) / int64(len(n.cards)*len(gpu.Dimensions))
					ppm[share.nic] += gpu.Scale(part, np.onCard(i, c).request[dim], n.capacity(c)[dim])
				}
			}
		}
	}
	slices.SortFunc(shares, func(a, b nicShare) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(ppm[b.nic], ppm[a.nic]), cmp.Compare(a.nic, b.nic))
	})
	count := max(len(pick.cards)*len(n.nics)/len(n.cards), 1)
	var nics []workload.AllocatedNIC
	for _, share := range shares {
		given := workload.AllocatedNIC{Name: n.nics[share.nic].name, PPM: ppm[share.nic]}
		if len(nics) < count && !slices.Contains(nics, given) {
			nics = append(nics, given)
		}
	}
	return nics
}
