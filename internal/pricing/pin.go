package pricing

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/internal/pricing/cloud"
	"quotient.dev/quotient/internal/workload"
)

// Pin is the node affinity that keeps a count-only pod to the cards that it wants and has paid for, whatever nodes join later.
// docs/concepts/clouds.md explains what the autoscalers require of it.
type Pin struct {
	// terms are alternatives. Each starts by requiring the admin's label to be present or absent, which marks it as Quotient's.
	terms []affinity.Term
	// present holds the labels of the nodes that the pod can use now.
	present []map[string]string
}

// Apply narrows the affinity of a new pod. A gated one is priced again when its last gate is lifted, so it is only prepared for that.
func (p *Pin) Apply(spec *corev1.PodSpec) error {
	if len(spec.SchedulingGates) > 0 {
		return affinity.AddSpareTerms(spec)
	}
	return affinity.Narrow(spec, p.terms)
}

// ApplyOnLift narrows the affinity of a stored pod in the update that lifts its last gate.
func (p *Pin) ApplyOnLift(spec *corev1.PodSpec) error {
	return affinity.NarrowGated(spec, p.terms, func(t affinity.Term) bool { return slices.ContainsFunc(p.present, t.Matches) })
}

// startsPin reports whether a requirement is the first that a Pin has added to a term.
func startsPin(r affinity.Requirement) bool {
	return r.Key == v1alpha1.LabelGPUModel && len(r.Values) == 0
}

// Unpin removes an earlier Pin from a new count-only pod, if no node matches with the Pin and some node matches without it.
// Such a pod is an edited copy, or another webhook has sent it elsewhere since it was priced.
func (inv *Inventory) Unpin(pod *corev1.Pod, gpuRequests []workload.GPURequest) {
	hasNode := func(pod *corev1.Pod) bool {
		s := inv.search(pod, gpuRequests)
		return slices.ContainsFunc(s.onNodes(s.onDevices), candidate.likely)
	}
	if len(affinity.Required(&pod.Spec)) == 0 || affinity.CheckSize(&pod.Spec) != nil || hasNode(pod) {
		return
	}
	unpinned := &corev1.Pod{Spec: pod.Spec}
	unpinned.Spec.Affinity = pod.Spec.Affinity.DeepCopy()
	affinity.Widen(&unpinned.Spec, withoutPin)
	if hasNode(unpinned) {
		pod.Spec.Affinity = unpinned.Spec.Affinity
	}
}

// withoutPin returns a term's requirements without those of a Pin, which are the one that starts it and the next ones on hardware.
func withoutPin(requirements []affinity.Requirement) []affinity.Requirement {
	start := slices.IndexFunc(requirements, startsPin)
	end := start + 1
	for start >= 0 && end < len(requirements) && pinsBy(requirements[end].Key) {
		end++
	}
	if end == start+1 { // A Pin always adds more than its first requirement.
		return requirements
	}
	return slices.Concat(requirements[:start], requirements[end:])
}

// pinsBy reports whether a Pin may name a label.
func pinsBy(key string) bool {
	return key == corev1.LabelHostname || slices.Contains(hardwareKeys(), key)
}

// pinner builds one pod's Pin.
type pinner struct {
	*search
	allowed func(*hardware) bool
	// in holds, by label key, the known values that name an allowed card. out holds those that name any other card.
	in, out map[string][]string
	// unknown is true if the pod may go to a node whose card is not known.
	unknown bool
	// contradicted is true if the clouds' labels cannot be relied on beside GPU Feature Discovery's.
	contradicted bool
}

// pin returns the Pin that keeps the pod to the allowed hardware among its candidates.
// It includes the rare label values of the chosen models, or of all models if the pod may go to unknown nodes.
func (s *search) pin(candidates []candidate, chosen func(gpu.Model) bool, allowed func(*hardware) bool) *Pin {
	p := pinner{search: s, allowed: allowed, in: map[string][]string{}, out: map[string][]string{}}
	// A pod with model lists is kept off unknown cards, unless those are what it has been priced on.
	p.unknown = allowed(s.inv.unknown) && (!s.listsModels() || slices.ContainsFunc(candidates, func(c candidate) bool { return c.guessed && !c.unwanted }))
	for _, spelled := range s.inv.spellings() {
		into := p.out
		if allowed(spelled.hardware) {
			into = p.in
		}
		for key, values := range spelled.usual {
			into[key] = append(into[key], values...)
		}
		if p.unknown || chosen(spelled.hardware.whole) {
			for key, values := range spelled.rare {
				into[key] = append(into[key], values...)
			}
		}
	}
	for _, lists := range []map[string][]string{p.in, p.out} {
		for key, values := range lists {
			slices.Sort(values)
			lists[key] = slices.Compact(values)
		}
	}

	p.contradicted = s.inv.contradicted || p.cloudHidesModel()
	pin := &Pin{terms: p.wholeCardTerms()}
	for _, c := range candidates {
		if c.hardware.labels == nil || !allowed(c.hardware) {
			continue
		}
		if c.exists {
			pin.present = append(pin.present, c.hardware.exampleLabels())
		}
		if !slices.ContainsFunc(pin.terms, func(t affinity.Term) bool { return t.Matches(c.hardware.exampleLabels()) }) {
			pin.terms = append(pin.terms, p.exactTerms(c.hardware)...)
		}
	}
	if p.onlyGKELabels() {
		pin.terms = p.withOnlyGKELabels(pin.terms)
	}
	if len(pin.terms) == 0 { // No node can be allowed.
		pin.terms = []affinity.Term{affinity.NewTerm(affinity.Absent(v1alpha1.LabelGPUModel), affinity.Exists(v1alpha1.LabelGPUModel))}
	}
	return pin
}

