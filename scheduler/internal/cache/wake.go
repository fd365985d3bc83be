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

// Reconsider has a namespace's refused pods woken.
func (c *Cache) Reconsider(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.pending {
		e.due = e.due || e.refused && e.pod.Namespace == namespace
	}
}

// ReconsiderPreemptors has the refused pods woken that could evict their way in, after a disruption budget has changed.
func (c *Cache) ReconsiderPreemptors() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if n.closed == nil && n.current().lowestPriority < c.topPriority {
			c.markFreed(n)
		}
	}
}

// Wake ends the holds whose time is up, and returns the refused pods that kube-scheduler should try again.
//
// It gives only as many as the room that has opened can take, by priority and then by how long they have waited. If they
// do not take it, the next call gives the next ones. It adds at most one parked pod whose recheck is due.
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
			refused, oldest, c.topPriority = append(refused, e), min(oldest, e.checkedAt), max(c.topPriority, e.pod.Priority)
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
			e.recheck = c.clock.Now().Add(recheckAfter) // This makes up for a wake that is lost.
			woken = append(woken, e.pod)
		}
	}
	return woken
}

// wakeRound is the state of one call of Wake.
type wakeRound struct {
	freed []*node
	// promised holds nodes with the pods that were woken for them booked.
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
		e.retry, e.due = time.Time{}, e.refused
	}
}

// checkNomination keeps a nomination up while pods leave. Once all have gone or one is stuck, the pod has its room or needs another plan.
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

// shouldWake reports whether one of the opened nodes has room for the pod, or could have by eviction, beside what was promised in this round.
func (c *Cache) shouldWake(e *entry, round *wakeRound) bool {
	r, promised, passedOver := e.request, round.promised, false
	for _, n := range round.freed {
		if n.freedAt <= e.checkedAt {
			continue
		}
		view := n.viewIfFits(r)
		if view == nil {
			switch {
			case e.state == nominated:
			case !e.parked:
				if n.fitsAfterEviction(r) {
					return true
				}
			case !n.fitsAfterEvictingAll(r):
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

// RetryAfter has a refused pod woken after some time, unless it is tried before.
func (c *Cache) RetryAfter(uid types.UID, pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pending[uid]; e != nil {
		e.retry = c.clock.Now().Add(pause)
	}
}

// WakeAgain has a pod woken again, after an attempt to do so has failed.
func (c *Cache) WakeAgain(pod *Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pending[pod.UID]; e != nil && (e.state == waiting || e.state == nominated) {
		e.refused, e.due = true, true
	}
}
