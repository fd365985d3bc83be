package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"
)

// unit is what a queue releases at once: a pod, or the gated members of a gang, which all want the same.
type unit struct {
	// pods is in the queue's order.
	pods []pod
	// released holds the other members of its gang that it would join.
	released []pod
}

// queuedAt is the time that Quotient states for the pod's place, which may be that of a victim that the pod replaces.
func (p pod) queuedAt() time.Time {
	if at, err := time.Parse(time.RFC3339, p.Annotations["quotient.dev/queued-at"]); err == nil {
		return at
	}
	return p.CreationTimestamp.Time
}

func inQueueOrder(a, b pod) int {
	return cmp.Or(cmp.Compare(ptr.Deref(b.Spec.Priority, 0), ptr.Deref(a.Spec.Priority, 0)), a.queuedAt().Compare(b.queuedAt()), cmp.Compare(a.Name, b.Name))
}

// units returns those of all namespaces in order, with the replacements in running gangs first. It leaves out gangs that cannot start for lack of a member.
func (s *State) units() []unit {
	var rejoining, others []unit
	seen := map[string]bool{}
	for _, p := range slices.SortedFunc(maps.Values(s.pods), inQueueOrder) {
		if !p.gated() || p.want == nil || p.ended() || p.DeletionTimestamp != nil || seen[p.gang()] || inTeam(p.Namespace) {
			continue
		}
		if p.gang() == "" {
			others = append(others, unit{pods: []pod{p}})
			continue
		}
		seen[p.gang()] = true
		g := s.gang(p.gang())
		u := unit{slices.SortedFunc(slices.Values(g.gated), inQueueOrder), g.released}
		if len(g.released) > 0 {
			rejoining = append(rejoining, u)
		} else if g.members() >= g.size {
			others = append(others, u)
		}
	}
	return slices.Concat(rejoining, others)
}

func (u unit) cost(model Size) total {
	want, n := u.pods[0].want, int64(len(u.pods))
	return total{Size{}.plus(want.on(model), want.Count*n), n}
}

// checkQueues finds what is still queued although it has room in its quota and on nodes, whatever is kept for those before it.
// One that lacks quota may hold up the rest of its namespace. One that lacks nodes may keep a node for each of its pods from all namespaces.
func (s *State) checkQueues() (problems []string) {
	heldUp, kept := map[string]bool{}, 0
	for _, u := range s.units() {
		first := u.pods[0]
		q := s.quotaOf(first.Namespace)
		if !q.cap().holds(u.cost(Small)) {
			continue
		}
		fitsQuota := func(model Size) bool { return q.cap().holds(q.Status.Used.total().plus(u.cost(model))) }
		hasRoom := func(model Size) bool { return fitsQuota(model) && s.roomFor(first.want, model, kept) >= len(u.pods) }
		possible, certain := s.modelsOf(u)
		switch {
		case heldUp[first.Namespace] || !slices.ContainsFunc(certain, hasRoom):
		case len(u.released) > 0:
			problems = append(problems, halfReleased(first.gang(), len(u.released), len(u.pods))+", and there is room for those")
		case first.gang() != "":
			problems = append(problems, fmt.Sprintf("gang %s fits its quota and the nodes, and is still queued", first.gang()))
		default:
			problems = append(problems, fmt.Sprintf("pod %s fits its quota and a node, and is still queued", first.name()))
		}
		if fitsQuota(Small) {
			kept += len(u.pods)
		}
		heldUp[first.Namespace] = heldUp[first.Namespace] || !fitsQuota(possible)
	}
	return problems
}

// modelsOf returns the most expensive model that a unit may be held to, and those that it is certain to be allowed.
// A gang's members have one model, which cannot be told while none has a card.
func (s *State) modelsOf(u unit) (possible Size, certain []Size) {
	if len(u.released) == 0 {
		return Small, []Size{Small, Big}
	}
	for _, p := range u.released {
		for uuid := range p.holds {
			return s.cards[uuid].Size, []Size{s.cards[uuid].Size}
		}
	}
	return Big, nil
}

// roomFor returns how many pods with this want fit on the nodes of one model, without the roomiest few of those nodes.
func (s *State) roomFor(want *Want, model Size, without int) (pods int) {
	each := want.on(model)
	places := map[string][]int{} // For each card of a node, how many more such shares it takes.
	for uuid, c := range s.cards {
		if inTeam(c.node) {
			continue
		}
		taken, holders := s.taken(uuid)
		n := 0
		for c.Size == model && c.takes(each, taken.plus(each, int64(n)), len(holders)+n > 0) {
			n++
		}
		places[c.node] = append(places[c.node], n)
	}
	var byNode []int
	for _, cards := range places {
		byNode = append(byNode, podsOn(cards, int(want.Count)))
	}
	slices.Sort(byNode)
	for _, n := range byNode[:max(len(byNode)-without, 0)] {
		pods += n
	}
	return pods
}

// podsOn returns how many pods can each take a place on this many different cards. It uses up the places.
func podsOn(places []int, count int) (pods int) {
	for ; count <= len(places); pods++ {
		slices.Sort(places)
		roomiest := places[len(places)-count:]
		if roomiest[0] == 0 {
			break
		}
		for i := range roomiest {
			roomiest[i]--
		}
	}
	return pods
}
