package cache

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// Reasons for which a node takes no GPU pod at all.
const (
	reasonUnknown     = "the node is not known to Quotient's scheduler yet"
	reasonUnmanaged   = "Quotient does not manage the node's GPUs (it lacks the label " + v1alpha1.LabelManaged + "=true)"
	reasonUnpublished = "the node has not published its GPUs in a GPUNode yet"
	reasonSilent      = "the node's agent has stopped renewing its Lease; check that quotient-agent runs there and reaches the API server"
	reasonNotReady    = "the node's GPUNode is not Ready (%.64s); see its conditions"
	reasonBroken      = "the node's GPUNode is broken; see the node's events"
	reasonUnreadable  = "a pod on the node has an unreadable GPU allocation; see the node's events"
	reasonLost        = "a pod in the GPUNode's status.pods has lost its annotation " + v1alpha1.AnnotationAllocation + "; delete that pod"
)

// node is one node, and the pods that have room on it. It outlives its Node for as long as any of them do.
type node struct {
	name    string
	object  *corev1.Node
	gpus    *v1alpha1.GPUNode
	silent  bool
	entries map[types.UID]*entry
	// changed is the Cache's count of changes when the node was last opened.
	changed uint64

	// empty is the node with nothing booked, or nil without a Node. It has no cards while closed says why.
	empty  *placement.Node
	closed string
	broken error
	// listed holds the resources that kube-scheduler ignores and the kubelet does not, since the Node has them.
	listed []corev1.ResourceName

	// derived is nil from a change until someone asks.
	derived *derived
}

// derived is what follows from a node's entries.
type derived struct {
	// view has all booked but the nominees.
	view       *placement.Node
	nominees   []*entry
	unreadable bool
	// lowest is the lowest priority of a bound pod that holds a GPU, and lowestOfAll that of any bound pod.
	lowest, lowestOfAll int32
	// cleared is filled on demand.
	cleared map[clearing]*placement.Node
	// lost is true if a pod uses a GPU and has no allocation.
	lost bool
}

func (c *Cache) node(name string) *node {
	if c.nodes[name] == nil {
		c.nodes[name] = &node{name: name, entries: map[types.UID]*entry{}, closed: reasonUnknown}
	}
	return c.nodes[name]
}

func (c *Cache) dropIfUnused(n *node) {
	if n.object == nil && n.gpus == nil && !n.silent && len(n.entries) == 0 {
		delete(c.nodes, n.name)
	}
}

// SetNode takes in a Node, which is nil if it has gone. It returns what is wrong with the node's GPUNode, if that is news.
func (c *Cache) SetNode(name string, object *corev1.Node) error {
	return c.update(name, func(n *node) { n.object = object })
}

// SetGPUNode is like SetNode, for a GPUNode.
func (c *Cache) SetGPUNode(name string, gpus *v1alpha1.GPUNode) error {
	return c.update(name, func(n *node) { n.gpus = gpus })
}

// SetSilent is like SetNode, for whether the node's agent is silent.
func (c *Cache) SetSilent(name string, silent bool) error {
	return c.update(name, func(n *node) { n.silent = silent })
}

func (c *Cache) update(name string, change func(*node)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.node(name)
	before := *n
	change(n)
	n.readHardware()
	// Agents publish measured use all the time, which must wake nobody.
	if !n.sameAs(&before) || n.hasLostAllocation() != before.hasLostAllocation() {
		n.touch()
		c.opened(n)
	}
	c.dropIfUnused(n)
	if fmt.Sprint(n.broken) == fmt.Sprint(before.broken) {
		return nil
	}
	return n.broken
}

// sameAs reports whether two versions of a node would take the same pods.
func (n *node) sameAs(other *node) bool {
	if n.object == nil || other.object == nil {
		return n.object == other.object
	}
	return n.closed == other.closed && reflect.DeepEqual(n.empty, other.empty) && slices.Equal(n.listed, other.listed) &&
		maps.Equal(n.object.Labels, other.object.Labels) && reflect.DeepEqual(n.object.Spec.Taints, other.object.Spec.Taints)
}

