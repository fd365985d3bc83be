package placement

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// ObstacleKind tells obstacles apart more finely than their reason codes do.
type ObstacleKind int

// The kinds of Obstacle.
const (
	// NoObstacle is the kind of a nil Obstacle.
	NoObstacle ObstacleKind = iota

	// These keep every GPU pod off a node.
	NodeUnknown
	NodeUnmanaged
	AgentSilent
	GPUNodeNotReady
	GPUsUnpublished
	GPUNodeBroken
	AllocationUnreadable
	AllocationLost

	// These keep one pod off a node.
	NodeNotSelected
	NodeCordoned
	NodeNotReady
	NodeTainted
	ResourceListed

	// These keep pods off one card. A card without MPS still takes pods that ask for all of it.
	CardExcluded
	CardUnhealthy
	CardWithoutMPS
)

// Obstacle is why a node or a card cannot take a pod, however much room it has. A nil Obstacle means that it can.
type Obstacle struct {
	kind ObstacleKind
	// Code is the reason that the scheduler and the plugin report.
	Code reason.Code
	// Text may be shown to any tenant. It names no pod.
	Text string
	// Detail says the same to a reader who may see nodes, GPUNodes and all pods. It leaves the remedy to the caller.
	Detail string
}

// Kind returns NoObstacle if o is nil.
func (o *Obstacle) Kind() ObstacleKind {
	if o == nil {
		return NoObstacle
	}
	return o.kind
}

func plainObstacle(kind ObstacleKind, code reason.Code, text string) *Obstacle {
	return &Obstacle{kind, code, text, text}
}

// IsManaged reports whether an admin has handed the node's GPUs to Quotient.
func IsManaged(node *corev1.Node) bool { return node.Labels[v1alpha1.LabelManaged] == "true" }

// IsObserved reports whether a node is only measured. Either object is nil if it is not known.
func IsObserved(node *corev1.Node, gpuNode *v1alpha1.GPUNode) bool {
	return gpuNode != nil && gpuNode.Status.Observed && (node == nil || !IsManaged(node))
}

// OpenNode returns a node with no pods on it, or else the obstacle that keeps every GPU pod off it.
// Either object is nil if it does not exist. agentSilent is true if the Lease of the node's agent has lapsed.
func OpenNode(node *corev1.Node, gpuNode *v1alpha1.GPUNode, agentSilent bool) (*Node, *Obstacle) {
	if node == nil {
		return nil, plainObstacle(NodeUnknown, reason.GPUNodeNotReady, "the node is not known to Quotient's scheduler yet")
	}
	if !IsManaged(node) {
		return nil, &Obstacle{
			NodeUnmanaged, reason.NodeUnmanaged,
			"Quotient does not manage the node's GPUs (it lacks the label " + v1alpha1.LabelManaged + "=true)",
			"not managed by Quotient",
		}
	}
	return openManagedNode(node, gpuNode, agentSilent)
}

// CheckGPUNode makes those checks of OpenNode that do not need the Node.
func CheckGPUNode(gpuNode *v1alpha1.GPUNode, agentSilent bool) *Obstacle {
	_, obstacle := openManagedNode(&corev1.Node{}, gpuNode, agentSilent)
	return obstacle
}

func openManagedNode(node *corev1.Node, gpuNode *v1alpha1.GPUNode, agentSilent bool) (*Node, *Obstacle) {
	// This comes first, since the GPUNode of a silent agent is stale.
	if agentSilent {
		return nil, &Obstacle{
			AgentSilent, reason.AgentSilent,
			"the node's agent has stopped renewing its Lease; check that quotient-agent runs there and reaches the API server",
			"the agent has stopped renewing its Lease",
		}
	}
	if gpuNode != nil && gpuNode.Status.Observed { // The node has just been labelled, and no agent that injects GPUs has taken over yet.
		gpuNode = nil
	}
	var ready *metav1.Condition
	if gpuNode != nil {
		ready = meta.FindStatusCondition(gpuNode.Status.Conditions, v1alpha1.ConditionReady)
	}
	if ready != nil && ready.Status != metav1.ConditionTrue {
		return nil, &Obstacle{
			GPUNodeNotReady, reason.GPUNodeNotReady,
			fmt.Sprintf("the node's GPUNode is not Ready (%.64s); see its conditions", ready.Reason),
			strings.TrimSuffix(fmt.Sprintf("the GPUNode is not Ready (%s): %s", ready.Reason, ready.Message), ": "),
		}
	}
	if gpuNode == nil || len(gpuNode.Status.GPUs) == 0 {
		return nil, &Obstacle{
			GPUsUnpublished, reason.GPUNodeNotReady,
			"the node has not published its GPUs in a GPUNode yet",
			"no GPUs are published in a GPUNode yet",
		}
	}
	n, err := NewNode(node, gpuNode)
	if err != nil {
		return nil, &Obstacle{
			GPUNodeBroken, reason.GPUNodeNotReady,
			"the node's GPUNode is broken; see the node's events",
			"the GPUNode is broken: " + err.Error(),
		}
	}
	return n, nil
}

