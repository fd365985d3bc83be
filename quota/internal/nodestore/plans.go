package nodestore

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/workload"
)

const (
	// keepFreedFor bounds how long freed room holds back the pods that could land on it, once its victims have gone.
	keepFreedFor = time.Minute
	// keepFreedAtMost bounds that from the eviction, since a victim's author chooses its grace period. The pod's claim still keeps its node.
	keepFreedAtMost = 10 * time.Minute
)

// queue is what the last plan of a namespace with waiting pods means for the others.
type queue struct {
	// idle is true once none waits any more.
	idle         bool
	watchesNodes bool
	// outdated is true from a change that may alter the plan until a cycle has been asked for.
	outdated bool
	wanted   []*occupancy.Needs
	claims   []plan.NodeClaim
	freed    []freedRoom
}

// Freed is room that an eviction frees, with the namespace of the pods that it is for, and those of its victims.
type Freed struct {
	plan.FreedRoom
	Namespace        string
	VictimNamespaces sets.Set[string]
}

type freedRoom struct {
	Freed
	// until is when it is no longer kept. It is brought forward when the victims have gone, and when the pods are released.
	until time.Time
}

// Plan adds the nodes to a namespace's snapshot, and returns its plan. The pods that it releases count as Pending from then on.
// Waiting pods for which knowsNodes returns false are released on their quotas alone.
func (s *Store) Plan(namespace string, snapshot *plan.Snapshot, knowsNodes func(*plan.Waiting) bool) plan.Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	var changesAt []time.Time
	snapshot.Nodes, changesAt = s.begin(namespace, now)
	s.addNeeds(snapshot, knowsNodes)
	s.queues[namespace].wanted = wantedBy(snapshot.Waiting)

	next := plan.Next(snapshot)
	requeueAt(&next, changesAt, now)
	s.commit(namespace, &next, now)
	return next
}

// begin brings the Store up to date for one queue's plan. It returns the nodes, and the times at which they change by themselves.
func (s *Store) begin(name string, now time.Time) (plan.Nodes, []time.Time) {
	if s.queues[name] == nil {
		s.queues[name] = &queue{}
	}
	q := s.queues[name]
	q.idle, q.outdated = false, false
	s.readChanges(name)
	placed := s.withPending(now)
	freed, freedUntil := s.freedRoom(now)
	return plan.Nodes{Cluster: placed.cluster, Unplaced: placed.unplaced, OtherClaims: s.claimsBeside(name), Freed: freed}, []time.Time{placed.until, freedUntil}
}

// addNeeds says what a snapshot's waiting pods ask of a node.
func (s *Store) addNeeds(snapshot *plan.Snapshot, knowsNodes func(*plan.Waiting) bool) {
	isOutdated := func(w plan.Waiting) bool {
		p := s.pods[w.Pod.Namespace][w.Pod.UID]
		return w.Claims == nil && (p == nil || !p.Gated) // The snapshot is behind or ahead. The pod's watch event brings another cycle.
	}
	if slices.ContainsFunc(snapshot.Waiting, isOutdated) {
		snapshot.Waiting = slices.DeleteFunc(slices.Clone(snapshot.Waiting), isOutdated)
	}
	for i := range snapshot.Waiting {
		w := &snapshot.Waiting[i]
		if p := s.pods[w.Pod.Namespace][w.Pod.UID]; w.Claims == nil && !p.Shrunk && knowsNodes(w) {
			w.Needs = s.needs.of(p.Pod, false, s.pods)
			p.needs = w.Needs
		}
	}
}

// requeueAt has a plan that depends on the nodes made again at each of these times. An empty one stands for never.
func requeueAt(p *plan.Plan, times []time.Time, now time.Time) {
	for _, at := range times {
		if p.WatchesNodes && !at.IsZero() {
			p.RequeueAfter = plan.Sooner(p.RequeueAfter, max(at.Sub(now), time.Millisecond))
		}
	}
}

