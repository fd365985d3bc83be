package affinity

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// MaxTerms is the most terms that Narrow reads or leaves in a pod.
const MaxTerms = 256

// spareTerms is the number of alternatives that a gated pod can be narrowed to, for each term of its own.
const spareTerms = 4

// Required returns the terms of a pod's required node affinity. It returns nil for a pod without one.
func Required(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// SetRequired replaces those terms.
func SetRequired(spec *corev1.PodSpec, terms []corev1.NodeSelectorTerm) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
}

// alternative is one term of a pod's affinity.
type alternative struct {
	written corev1.NodeSelectorTerm
	// Term holds its expressions after those of the pod's node selector.
	Term
	// void is true for an empty term, which matches no node and must stay empty.
	void bool
}

// alternatives returns one for each of the pod's terms. A pod without an affinity has one that holds only its node selector.
func alternatives(spec *corev1.PodSpec) []alternative {
	var selector []Requirement
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		selector = append(selector, In(key, spec.NodeSelector[key]))
	}
	if len(Required(spec)) == 0 {
		return []alternative{{Term: NewTerm(selector...)}}
	}
	var all []alternative
	for _, term := range Required(spec) {
		all = append(all, alternative{term, NewTerm(slices.Concat(selector, term.MatchExpressions)...), isEmpty(term)})
	}
	return all
}

func isEmpty(term corev1.NodeSelectorTerm) bool {
	return len(term.MatchExpressions)+len(term.MatchFields) == 0
}

// within reports whether the alternative reaches only nodes that match one of the terms.
func (a alternative) within(allowed []Term) bool {
	return a.void || slices.ContainsFunc(allowed, a.implies) || !a.overlaps(a.Term)
}

func (a alternative) and(other Term) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: slices.Concat(a.written.MatchExpressions, a.missing(other)), MatchFields: a.written.MatchFields}
}

// Terms returns the ways in which a node's labels can meet a pod's node selector and required affinity.
func Terms(spec *corev1.PodSpec) []Term {
	var terms []Term
	for _, a := range alternatives(spec) {
		if !a.void {
			terms = append(terms, a.Term)
		}
	}
	return terms
}

// Within reports whether a pod can only go to nodes, present or future, that match one of the terms.
func Within(spec *corev1.PodSpec, allowed []Term) bool {
	return !slices.ContainsFunc(alternatives(spec), func(a alternative) bool { return !a.within(allowed) })
}

// CheckSize returns an error for a pod that has more terms than MaxTerms.
func CheckSize(spec *corev1.PodSpec) error {
	if n := len(Required(spec)); n > MaxTerms {
		return fmt.Errorf("the pod's required node affinity comes to %d terms, with those that keep it to the GPUs that it has paid for, and at most %d are allowed; "+
			"use fewer terms, for example one that selects a label of those nodes", n, MaxTerms)
	}
	return nil
}

// Narrow changes a new pod so that it is Within the terms, of which there must be at least one.
// It keeps the order of the terms, since Karpenter tries them in turn. Doing it twice is the same as doing it once.
func Narrow(spec *corev1.PodSpec, allowed []Term) error {
	if Within(spec, allowed) {
		return nil
	}
	var narrowed []corev1.NodeSelectorTerm
	for _, a := range alternatives(spec) {
		if a.within(allowed) {
			narrowed = append(narrowed, a.written)
			continue
		}
		for _, term := range a.useful(allowed) {
			narrowed = append(narrowed, a.and(term))
		}
	}
	SetRequired(spec, narrowed)
	return CheckSize(spec)
}

// Widen replaces each term's expressions with those that keep returns, and merges the terms that become equal.
func Widen(spec *corev1.PodSpec, keep func([]Requirement) []Requirement) {
	var terms []corev1.NodeSelectorTerm
	for _, term := range Required(spec) {
		widened := corev1.NodeSelectorTerm{MatchExpressions: keep(term.MatchExpressions), MatchFields: term.MatchFields}
		if isEmpty(widened) && !isEmpty(term) { // It allows every node.
			spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
			return
		}
		if countEqual(terms, widened) == 0 {
			terms = append(terms, widened)
		}
	}
	SetRequired(spec, terms)
}

