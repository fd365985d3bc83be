package explain

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// maxHolders bounds the pods that a report names as holding the room.
const maxHolders = 100

// holders is the pods that hold the room which a pod lacks, the largest first.
type holders struct {
	// Count is their number, which can be above that of Pods.
	Count int      `json:"count"`
	Pods  []holder `json:"pods"`
}

type holder struct {
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Node      string           `json:"node,omitempty"`
	Requests  v1alpha1.Amounts `json:"requests"`
}

// chargedPod is a stored pod that is charged, with its cost.
type chargedPod struct {
	*corev1.Pod
	usage     gpu.Usage
	countOnly bool
}

// chargedPods returns the pods of a namespace that are charged. The empty name stands for all namespaces.
func (in *inspector) chargedPods(ctx context.Context, namespace string) []chargedPod {
	if charged, known := in.charged[namespace]; known {
		return charged
	}
	var charged []chargedPod
	pods := in.pods(ctx, namespace)
	for i := range pods {
		if usage := in.usage(ctx, pods[i:i+1]); usage.Workers > 0 {
			charged = append(charged, chargedPod{&pods[i], usage, pods[i].Spec.SchedulerName != v1alpha1.SchedulerName})
		}
	}
	in.charged[namespace] = charged
	return charged
}

// largestHolders names the pods that take the most of a cap, and returns nil if there are none.
func largestHolders(pods []chargedPod, by budget.Cap) *holders {
	if len(pods) == 0 {
		return nil
	}
	slices.SortFunc(pods, func(a, b chargedPod) int {
		return cmp.Or(cmp.Compare(by.Used(b.usage), by.Used(a.usage)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	all := &holders{Count: len(pods)}
	for _, p := range pods[:min(len(pods), maxHolders)] {
		all.Pods = append(all.Pods, holder{p.Namespace, p.Name, p.Spec.NodeName, p.usage.Requests.API()})
	}
	return all
}

// quotaHolders names the pods that fill a namespace's quota, if one of the causes is that it is full.
func (in *inspector) quotaHolders(ctx context.Context, namespace string, causes []cause) *holders {
	i := slices.IndexFunc(causes, func(c cause) bool { return c.Reason == reason.QuotaExceeded })
	if i < 0 || hasReason(causes, reason.QuotaUnresolvable) {
		return nil
	}
	by := budget.Cap(causes[i].Cap)
	if !by.Known() {
		by = budget.TotalVRAMRequest
	}
	return largestHolders(slices.Clone(in.chargedPods(ctx, namespace)), by)
}

// cardHolders names the pods on the cards that a pod waits for: those of every namespace if the user may see them, and else those of its own.
func (in *inspector) cardHolders(ctx context.Context, pod *corev1.Pod, set workload.RequestSet, causes []cause) *holders {
	full := slices.DeleteFunc(slices.Clone(causes), func(c cause) bool {
		return !slices.Contains([]reason.Code{reason.NoRoom, reason.NoFreeDevice, reason.MPSClientLimit, reason.ClaimsTogether}, c.Reason)
	})
	if len(full) == 0 {
		return nil
	}
	namespace := ""
	if !in.booked(ctx).visible {
		namespace = pod.Namespace
		in.couldNotCheck("which pods of other namespaces hold the cards: you may not read nodes, or the pods of all namespaces")
	}
	h, nodes := in.nodes(ctx), map[string]bool{}
	for _, c := range full {
		for _, name := range c.Nodes {
			nodes[name] = true
		}
	}
	if len(nodes) == 0 { // kube-scheduler counts its nodes, and does not name them.
		affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
		for i := range h.nodes {
			nodes[h.nodes[i].Name], _ = affinity.Match(&h.nodes[i]) // The API server refuses an affinity that does not parse.
		}
	}
	var on []chargedPod
	for _, p := range in.chargedPods(ctx, namespace) {
		if p.Spec.NodeName != "" && p.countOnly == set.CountOnly && (nodes[p.Spec.NodeName] || !h.visible) {
			on = append(on, p)
		}
	}
	return largestHolders(on, budget.TotalVRAMRequest)
}
