package cache

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// resendAfter is how long the watch has to show what became of a resize's write.
const resendAfter = 5 * time.Second

// resize is the new GPU request of a bound pod that has only one. The pod's allocation is still that of the old request.
type resize struct {
	request workload.GPURequest
	// pending is the message of the pod's condition.
	pending string
}

// Resizing reports whether the pod is bound, and its allocation has not caught up with a resize yet.
func (p *Pod) Resizing() bool { return p.resize != nil }

// Resized is what to write on one version of a pod.
type Resized struct {
	Pod        *Pod
	Allocation workload.Allocation
	// Pending says what a larger request waits for. It is empty if Allocation meets the request in full.
	Pending string
}

// Resizes returns the writes that are due, the highest priority first. Growth is reserved at once, and shrinkage is freed once the
// watch shows the write.
func (c *Cache) Resizes() (due []*Resized) {
	c.mu.Lock()
	defer c.mu.Unlock()
	byPriority := func(a, b *entry) int {
		return cmp.Or(cmp.Compare(b.pod.Priority, a.pod.Priority), cmp.Compare(a.pod.UID, b.pod.UID))
	}
	for _, e := range slices.SortedFunc(maps.Values(c.resizing), byPriority) {
		if e.resized == nil {
			r := e.node.resize(e)
			if r.Pending == e.pod.resize.pending && reflect.DeepEqual(r.Allocation, e.pod.allocation) {
				continue
			}
			e.resized = r
			c.move(e, bound, e.node, withRequests(e.allocation, func(i int, have gpu.Amounts) gpu.Amounts {
				return have.Max(r.Allocation.Assignments[0].GPUs[i].Requests)
			}))
		}
		if !c.clock.Now().Before(e.retry) {
			e.retry = c.clock.Now().Add(resendAfter)
			due = append(due, e.resized)
		}
	}
	return due
}

// PendingResizes counts the pods whose allocation has not caught up with a resize.
func (c *Cache) PendingResizes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.resizing)
}

// withRequests returns a copy of the allocation of one request, with other amounts on its cards.
func withRequests(a workload.Allocation, amounts func(i int, have gpu.Amounts) gpu.Amounts) workload.Allocation {
	a.Assignments = slices.Clone(a.Assignments)
	gpus := slices.Clone(a.Assignments[0].GPUs)
	for i := range gpus {
		gpus[i].Requests = amounts(i, gpus[i].Requests)
	}
	a.Assignments[0].GPUs = gpus
	return a
}

// resize decides the new allocation. The pod gets all that it asks for if each of its cards has room. Otherwise it only shrinks where
// it asks for less.
func (n *node) resize(e *entry) *Resized {
	r := &Resized{Pod: e.pod}
	have := e.pod.allocation.Assignments[0].GPUs
	wanted := make([]gpu.Amounts, len(have))
	for i, g := range have {
		card, listed := n.model(g.UUID)
		if !listed {
			wanted[i] = g.Requests
			r.Pending = fmt.Sprintf("The GPUNode of %s does not list the pod's card %s. The resize goes on once it does.", n.name, g.UUID)
			continue
		}
		price := e.pod.resize.request.On(card)
		wanted[i] = price.Requests
		if !g.Requests.Covers(price.Requests) {
			r.Pending = cmp.Or(r.Pending, n.whyCannotGrow(e, g, price, card.Capacity))
		}
	}
	r.Allocation = withRequests(e.pod.allocation, func(i int, have gpu.Amounts) gpu.Amounts {
		if r.Pending == "" {
			return wanted[i]
		}
		return have.Min(wanted[i])
	})
	if r.Pending == "" {
		r.Allocation.Revision = e.pod.revision
	}
	return r
}

func (n *node) model(uuid string) (gpu.Model, bool) {
	if n.gpus != nil {
		for i := range n.gpus.Status.GPUs {
			if g := &n.gpus.Status.GPUs[i]; g.UUID == uuid {
				return gpu.Model{Name: g.Model, Capacity: gpu.AmountsFromAPI(g.Amounts)}, true
			}
		}
	}
	return gpu.Model{}, false
}

// whyCannotGrow says why a pod cannot grow to this price on one of its cards, if it cannot.
func (n *node) whyCannotGrow(e *entry, have workload.AllocatedGPU, price workload.Price, capacity gpu.Amounts) string {
	const remedy = "The pod keeps what it has, and grows once other pods leave that card or shrink; a smaller request ends the wait."
	if obstacle := n.closedBecause(); obstacle != nil {
		return fmt.Sprintf("The pod cannot grow while %s.", obstacle.Text)
	}
	free, shared := capacity, false
	for _, other := range n.entries {
		held, onCard := other.pod.needs.Holds(other.allocation)[have.UUID]
		outranked := other.state == nominated && n.teams.outranks(e.pod, other.pod)
		if onCard && other != e && !outranked {
			free, shared = free.Subtract(held), true
		}
	}
	for _, d := range gpu.Dimensions {
		if want := price.Requests[d]; want > have.Requests[d] && want > free[d] {
			return fmt.Sprintf("It asks for %s of %s on GPU %s, where it has %s and other pods leave %s. %s", d.Describe(want), d, have.UUID, d.Describe(have.Requests[d]), d.Describe(free[d]), remedy)
		}
	}
	if shared && price.Alone(capacity) {
		return fmt.Sprintf("It asks for all of GPU %s, which it shares. %s", have.UUID, remedy)
	}
	return ""
}