// AllocationState says whether a bound pod's annotations tell which cards it holds.
type AllocationState int

// The values of AllocationState.
const (
	// AllocationKnown is for a pod with a readable allocation, and for one that Quotient gives no cards.
	AllocationKnown AllocationState = iota
	// AllocationDamaged is for a pod whose allocation cannot be used.
	AllocationDamaged
	// AllocationAbsent is for a pod of Quotient's scheduler without an allocation. It needs no GPU, or has lost the annotation.
	AllocationAbsent
)

// AllocationStateOf returns the state of a bound pod's allocation.
func AllocationStateOf(pod *corev1.Pod, parsed *workload.Pod) AllocationState {
	switch {
	case parsed.AllocationErr != nil:
		return AllocationDamaged
	case !parsed.Allocated && pod.Spec.SchedulerName == v1alpha1.SchedulerName && !UsesDevicePlugin(pod):
		return AllocationAbsent
	}
	return AllocationKnown
}

// CheckAllocations returns an obstacle if one of a node's bound pods may hold cards that cannot be told.
// A pod without an allocation counts only if the node's agent measures its use of a GPU.
func CheckAllocations(gpuNode *v1alpha1.GPUNode, pods iter.Seq2[*metav1.ObjectMeta, AllocationState]) *Obstacle {
	var lost *Obstacle
	for pod, state := range pods {
		if state == AllocationDamaged {
			return &Obstacle{
				AllocationUnreadable, reason.GPUNodeNotReady,
				"a pod on the node has an unreadable GPU allocation; see the node's events",
				fmt.Sprintf("pod %s/%s has an unreadable GPU allocation", pod.Namespace, pod.Name),
			}
		}
		if state == AllocationAbsent && lost == nil && usesGPU(gpuNode, pod) {
			lost = &Obstacle{
				AllocationLost, reason.GPUNodeNotReady,
				"a pod in the GPUNode's status.pods has lost its annotation " + v1alpha1.AnnotationAllocation + "; delete that pod",
				fmt.Sprintf("pod %s/%s uses a GPU and has lost its annotation %s", pod.Namespace, pod.Name, v1alpha1.AnnotationAllocation),
			}
		}
	}
	return lost
}

func usesGPU(gpuNode *v1alpha1.GPUNode, pod *metav1.ObjectMeta) bool {
	return gpuNode != nil && slices.ContainsFunc(gpuNode.Status.Pods, func(use v1alpha1.PodUse) bool { return use.UID == pod.UID })
}

// CheckPods is CheckAllocations for a caller that has the whole pods of a node. It skips those that have finished.
func CheckPods(gpuNode *v1alpha1.GPUNode, pods []*corev1.Pod) *Obstacle {
	return CheckAllocations(gpuNode, func(yield func(*metav1.ObjectMeta, AllocationState) bool) {
		for _, pod := range pods {
			if workload.Finished(pod) {
				continue
			}
			parsed := workload.Parse(pod)
			if !yield(&pod.ObjectMeta, AllocationStateOf(pod, &parsed)) {
				return
			}
		}
	})
}

// CheckCard returns the obstacle that keeps new pods, or only shares, off one of a GPUNode's cards.
// An admin's exclusion hides a fault, since excluding the card is how a fault is acknowledged.
func CheckCard(gpuNode *v1alpha1.GPUNode, g *v1alpha1.GPU) *Obstacle {
	switch availabilityOf(gpuNode, g).obstacle() {
	case CardExcluded:
		return &Obstacle{CardExcluded, reason.UnhealthyGPUs, "the card is excluded", "it is in spec.excludedGPUs"}
	case CardUnhealthy:
		return &Obstacle{CardUnhealthy, reason.UnhealthyGPUs, "the card is unhealthy", cmp.Or(g.Message, g.Reason, "unhealthy")}
	case CardWithoutMPS:
		const text = "the card has no healthy MPS server to cap shares"
		detail := text
		if limits := meta.FindStatusCondition(gpuNode.Status.Conditions, v1alpha1.ConditionLimitsEnforced); limits != nil {
			detail = cmp.Or(limits.Message, text)
		}
		return &Obstacle{CardWithoutMPS, reason.NoMPS, text, detail}
	}
	return nil
}
