package placement

import (
	"cmp"
	"slices"

	"quotient.dev/quotient/internal/workload"
)

// pinnedSet is a set of zones that strict requests are pinned to. As in the kubelet's memory manager, two sets that are in use
// together must be equal or disjoint, however little they pin. The node agent refuses any other.
type pinnedSet struct {
	zones zoneSet
	// holders counts the requests that are pinned to the set.
	holders int64
}

// lostZone stands for NUMA nodes that the node no longer offers. No new request's set can equal a set that contains it.
const lostZone zoneSet = 1 << maxZones

// conflicts reports whether two sets overlap without being equal.
func (s zoneSet) conflicts(t zoneSet) bool { return s != t && s&t != 0 }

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

func (u *usage) addPinnedSet(more pinnedSet) {
	at, found := slices.BinarySearchFunc(u.pinnedSets, more.zones, func(c pinnedSet, zones zoneSet) int { return cmp.Compare(c.zones, zones) })
	if !found {
		u.pinnedSets = slices.Insert(u.pinnedSets, at, pinnedSet{zones: more.zones})
	}
	u.pinnedSets[at].holders += more.holders
}

// conflicting counts the pinned requests that keep a new request off these zones.
func (u *usage) conflicting(zones zoneSet) (requests int64) {
	for _, c := range u.pinnedSets {
		if c.zones.conflicts(zones) {
			requests += c.holders
		}
	}
	return requests
}

// concurrentWith returns the pod's other requests that are in use at the same time as request i.
func (p *Pod) concurrentWith(i int) (others requestMask) {
	for _, phase := range p.phases {
		if phase.has(i) {
			others |= phase
		}
	}
	return others &^ (1 << i)
}

// conflicts reports whether the pinned set of another pod, or of a concurrent request, keeps request i off these zones.
func (np *nodePlacement) conflicts(i int, zones zoneSet) bool {
	for other := range np.pod.concurrentWith(i).all() {
		if np.picks[other].zones.conflicts(zones) {
			return true
		}
	}
	return np.node.conflicting(zones) > 0
}

// conflictingRequests returns two concurrent requests that conflict whichever zones they get.
func (s *search) conflictingRequests() (i, j int, found bool) {
	for i := range s.pod.gpuRequests {
		for j := range s.pod.concurrentWith(i).all() {
			compatible := func(a zoneSet) bool {
				return slices.ContainsFunc(s.choices[j], func(b zoneSet) bool { return !a.conflicts(b) })
			}
			if !slices.ContainsFunc(s.choices[i], compatible) {
				return i, j, true
			}
		}
	}
	return 0, 0, false
}