// cloudHidesModel reports whether a cloud's label names an allowed card on a node where GPU Feature Discovery has found one that
// is not. Such a card may well be cheaper, so this matters only under caps in GPUs, or where its devices decide the price.
func (p pinner) cloudHidesModel() bool {
	return (len(p.keys) > 0 || len(p.reachable()) > 0) && slices.ContainsFunc(p.inv.groups, func(group []*node) bool {
		h := group[0].hardware
		if h.source != fromProduct || p.allowed(h) {
			return false
		}
		return slices.ContainsFunc(cloud.Labels(), func(label cloud.Label) bool { return slices.Contains(p.in[label.Key], h.labels[label.Key]) })
	})
}

// wholeCardTerms returns the terms for the cards that are allowed however a node divides them. They need no such node to exist.
func (p pinner) wholeCardTerms() []affinity.Term {
	noAdmin, noProduct := affinity.Absent(v1alpha1.LabelGPUModel), affinity.Absent(LabelProduct)
	var terms []affinity.Term
	add := func(first affinity.Requirement, key string, values []string) {
		if len(values) == 0 {
			return
		}
		requirements := []affinity.Requirement{first, affinity.In(key, values...)}
		if p.contradicted && key != LabelProduct && key != v1alpha1.LabelGPUModel {
			requirements = append(requirements, noProduct)
		}
		terms = append(terms, affinity.NewTerm(requirements...))
	}

	// GKE creates no node pool for a pod that requires a label that is not GKE's, or any instance type, in any of its terms.
	cluster := p.inv.cluster
	if !cluster.GKE {
		types := p.in[corev1.LabelInstanceTypeStable]
		if cluster.OneCloud || p.unknown { // The term for unknown nodes lets in those of other clouds.
			types = slices.DeleteFunc(slices.Clone(types), func(name string) bool { return !cluster.Uses(name) })
		}
		add(noAdmin, corev1.LabelInstanceTypeStable, types)
	}
	if cluster.GKE || !cluster.OneCloud && !p.unknown {
		add(noAdmin, cloud.LabelGKEAccelerator, p.in[cloud.LabelGKEAccelerator])
	}
	if !cluster.GKE {
		add(noAdmin, LabelProduct, p.in[LabelProduct])
		add(affinity.Exists(v1alpha1.LabelGPUModel), v1alpha1.LabelGPUModel, p.in[v1alpha1.LabelGPUModel])
	}
	if p.unknown {
		requirements := []affinity.Requirement{noAdmin, noProduct}
		for _, label := range cloud.Labels() {
			requirements = append(requirements, p.notAbove(label)...)
		}
		terms = append(terms, affinity.NewTerm(append(requirements, p.notObserved()...)...))
	}
	return terms
}

// notAbove returns the requirement on one of the clouds' labels that keeps the pod off the known cards that are not allowed.
// It is for a pod that may use unknown cards.
func (p pinner) notAbove(label cloud.Label) []affinity.Requirement {
	switch {
	case len(p.out[label.Key]) == 0:
		return nil
	case p.inv.cluster.OneCloud && !p.inv.cluster.Knows(label.Key):
		// Karpenter gives a new node a made-up value for a label that it does not know and that a pod names with NotIn.
		return []affinity.Requirement{affinity.Absent(label.Key)}
	}
	return []affinity.Requirement{affinity.NotIn(label.Key, p.out[label.Key]...)}
}

// exactTerms returns the terms for nodes that are labelled like h, and so cost no more.
func (p pinner) exactTerms(h *hardware) []affinity.Term {
	same := func(key string) affinity.Requirement {
		if value, ok := h.labels[key]; ok {
			return affinity.In(key, value)
		}
		return affinity.Absent(key)
	}
	requirements := []affinity.Requirement{affinity.Absent(v1alpha1.LabelGPUModel)}
	required := map[string]bool{}
	for _, key := range h.dividedBy {
		required[key] = true
	}
	switch {
	case h.source == fromAdmin:
		requirements = []affinity.Requirement{affinity.Exists(v1alpha1.LabelGPUModel), same(v1alpha1.LabelGPUModel)}
	case h.source == fromCloud:
		for _, label := range cloud.Labels() {
			// Another label of the cloud's that says the same would only keep the pod to one size of machine.
			if m, ok := label.Cards[h.labels[label.Key]]; ok && p.inv.config.sized(m) == h.whole {
				required[label.Key] = true
				break
			}
		}
		if p.contradicted {
			required[LabelProduct] = true
		}
	case h.source == fromObserver:
		requirements = append(requirements, affinity.In(corev1.LabelHostname, h.hosts...))
	case h.guessed:
		required[LabelProduct] = true
		if h.source == fromNoLabel {
			requirements = append(requirements, p.notObserved()...)
		}
		for _, label := range cloud.Labels() {
			if _, present := h.labels[label.Key]; present || !p.unknown {
				required[label.Key] = true
			} else {
				requirements = append(requirements, p.notAbove(label)...)
			}
		}
	default:
		required[LabelProduct] = true
	}
	for _, key := range slices.Sorted(maps.Keys(required)) {
		requirements = append(requirements, same(key))
	}
	if !h.sizedByLabel {
		return []affinity.Term{affinity.NewTerm(requirements...)}
	}
	// Another node of this product may have a memory label that makes it more expensive. A smaller one makes a share a larger part.
	terms := []affinity.Term{affinity.NewTerm(append(slices.Clone(requirements), same(labelMemory))...)}
	if len(p.keys) > 0 {
		return terms
	}
	return append(terms, affinity.NewTerm(append(requirements, affinity.Below(labelMemory, h.whole.Capacity[gpu.VRAM]/gpu.MiB+1))...))
}
