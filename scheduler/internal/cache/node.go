package cache

import (
	"cmp"
	"maps"
	"math"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// node is one node, and the pods that hold room on it. It stays in the cache after its Node is deleted, until those pods have gone.
type node struct {
	name    string
	teams   *teams
	object  *corev1.Node
	gpus    *v1alpha1.GPUNode
	silent  bool
	entries map[types.UID]*entry
	// freedAt is the value of Cache.changes when a waiting pod last got a new chance on the node.
	freedAt uint64

	// empty is the node with no pods on it, or nil without a Node. It has no cards while closed is set.
	empty *placement.Node
	// closed is why the Node, its GPUNode or its agent keeps every GPU pod away.
	closed *placement.Obstacle
	// listed holds the resources that kube-scheduler ignores and the kubelet does not, since the Node has them.
	listed []corev1.ResourceName

	// derived is computed on demand, and reset by each change.
	derived *derived
}

// derived caches what is computed from a node's entries.
type derived struct {
	// view is the node with all its pods on it but the nominated ones.
	view     *placement.Node
	nominees []*entry
	// lowestByTeam has an entry for each team with a bound pod.
	lowestByTeam []lowest
	// afterEviction is filled on demand.
	afterEviction map[evictionScope]*placement.Node
	// unknownCards is set if a pod may hold cards that cannot be told.
	unknownCards *placement.Obstacle
}

// lowest holds the lowest priority among a team's bound pods on one node, and among those of them that hold a GPU.
type lowest struct {
	team           teamID
	ofAll, withGPU int32
}

func (d *derived) addBound(e *entry, id teamID) {
	i := slices.IndexFunc(d.lowestByTeam, func(l lowest) bool { return l.team == id })
	if i < 0 {
		i = len(d.lowestByTeam)
		d.lowestByTeam = append(d.lowestByTeam, lowest{id, math.MaxInt32, math.MaxInt32})
	}
	l := &d.lowestByTeam[i]
	l.ofAll = min(l.ofAll, e.pod.Priority)
	if e.holdsGPU() {
		l.withGPU = min(l.withGPU, e.pod.Priority)
	}
}

// lowestFor returns the lowest priorities of r's team on the node.
func (n *node) lowestFor(r *Request) lowest {
	id := n.teams.of(r.Namespace)
	for _, l := range n.current().lowestByTeam {
		if l.team == id {
			return l
		}
	}
	return lowest{id, math.MaxInt32, math.MaxInt32}
}

func (c *Cache) node(name string) *node {
	if c.nodes[name] == nil {
		c.nodes[name] = &node{name: name, teams: c.teams, entries: map[types.UID]*entry{}}
		c.nodes[name].readHardware()
	}
	return c.nodes[name]
}

func (c *Cache) dropIfUnused(n *node) {
	if n.object == nil && n.gpus == nil && !n.silent && len(n.entries) == 0 {
		delete(c.nodes, n.name)
	}
}

// SetNode updates the cache with a Node, which is nil if it has gone. If the node's GPUNode has newly become broken, it returns why.
func (c *Cache) SetNode(name string, object *corev1.Node) (broken string) {
	return c.update(name, func(n *node) { n.object = object })
}

// SetGPUNode is like SetNode, for a GPUNode.
func (c *Cache) SetGPUNode(name string, gpus *v1alpha1.GPUNode) (broken string) {
	return c.update(name, func(n *node) { n.gpus = gpus })
}

// SetSilent is like SetNode, for whether the node's agent is silent.
func (c *Cache) SetSilent(name string, silent bool) (broken string) {
	return c.update(name, func(n *node) { n.silent = silent })
}

func (c *Cache) update(name string, change func(*node)) (broken string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.node(name)
	before := *n
	change(n)
	n.readHardware()
	// Agents publish measured use all the time. That alone must not wake any pod.
	if !n.sameAs(&before) || n.checkAllocations().Kind() != before.checkAllocations().Kind() {
		n.invalidate()
		c.markFreed(n)
	}
	c.dropIfUnused(n)
	if n.brokenBecause() == before.brokenBecause() {
		return ""
	}
	return n.brokenBecause()
}

// brokenBecause says what is wrong with the node's GPUNode. It is empty unless that is what closes the node.
func (n *node) brokenBecause() string {
	if n.closed.Kind() != placement.GPUNodeBroken {
		return ""
	}
	return n.closed.Detail
}

// sameAs reports whether two versions of a node would take the same pods.
func (n *node) sameAs(other *node) bool {
	if n.object == nil || other.object == nil {
		return n.object == other.object
	}
	return textOf(n.closed) == textOf(other.closed) &&
		reflect.DeepEqual(n.empty, other.empty) &&
		slices.Equal(n.listed, other.listed) &&
		maps.Equal(n.object.Labels, other.object.Labels) &&
		n.object.Spec.Unschedulable == other.object.Spec.Unschedulable &&
		reflect.DeepEqual(n.object.Spec.Taints, other.object.Spec.Taints)
}

func textOf(obstacle *placement.Obstacle) string {
	if obstacle == nil {
		return ""
	}
	return obstacle.Text
}

func (n *node) readHardware() {
	n.empty, n.closed = placement.OpenNode(n.object, n.gpus, n.silent)
	if n.object == nil {
		n.listed = nil
		return
	}
	n.listed = placement.ListedResources(n.object)
	if n.closed != nil {
		// Pods without GPUs may still go there. Only a GPUNode can cause an error.
		n.empty, _ = placement.NewNode(n.object, nil)
	}
}

// checkAllocations returns an obstacle if a bound pod may hold cards that cannot be told.
func (n *node) checkAllocations() *placement.Obstacle {
	return placement.CheckAllocations(n.gpus, func(yield func(*metav1.ObjectMeta, placement.AllocationState) bool) {
		for _, e := range n.entries {
			// The cache remembers the cards of a pod whose allocation was removed under this leader.
			if e.state == bound && !e.holdsGPU() && e.pod.allocationState != placement.AllocationKnown && !yield(e.pod.Meta(), e.pod.allocationState) {
				return
			}
		}
	})
}

func (n *node) invalidate() { n.derived = nil }

// current returns the derived values, and computes them if need be. The node must have a Node.
func (n *node) current() *derived {
	if n.derived == nil {
		d := &derived{view: n.viewWith(func(e *entry) bool { return e.state != nominated })}
		d.afterEviction = map[evictionScope]*placement.Node{}
		d.unknownCards = n.checkAllocations()
		for _, e := range n.entries {
			if e.state == nominated {
				d.nominees = append(d.nominees, e)
			}
			if e.state == bound {
				d.addBound(e, n.teams.of(e.pod.Namespace))
			}
		}
		n.derived = d
	}
	return n.derived
}

func (e *entry) holdsGPU() bool { return len(e.allocation.Assignments) > 0 }

// viewWith returns the node with only some of its entries on it.
func (n *node) viewWith(include func(*entry) bool) *placement.Node {
	view := n.empty.With(func(yield func(*placement.Pod, workload.Allocation) bool) {
		for _, e := range n.entries {
			if e.state != nominated && include(e) && !yield(e.pod.needs, e.allocation) {
				return
			}
		}
	})
	for _, e := range n.entries {
		if e.state == nominated && include(e) {
			view.AddNominated(e.pod.needs, e.allocation)
		}
	}
	return view
}

// blocks reports whether r must leave the entry's room alone.
func (e *entry) blocks(r *Request) bool {
	return e.pod.UID != r.UID && (e.state != nominated || !e.node.teams.outranks(r.Pod, e.pod))
}

// closedBecause returns the obstacle that keeps every GPU pod off the node, or nil.
func (n *node) closedBecause() *placement.Obstacle {
	if n.closed != nil {
		return n.closed
	}
	return n.current().unknownCards
}

// refuses returns the obstacle that keeps r off the node however empty it is, or nil.
func (n *node) refuses(r *Request) *placement.Obstacle {
	if !r.WantsGPU {
		return nil
	}
	return cmp.Or(n.closedBecause(), r.constraints.CheckListed(n.listed))
}

// viewFor returns the node as r may use it, or else the obstacle. The view must not be changed.
func (n *node) viewFor(r *Request) (*placement.Node, *placement.Obstacle) {
	if n == nil || n.object == nil {
		return placement.OpenNode(nil, nil, false)
	}
	if obstacle := n.refuses(r); obstacle != nil {
		return nil, obstacle
	}
	if len(n.current().nominees) == 0 && n.entries[r.UID] == nil {
		return n.current().view, nil
	}
	for _, e := range n.current().nominees {
		e.nomination.blockedOthers = e.nomination.blockedOthers || e.blocks(r)
	}
	return n.viewWith(func(e *entry) bool { return e.blocks(r) }), nil
}

// openNodes yields every node whose GPUs can be handed out.
func (c *Cache) openNodes(yield func(*placement.Node) bool) {
	for _, n := range c.nodes {
		if n.closed == nil && !yield(n.current().view) {
			return
		}
	}
}

// BrokenNodes returns what is wrong with each GPUNode that is broken.
func (c *Cache) BrokenNodes() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := map[string]string{}
	for name, n := range c.nodes {
		if problem := n.brokenBecause(); problem != "" {
			problems[name] = problem
		}
	}
	return problems
}
