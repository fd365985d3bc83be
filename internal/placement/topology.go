package placement

import (
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
)

// distance says how far apart devices are. Less is better.
type distance int

const (
	sameNUMANode distance = iota
	sameSocket
	sameMachine
	// noNVLink is added to the others, so that NVLink counts for more than any of them.
	noNVLink
)

func (l location) distanceTo(m location) distance {
	switch {
	case l.numaID != unknown && l.numaID == m.numaID:
		return sameNUMANode
	case l.socket != unknown && l.socket == m.socket:
		return sameSocket
	}
	return sameMachine
}

// group is a set of cards of which no two are further apart than distance.
type group struct {
	cards    []int
	distance distance
}

// findGroups splits each set of NVLink peers, and the set of all cards, by NUMA node and by socket.
func (h *hardware) findGroups(gpus []v1alpha1.GPU) {
	for _, clique := range h.nvlinkCliques(gpus) {
		h.addGroups(clique, 0)
	}
	h.addGroups(indices(len(h.cards)), noNVLink)
}

func (h *hardware) addGroups(cards []int, base distance) {
	for within := sameNUMANode; within <= sameMachine; within++ {
		for _, c := range cards {
			near := slices.DeleteFunc(slices.Clone(cards), func(o int) bool { return h.cards[c].distanceTo(h.cards[o].location) > within })
			if len(near) > 0 && !slices.ContainsFunc(h.groups, func(g group) bool { return g.distance <= base+within && slices.Equal(g.cards, near) }) {
				h.groups = append(h.groups, group{near, base + within})
			}
		}
	}
}

// nvlinkCliques returns sets of cards that all reach each other over NVLink. Every link is in at least one set.
func (h *hardware) nvlinkCliques(gpus []v1alpha1.GPU) [][]int {
	linked := map[[2]int]bool{}
	for a := range gpus {
		for _, peer := range gpus[a].NVLinkPeers {
			if b := slices.Index(h.uuids, peer); b >= 0 && b != a {
				linked[[2]int{a, b}], linked[[2]int{b, a}] = true, true
			}
		}
	}
	var cliques [][]int
	for a := range gpus {
		for b := range a {
			covered := func(clique []int) bool { return slices.Contains(clique, a) && slices.Contains(clique, b) }
			if !linked[[2]int{a, b}] || slices.ContainsFunc(cliques, covered) {
				continue
			}
			clique := []int{a, b}
			for c := range gpus {
				if !slices.ContainsFunc(clique, func(member int) bool { return !linked[[2]int{member, c}] }) {
					clique = append(clique, c)
				}
			}
			slices.Sort(clique)
			cliques = append(cliques, clique)
		}
	}
	return cliques
}
