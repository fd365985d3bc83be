package cache

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxUnparked is the most waiting pods that kube-scheduler is left to retry on every event in the cluster.
	maxUnparked = 16
	// recheckAfter is how long a pod stays parked if no room is freed for it. Trying it again updates the numbers in its refusal.
	recheckAfter = 5 * time.Minute
	// recheckConstrainedAfter is the same for a pod that waits for something which only kube-scheduler sees.
	recheckConstrainedAfter = 30 * time.Second
	// maxPreemptorsWoken is how many parked pods one round wakes to try eviction, which may fail for all of them.
	maxPreemptorsWoken = 2
)

// park sets when to recheck a pod that was refused on all the offered nodes, and reports whether to park it.
func (c *Cache) park(e *entry, offered []string) bool {
	e.constrained = c.couldFitOutside(e.request, sets.New(offered...))
	if !e.constrained {
		e.recheck = c.clock.Now().Add(recheckAfter)
		return len(c.pending) > maxUnparked
	}
	// The extender cannot tell when a volume or an affinity stops keeping the pod from a node that has room. Parking
	// may delay such a pod, so it is parked only if its own namespace has a backlog of them.
	e.recheck = c.clock.Now().Add(recheckConstrainedAfter)
	alike := 0
	for _, other := range c.pending {
		if other.constrained && other.pod.Namespace == e.pod.Namespace {
			alike++
		}
	}
	return alike > maxUnparked
}

// adopt adds a pod that an earlier leader parked. It counts as refused, and as not yet checked against any node.
func (c *Cache) adopt(r *Request) *entry {
	e, _ := c.entryFor(r) // It fails only for a pod that has an entry already.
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
