package pricing

import (
	"maps"
	"slices"
	"strings"

	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/internal/pricing/cloud"
)

func isGKELabel(key string) bool { return strings.HasPrefix(key, "cloud.google.com/") }

// onlyGKELabels reports whether GKE would refuse the pod if its affinity named any label but GKE's own.
func (s *search) onlyGKELabels() bool {
	cluster := s.inv.cluster
	return cluster.Autopilot || cluster.GKE && s.pod.Spec.NodeSelector[cloud.LabelGKEComputeClass] != ""
}

// foreignToGKE reports whether such a pod cannot be kept to a label, since that is neither GKE's nor in the pod's own selector.
func (s *search) foreignToGKE(key string) bool {
	_, selected := s.pod.Spec.NodeSelector[key]
	return !selected && !isGKELabel(key)
}

// pinnable returns a node's hardware, as identified by only those labels that the pod's affinity may name.
func (s *search) pinnable(h *hardware) *hardware {
	if !s.enforced || !s.onlyGKELabels() {
		return h
	}
	labels := maps.Clone(h.labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return s.foreignToGKE(key) })
	return s.inv.config.identify(labels).complete(s.inv.guess)
}

// withOnlyGKELabels drops the requirements on other labels, and the terms that need what the pod's selector does not ensure.
func (s *search) withOnlyGKELabels(terms []affinity.Term) []affinity.Term {
	foreign := func(r affinity.Requirement) bool { return !isGKELabel(r.Key) }
	unmet := func(r affinity.Requirement) bool {
		return foreign(r) && !affinity.NewTerm(r).Matches(s.pod.Spec.NodeSelector)
	}
	var kept []affinity.Term
	for _, term := range terms {
		if !slices.ContainsFunc(term.Requirements, unmet) {
			kept = append(kept, affinity.NewTerm(slices.DeleteFunc(slices.Clone(term.Requirements), foreign)...))
		}
	}
	return kept
}
