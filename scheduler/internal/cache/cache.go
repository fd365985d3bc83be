// Package cache tracks what pods hold of every node. Each decision that reserves more is made under one lock.
//
// The cache is rebuilt from pods, Nodes, GPUNodes and Leases. Only the reservations of pods that are not bound yet exist nowhere else.
package cache

import (
	"math"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// state is how far a pod has come.
type state string

const (
	// waiting holds nothing.
	waiting state = "waiting"
	// nominated holds room that victims are still leaving. Only a pod that outranks it may take that room.
	nominated state = "nominated"
	// held holds room from Filter until Bind, or until its time is up.
	held state = "held"
	// binding holds room until the outcome of its Binding is known, however long that takes.
	binding state = "binding"
	bound   state = "bound"
)

// entry is one pod that is bound, or that kube-scheduler has asked about.
type entry struct {
	pod *Pod
	// request and attempts are nil once the watch has shown the pod as bound.
	request *Request
	*attempts

	state      state
	node       *node
	allocation workload.Allocation
	// since is when it entered its state, or when that was last confirmed.
	since time.Time
	// evicted is when its eviction was accepted, which the watch may not show yet.
	evicted time.Time
	// nomination is set from Preempt until the pod is bound or gives the room up.
	nomination *nomination
	// resized is the write that was decided on for this version of a bound pod. It is sent again at the time in retry.
	resized *Resized
	// retry, if set, is when the pod becomes due.
	retry time.Time
}

// attempts is what has come of kube-scheduler's attempts to place a pod.
type attempts struct {
	// version is the newest resource version of the pod that is known.
	version string

	// refused is true from a refusal until the pod is woken or placed.
	refused bool
	// checkedAt is the value of Cache.changes up to which the pod is known not to fit.
	checkedAt uint64
	// due is true if the pod must be woken whether or not it seems to fit.
	due      bool
	progress filterProgress

	// parked is true while the watch shows the pod as parked. It is then woken no later than recheck.
	parked  bool
	recheck time.Time
	// constrained is true if, at its last refusal, kube-scheduler had ruled out a node where it seems to fit.
	constrained bool
}

// Cache is safe for concurrent use.
type Cache struct {
	clock clock.PassiveClock

	mu     sync.Mutex
	policy *placement.Policy
	teams  *teams
	nodes  map[string]*node
	pods   map[types.UID]*entry
	// pending holds the entries of the pods that the watch has not shown as bound yet.
	pending map[types.UID]*entry
	// resizing holds the entries of the bound pods whose allocation has not caught up with a resize.
	resizing map[types.UID]*entry
	// changes counts the changes to nodes that could let a waiting pod in.
	changes uint64
	// topPriority is at least the priority of every refused pod.
	topPriority int32
}

// New makes an empty Cache.
func New(clock clock.PassiveClock) *Cache {
	return &Cache{
		clock: clock, policy: placement.NewPolicy(), teams: &teams{}, topPriority: math.MinInt32,
		nodes: map[string]*node{}, pods: map[types.UID]*entry{},
		pending: map[types.UID]*entry{}, resizing: map[types.UID]*entry{},
	}
}

// move is the only place where an entry takes or gives up room. The node is nil for the state waiting.
func (c *Cache) move(e *entry, to state, n *node, allocation workload.Allocation) {
	if old := e.node; old != nil {
		delete(old.entries, e.pod.UID)
		old.invalidate()
		if old != n || !reflect.DeepEqual(e.allocation, allocation) {
			c.markFreed(old)
		}
	}
	if n != nil {
		n.entries[e.pod.UID] = e
		n.invalidate()
		if to == bound && e.state != bound && e.node != nil && e.pod.Priority < c.topPriority {
			c.markFreed(n) // It was in the way, and only now can it be evicted.
		}
	}
	if e.node != nil {
		c.dropIfUnused(e.node)
	}
	e.state, e.node, e.allocation, e.since = to, n, allocation, c.clock.Now()
}

func (c *Cache) release(e *entry) {
	e.nomination = nil
	c.move(e, waiting, nil, workload.Allocation{})
}

// markFreed records that a waiting pod may fit on n now.
func (c *Cache) markFreed(n *node) {
	c.changes++
	n.freedAt = c.changes
}

// SetPod updates the cache with a pod from the watch. It reports whether the pod has newly got an AllocationErr.
func (c *Cache) SetPod(pod *Pod) (newlyBroken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.pods[pod.UID]
	switch {
	case pod.Phase == corev1.PodSucceeded || pod.Phase == corev1.PodFailed:
		c.forget(e)
		return false
	case pod.Node == "":
		if e == nil && pod.parked != nil {
			e = c.adopt(pod.parked)
		}
		if e == nil || e.attempts == nil { // A restore of etcd can undo a Binding.
			return false
		}
		e.parked = pod.ParkedFor != ""
		if e.pod.RequestsText == pod.RequestsText { // A Binding for its old size must not land.
			e.version = newer(e.version, pod.ResourceVersion)
		}
		return false
	case e == nil:
		e = &entry{pod: pod}
		c.pods[pod.UID] = e
		newlyBroken = pod.AllocationErr != nil
	}
	pod = e.keepCards(pod)
	newlyBroken = newlyBroken || pod.AllocationErr != nil && e.pod.AllocationErr == nil
	if e.node != nil && e.pod.AllocationErr != nil && pod.AllocationErr == nil {
		c.markFreed(e.node)
	}
	if e.state == bound && pod.Priority < c.topPriority && e.pod.labels != pod.labels {
		c.markFreed(e.node) // It may have left its disruption budget.
	}
	allocation := pod.allocation
	if c.resizing[pod.UID] != nil && e.pod.ResourceVersion == pod.ResourceVersion {
		allocation = e.allocation // A write for this version may still land.
	} else {
		e.resized, e.retry = nil, time.Time{}
	}
	unchanged := e.state == bound && e.pod.holdsAlike(pod) && reflect.DeepEqual(e.allocation, allocation)
	e.pod = pod
	e.request, e.attempts, e.nomination = nil, nil, nil
	delete(c.pending, pod.UID)
	delete(c.resizing, pod.UID)
	if pod.resize != nil {
		c.resizing[pod.UID] = e
	}
	if unchanged && e.node.name == pod.Node { // Most updates are of a status, and the node's view still holds.
		e.allocation, e.since = allocation, c.clock.Now()
	} else {
		c.move(e, bound, c.node(pod.Node), allocation)
	}
	return newlyBroken
}

// RemovePod frees what a pod held. Removing it twice is the same as doing it once.
func (c *Cache) RemovePod(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(c.pods[uid])
}

func (c *Cache) forget(e *entry) {
	if e != nil {
		c.release(e)
		delete(c.pods, e.pod.UID)
		delete(c.pending, e.pod.UID)
		delete(c.resizing, e.pod.UID)
	}
}

// Audit frees the GPUs of pods whose deletion the watch has missed. alive holds Quotient's unfinished pods, from a live list that
// started at began.
func (c *Cache) Audit(alive sets.Set[types.UID], began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, e := range c.pods {
		switch {
		case !e.pod.ours && e.state != waiting || !e.since.Before(began):
			continue // The list does not cover it.
		case !alive.Has(uid):
			c.forget(e)
		case e.state == bound:
			e.since = began
		}
	}
}

// Unconfirmed reports whether the watch has still not shown a pod that was bound this long ago.
func (c *Cache) Unconfirmed(age time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.pending {
		if e.state == bound && c.clock.Since(e.since) > age {
			return true
		}
	}
	return false
}

// SeedPolicy shows the policy some of the bound GPU pods, so that a new leader knows the mix of requests from the start.
func (c *Cache) SeedPolicy() {
	const enough = 1000
	c.mu.Lock()
	defer c.mu.Unlock()
	shown := 0
	for _, e := range c.pods {
		if e.holdsGPU() && shown < enough {
			c.policy.Observe(e.pod.needs, c.openNodes)
			shown++
		}
	}
}

func newer(a, b string) string {
	if order, err := resourceversion.CompareResourceVersion(a, b); err == nil && order > 0 {
		return a
	}
	return b
}
