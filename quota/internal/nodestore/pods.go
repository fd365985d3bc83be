package nodestore

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/podstore"
)

// bindPatience is how long a Pending pod counts on a node that has room for it. If it is still unbound then, it waits for something
// else, such as a volume, and must not keep that room from pods that could use it.
const bindPatience = 30 * time.Second

// pod is a GPU pod as the Store last read it.
type pod struct {
	*podstore.Pod
	// needs is nil for a gated pod that no plan has seen.
	needs  *occupancy.Needs
	inTeam bool
}

// pendingPod is a GPU pod that has neither a gate nor a node.
type pendingPod struct {
	occupancy.Pod
	place workload.Place
	// queued is true if it has waited in a queue, or is known to have.
	queued bool
	// planned is the node that it was released for, if any.
	planned string
	// placedSince is the time from which a node has had room for it.
	placedSince time.Time
	// ignored is true once bindPatience has passed.
	ignored bool
	// A team's pod stops being ignored once it has lost its room, so that borrowers can be evicted for it. That is no earlier than retryAt.
	retries int
	retryAt time.Time
}

// maxRetries bounds the evictions for a pod that never takes its room.
const maxRetries = 8

// counts reports whether the pod is to be given room in a cluster.
func (p *pendingPod) counts(cluster *occupancy.Cluster, now time.Time) bool {
	if !p.ignored && !p.placedSince.IsZero() && !now.Before(p.placedSince.Add(bindPatience)) {
		p.ignored = true
	}
	if p.awaitsRetry() && !now.Before(p.retryAt) && !cluster.MayStart(p.Needs) {
		p.retries++
		p.ignored, p.placedSince, p.retryAt = false, time.Time{}, now.Add(bindPatience<<(p.retries-1))
	}
	return !p.ignored
}

func (p *pendingPod) awaitsRetry() bool { return p.ignored && p.InTeam && p.retries < maxRetries }

// readPods reads a namespace's pods, and adds the nodes whose pods have changed to touched. It reports whether any room has changed hands.
func (s *Store) readPods(namespace string, touched sets.Set[string]) (changed bool) {
	before, listed := s.pods[namespace], s.source.In(namespace)
	now, inTeam := make(map[types.UID]*pod, len(listed)), s.source.InTeam(namespace)
	for _, packed := range listed {
		p := before[packed.UID]
		if p == nil || p.Pod != packed || p.inTeam != inTeam {
			next := &pod{Pod: packed, inTeam: inTeam}
			changed = s.update(namespace, p, next, touched) || changed
			p = next
		}
		now[packed.UID] = p
	}
	for uid, p := range before {
		if now[uid] == nil {
			changed = s.leave(p, touched) || changed
		}
	}
	if s.pods[namespace] = now; len(now) == 0 {
		delete(s.pods, namespace)
	}
	return changed
}

// update replaces a version of a pod, which is nil for a new pod. It reports whether that changes what the pod holds or waits for.
func (s *Store) update(namespace string, old, p *pod, touched sets.Set[string]) bool {
	if p.Gated && !p.Finished {
		return false // If it has just been released, it stays among the pending pods.
	}
	holds := p.AsksForGPU && !p.Finished && !p.Held && (p.Node() != "" || p.DeletionTimestamp() == nil)
	if !holds {
		return old != nil && s.leave(old, touched)
	}
	p.needs = s.needs.of(p.Pod, true, s.pods)
	if p.Node() == "" {
		if s.pending[p.UID] == nil {
			s.pending[p.UID] = &pendingPod{
				Pod:   occupancy.Pod{UID: p.UID, Namespace: namespace, Name: p.Name, State: occupancy.Assumed},
				place: p.Place(), queued: p.Gang().Declared(),
			}
		}
		known := s.pending[p.UID]
		changed := known.Needs != p.needs || known.InTeam != p.inTeam
		known.Needs, known.InTeam = p.needs, p.inTeam
		return changed
	}
	if old != nil && old.needs == p.needs && old.inTeam == p.inTeam && old.AllocatedAlike(p.Pod) {
		return false
	}
	delete(s.pending, p.UID)
	occupant := &occupancy.Pod{UID: p.UID, Namespace: namespace, Name: p.Name, Needs: p.needs, Static: p.Static, Service: p.Static || p.Owner().RunsService(), InTeam: p.inTeam}
	if p.Allocation() != "" {
		occupant.Allocation = workload.Parse(p.Unpack()).Allocation
	}
	if s.onNode[p.Node()] == nil {
		s.onNode[p.Node()] = map[types.UID]*occupancy.Pod{}
	}
	s.onNode[p.Node()][p.UID] = occupant
	touched.Insert(p.Node())
	return true
}

