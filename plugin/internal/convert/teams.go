package convert

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/team"
)

// branch is a queue or a cohort in its tree, on its way to being a team.
type branch struct {
	*queue
	children []*branch
	// guaranteed includes the children's. most is nil for no cap of its own. Neither counts a GPU under two keys.
	guaranteed, most gpuCounts
	// weight is the other system's, and 0 for one that borrows last.
	weight float64
	// takesPods is false for a parent, even one without children.
	takesPods bool
}

// everyBranch yields these branches and those below them, each before its children.
func everyBranch(branches []*branch) iter.Seq[*branch] {
	return func(yield func(*branch) bool) {
		for todo := slices.Clone(branches); len(todo) > 0; todo = todo[1:] {
			if !yield(todo[0]) {
				return
			}
			todo = append(todo, todo[0].children...)
		}
	}
}

// addTeams turns trees into teams. Each forest holds the tops of one system's trees, whose weights can be compared.
func (r *result) addTeams(in *queueInput, forests ...[]*branch) error {
	for i := range forests {
		for _, top := range forests[i] {
			top.fitChildren()
			r.flatten(top, 1)
		}
		forests[i] = r.addUpAlike(forests[i])
		scaleWeights(forests[i])
		for b := range everyBranch(forests[i]) {
			b.children = r.addUpAlike(b.children)
			scaleWeights(b.children)
		}
	}
	tops := slices.Concat(forests...)
	all := slices.Collect(everyBranch(tops))
	chooseMembers(in, all)
	nameTeams(all)
	for _, top := range tops {
		models := slices.DeleteFunc(top.guaranteed.keys(), func(key string) bool { return key == gpu.AnyModel })
		if len(models) >= maxModels {
			return fmt.Errorf("%s: it has %d models, and a team can have %d keys; give several flavors one model with --flavor", top.origin, len(models), maxModels)
		}
		if err := r.addTeam(top, "", models); err != nil {
			return err
		}
	}
	return r.checkTeams()
}

// fitChildren lowers the guarantees below b where they add up to more than its own.
func (b *branch) fitChildren() {
	sums := map[string]int64{}
	for _, child := range b.children {
		for key, amount := range child.guaranteed {
			sums[key] = gpu.Sum(sums[key], amount)
		}
	}
	for _, child := range b.children {
		before := maps.Clone(child.guaranteed)
		for key, amount := range before {
			if sums[key] > b.guaranteed[key] {
				child.guaranteed[key] = gpu.Scale(amount, b.guaranteed[key], sums[key])
			}
		}
		if !maps.Equal(before, child.guaranteed) {
			child.warn("The guarantees under %s add up to more than the %s that it can have. So each is lowered in proportion, and this one from %s to %s.",
				b.name, b.guaranteed, before, child.guaranteed)
		}
		child.fitChildren()
	}
}

// flatten leaves out the parents below b for which a tree has no level. level is that of b.
func (r *result) flatten(b *branch, level int) {
	if level < team.MaxDepth-1 {
		for _, child := range b.children {
			r.flatten(child, level+1)
		}
		return
	}
	var leaves []*branch
	for below := range everyBranch(b.children) {
		if len(below.children) == 0 {
			leaves = append(leaves, below)
			continue
		}
		r.leaveOutWithWarning(below.origin, fmt.Sprintf("a tree of teams has at most %d levels. The teams below it go under %s, and each of them may use all of its max", team.MaxDepth, b.name))
		for _, child := range below.children {
			child.most = lowerOf(child.most, below.most)
		}
	}
	b.children = leaves
}

// lowerOf returns a team's max within that of its parent.
func lowerOf(own, parent gpuCounts) gpuCounts {
	if own == nil {
		return maps.Clone(parent)
	}
	for key, amount := range parent {
		if before, capped := own[key]; capped {
			own[key] = min(before, amount)
		}
	}
	return own
}

// scaleWeights turns the weights of one parent's children into whole numbers that a team can have, in the same ratio.
func scaleWeights(siblings []*branch) {
	var largest float64
	for _, b := range siblings {
		largest = max(largest, b.weight)
	}
	if largest == 0 {
		return
	}
	factor := team.MaxWeight / largest
	for _, power := range []float64{1, 10, 100, 1000} {
		if !slices.ContainsFunc(siblings, func(b *branch) bool {
			scaled := b.weight * power
			return math.Round(scaled) < 1 || scaled > team.MaxWeight || math.Abs(scaled-math.Round(scaled)) > 1e-9
		}) {
			factor = power
			break
		}
	}
	for _, b := range siblings {
		scaled := max(math.Round(b.weight*factor), 1)
		if scaled != b.weight {
			b.note("The weight %g becomes %g. Weights are whole numbers from 1 to %d, and count only among the children of one parent.", b.weight, scaled, team.MaxWeight)
		}
		b.weight = scaled
	}
}

