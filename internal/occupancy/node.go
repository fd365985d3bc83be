package occupancy

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

// State says why a pod counts on a node.
type State int

const (
	// Bound is a pod that has the node.
	Bound State = iota
	// Assumed is a pod that has been released or never had a gate, and for which the node has room.
	Assumed
	// Claiming is a queued pod that waits for the node. The node may have more such pods than it has room for.
	Claiming
)

// Pod is a pod that holds room on a node, or is to.
type Pod struct {
	UID             types.UID
	Namespace, Name string
	Needs           *Needs
	// Allocation holds the cards of a managed pod.
	Allocation workload.Allocation
	State      State
	// Static is true for the mirror of a static pod, which no preemption stops, and Service for any pod that never ends by itself.
	Static, Service bool
	// InTeam is true if its namespace belongs to a team. Priority counts only inside that, so no plan counts on preemption by it or of it.
	InTeam bool
	// Impatient is true for a pod that claims only a node which it could have without any service ending.
	Impatient bool
}

// Priority returns the priority that a pod must exceed to preempt this one.
func (p *Pod) Priority() int32 {
	if p.Static || p.InTeam {
		return math.MaxInt32
	}
	return p.Needs.priority
}

// Node is a node with the GPU pods on it. It never changes, but for what it caches.
type Node struct {
	*hardware
	pods []*Pod
	// view has the pods' CPUs, memory and cards, and devices what they hold of device plugins.
	view           *placement.Node
	devices        map[corev1.ResourceName]int64
	lowestPriority int32
	// preempted caches afterPreemption, and usedOfEmptiest the view's method of that name.
	preempted      map[int32]*Node
	usedOfEmptiest []float64
}

// hardware is the part of a Node that no pod changes.
type hardware struct {
	object *corev1.Node
	// open is true if Quotient's scheduler can hand out the node's cards.
	open   bool
	listed []corev1.ResourceName
	empty  *Node
}

// NewNode returns a node without pods. gpuNode is nil if the node has none, and agentSilent is as for placement.OpenNode.
func NewNode(object *corev1.Node, gpuNode *v1alpha1.GPUNode, agentSilent bool) *Node {
	view, obstacle := placement.OpenNode(object, gpuNode, agentSilent)
	if obstacle != nil {
		view, _ = placement.NewNode(object, nil) // Only a GPUNode can cause an error.
	}
	h := &hardware{object: object, open: obstacle == nil, listed: placement.ListedResources(object)}
	h.empty = &Node{hardware: h, view: view, lowestPriority: math.MaxInt32}
	return h.empty
}

// Name returns the node's name.
func (n *Node) Name() string { return n.object.Name }

// HealthyGPUs returns the GPUs that pods could have on the node if it were empty, as they would be charged.
func (n *Node) HealthyGPUs(inventory *pricing.Inventory) (sum gpu.Usage) {
	isDown := func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
	}
	if n.object.Spec.Unschedulable || slices.ContainsFunc(n.object.Spec.Taints, isDown) {
		return sum
	}
	if sum = inventory.Offered(n.object); sum != (gpu.Usage{}) || !n.open {
		return sum
	}
	for _, card := range n.view.Cards() {
		if card.Healthy && !card.Excluded {
			sum = sum.Add(gpu.Usage{Requests: card.Model.Capacity, Cards: gpu.CardsOf(gpu.SetOf(card.Model.Name), gpu.WholeCard)})
		}
	}
	return sum
}

// Pods returns the node's pods, which must not be changed.
func (n *Node) Pods() []*Pod { return n.pods }

// With returns the node with these pods added.
func (n *Node) With(pods ...*Pod) *Node {
	with := &Node{hardware: n.hardware, pods: slices.Concat(n.pods, pods), lowestPriority: n.lowestPriority}
	with.view = n.view.With(func(yield func(*placement.Pod, workload.Allocation) bool) {
		for _, p := range pods {
			if !yield(p.Needs.pod, p.Allocation) {
				return
			}
		}
	})
	for _, p := range with.pods {
		with.lowestPriority = min(with.lowestPriority, p.Priority())
		for name, count := range p.Needs.devices {
			if with.devices == nil {
				with.devices = map[corev1.ResourceName]int64{}
			}
			with.devices[name] = gpu.Sum(with.devices[name], count)
		}
	}
	return with
}

// Without returns the node without the pods for which gone returns true.
func (n *Node) Without(gone func(*Pod) bool) *Node {
	if !slices.ContainsFunc(n.pods, gone) {
		return n
	}
	return n.empty.With(slices.DeleteFunc(slices.Clone(n.pods), gone)...)
}

// afterPreemption returns the node as it would be once a scheduler had preempted all that it may for such a pod.
func (n *Node) afterPreemption(needs *Needs) *Node {
	if !needs.preempts || n.lowestPriority >= needs.priority {
		return n
	}
	if n.preempted[needs.priority] == nil {
		if n.preempted == nil {
			n.preempted = map[int32]*Node{}
		}
		n.preempted[needs.priority] = n.Without(func(p *Pod) bool { return p.State != Claiming && p.Priority() < needs.priority })
	}
	return n.preempted[needs.priority]
}

// accepts reports whether the pod may go to the node, however much room that has.
func (n *Node) accepts(needs *Needs) bool {
	if needs.managed && (!n.open || needs.constraints.CheckListed(n.listed) != nil) {
		return false
	}
	return needs.constraints.CheckNode(n.object) == nil
}

// freeDevices returns how many devices would be left of those that the pod asks for, or how many it lacks.
func (n *Node) freeDevices(needs *Needs) (left, lacking int64) {
	for name, count := range needs.devices {
		free := gpu.Scaled(n.object.Status.Allocatable[name], 0) - n.devices[name] - count
		left, lacking = left+max(free, 0), lacking+max(-free, 0)
	}
	return left, lacking
}

// lackingCards returns about how many cards other pods must give up before the pod fits.
func (n *Node) lackingCards(needs *Needs) float64 {
	if needs.managed {
		if n.usedOfEmptiest == nil {
			n.usedOfEmptiest = n.view.UsedOfEmptiest()
		}
		return n.usedOfEmptiest[min(needs.cards, len(n.usedOfEmptiest)-1)]
	}
	_, lacking := n.freeDevices(needs)
	return float64(lacking)
}