func (n *node) readHardware() {
	n.empty, n.closed, n.broken, n.listed = nil, "", nil, nil
	if n.object == nil {
		n.closed = reasonUnknown
		return
	}
	n.listed = listedBy(n.object)
	var ready *metav1.Condition
	if n.gpus != nil {
		ready = meta.FindStatusCondition(n.gpus.Status.Conditions, v1alpha1.ConditionReady)
	}
	switch {
	case n.object.Labels[v1alpha1.LabelManaged] != "true":
		n.closed = reasonUnmanaged
	case n.silent: // What the GPUNode says is stale.
		n.closed = reasonSilent
	case ready != nil && ready.Status != metav1.ConditionTrue:
		n.closed = fmt.Sprintf(reasonNotReady, ready.Reason)
	case n.gpus == nil || len(n.gpus.Status.GPUs) == 0:
		n.closed = reasonUnpublished
	default:
		if n.empty, n.broken = placement.NewNode(n.object, n.gpus); n.broken == nil {
			return
		}
		n.closed = reasonBroken
	}
	n.empty, _ = placement.NewNode(n.object, nil) // Only a GPUNode can be broken.
}

func (n *node) touch() { n.derived = nil }

// current must not be called without a Node.
func (n *node) current() *derived {
	if n.derived == nil {
		d := &derived{view: n.booking(func(e *entry) bool { return e.state != nominated }), lowest: math.MaxInt32, lowestOfAll: math.MaxInt32}
		d.cleared, d.lost = map[clearing]*placement.Node{}, n.hasLostAllocation()
		for _, e := range n.entries {
			d.unreadable = d.unreadable || e.pod.Problem != nil
			if e.state == nominated {
				d.nominees = append(d.nominees, e)
			}
			if e.state == bound {
				d.lowestOfAll = min(d.lowestOfAll, e.pod.Priority)
			}
			if e.state == bound && e.holdsGPU() {
				d.lowest = min(d.lowest, e.pod.Priority)
			}
		}
		n.derived = d
	}
	return n.derived
}

func (e *entry) holdsGPU() bool { return len(e.allocation.Assignments) > 0 }

// booking returns the node with only some of its entries booked.
func (n *node) booking(include func(*entry) bool) *placement.Node {
	return n.empty.With(func(yield func(*placement.Pod, workload.Allocation) bool) {
		for _, e := range n.entries {
			if include(e) && !yield(e.pod.shape, e.allocation) {
				return
			}
		}
	})
}

// blocks reports whether the entry's room is closed to r.
func (e *entry) blocks(r *Request) bool {
	return e.pod.UID != r.UID && (e.state != nominated || e.pod.Priority >= r.Priority)
}

// closedBecause returns the reason why the node takes no GPU pod, if there is one.
func (n *node) closedBecause() string {
	switch {
	case n.closed != "":
		return n.closed
	case n.current().unreadable:
		return reasonUnreadable
	case n.current().lost:
		return reasonLost
	}
	return ""
}

// refuses returns the reason why r may not use the node however empty it is, if there is one.
func (n *node) refuses(r *Request) string {
	if !r.WantsGPU {
		return ""
	}
	return cmp.Or(n.closedBecause(), r.refusedFor(n.listed))
}

// viewFor returns the node as r may use it, or the reason why it may not. The view must not be changed.
func (n *node) viewFor(r *Request) (*placement.Node, string) {
	switch {
	case n == nil || n.empty == nil:
		return nil, reasonUnknown
	case n.refuses(r) != "":
		return nil, n.refuses(r)
	case len(n.current().nominees) == 0 && n.entries[r.UID] == nil:
		return n.current().view, ""
	}
	for _, e := range n.current().nominees {
		e.nomination.noticed = e.nomination.noticed || e.blocks(r)
	}
	return n.booking(func(e *entry) bool { return e.blocks(r) }), ""
}

// cluster returns every node whose GPUs can be handed out.
func (c *Cache) cluster() []*placement.Node {
	views := make([]*placement.Node, 0, len(c.nodes))
	for _, n := range c.nodes {
		if n.closed == "" {
			views = append(views, n.current().view)
		}
	}
	return views
}

// BrokenNodes returns what is wrong with each GPUNode that is broken.
func (c *Cache) BrokenNodes() map[string]error {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := map[string]error{}
	for name, n := range c.nodes {
		if n.broken != nil {
			problems[name] = n.broken
		}
	}
	return problems
}
