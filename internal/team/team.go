// Package team turns the specs of teams into a tree, and says which namespaces each has and which specs contradict each other.
// It has no client and no clock.
//
// A team always gets its guarantee, and never passes its max. In between it borrows, and may be evicted. internal/plan acts on that.
package team

import (
	"cmp"
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

const (
	// MaxDepth is the number of levels that a tree may have.
	MaxDepth = 4
	// MaxWeight is the largest weight.
	MaxWeight = 1000
)

// Spec is what an admin says of one team.
type Spec struct {
	// Parent is empty for a team at the top.
	Name, Parent string
	// Guaranteed is nothing if it names no amount, and Max is then no cap.
	Guaranteed, Max Amounts
	// Hours is nil unless the team has a budget in hours.
	Hours *v1alpha1.HoursBudget
	// Weight divides idle GPUs among the children of one parent. 0 stands for 1.
	Weight int64
	// Preemption says whether a pod takes the guarantee from the team's pods of lower priority.
	Preemption v1alpha1.Preemption
	// Selector chooses its namespaces, and AlertThresholdPercent is of its Max. Both are as in a GPUTeam.
	Selector              *metav1.LabelSelector
	AlertThresholdPercent *int32
	// Generation is that of the GPUTeam.
	Generation int64
}

// SpecOf returns the spec of a GPUTeam.
func SpecOf(t *v1alpha1.GPUTeam) Spec {
	s := &t.Spec
	return Spec{
		Name: t.Name, Parent: s.Parent, Guaranteed: Amounts(s.Guaranteed), Max: Amounts(s.Max), Weight: int64(s.Weight), Preemption: s.Preemption,
		Selector: s.NamespaceSelector, AlertThresholdPercent: s.AlertThresholdPercent, Hours: s.Hours, Generation: t.Generation,
	}
}

// TreeOf returns the tree of these GPUTeams.
func TreeOf(teams []v1alpha1.GPUTeam) *Tree {
	specs := make([]Spec, len(teams))
	for i := range teams {
		specs[i] = SpecOf(&teams[i])
	}
	return NewTree(specs)
}

// Team is a team in its tree. It never changes.
type Team struct {
	Spec
	// Above is nil for a team at the top, and for one whose parent is missing or cannot be used.
	Above    *Team
	Children []*Team
	// GuaranteeCaps and MaxCaps do the arithmetic of the two amounts. Both include the team's children.
	GuaranteeCaps, MaxCaps budget.Calculator
	// Keys holds those of the caps in GPUs and hours that its pods count against, its ancestors' included.
	Keys []gpu.Key
	// Problem is nil if the team's spec agrees with itself, and with those of its parent and its children.
	Problem *ProblemError
	// Path has its name, and then those of the teams above it.
	Path []string

	// selector is nil for a team that takes no namespace.
	selector labels.Selector
}

// Tree is all teams of a cluster.
type Tree struct {
	// Top holds the teams that have none above them. Like their children, they are in the order of their names.
	Top []*Team
	// All holds every team, in that order too.
	All       []*Team
	byName    map[string]*Team
	selectors selectors
}

// NewTree returns the tree of teams with distinct names. Specs can arrive in any order, so it takes those that have a Problem too.
func NewTree(specs []Spec) *Tree {
	tree := &Tree{byName: make(map[string]*Team, len(specs))}
	teams := make([]*Team, len(specs))
	for i, spec := range specs {
		spec.Weight = max(spec.Weight, 1)
		most := spec.Max.total()
		most.AlertThresholdPercent = spec.AlertThresholdPercent
		teams[i] = &Team{
			Spec:          spec,
			GuaranteeCaps: budget.TeamAmount{Team: spec.Name, Guarantee: true}.Calculator(v1alpha1.TotalQuota(spec.Guaranteed.asGuarantee())),
			MaxCaps:       budget.TeamAmount{Team: spec.Name}.Calculator(v1alpha1.TotalQuota(most)),
		}
		tree.byName[spec.Name] = teams[i]
	}
	slices.SortFunc(teams, func(a, b *Team) int { return cmp.Compare(a.Name, b.Name) })
	tree.All = teams
	for _, t := range teams {
		if t.Problem = tree.checkAncestors(t); t.Problem != nil || t.Parent == "" {
			tree.Top = append(tree.Top, t)
			continue
		}
		t.Above = tree.byName[t.Parent]
		t.Above.Children = append(t.Above.Children, t)
	}
	for _, t := range teams {
		if problem := cmp.Or(tree.selectors.add(t), t.checkAmounts()); problem != nil && (t.Problem == nil || t.Problem.Kind == ParentMissing) {
			t.Problem = problem
		}
		for above := range t.AndAncestors() {
			t.Keys = slices.Concat(t.Keys, above.Guaranteed.asGuarantee().keys(), above.Max.Keys(), budget.HoursKeys(above.Hours))
			t.Path = append(t.Path, above.Name)
		}
	}
	return tree
}

// Team returns the team of this name, or nil.
func (tree *Tree) Team(name string) *Team { return tree.byName[name] }

// AndAncestors yields the team and those above it.
func (t *Team) AndAncestors() iter.Seq[*Team] {
	return func(yield func(*Team) bool) {
		for above := t; above != nil && yield(above); {
			above = above.Above
		}
	}
}

// ExceededAlone returns the maxes that could never hold a pod of this team, and its guarantee too unless the pod can borrow.
func (t *Team) ExceededAlone(cost workload.Cost, canBorrow bool) (all budget.ExceededErrors) {
	for above := range t.AndAncestors() {
		if exceeded := above.MaxCaps.Exceeded(cost, gpu.Usage{}); exceeded != nil {
			all = append(all, exceeded)
		}
	}
	if exceeded := t.GuaranteeCaps.Exceeded(cost, gpu.Usage{}); exceeded != nil && !canBorrow {
		all = append(all, exceeded)
	}
	return all
}

// MayBorrow reports whether the team's pods may start outside its guarantee. They may not while a max above it may be unknown.
func (t *Team) MayBorrow() bool {
	return t == nil || t.Problem == nil && t.Above.MayBorrow()
}

// MayReclaim reports whether pods are evicted for the team's guarantee. Nobody is evicted for one that other specs contradict.
func (t *Team) MayReclaim() bool {
	return t == nil || (t.Problem == nil || t.Problem.Kind == ParentMissing) && t.Above.MayReclaim()
}
