// Package affinity reasons about a pod's required node affinity, also for nodes that do not exist yet, and narrows it.
package affinity

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Requirement is one expression about a node's label.
type Requirement = corev1.NodeSelectorRequirement

// In requires the label to have one of the values.
func In(key string, values ...string) Requirement {
	return Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

// NotIn requires the label to be absent, or to have none of the values.
func NotIn(key string, values ...string) Requirement {
	return Requirement{Key: key, Operator: corev1.NodeSelectorOpNotIn, Values: values}
}

// Exists requires the label to be present.
func Exists(key string) Requirement {
	return Requirement{Key: key, Operator: corev1.NodeSelectorOpExists}
}

// Absent requires the label to be absent.
func Absent(key string) Requirement {
	return Requirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
}

// Below requires the label to be a number below limit.
func Below(key string, limit int64) Requirement {
	return Requirement{Key: key, Operator: corev1.NodeSelectorOpLt, Values: []string{strconv.FormatInt(limit, 10)}}
}

// states is the set of states of one label (absent, or a value) that a requirement or a term allows.
type states struct {
	// absent is true if the label may be absent.
	absent bool
	// If others is true every value but the listed ones is allowed, and otherwise only the listed ones are.
	others bool
	listed sets.Set[string]
}

var anyState = states{absent: true, others: true}

// statesOf returns what a requirement allows. For a comparison with a number that is every value, which is more than it does allow.
func statesOf(r Requirement) states {
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return states{listed: sets.New(r.Values...)}
	case corev1.NodeSelectorOpNotIn:
		return states{absent: true, others: true, listed: sets.New(r.Values...)}
	case corev1.NodeSelectorOpDoesNotExist:
		return states{absent: true}
	default:
		return states{others: true}
	}
}

func isComparison(r Requirement) bool {
	return r.Operator == corev1.NodeSelectorOpLt || r.Operator == corev1.NodeSelectorOpGt
}

func (s states) allows(value string) bool { return s.listed.Has(value) != s.others }

func (s states) not() states { return states{absent: !s.absent, others: !s.others, listed: s.listed} }

func (s states) and(other states) states {
	both := states{absent: s.absent && other.absent, others: s.others && other.others, listed: sets.Set[string]{}}
	for _, listed := range []sets.Set[string]{s.listed, other.listed} {
		for value := range listed {
			if (s.allows(value) && other.allows(value)) != both.others {
				both.listed.Insert(value)
			}
		}
	}
	return both
}

// overlaps reports whether some state is allowed by both.
func (s states) overlaps(other states) bool {
	if s.absent && other.absent || s.others && other.others {
		return true
	}
	if s.others {
		s, other = other, s
	}
	for value := range s.listed {
		if other.allows(value) {
			return true
		}
	}
	return false
}

// Term is a list of requirements, all of which a node must meet.
type Term struct {
	Requirements []Requirement
	byKey        map[string]states
}

// NewTerm returns the Term of these requirements.
func NewTerm(requirements ...Requirement) Term {
	t := Term{Requirements: requirements, byKey: make(map[string]states, len(requirements))}
	for _, r := range requirements {
		allowed := statesOf(r)
		if earlier, ok := t.byKey[r.Key]; ok {
			allowed = earlier.and(allowed)
		}
		t.byKey[r.Key] = allowed
	}
	return t
}

func (t Term) of(key string) states {
	if allowed, ok := t.byKey[key]; ok {
		return allowed
	}
	return anyState
}

// Values returns, in order, the values of which a label must have one. It returns nil if the term does not list them.
func (t Term) Values(key string) []string {
	if allowed := t.of(key); !allowed.others && !allowed.absent {
		return sets.List(allowed.listed)
	}
	return nil
}

// Allows reports whether a node with these labels could match, given that it may have other labels too.
func (t Term) Allows(labels map[string]string) bool {
	for key, value := range labels {
		if !t.of(key).allows(value) {
			return false
		}
	}
	return true
}

// Matches reports whether a node with exactly these labels matches.
func (t Term) Matches(labels map[string]string) bool {
	for key, allowed := range t.byKey {
		if value, present := labels[key]; present && !allowed.allows(value) || !present && !allowed.absent {
			return false
		}
	}
	return !slices.ContainsFunc(t.Requirements, func(r Requirement) bool { return isComparison(r) && !compares(r, labels[r.Key]) })
}

func compares(r Requirement, value string) bool {
	have, err := strconv.ParseInt(value, 10, 64)
	if err != nil || len(r.Values) != 1 {
		return false
	}
	limit, err := strconv.ParseInt(r.Values[0], 10, 64)
	return err == nil && (r.Operator == corev1.NodeSelectorOpLt && have < limit || r.Operator == corev1.NodeSelectorOpGt && have > limit)
}

// overlaps reports whether a node could match both terms.
func (t Term) overlaps(other Term) bool {
	for key, allowed := range other.byKey {
		if !t.of(key).overlaps(allowed) {
			return false
		}
	}
	return true
}

// implies reports whether every node that matches t also matches other.
func (t Term) implies(other Term) bool {
	for key, allowed := range other.byKey {
		if t.of(key).overlaps(allowed.not()) {
			return false
		}
	}
	return !slices.ContainsFunc(other.Requirements, func(r Requirement) bool { return isComparison(r) && !t.has(r) })
}

func (t Term) has(r Requirement) bool {
	return slices.ContainsFunc(t.Requirements, func(have Requirement) bool { return sameRequirement(have, r) })
}

func sameRequirement(a, b Requirement) bool {
	return a.Key == b.Key && a.Operator == b.Operator && slices.Equal(a.Values, b.Values)
}

// missing returns what must be added to t for it to imply other. If that is anything, it starts with other's first requirement.
func (t Term) missing(other Term) []Requirement {
	if t.implies(other) {
		return nil
	}
	var more []Requirement
	for i, r := range other.Requirements {
		if t.has(r) || i > 0 && t.implies(NewTerm(r)) {
			continue
		}
		if r.Operator == corev1.NodeSelectorOpIn {
			// Values that t rules out would only make the pod larger. The API server refuses an empty list, though.
			if allowed := slices.DeleteFunc(slices.Clone(r.Values), func(v string) bool { return !t.of(r.Key).allows(v) }); len(allowed) > 0 {
				r.Values = allowed
			}
		}
		more = append(more, r)
	}
	return more
}
