package view

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
)

// setHealth sets the state of a node, and marks the cards and pods that a fault affects.
func (n *Node) setHealth(facts *nodeFacts, gpuNodesHidden bool) {
	obstacle := placement.CheckGPUNode(facts.gpuNode, facts.silent)
	if placement.IsObserved(facts.node, facts.gpuNode) { // Its pods do not depend on its agent.
		obstacle = nil
	}
	n.State, n.ReasonCode, n.Message = n.state(facts, obstacle, gpuNodesHidden)

	if n.State == NodeSilent || n.State == NodeNotReady {
		for i := range n.Cards {
			if card := &n.Cards[i]; card.State == Ready {
				card.State, card.ReasonCode = n.State, n.ReasonCode
			}
		}
	}
	for _, pod := range facts.pods {
		if code, message := n.faultOf(pod, facts, obstacle); code != "" && !pod.abandoned {
			pod.setFault(code, message)
		}
	}
}

// state returns the most serious thing that is true of a node. obstacle is the scheduler's verdict on its GPUNode.
func (n *Node) state(facts *nodeFacts, obstacle *placement.Obstacle, gpuNodesHidden bool) (string, reason.Code, string) {
	if facts.kubeletNotReady() {
		return NodeNotReady, reason.NodeNotReady, "Its kubelet is not Ready."
	}
	observed := placement.IsObserved(facts.node, facts.gpuNode)
	if obstacle == nil && !observed {
		obstacle = placement.CheckAllocations(facts.gpuNode, facts.allocations)
	}
	switch obstacle.Kind() {
	case placement.NoObstacle, placement.GPUsUnpublished:
	case placement.AgentSilent:
		return NodeSilent, obstacle.Code, "Its agent has stopped renewing its Lease, so it takes no GPU pod and has no measurements. Check that quotient-agent runs there."
	default:
		return NodeNotReady, obstacle.Code, readable("It takes no GPU pod: " + obstacle.Detail)
	}
	if faulty := n.faultyCards(); faulty > 0 {
		return NodeDegraded, reason.UnhealthyGPUs, fmt.Sprintf("Unhealthy GPUs: %d of %d.", faulty, len(n.Cards))
	}
	switch {
	case facts.node != nil && facts.node.Spec.Unschedulable:
		return NodeCordoned, reason.NodeNotReady, "It takes no new pod until it is uncordoned."
	case observed && len(n.Devices) == 0 && (n.DRA != nil || n.Claims > 0):
		return NodeDRA, "", "A DRA driver hands out its GPUs. Quotient counts their ResourceClaims. " + n.observation(facts)
	case observed:
		return NodeDevicePlugin, reason.DevicePluginOnNode, "A device plugin hands out its GPUs. Quotient counts its pods. " + n.observation(facts)
	case len(n.Devices) > 0:
		return NodeDevicePlugin, reason.DevicePluginOnNode, "A device plugin hands out its GPUs. Quotient counts its pods, and does not know their cards."
	case facts.gpuNode == nil && (n.DRA != nil || n.Claims > 0):
		return NodeDRA, "", "A DRA driver hands out its GPUs. Quotient counts their ResourceClaims, and does not measure them."
	case facts.node != nil && !placement.IsManaged(facts.node):
		return NodeUnmanaged, reason.NodeUnmanaged, "It lacks the label " + v1alpha1.LabelManaged + "=true, and no device plugin offers its GPUs."
	}
	if obstacle == nil {
		return Ready, "", ""
	}
	onlyPodsNameIt := facts.node == nil && facts.gpuNode == nil
	if gpuNodesHidden || onlyPodsNameIt {
		return Unknown, "", ""
	}
	return NodeUnpublished, obstacle.Code, "No agent has published its GPUs yet. Check that quotient-agent runs there."
}

// observation says whether an observed node is measured, and why not.
func (n *Node) observation(facts *nodeFacts) string {
	ready := meta.FindStatusCondition(facts.gpuNode.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case n.Observed:
		return "An observer measures them."
	case facts.silent || ready == nil:
		return "Its observer is not running, so nothing is measured."
	}
	return readable("Nothing is measured: " + ready.Message)
}

// faultOf returns what is wrong with the node or the cards of one of a node's pods. The code is empty if nothing is.
func (n *Node) faultOf(pod *Pod, facts *nodeFacts, obstacle *placement.Obstacle) (reason.Code, string) {
	switch {
	case facts.kubeletNotReady():
		return reason.NodeNotReady, "Its node's kubelet is not Ready, so it may not be running."
	case pod.CountOnly: // It does not depend on Quotient's agent.
		return "", ""
	case obstacle.Kind() == placement.AgentSilent:
		return obstacle.Code, "Its node's agent is silent, so the health of its GPUs and its use are not known."
	}
	for i := range n.Cards {
		card := &n.Cards[i]
		if _, holds := pod.cards[card.UUID]; !holds {
			continue
		}
		// A card that an admin has excluded is not Faulty, but is as broken for the pod that is still on it.
		if card.published != nil && !card.published.Healthy {
			return reason.UnhealthyGPUs, fmt.Sprintf("Its card %s is unhealthy (%s).", card.UUID, cmp.Or(card.published.Reason, CardUnhealthy))
		}
		if card.published == nil && obstacle == nil {
			return reason.UnhealthyGPUs, fmt.Sprintf("Its node no longer lists its card %s.", card.UUID)
		}
	}
	if obstacle.Kind() == placement.GPUNodeNotReady {
		return obstacle.Code, "Its node's GPUNode is not Ready."
	}
	return "", ""
}

func (n *Node) faultyCards() int {
	faulty := 0
	for i := range n.Cards {
		if n.Cards[i].Faulty {
			faulty++
		}
	}
	return faulty
}

// allocations yields what placement.CheckAllocations needs to know of each pod.
func (f *nodeFacts) allocations(yield func(*metav1.ObjectMeta, placement.AllocationState) bool) {
	for _, pod := range f.pods {
		if !yield(pod.meta, pod.allocation) {
			return
		}
	}
}

func (f *nodeFacts) kubeletNotReady() bool {
	return f.node != nil && slices.ContainsFunc(f.node.Status.Conditions, isNotReady)
}

func isNotReady(c corev1.NodeCondition) bool {
	return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
}
