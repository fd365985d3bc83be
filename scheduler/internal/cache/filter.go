package cache

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// Errors for a pod that cannot be placed again.
var (
	ErrBound   = errors.New("the pod is bound already")
	ErrBinding = errors.New("the outcome of the pod's last Binding is not known yet; try again")
)

// FilterResult is the answer to Filter.
type FilterResult struct {
	// Nodes holds the best node, or every node that fits if the pod has preferences of its own.
	Nodes []string
	// Refusals says why, if there are none. The largest group comes first.
	Refusals []placement.Refusal
	// Partial is true if kube-scheduler may offer more nodes next. No pod must be evicted until it has.
	Partial bool
	// Offered holds all nodes that kube-scheduler has offered, in this call and in the partial ones before it. It is empty if Partial.
	Offered []string
	// Park is true if kube-scheduler must not try the pod again until it is woken.
	Park bool
}

// entryFor returns the entry of a pod that is not bound, and creates it if need be.
func (c *Cache) entryFor(r *Request) (*entry, error) {
	e := c.pods[r.UID]
	switch {
	case e == nil:
		e = &entry{pod: r.Pod, attempts: &attempts{}, state: waiting, since: c.clock.Now()}
		c.pods[r.UID] = e
		c.pending[r.UID] = e
		if r.WantsGPU {
			c.policy.Observe(r.needs, c.openNodes)
		}
	case e.state == bound:
		return nil, ErrBound
	case e.state == binding:
		return nil, ErrBinding
	}
	if e.pod.RequestsText != r.RequestsText {
		e.version = ""
	}
	e.pod = r.Pod
	e.request = r
	e.version = newer(e.version, r.ResourceVersion)
	e.refused = false
	return e, nil
}

// views returns the named nodes as r may use them. It groups those that r may not use by the text of their obstacle.
func (c *Cache) views(r *Request, names []string) ([]*placement.Node, map[string]*placement.Refusal) {
	views := make([]*placement.Node, 0, len(names))
	closed := map[string]*placement.Refusal{}
	for _, name := range names {
		view, obstacle := c.nodes[name].viewFor(r)
		if obstacle == nil {
			views = append(views, view)
			continue
		}
		refusal := closed[obstacle.Text]
		if refusal == nil {
			refusal = &placement.Refusal{Code: obstacle.Code, Text: obstacle.Text}
			closed[obstacle.Text] = refusal
		}
		refusal.Nodes = append(refusal.Nodes, name)
	}
	return views, closed
}

// Filter picks among the nodes that have passed kube-scheduler's own checks. For a pod without preferences it returns one node and
// holds the room there, so that the next pod cannot take it.
func (c *Cache) Filter(r *Request, names []string) (FilterResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.entryFor(r)
	if err != nil {
		return FilterResult{}, err
	}
	e.due, e.retry = false, time.Time{}
	views, closed := c.views(r, names)
	var fitting []string
	if r.prefers {
		for _, view := range views {
			if c.policy.Fits(r.needs, view) {
				fitting = append(fitting, view.Name())
			}
		}
	} else if best, ok := c.policy.Best(r.needs, views); ok {
		e.progress = filterProgress{}
		c.move(e, held, c.nodes[best.Node.Name()], best.Allocation)
		return FilterResult{Nodes: []string{best.Node.Name()}}, nil
	}
	if e.state == held {
		c.release(e)
	}
	if len(fitting) == 0 && !r.WantsGPU {
		// kube-scheduler knows CPUs and memory at least as well, but not which were freed for a nominated pod.
		fitting = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return c.nodes[name].reservedAgainst(r) })
	}
	if len(fitting) > 0 {
		e.progress = filterProgress{}
		return FilterResult{Nodes: fitting}, nil
	}
	e.checkedAt = c.changes
	c.markRefused(e)
	offered, partial := c.recordOffer(e, names)
	park := !partial && c.park(e, offered)
	return FilterResult{Refusals: explain(r, views, closed), Partial: partial, Offered: offered, Park: park}, nil
}

func (c *Cache) markRefused(e *entry) {
	e.refused = true
	c.topPriority = max(c.topPriority, e.pod.Priority)
}

func explain(r *Request, views []*placement.Node, closed map[string]*placement.Refusal) []placement.Refusal {
	refusals := placement.Explain(r.needs, views)
	for _, text := range slices.Sorted(maps.Keys(closed)) {
		refusals = append(refusals, *closed[text])
	}
	slices.SortStableFunc(refusals, func(a, b placement.Refusal) int { return cmp.Compare(len(b.Nodes), len(a.Nodes)) })
	return refusals
}

// viewIfFits returns the node as r may use it, or nil if r does not fit there. It cannot check what only kube-scheduler sees, such as
// volumes.
func (n *node) viewIfFits(r *Request) *placement.Node {
	if view, _ := n.viewFor(r); view != nil && view.Fits(r.needs) && r.selects(n.object) {
		return view
	}
	return nil
}

// Rank returns those of the nodes where a pod that has been through Filter fits, best first.
func (c *Cache) Rank(uid types.UID, names []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.pending[uid]
	if e == nil {
		return nil
	}
	views, _ := c.views(e.request, names)
	var ranked []string
	for _, view := range c.policy.Rank(e.request.needs, views) {
		ranked = append(ranked, view.Name())
	}
	return ranked
}

// Request returns what Filter was last asked for a pod, or nil.
func (c *Cache) Request(uid types.UID) *Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.pending[uid]; e != nil && !e.request.adopted {
		return e.request
	}
	return nil
}

// Reserve picks the pod's cards on a node afresh, whatever Filter held for it. It returns the allocation and the pod's newest known
// version. The room stays reserved until FinishBinding is called, or the watch shows what became of the pod.
func (c *Cache) Reserve(r *Request, name string) (workload.Allocation, string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.entryFor(r)
	if err != nil {
		return workload.Allocation{}, "", err
	}
	var choice placement.Choice
	if r.WantsGPU {
		views, closed := c.views(r, []string{name})
		var ok bool
		choice, ok = c.policy.Best(r.needs, views)
		if !ok {
			c.release(e)
			return workload.Allocation{}, "", fmt.Errorf("node %s no longer has room: %s", name, explain(r, views, closed)[0].Text)
		}
	}
	choice.Allocation.Revision = r.revision
	c.move(e, binding, c.node(name), choice.Allocation)
	return choice.Allocation, e.version, nil
}

// FinishBinding records the outcome of the Binding that followed Reserve.
func (c *Cache) FinishBinding(uid types.UID, landed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.pods[uid]
	switch {
	case e == nil || e.state != binding:
		return
	case landed:
		c.move(e, bound, e.node, e.allocation)
	case e.nomination != nil: // Keep the room: a pod that took it before the next try would only be evicted.
		c.move(e, nominated, e.node, e.allocation)
		c.markFreed(e.node)
	default:
		c.release(e)
	}
}