// useful returns the terms that add nodes to an alternative. If none does it returns the first, which then rules out every node.
func (a alternative) useful(allowed []Term) []Term {
	var kept []Term
	for _, term := range allowed {
		if !a.overlaps(term) {
			continue
		}
		if both := NewTerm(slices.Concat(a.Requirements, term.Requirements)...); !slices.ContainsFunc(kept, both.implies) {
			kept = append(kept, term)
		}
	}
	if len(kept) == 0 {
		return allowed[:1]
	}
	return kept
}

// NarrowGated is Narrow for a stored pod with a scheduling gate. The API server lets an update add expressions to the terms of
// such a pod, but no terms unless it has none. So each copy of a term is narrowed to a different allowed term, the wanted ones first.
func NarrowGated(spec *corev1.PodSpec, allowed []Term, wanted func(Term) bool) error {
	if len(Required(spec)) == 0 {
		return Narrow(spec, allowed)
	}
	all, terms := alternatives(spec), slices.Clone(Required(spec))
	for i, a := range all {
		if a.within(allowed) {
			continue
		}
		useful := a.useful(allowed)
		unwanted := func(t Term) bool { return !wanted(t) }
		ranked := slices.Concat(slices.DeleteFunc(slices.Clone(useful), unwanted), slices.DeleteFunc(slices.Clone(useful), wanted))
		earlier := countEqual(Required(spec)[:i], a.written)
		terms[i] = a.and(ranked[earlier%len(ranked)])
	}
	SetRequired(spec, terms)
	return nil
}

// AddSpareTerms repeats the terms of a new pod with a scheduling gate, which matches the same nodes and gives NarrowGated more terms to narrow.
func AddSpareTerms(spec *corev1.PodSpec) error {
	terms := slices.Clone(Required(spec))
	for _, term := range Required(spec) {
		for !isEmpty(term) && countEqual(terms, term) < spareTerms {
			terms = append(terms, *term.DeepCopy())
		}
	}
	if len(terms) > 0 {
		SetRequired(spec, terms)
	}
	return CheckSize(spec)
}

func countEqual(terms []corev1.NodeSelectorTerm, term corev1.NodeSelectorTerm) (n int) {
	for _, other := range terms {
		if extends(other, term) && extends(term, other) {
			n++
		}
	}
	return n
}

// extends reports whether long equals short, or is short with more requirements at its end.
func extends(long, short corev1.NodeSelectorTerm) bool {
	startsWith := func(a, b []Requirement) bool {
		return len(a) >= len(b) && slices.EqualFunc(a[:len(b)], b, sameRequirement)
	}
	return startsWith(long.MatchExpressions, short.MatchExpressions) && startsWith(long.MatchFields, short.MatchFields)
}

// IsNarrowed reports whether the stored terms can have come from the written ones by the functions of this package.
func IsNarrowed(stored, written []corev1.NodeSelectorTerm) bool {
	if len(stored) > MaxTerms || len(written) > len(stored) {
		return false
	}
	for _, s := range stored {
		if len(written) > 0 && !slices.ContainsFunc(written, func(w corev1.NodeSelectorTerm) bool { return extends(s, w) }) {
			return false
		}
	}
	return !slices.ContainsFunc(written, func(w corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(stored, func(s corev1.NodeSelectorTerm) bool { return extends(s, w) })
	})
}

// RequireName keeps a new pod to the node of this name.
func RequireName(spec *corev1.PodSpec, name string) {
	named := In("metadata.name", name)
	terms := Required(spec)
	if len(terms) == 0 {
		SetRequired(spec, []corev1.NodeSelectorTerm{{MatchFields: []Requirement{named}}})
	}
	for i := range terms {
		if term := &terms[i]; !isEmpty(*term) && !NewTerm(term.MatchFields...).has(named) {
			term.MatchFields = append(term.MatchFields, named)
		}
	}
}
