package placement

import (
	"cmp"
	"math/bits"
	"slices"

	"quotient.dev/quotient/internal/gpu"
)

// maxZones bounds the NUMA nodes of a machine that takes strict claims, since every subset of them is tried.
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

// within reports whether card c, and its nearest NIC if claim i wants one, are on these zones.
func (d *draft) within(zones zoneSet, i, c int) bool {
	card := &d.node.cards[c]
	return zones.has(card.zone) && (!d.pod.wants[i].RDMA || zones.has(d.node.nics[card.wires[0].nic].zone))
}

// zoneChoices returns the smallest sets of zones that could hold claim i on an empty machine whose cards all work.
// For a claim that is not strict it returns the one empty set, which stands for anywhere.
func (d *draft) zoneChoices(i int) []zoneSet {
	if !d.pod.wants[i].strict() {
		return []zoneSet{0}
	}
	if len(d.node.zones) > maxZones {
		return nil
	}
	var smallest []zoneSet
	for zones := zoneSet(1); zones < 1<<len(d.node.zones); zones++ {
		switch {
		case len(smallest) > 0 && zones.size() > smallest[0].size(), !d.couldHold(zones, i):
		case len(smallest) > 0 && zones.size() < smallest[0].size():
			smallest = []zoneSet{zones}
		default:
			smallest = append(smallest, zones)
		}
	}
	return smallest
}

func (d *draft) couldHold(zones zoneSet, i int) bool {
	var all resources
	for z := range d.node.zones {
		if zones.has(z) {
			all = all.plus(d.node.zones[z].allocatable)
		}
	}
	cards := 0
	for c := range d.on {
		if obstacle := d.ask(i, c).obstacle; (obstacle == none || obstacle >= ReasonUnusable) && d.within(zones, i, c) {
			cards++
		}
	}
	return cards >= d.pod.wants[i].Count && all.covers(d.pod.wants[i].local)
}

// pinnedBeside returns the most that the pod holds on zone z while claim i is in use.
func (d *draft) pinnedBeside(i, z int) resources {
	var most resources
	for _, phase := range d.pod.phases {
		if !phase.has(i) {
			continue
		}
		var sum resources
		for other := range phase.all() {
			if pins := d.picks[other].pins; pins != nil {
				sum = sum.plus(pins[z])
			}
		}
		most = most.max(sum)
	}
	return most
}

// zoneRoom gives, by zone, what claim i can still have of these zones, and the sum.
func (d *draft) zoneRoom(i int, zones zoneSet) (room []resources, all resources) {
	room = make([]resources, len(d.node.zones))
	for z := range room {
		if zones.has(z) {
			room[z] = d.node.zones[z].allocatable.minus(d.node.pinned[z]).minus(d.pinnedBeside(i, z))
			all = all.plus(room[z])
		}
	}
	return room, all
}

// pin confines claim i, which has no cards yet, to these zones, and divides its CPU and memory among them as evenly
// as their room allows. It reports whether it may have them and they have enough. The empty set lifts the confinement.
func (d *draft) pin(i int, zones zoneSet) bool {
	pick := &d.picks[i]
	pick.zones, pick.pins = 0, nil
	if zones == 0 {
		return true
	}
	room, all := d.zoneRoom(i, zones)
	if !all.covers(d.pod.wants[i].local) || d.clashes(i, zones) {
		return false
	}
	pick.zones, pick.pins = zones, make([]resources, len(room))
	var members []int
	for z := range room {
		if zones.has(z) {
			members = append(members, z)
		}
	}
	for r, left := range d.pod.wants[i].local {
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
