package cache

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxUnparked is the most waiting pods that kube-scheduler is left to retry on every event in the cluster.
	maxUnparked = 16
	// recheckAfter is how long a pod stays parked if nothing opens for it. The numbers in its refusal are then renewed.
	recheckAfter = 5 * time.Minute
	// recheckConstrainedAfter is the same for a pod that waits for something which only kube-scheduler sees.
	recheckConstrainedAfter = 30 * time.Second
	// maxPreemptorsWoken is how many parked pods one round wakes to try eviction, which may fail for all of them.
	maxPreemptorsWoken = 2
)

// park reports whether a pod that was refused on all the offered nodes is to be parked.
func (c *Cache) park(e *entry, offered []string) bool {
	e.constrained = c.couldFitOutside(e.request, sets.New(offered...))
	if !e.constrained {
		e.recheck = c.clock.Now().Add(recheckAfter)
		return len(c.pending) > maxUnparked
	}
	// The extender cannot tell when a volume or an affinity stops keeping the pod from a node that has room. Parking
	// may delay it, and so only its own namespace's backlog counts.
	e.recheck = c.clock.Now().Add(recheckConstrainedAfter)
	alike := 0
	for _, other := range c.pending {
		if other.constrained && other.pod.Namespace == e.pod.Namespace {
			alike++
		}
	}
	return alike > maxUnparked
}

// adopt takes in a pod that an earlier leader parked. It counts as refused, and as not yet checked against any node.
func (c *Cache) adopt(r *Request) *entry {
	e, _ := c.entryFor(r) // Only a pod that has an entry can be refused.
	e.recheck = c.clock.Now().Add(recheckAfter)
	c.markRefused(e)
	return e
}

// nextRecheck returns the parked pod whose recheck is most overdue, or nil.
func (c *Cache) nextRecheck() *entry {
	var next *entry
	now := c.clock.Now()
	for _, e := range c.pending {
		if e.parked && (e.state == waiting || e.state == nominated) && !now.Before(e.recheck) && (next == nil || e.recheck.Before(next.recheck)) {
			next = e
		}
	}
	return next
}
