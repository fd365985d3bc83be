package cache

import (
	"cmp"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gang"
)

// gangKey is equal for the members of one gang, and zero for a loose pod. It costs a pod one word.
type gangKey = unique.Handle[namespacedMark]

type namespacedMark struct {
	namespace string
	gang.Mark
}

func gangKeyOf(pod *corev1.Pod) gangKey {
	if mark := gang.Of(pod); mark != (gang.Mark{}) {
		return unique.Make(namespacedMark{pod.Namespace, mark})
	}
	return gangKey{}
}

func (p *Pod) marked() bool { return p.gang != gangKey{} }

func (p *Pod) declaresGang() bool { return p.marked() && p.gang.Value().Declared() }

// Gang returns a text that is equal for the members of one gang. It is empty unless the pod's author has declared the gang.
func (p *Pod) Gang() string {
	if !p.declaresGang() {
		return ""
	}
	mark := p.gang.Value()
	return mark.namespace + "/" + mark.Kind + "/" + mark.Name + "/" + string(mark.UID)
}

// loss is what goes with one victim.
type loss struct {
	// Plan has the victims, and no node.
	Plan
	cost []int64
	// allowed is true if the disruption budgets allow for all of the victims.
	allowed bool
}

// losses tells what evictions cost, for one search for victims.
//
// Only a declared gang goes together, with those of its GPU pods that the preemptor outranks. Whether any other mark makes a gang
// depends on a PodGroup, an owner or a quota. Such a pod goes alone, but still after the loose pods.
type losses struct {
	cache     *Cache
	preemptor *Request
	budgets   Budgets
	// members is filled once a declared gang is in question, and byMember gang by gang.
	members  map[gangKey][]*entry
	byMember map[*entry]*loss
}

// ofGang returns the loss of a victim's declared gang, or nil if the victim goes alone.
func (l *losses) ofGang(e *entry) *loss {
	if !e.pod.declaresGang() {
		return nil
	}
	if l.members == nil {
		l.members, l.byMember = map[gangKey][]*entry{}, map[*entry]*loss{}
		for _, other := range l.cache.pods {
			if other.state == bound && other.pod.declaresGang() && other.pod.DeletionTimestamp == nil && !l.cache.leaving(other) {
				l.members[other.pod.gang] = append(l.members[other.pod.gang], other)
			}
		}
	}
	if members := l.members[e.pod.gang]; members != nil {
		delete(l.members, e.pod.gang)
		l.addGang(members, e.pod.gang.Value().Size)
	}
	return l.byMember[e]
}

// addGang takes the oldest pods with a gang's mark as its members. Those beyond its size are loose.
func (l *losses) addGang(marked []*entry, size int) {
	slices.SortFunc(marked, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.pod.created, b.pod.created), cmp.Compare(a.pod.Name, b.pod.Name))
	})
	whole := &loss{}
	for _, e := range marked[:min(len(marked), size)] {
		if (e.holdsGPU() || e.pod.countOnly) && !e.pod.static && l.cache.teams.outranks(l.preemptor.Pod, e.pod) {
			whole.Victims = append(whole.Victims, e.pod)
			l.byMember[e] = whole
		}
	}
	whole.inGangs = len(whole.Victims)
	whole.cost = whole.disruption()
	_, whole.allowed = l.budgets.leftAfter(whole.Victims)
}

// inGang reports whether evicting a pod costs a gang its work, or may.
func (l *losses) inGang(e *entry) bool {
	return l.ofGang(e) != nil || e.pod.marked() && !e.pod.declaresGang()
}

// costOf returns the disruption of evicting one pod, with all that go with it.
func (l *losses) costOf(e *entry) []int64 {
	if whole := l.ofGang(e); whole != nil {
		return whole.cost
	}
	return l.planFor([]*entry{e}).disruption()
}

// planFor returns a plan, without a node, that evicts these pods and all that go with them.
func (l *losses) planFor(chosen []*entry) *Plan {
	plan := &Plan{}
	var taken []*loss
	for _, e := range chosen {
		switch whole := l.ofGang(e); {
		case whole == nil:
			plan.Victims = append(plan.Victims, e.pod)
			if l.inGang(e) {
				plan.inGangs++
			}
		case !slices.Contains(taken, whole):
			taken = append(taken, whole)
			plan.Victims = append(plan.Victims, whole.Victims...)
			plan.inGangs += whole.inGangs
		}
	}
	return plan
}
