package status

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
)

// IsManaged reports whether a node's GPUNode is its managing agent's to write, and not an observer's.
func IsManaged(node *corev1.Node) bool { return node.Labels[v1alpha1.LabelManaged] == "true" }

// observedStatus is Status for a node whose GPUs the kubelet hands out. It leaves out what only placement and eviction read.
func (r *Report) observedStatus() v1alpha1.GPUNodeStatus {
	status := v1alpha1.GPUNodeStatus{
		Observed: true, Pods: first(r.Usage.Pods(r.Containers), maxListed), Uncharged: first(r.Uncharged, maxUncharged), Conditions: r.conditions(),
	}
	for _, card := range first(r.Hardware.Cards, workload.MaxCount) {
		g := r.describeCard(card)
		g.MaxShares, g.FaultSince, g.Message = nil, nil, card.Problem().Message
		status.GPUs = append(status.GPUs, g)
	}
	return status
}

// observedConditions returns the conditions of an observed node, which is Ready while it is measured.
func (r *Report) observedConditions(driver, kubelet metav1.Condition) []metav1.Condition {
	all := []metav1.Condition{r.ready([]metav1.Condition{driver, kubelet}), driver, kubelet}
	if r.Hardware.HasCards() {
		all = append(all,
			condition(v1alpha1.ConditionGPUsHealthy, "Healthy", "GPUsFailed", r.Hardware.CardsProblem()),
			condition(v1alpha1.ConditionUsageMeasured, "Measured", "UsageUnknown", r.Usage.Problem))
	}
	return all
}

// yields reports whether the stored GPUNode is another agent's, so that this one must leave it alone. The node's label decides
// between a managing agent and an observer, which both run for a moment after it has changed.
func (p *Publisher) yields(node *corev1.Node, stored *v1alpha1.GPUNode) bool {
	return !p.Observed && stored.Status.Observed && !IsManaged(node)
}

// unmeasured returns cards without their use.
func unmeasured(cards []v1alpha1.GPU) []v1alpha1.GPU {
	cards = slices.Clone(cards)
	for i := range cards {
		cards[i].Measured = nil
	}
	return cards
}
