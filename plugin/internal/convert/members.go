package convert

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// addUpAlike makes one team of the queues of one parent that have the same namespaces, and returns the siblings that are left.
func (r *result) addUpAlike(siblings []*branch) []*branch {
	first := map[string]*branch{}
	return slices.DeleteFunc(siblings, func(b *branch) bool {
		members := strings.Join(b.namespaces, ",")
		if members == "" && b.selector != nil {
			members = "selector " + b.selector.String()
		}
		if members == "" {
			return false
		}
		if first[members] == nil {
			first[members] = b
			return false
		}
		first[members].absorb(b)
		return true
	})
}

func (b *branch) absorb(other *branch) {
	b.notes, b.warnings = append(b.notes, other.notes...), append(b.warnings, other.warnings...)
	b.note("%s has the same namespaces, and a namespace has one team. So its amounts are added to this one, and any pod can spend them.", other.origin)
	b.unknownFlavors = append(b.unknownFlavors, other.unknownFlavors...)
	b.weight += other.weight
	b.preempts = b.preempts && other.preempts
	b.guaranteed.addAll(other.guaranteed)
	if b.most == nil || other.most == nil {
		b.most = nil
		return
	}
	b.most.addAll(other.most)
}

// chooseMembers sets each team's selector. A namespace that submits to several queues goes to the one that has the fewest namespaces,
// and then to the one with the largest guarantee.
func chooseMembers(in *queueInput, all []*branch) {
	leaves := slices.DeleteFunc(slices.Clone(all), func(b *branch) bool { return !b.takesPods })
	slices.SortStableFunc(leaves, func(a, b *branch) int {
		return cmp.Or(cmp.Compare(len(a.namespaces), len(b.namespaces)), cmp.Compare(b.guaranteed.total(), a.guaranteed.total()), cmp.Compare(a.name, b.name))
	})
	known := map[string]labels.Set{}
	for name := range in.named[namespaceKind] {
		known[name], _ = in.labelsOf(name)
	}
	owners := map[string]*branch{}
	for _, b := range leaves {
		var taken []string
		b.namespaces = slices.DeleteFunc(b.namespaces, func(name string) bool {
			switch {
			case len(validation.IsDNS1123Label(name)) > 0:
				b.warn("%.64q is left out, since no namespace can have that name.", name)
			case owners[name] != nil:
				taken = append(taken, name+" (to "+owners[name].name+")")
			default:
				owners[name] = b
				return false
			}
			return true
		})
		if len(taken) > 0 {
			b.warn("A namespace has one team, so these go to another queue that they also submit to: %s. They can only borrow this one's GPUs.", cmdutil.Some(taken))
		}
		switch {
		case len(taken) == 0 && b.selectsJustItsOwn(known):
			b.note("The namespaceSelector is the queue's, so a namespace that it matches joins the team with or without a LocalQueue.")
		case len(b.namespaces) > 0:
			b.selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: b.namespaces},
			}}
		default:
			if b.selector = nil; len(taken) == 0 {
				b.warn("It has no namespace, and only lends its GPUs: %s, or pass --queue %s=NAMESPACE.", b.whyNone, b.name)
			}
		}
	}
}

// selectsJustItsOwn reports whether the queue's own selector gives its namespaces, as far as the input shows.
func (u *queue) selectsJustItsOwn(known map[string]labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(u.selector)
	if u.selector == nil || err != nil {
		return false
	}
	var selected []string
	for name, set := range known {
		if selector.Matches(set) {
			selected = append(selected, name)
		}
	}
	slices.Sort(selected)
	return slices.Equal(selected, u.namespaces)
}
