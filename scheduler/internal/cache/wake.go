package cache

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/placement"
)

// holdFor is how long room stays held for a pod that kube-scheduler does not come back with.
const holdFor = 30 * time.Second

// Reconsider makes the next Wake return a namespace's refused pods.
func (c *Cache) Reconsider(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.pending {
		e.due = e.due || e.refused && e.pod.Namespace == namespace
	}
}

// ReconsiderPreemptors makes the next Wake return the refused pods that could fit by eviction. Call it when a disruption budget
// changes.
func (c *Cache) ReconsiderPreemptors() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if n.closed == nil && slices.ContainsFunc(n.current().lowestByTeam, func(l lowest) bool { return l.ofAll < c.topPriority }) {
			c.markFreed(n)
		}
	}
}

// Wake ends the holds whose time is up, and returns the refused pods that kube-scheduler should try again.
//
// It returns only as many pods as the freed room can take, by priority and then by how long they have waited. If they do not take the
// room, the next call returns the next ones. It adds at most one parked pod whose recheck is due.
func (c *Cache) Wake() []*Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.nextRecheck(); e != nil {
		e.refused, e.due = true, true
	}
	var refused []*entry
	oldest := c.changes
	c.topPriority = math.MinInt32
	for _, e := range c.pending {
		c.expire(e)
		if e.refused {
			refused = append(refused, e)
			oldest = min(oldest, e.checkedAt)
			c.topPriority = max(c.topPriority, e.pod.Priority)
		}
	}
	var freed []*node
	for _, n := range c.nodes {
		if n.freedAt > oldest {
			freed = append(freed, n)
		}
	}
	slices.SortFunc(refused, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(b.pod.Priority, a.pod.Priority), a.since.Compare(b.since))
	})

	var woken []*Pod
	round := wakeRound{freed: freed, promised: map[*node]*placement.Node{}}
	for _, e := range refused {
		if e.due || c.shouldWake(e, &round) {
			e.refused, e.due, e.checkedAt = false, false, c.changes
			e.recheck = c.clock.Now().Add(recheckAfter) // The pod is woken again then, should this attempt be lost.
			woken = append(woken, e.pod)
		}
	}
	return woken
}

// wakeRound is the state of one call of Wake.
type wakeRound struct {
	freed []*node
	// promised holds copies of nodes, with the pods that were woken for them added.
	promised map[*node]*placement.Node
	// preemptors counts the parked pods that were woken to try eviction.
	preemptors int
}

func (c *Cache) expire(e *entry) {
	if e.state == nominated && len(e.nomination.awaited) > 0 {
		c.checkNomination(e)
	}
	if (e.state == held || e.state == nominated) && c.clock.Since(e.since) >= holdFor {
		c.release(e)
		e.due = e.refused // It may evict on any node again.
	}
	if !e.retry.IsZero() && !c.clock.Now().Before(e.retry) {
		e.retry = time.Time{}
		e.due = e.refused
	}
}

// checkNomination extends a nomination while its victims leave. It wakes the pod once all have gone, or once one is stuck and the pod
// needs another plan.
func (c *Cache) checkNomination(e *entry) {
	stuck := false
	e.nomination.awaited = slices.DeleteFunc(e.nomination.awaited, func(uid types.UID) bool {
		other := c.pods[uid]
		stuck = stuck || other != nil && !c.leaving(other)
		return other == nil || !c.leaving(other)
	})
	e.since = c.clock.Now()
	e.due = e.due || e.refused && (stuck || len(e.nomination.awaited) == 0)
}

// shouldWake reports whether one of the freed nodes has room for the pod, or could have by eviction. Room that was promised to another
// pod in this round does not count.
func (c *Cache) shouldWake(e *entry, round *wakeRound) bool {
	r := e.request
	promised := round.promised
	passedOver := false
	for _, n := range round.freed {
		if n.freedAt <= e.checkedAt {
			continue
		}
		view := n.viewIfFits(r)
		if view == nil {
			switch {
			case e.state == nominated: // It has a plan already.
			case !e.parked:
				if n.fitsAfterEviction(r) {
					return true
				}
			case !n.fitsAfterEvictingAll(r): // No eviction helps on this node.
			case round.preemptors < maxPreemptorsWoken:
				round.preemptors++
				return true
			default:
				passedOver = true
			}
			continue
		}
		if promised[n] == nil {
			promised[n] = view.Clone()
		}
		if choice, ok := c.policy.Best(r.needs, []*placement.Node{promised[n]}); ok {
			promised[n].Add(r.needs, choice.Allocation)
			return true
		}
		passedOver = true
	}
	if !passedOver {
		e.checkedAt = c.changes
	}
	return false
}

// RetryAfter makes Wake return a refused pod after a pause, unless the pod is tried before then.
func (c *Cache) RetryAfter(uid types.UID, pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pending[uid]; e != nil {
		e.retry = c.clock.Now().Add(pause)
	}
}

// WakeAgain makes the next Wake return a pod again, after an attempt to wake it has failed.
func (c *Cache) WakeAgain(pod *Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pending[pod.UID]; e != nil && (e.state == waiting || e.state == nominated) {
		e.refused, e.due = true, true
	}
}
