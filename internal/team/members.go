package team

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"quotient.dev/quotient/internal/routing"
)

// selectors finds the teams that may match a namespace, without trying each.
type selectors struct {
	// byLabel has each team under one of the labels that it requires, and others those that require none. defaults have an empty selector.
	byLabel          map[label][]*Team
	others, defaults []*Team
}

type label struct{ key, value string }

// add reads a team's selector, and returns what is wrong with it, or nil. Teams must be added in the order of their names.
func (s *selectors) add(t *Team) *ProblemError {
	if t.Selector == nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(t.Selector)
	if err != nil {
		return &ProblemError{Kind: InvalidSelector, Team: t.Name, Cause: err.Error()}
	}
	t.selector = selector
	requirements, _ := selector.Requirements()
	i := slices.IndexFunc(requirements, func(r labels.Requirement) bool { return r.Values().Len() > 0 && !r.Matches(labels.Set{}) })
	switch {
	case selector.Empty():
		s.defaults = append(s.defaults, t)
	case i < 0:
		s.others = append(s.others, t)
	default:
		if s.byLabel == nil {
			s.byLabel = map[label][]*Team{}
		}
		for value := range requirements[i].Values() {
			required := label{requirements[i].Key(), value}
			s.byLabel[required] = append(s.byLabel[required], t)
		}
	}
	return nil
}

// Matching returns the teams that would take a namespace, in the order of their names. The first one gets it.
// Those with an empty selector match only if no other does. own is Quotient's namespace, and no team takes one that it ignores.
func (tree *Tree) Matching(namespace *corev1.Namespace, own string) []*Team {
	if routing.Ignored(namespace, own) {
		return nil
	}
	found := slices.Clone(tree.selectors.others)
	for key, value := range namespace.Labels {
		found = append(found, tree.selectors.byLabel[label{key, value}]...)
	}
	found = slices.DeleteFunc(found, func(t *Team) bool { return !t.selector.Matches(labels.Set(namespace.Labels)) })
	if len(found) == 0 {
		return tree.selectors.defaults
	}
	slices.SortFunc(found, func(a, b *Team) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// TeamOf returns the team that gets a namespace, or nil.
func (tree *Tree) TeamOf(namespace *corev1.Namespace, own string) *Team {
	if found := tree.Matching(namespace, own); len(found) > 0 {
		return found[0]
	}
	return nil
}

// Members is a tree with the namespaces of each team. It never changes.
type Members struct {
	*Tree
	// teams has an entry for each namespace, which is nil for one without a team.
	teams      map[string]*Team
	namespaces map[*Team][]string
	overlaps   map[*Team]*Overlap
	// taken holds the namespaces that have a team.
	taken []*corev1.Namespace
}

// Overlap says that the selectors of two teams match the same namespaces.
type Overlap struct {
	// Namespace is the first by name of those that the team shares with any other, and Count is their number.
	Namespace string
	Count     int
	// Winner gets that namespace, and Loser does not.
	Winner, Loser string
}

// with returns the overlap, which may be nil, with one more namespace.
func (o *Overlap) with(namespace string, winner, loser *Team) *Overlap {
	if o == nil {
		o = &Overlap{}
	}
	if o.Count++; o.Count == 1 || namespace < o.Namespace {
		o.Namespace, o.Winner, o.Loser = namespace, winner.Name, loser.Name
	}
	return o
}

// Describe returns a sentence without its full stop.
func (o *Overlap) Describe() string {
	text := fmt.Sprintf("teams %s and %s both select namespace %s, which goes to %[1]s as the first by name", o.Winner, o.Loser, o.Namespace)
	if o.Count > 1 {
		text += fmt.Sprintf(" (%d namespaces are selected twice)", o.Count)
	}
	return text + "; narrow one namespaceSelector, or change the namespace's labels"
}

// NewMembers returns the tree's members among these namespaces, which it keeps. own is as for Matching.
func NewMembers(tree *Tree, namespaces []corev1.Namespace, own string) *Members {
	m := &Members{Tree: tree, teams: make(map[string]*Team, len(namespaces)), namespaces: map[*Team][]string{}, overlaps: map[*Team]*Overlap{}}
	for i := range namespaces {
		name, found := namespaces[i].Name, tree.Matching(&namespaces[i], own)
		if m.teams[name] = nil; len(found) == 0 {
			continue
		}
		m.teams[name], m.taken = found[0], append(m.taken, &namespaces[i])
		for above := range found[0].AndAncestors() {
			m.namespaces[above] = append(m.namespaces[above], name)
		}
		if len(found) > 1 {
			for i, t := range found {
				m.overlaps[t] = m.overlaps[t].with(name, found[0], found[max(i, 1)])
			}
		}
	}
	return m
}

// Of returns the team of a namespace, or nil.
func (m *Members) Of(namespace string) *Team { return m.teams[namespace] }

// Knows reports whether the namespace was among those that the Members were made of.
func (m *Members) Knows(namespace string) bool {
	_, known := m.teams[namespace]
	return known
}

// Namespaces returns those of a team and of the teams below it, in any order. They must not be changed.
func (m *Members) Namespaces(t *Team) []string { return m.namespaces[t] }

// Overlap returns what a team shares with others, or nil.
func (m *Members) Overlap(t *Team) *Overlap { return m.overlaps[t] }

// OverlapWith returns what a team of another tree would share with the others if it were added, or nil.
func (m *Members) OverlapWith(added *Team) (overlap *Overlap) {
	for _, namespace := range m.taken {
		other := m.Of(namespace.Name)
		if added.selector == nil || other.Name == added.Name || other.selector.Empty() != added.selector.Empty() || !added.selector.Matches(labels.Set(namespace.Labels)) {
			continue
		}
		if other.Name < added.Name {
			overlap = overlap.with(namespace.Name, other, added)
		} else {
			overlap = overlap.with(namespace.Name, added, other)
		}
	}
	return overlap
}

// Moved returns the namespaces that have other teams than they had before, which is nil for no teams at all.
func (m *Members) Moved(before *Members) (moved []string) {
	all := maps.Clone(m.teams)
	if before == nil {
		before = &Members{}
	}
	maps.Copy(all, before.teams)
	for namespace := range all {
		if !slices.Equal(m.Of(namespace).Names(), before.Of(namespace).Names()) {
			moved = append(moved, namespace)
		}
	}
	return moved
}

// IsDefault reports whether the team takes the namespaces that no other does. It is false for no team.
func (t *Team) IsDefault() bool { return t != nil && t.selector != nil && t.selector.Empty() }

// Names returns the team's Path, or nil for no team.
func (t *Team) Names() []string {
	if t == nil {
		return nil
	}
	return t.Path
}
