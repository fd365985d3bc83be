package placement

import (
	"cmp"
	"math/bits"
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

// maxZones bounds the NUMA nodes of a machine that takes strict requests, since every subset of them is tried.
// The kubelet's topology manager has the same bound.
const maxZones = 8

// zoneSet has a bit for each of a node's zones.
type zoneSet uint

func (s zoneSet) has(z int) bool { return z != unknown && s&(1<<z) != 0 }

func (s zoneSet) size() int { return bits.OnesCount(uint(s)) }

func (s zoneSet) sum(of func(z int) int64) (sum int64) {
	for z := range maxZones {
		if s.has(z) {
			sum = gpu.Sum(sum, of(z))
		}
	}
	return sum
}

// isOnZones reports whether card c, and its nearest NIC if request i wants one, are on these zones.
func (np *nodePlacement) isOnZones(zones zoneSet, i, c int) bool {
	card := &np.node.cards[c]
	return zones.has(card.zone) && (!np.pod.gpuRequests[i].RDMA || zones.has(np.node.nics[card.nicShares[0].nic].zone))
}

// zoneChoices returns the smallest sets of zones that could hold request i on an empty machine whose cards all work.
// For a request that is not strict it returns the one empty set, which stands for anywhere.
func (np *nodePlacement) zoneChoices(i int) []zoneSet {
	if !np.pod.gpuRequests[i].strict() {
		return []zoneSet{0}
	}
	if len(np.node.zones) > maxZones {
		return nil
	}
	var smallest []zoneSet
	for zones := zoneSet(1); zones < 1<<len(np.node.zones); zones++ {
		switch {
		case len(smallest) > 0 && zones.size() > smallest[0].size(), !np.couldHold(zones, i):
			continue
		case len(smallest) > 0 && zones.size() < smallest[0].size():
			smallest = []zoneSet{zones}
		default:
			smallest = append(smallest, zones)
		}
	}
	return smallest
}

func (np *nodePlacement) couldHold(zones zoneSet, i int) bool {
	var all resources
	for z := range np.node.zones {
		if zones.has(z) {
			all = all.plus(np.node.zones[z].allocatable)
		}
	}
	cards := 0
	for c := range np.requestsOn {
		if obstacle := np.onCard(i, c).why; (obstacle == none || obstacle >= ReasonUnusable) && np.isOnZones(zones, i, c) {
			cards++
		}
	}
	return cards >= np.pod.gpuRequests[i].Count && all.covers(np.pod.gpuRequests[i].local)
}

// pinnedConcurrently returns the most that the pod holds on zone z while request i is in use.
func (np *nodePlacement) pinnedConcurrently(i, z int) resources {
	var most resources
	for _, phase := range np.pod.phases {
		if !phase.has(i) {
			continue
		}
		var sum resources
		for other := range phase.all() {
			if pins := np.picks[other].pins; pins != nil {
				sum = sum.plus(pins[z])
			}
		}
		most = most.max(sum)
	}
	return most
}

// zoneRoom returns what request i can still have of each of these zones, and the sum.
func (np *nodePlacement) zoneRoom(i int, zones zoneSet) (room []resources, all resources) {
	room = make([]resources, len(np.node.zones))
	for z := range room {
		if zones.has(z) {
			room[z] = np.node.zones[z].allocatable.minus(np.node.pinned[z]).minus(np.pinnedConcurrently(i, z))
			all = all.plus(room[z])
		}
	}
	return room, all
}

// pin confines request i, which has no cards yet, to these zones. It divides its CPU and memory among them as evenly as their room
// allows. It reports false if the zones conflict with others or have too little. The empty set undoes the pinning.
func (np *nodePlacement) pin(i int, zones zoneSet) bool {
	pick := &np.picks[i]
	pick.zones, pick.pins = 0, nil
	if zones == 0 {
		return true
	}
	room, all := np.zoneRoom(i, zones)
	if !all.covers(np.pod.gpuRequests[i].local) || np.conflicts(i, zones) {
		return false
	}
	pick.zones, pick.pins = zones, make([]resources, len(room))
	var members []int
	for z := range room {
		if zones.has(z) {
			members = append(members, z)
		}
	}
	for r, left := range np.pod.gpuRequests[i].local {
		slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(room[a][r], room[b][r]) })
		unit := resourceUnits[r]
		for k, z := range members {
			part := left
			if others := int64(len(members) - k); others > 1 {
				part = min(left/others, room[z][r]) / unit * unit
			}
			pick.pins[z][r] = part
			left -= part
		}
		if last := members[len(members)-1]; pick.pins[last][r] > room[last][r] {
			pick.zones, pick.pins = 0, nil
			return false
		}
	}
	return true
}
