package explain

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// maxHolders bounds the pods that a report names as holding the room.
const maxHolders = 100

// holders is the pods and claims that hold the room which a pod lacks, the largest first.
type holders struct {
	// Count is their number, which can be above that of Pods.
	Count int      `json:"count"`
	Pods  []holder `json:"pods"`
	// OtherNamespaces is true if the room is a team's, and more of it is held in namespaces that are not listed.
	OtherNamespaces bool `json:"otherNamespaces,omitempty"`
	// complete is false if there may be more in namespaces that the user cannot see.
	complete bool
	// inGPUs is true if the room is that of a cap in GPUs.
	inGPUs bool
}

type holder struct {
	// Kind is empty for a pod. UsedBy names the pods of a ResourceClaim, whose amounts are left out if its price cannot be seen.
	Kind      string             `json:"kind,omitempty"`
	UsedBy    []string           `json:"usedBy,omitempty"`
	Namespace string             `json:"namespace"`
	Name      string             `json:"name"`
	Node      string             `json:"node,omitempty"`
	Requests  v1alpha1.Amounts   `json:"requests,omitzero"`
	GPUs      v1alpha1.GPUCounts `json:"gpus,omitempty"`
}

// charged is a stored pod or claim that is charged, with its cost. One of pod and claim is nil.
type charged struct {
	holder
	pod   *corev1.Pod
	claim *resourcev1.ResourceClaim
	// taken is its part of the cap that the holders are ranked by.
	taken int64
}

// ranking names a list of charged pods and claims: those of a namespace, or of all for the empty name, by how much they take of a cap.
type ranking struct {
	namespace string
	// quota matters for the key `other`, whose models depend on the keys beside it.
	quota string
	by    budget.Cap
}

// rankedHolders returns such a list, the largest first.
func (in *inspector) rankedHolders(ctx context.Context, key ranking) []charged {
	if ranked, known := in.ranked[key]; known {
		return ranked
	}
	var ranked []charged
	var quotas budget.Quotas
	if key.quota != "" {
		quotas = in.quotasOf(ctx, key.namespace).quotas
	}
	calculator := quotas.Calculator(key.quota)
	_, inGPUs := key.by.Key()
	add := func(c charged, usage gpu.Usage, known bool) {
		c.taken = calculator.Used(key.by, usage)
		if known {
			c.Requests, c.GPUs = usage.Requests.API(), usage.Cards.API()
		}
		if usage.Workers > 0 && (c.taken > 0 || !inGPUs || !known) {
			ranked = append(ranked, c)
		}
	}
	pods, claims := in.pods(ctx, key.namespace), in.claimsIn(ctx, key.namespace).all
	for i := range pods {
		pod := &pods[i]
		add(charged{pod: pod, holder: holder{Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName}}, in.usage(ctx, pods[i:i+1]), true)
	}
	for i := range claims {
		claim := &claims[i]
		charge, known := in.charge(ctx, claim)
		add(charged{claim: claim, holder: holder{Kind: kindClaim, Namespace: claim.Namespace, Name: claim.Name, UsedBy: usersOf(claim)}}, charge.Current.Total, known)
	}
	slices.SortFunc(ranked, func(a, b charged) int {
		return cmp.Or(cmp.Compare(b.taken, a.taken), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	in.ranked[key] = ranked
	return ranked
}

// holdersOf names the first of some ranked holders, and returns nil if there are none.
func holdersOf(pods []charged) *holders {
	if len(pods) == 0 {
		return nil
	}
	all := &holders{Count: len(pods)}
	for _, p := range pods[:min(len(pods), maxHolders)] {
		all.Pods = append(all.Pods, p.holder)
	}
	return all
}

// quotaHolders names the pods and claims that fill a namespace's quota, if one of the causes is that it is full.
func (in *inspector) quotaHolders(ctx context.Context, namespace string, causes []cause) *holders {
	i := slices.IndexFunc(causes, func(c cause) bool { return c.Reason == reason.QuotaExceeded })
	if i < 0 || hasReason(causes, reason.QuotaUnresolvable) || slices.ContainsFunc(causes, breaksHours) {
		return nil
	}
	by := budget.Cap(causes[i].Cap)
	if !by.Known() {
		by = budget.TotalVRAMRequest
	}
	ranked := in.rankedHolders(ctx, ranking{namespace, causes[i].Quota, by})
	if causes[i].Guarantee {
		ranked = slices.DeleteFunc(slices.Clone(ranked), func(c charged) bool { return c.pod != nil && borrow.Marked(c.pod) })
	}
	all := holdersOf(ranked)
	if all == nil {
		return nil
	}
	all.inGPUs = breaksCapInGPUs(causes[i])
	var here int64
	for j := range ranked {
		here = gpu.Sum(here, ranked[j].taken)
	}
	// Without nodes the pods' charges are only those that they were admitted at, which are never less.
	all.OtherNamespaces = here < in.quotasOf(ctx, namespace).team.taken(causes[i])
	return all
}

// cardsAreFull holds the reasons that the end of other pods can cure.
var cardsAreFull = []reason.Code{reason.NoRoom, reason.NoFreeDevice, reason.MPSClientLimit, reason.MPSCardSets, reason.ClaimsTogether}

// cardHolders names the pods on the cards that a pod waits for: those of every namespace if the user may see them, and else those of its own.
func (in *inspector) cardHolders(ctx context.Context, pod *corev1.Pod, set workload.RequestSet, causes []cause) *holders {
	full := slices.DeleteFunc(slices.Clone(causes), func(c cause) bool { return !slices.Contains(cardsAreFull, c.Reason) })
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
	var on []charged
	for _, p := range in.rankedHolders(ctx, ranking{namespace: namespace, by: budget.TotalVRAMRequest}) {
		samePool := p.pod != nil && (p.pod.Spec.SchedulerName != v1alpha1.SchedulerName) == set.CountOnly
		if p.Node != "" && samePool && (nodes[p.Node] || !h.visible) {
			on = append(on, p)
		}
	}
	all := holdersOf(on)
	if all != nil {
		all.complete = namespace == ""
	}
	return all
}