// nameTeams gives each team a name of its own that is short enough. The queues that take pods choose first.
func nameTeams(all []*branch) {
	taken := newNames()
	for _, takesPods := range []bool{true, false} {
		for _, b := range all {
			if b.takesPods != takesPods {
				continue
			}
			if name := taken.take("", b.name, maxTeamName); name != b.name {
				b.note("It is named %s, since each team needs a name of its own with at most %d characters.", name, maxTeamName)
				b.name = name
			}
		}
	}
}

const maxTeamName = 63

// gpuTeam is a GPUTeam as a person would write it.
type gpuTeam struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct {
		Parent            string                `json:"parent,omitempty"`
		NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
		Guaranteed        teamAmounts           `json:"guaranteed,omitzero"`
		Max               teamAmounts           `json:"max,omitzero"`
		Weight            int64                 `json:"weight,omitempty"`
		Preemption        v1alpha1.Preemption   `json:"preemption,omitempty"`
	} `json:"spec"`

	from *queue
}

type teamAmounts struct {
	GPUs gpuCounts `json:"gpus,omitempty"`
}

func (a teamAmounts) IsZero() bool { return len(a.GPUs) == 0 }

// addTeam adds the team of a branch, and then those below it. models holds the keys in its tree that name one.
func (r *result) addTeam(b *branch, parent string, models []string) error {
	if err := checkFlavorsKnown(b.origin, "team", b.unknownFlavors); err != nil {
		return err
	}
	t := &gpuTeam{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: teamKind}, Metadata: metav1.ObjectMeta{Name: b.name}, from: b.queue}
	s := &t.Spec
	s.Parent, s.NamespaceSelector = parent, b.selector
	s.Guaranteed.GPUs, s.Max.GPUs = b.guaranteed.asKeys(models), b.most.asKeys(models)
	if s.Guaranteed.GPUs[gpu.OtherModels] == 0 { // A 0 then says no more than a missing key.
		maps.DeleteFunc(s.Guaranteed.GPUs, func(_ string, amount int64) bool { return amount == 0 })
	}
	if b.weight > 1 {
		s.Weight = int64(b.weight)
	}
	if b.preempts {
		s.Preemption = v1alpha1.PreemptionLowerPriority
	}
	if s.NamespaceSelector != nil && s.Guaranteed.IsZero() {
		b.warn("It has no guarantee, so its pods that cannot borrow are denied, such as a notebook's. Give it a guarantee, or them the annotation %s: \"true\".", v1alpha1.AnnotationBorrow)
	}
	if len(models) > 0 {
		r.noteOnce("In a team's max, the key other is for the models that it does not name, and for nodes whose model Quotient cannot tell. " +
			"It has the GPUs of flavors without a model. A key that also matches a longer one includes that one's GPUs.")
	}
	r.noteOnce("A team counts every GPU pod of its namespaces, and not only the jobs that are sent to a queue. By default only pods of Jobs and ReplicaSets borrow, " +
		"and a borrower is evicted when another team needs its guarantee. Pass --queues-as=quotas for fixed budgets instead.")
	r.teams = append(r.teams, t)
	for _, child := range b.children {
		if err := r.addTeam(child, b.name, models); err != nil {
			return err
		}
	}
	return nil
}

// asKeys returns separate allowances as a team's keys. A key counts every model that it matches, so it gets their allowances too.
func (c gpuCounts) asKeys(models []string) gpuCounts {
	if c == nil || len(models) == 0 {
		return maps.Clone(c)
	}
	keys := gpuCounts{gpu.OtherModels: c[gpu.AnyModel]}
	for _, wide := range models {
		// An allowance for other models must not be spent on those that the rest of the tree names.
		if _, named := c[wide]; !named && c[gpu.AnyModel] == 0 {
			continue
		}
		for _, narrow := range models {
			if gpu.Matches(wide, narrow) {
				keys[wide] = min(gpu.Sum(keys[wide], c[narrow]), maxGPUs)
			}
		}
	}
	return keys
}

// checkTeams asks the code that checks teams when they are applied, so that nothing is printed that would be refused.
func (r *result) checkTeams() error {
	specs := make([]team.Spec, len(r.teams))
	for i, t := range r.teams {
		s := &t.Spec
		specs[i] = team.Spec{Name: t.Metadata.Name, Parent: s.Parent, Selector: s.NamespaceSelector, Guaranteed: s.Guaranteed.inAPI(), Max: s.Max.inAPI()}
	}
	var problem *team.ProblemError
	for _, t := range team.NewTree(specs).All {
		problem = cmp.Or(problem, t.Problem)
	}
	if problem != nil {
		return fmt.Errorf("the queues do not make a valid tree of teams, so change them or pass --queues-as=quotas: %w", problem)
	}
	return nil
}

func (a teamAmounts) inAPI() team.Amounts {
	amounts := team.Amounts{GPUs: map[string]v1alpha1.GPUCap{}}
	for key, amount := range a.GPUs {
		amounts.GPUs[key] = v1alpha1.GPUCap{Quantity: *resource.NewMilliQuantity(amount, resource.DecimalSI)}
	}
	return amounts
}