// leave frees what a pod holds, and reports whether it held or waited for anything.
func (s *Store) leave(p *pod, touched sets.Set[string]) bool {
	wasPending := s.pending[p.UID] != nil
	delete(s.pending, p.UID)
	neighbours := s.onNode[p.Node()]
	if neighbours[p.UID] == nil {
		return wasPending
	}
	if delete(neighbours, p.UID); len(neighbours) == 0 {
		delete(s.onNode, p.Node())
	}
	touched.Insert(p.Node())
	return true
}

// placedPods is the cluster with the pending pods.
type placedPods struct {
	cluster  *occupancy.Cluster
	unplaced sets.Set[types.UID]
	// until is when the first of them stops or starts counting. It is empty for never.
	until time.Time
}

func (p *placedPods) changesAt(at time.Time) {
	if p.until.IsZero() || at.Before(p.until) {
		p.until = at
	}
}

// withPending returns the last result of placePending, unless that is out of date.
func (s *Store) withPending(now time.Time) *placedPods {
	if s.placed == nil || !s.placed.until.IsZero() && !now.Before(s.placed.until) {
		s.placed = s.placePending(now)
	}
	return s.placed
}

// placePending gives the pending pods the room that their schedulers would, before any gated pod is planned.
func (s *Store) placePending(now time.Time) *placedPods {
	placed := &placedPods{cluster: s.bound.Clone(), unplaced: sets.New[types.UID]()}
	pods := slices.SortedFunc(maps.Values(s.pending), func(a, b *pendingPod) int { return cmp.Or(a.place.Compare(b.place), cmp.Compare(a.UID, b.UID)) })
	noRoom, contesting, queues := sets.New[*occupancy.Needs](), sets.New[*occupancy.Needs](), map[string]bool{}
	for _, p := range pods {
		if !p.counts(placed.cluster, now) {
			if p.awaitsRetry() && p.retryAt.After(now) {
				placed.changesAt(p.retryAt)
			}
			continue
		}
		if !noRoom.Has(p.Needs) && (placed.cluster.PlaceOn(p.Pod, p.planned) != "" || placed.cluster.PlaceOrPreempt(p.Pod) != "") {
			if p.placedSince.IsZero() {
				p.placedSince = now
			}
			placed.changesAt(p.placedSince.Add(bindPatience))
			continue
		}
		p.placedSince = time.Time{}
		noRoom.Insert(p.Needs)
		placed.unplaced.Insert(p.UID)
		if _, known := queues[p.Namespace]; !known {
			queues[p.Namespace] = s.source.Queues(p.Namespace)
		}
		if !p.queued && !queues[p.Namespace] && !contesting.Has(p.Needs) {
			contesting.Insert(p.Needs)
			placed.cluster.Contest(p.Needs)
		}
	}
	return placed
}

// needsCache lets the pods of one template share their Needs.
type needsCache struct {
	byTemplate map[needsKey]*occupancy.Needs
	// limit is the size at which the entries that no pod has any more are dropped.
	limit int
}

type needsKey struct {
	template        podstore.Template
	bound, paidOnly bool
}

// of returns what a pod asks of a node. With paidOnly an unbound pod goes only to cards that it has paid for.
func (c *needsCache) of(p *podstore.Pod, paidOnly bool, all map[string]map[types.UID]*pod) *occupancy.Needs {
	key := needsKey{p.Template(), p.Node() != "", paidOnly && p.Node() == ""}
	if known := c.byTemplate[key]; known != nil {
		return known
	}
	if len(c.byTemplate) >= c.limit {
		c.keepOnly(all)
	}
	unpacked := p.Unpack()
	c.byTemplate[key] = occupancy.NeedsOf(unpacked, workload.Parse(unpacked).RequestSet, key.paidOnly)
	return c.byTemplate[key]
}

func (c *needsCache) keepOnly(all map[string]map[types.UID]*pod) {
	const least = 1024
	used := sets.New[*occupancy.Needs]()
	pods := 0
	for _, named := range all {
		pods += len(named)
		for _, p := range named {
			used.Insert(p.needs)
		}
	}
	if c.byTemplate == nil {
		c.byTemplate = map[needsKey]*occupancy.Needs{}
	}
	maps.DeleteFunc(c.byTemplate, func(_ needsKey, needs *occupancy.Needs) bool { return !used.Has(needs) })
	c.limit = 2*len(c.byTemplate) + max(least, pods/16) // Each pass is paid for by that many new entries.
}