// commit lets the plans of other queues see this one.
func (s *Store) commit(name string, next *plan.Plan, now time.Time) {
	q := s.queues[name]
	for _, r := range next.Release {
		if r.Needs != nil && s.pods[r.Pod.Namespace][r.Pod.UID].Gated {
			assumed := occupancy.Pod{UID: r.Pod.UID, Namespace: r.Pod.Namespace, Name: r.Pod.Name, Needs: r.Needs, State: occupancy.Assumed, InTeam: name == Teams}
			s.pending[r.Pod.UID] = &pendingPod{Pod: assumed, place: workload.PlaceOf(r.Pod), queued: true, planned: r.Node}
			s.placed = nil
		}
		for i := range q.freed {
			if q.freed[i].For.Has(r.Pod.UID) {
				q.freed[i].until = now.Add(bindPatience)
			}
		}
	}
	if !slices.EqualFunc(q.claims, next.NodeClaims, plan.NodeClaim.Same) {
		s.markOthers(name, false)
	}
	q.claims, q.watchesNodes = next.NodeClaims, next.WatchesNodes
}

func (s *Store) claimsBeside(namespace string) (claims []plan.NodeClaim) {
	for other, q := range s.queues {
		if other != namespace {
			claims = append(claims, q.claims...)
		}
	}
	return plan.FirstClaims(claims)
}

// freedRoom returns the room that is kept for pods which are not bound yet, and the time at which the first of it no longer is.
func (s *Store) freedRoom(now time.Time) (all []plan.FreedRoom, until time.Time) {
	for namespace, q := range s.queues {
		for i := range q.freed {
			if freed, soon := &q.freed[i], now.Add(keepFreedFor); freed.until.After(soon) && !s.anyVictimLeft(freed) {
				freed.until = soon
			}
		}
		q.freed = slices.DeleteFunc(q.freed, func(freed freedRoom) bool { return !now.Before(freed.until) || !s.anyUnbound(freed) })
		if q.idle && len(q.freed) == 0 {
			delete(s.queues, namespace)
		}
		for _, freed := range q.freed {
			all = append(all, freed.FreedRoom)
			if until.IsZero() || freed.until.Before(until) {
				until = freed.until
			}
		}
	}
	return all, until
}

func (s *Store) anyVictimLeft(freed *freedRoom) bool {
	for namespace := range freed.VictimNamespaces {
		for uid := range freed.Victims {
			if p := s.pods[namespace][uid]; p != nil && !p.Finished {
				return true
			}
		}
	}
	return false
}

func (s *Store) anyUnbound(freed freedRoom) bool {
	for uid := range freed.For {
		if p := s.pods[freed.Namespace][uid]; p != nil && p.Node() == "" && !p.Finished {
			return true
		}
	}
	return false
}

// NotReleased takes back what Plan has assumed of a pod whose gate could not be lifted.
func (s *Store) NotReleased(namespace string, uid types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pods[namespace][uid]; s.pending[uid] != nil && (p == nil || p.Gated) {
		delete(s.pending, uid)
		s.placed = nil
		s.markOthers(namespace, false)
	}
}

// KeepFreed keeps the room that an eviction is about to free, until the pods that it is for are bound. It returns a function that undoes that.
func (s *Store) KeepFreed(namespace string, room Freed) (undo func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[namespace]
	before := q.freed
	q.freed = append(slices.Clone(before), freedRoom{room, s.clock.Now().Add(keepFreedAtMost)})
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		q.freed = before
		s.markOthers(namespace, false)
	}
}

// Forget drops the claims of a namespace in which no pod waits any more. Room that was freed for its pods stays kept.
func (s *Store) Forget(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[namespace]
	if q == nil {
		return
	}
	if len(q.claims) > 0 {
		s.markOthers(namespace, false)
	}
	*q = queue{idle: true, freed: q.freed}
	s.freedRoom(s.clock.Now())
}
