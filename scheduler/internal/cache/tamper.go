package cache

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/gpu"
)

// overlapping is the state that Inspect shows for a bound pod whose allocation names room that other pods hold.
const overlapping = "overlapping"

// keepCards returns the new version of a bound pod. If its allocation was removed or edited, the result keeps the cards of the old
// version, since the pod's containers still have them.
func (e *entry) keepCards(pod *Pod) *Pod {
	last := e.pod
	if e.state != bound || !e.holdsGPU() || pod.AllocationErr != nil || reflect.DeepEqual(e.allocation, pod.allocation) {
		return pod
	}
	sameCards := maps.EqualFunc(last.needs.Holds(e.allocation), pod.needs.Holds(pod.allocation), func(_, _ gpu.Amounts) bool { return true })
	resized := last.resize != nil || pod.resize != nil || last.revision != pod.revision
	// The cards of a pod that the watch has not shown yet may have come from another Binding than this replica's.
	if sameCards && resized || e.request != nil && len(pod.allocation.Assignments) > 0 {
		return pod
	}
	kept := *pod
	kept.needs, kept.allocation, kept.revision, kept.resize = last.needs, e.allocation, last.revision, nil
	return &kept
}

// overlaps returns the bound pods whose allocation does not fit beside those of running or older pods, such as copies of a bound pod.
// The agent starts such a pod only once there is room, so its room stays reserved.
func (n *node) overlaps() sets.Set[types.UID] {
	capacity := map[string]gpu.Amounts{}
	used := map[string]gpu.Amounts{}
	found := sets.New[types.UID]()
	for _, card := range n.empty.Cards() {
		capacity[card.UUID] = card.Model.Capacity
	}
	pending := func(e *entry) int {
		if e.pod.Phase == corev1.PodRunning {
			return 0
		}
		return 1
	}
	runningThenOldest := func(a, b *entry) int {
		return cmp.Or(cmp.Compare(pending(a), pending(b)), cmp.Compare(a.pod.created, b.pod.created), cmp.Compare(a.pod.UID, b.pod.UID))
	}
	for _, e := range slices.SortedFunc(maps.Values(n.entries), runningThenOldest) {
		if e.state != bound {
			continue
		}
		holds := e.pod.needs.Holds(e.allocation)
		for uuid, amounts := range holds {
			if e.pod.Phase != corev1.PodRunning && capacity[uuid].Covers(amounts) && !capacity[uuid].Covers(used[uuid].Add(amounts)) {
				found.Insert(e.pod.UID)
			}
		}
		if !found.Has(e.pod.UID) {
			for uuid, amounts := range holds {
				used[uuid] = used[uuid].Add(amounts)
			}
		}
	}
	return found
}
