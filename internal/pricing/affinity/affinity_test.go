package affinity_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(500)
	m.Run()
}

var (
	keys   = []string{"a", "b", "c"}
	values = []string{"1", "2", "3"}
)

// everyNode returns a node for each way to label one, with a value that no requirement names among them.
func everyNode() []*corev1.Node {
	nodes := []*corev1.Node{{}}
	for _, key := range keys {
		for _, without := range slices.Clone(nodes) {
			for _, value := range append(slices.Clone(values), "9") {
				node := without.DeepCopy()
				if node.Labels == nil {
					node.Labels = map[string]string{}
				}
				node.Labels[key] = value
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

var requirement = rapid.Custom(func(t *rapid.T) affinity.Requirement {
	key, some := rapid.SampledFrom(keys).Draw(t, "key"), rapid.SliceOfNDistinct(rapid.SampledFrom(values), 1, 2, rapid.ID).Draw(t, "values")
	return rapid.SampledFrom([]affinity.Requirement{
		affinity.In(key, some...), affinity.NotIn(key, some...), affinity.Exists(key), affinity.Absent(key), affinity.Below(key, 3),
	}).Draw(t, "requirement")
})

func draw(t *rapid.T) (*corev1.Pod, []affinity.Term) {
	pod := &corev1.Pod{}
	pod.Spec.NodeSelector = rapid.MapOfN(rapid.SampledFrom(keys), rapid.SampledFrom(values), 0, 1).Draw(t, "selector")
	var own []corev1.NodeSelectorTerm
	for _, requirements := range rapid.SliceOfN(rapid.SliceOfN(requirement, 0, 2), 0, 2).Draw(t, "own") {
		own = append(own, corev1.NodeSelectorTerm{MatchExpressions: requirements})
	}
	if own != nil {
		affinity.SetRequired(&pod.Spec, own)
	}
	var allowed []affinity.Term
	for _, requirements := range rapid.SliceOfN(rapid.SliceOfN(requirement, 1, 2), 1, 4).Draw(t, "allowed") {
		allowed = append(allowed, affinity.NewTerm(requirements...))
	}
	return pod, allowed
}

// selects is kube-scheduler's own check.
func selects(t *rapid.T, pod *corev1.Pod, node *corev1.Node) bool {
	ok, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	if err != nil {
		t.Fatalf("the affinity is not valid: %v", err)
	}
	return ok
}

func TestANarrowedPodReachesExactlyTheAllowedNodesThatItDidBefore(t *testing.T) {
	nodes := everyNode()
	rapid.Check(t, func(t *rapid.T) {
		written, allowed := draw(t)
		pod, gated := written.DeepCopy(), rapid.Bool().Draw(t, "gated")
		if gated {
			if err := affinity.AddSpareTerms(&pod.Spec); err != nil {
				t.Fatal(err)
			}
			before := affinity.Required(&pod.DeepCopy().Spec)
			if err := affinity.NarrowGated(&pod.Spec, allowed, func(affinity.Term) bool { return false }); err != nil {
				t.Fatal(err)
			}
			for i, after := range affinity.Required(&pod.Spec) {
				if before != nil && (i >= len(before) || !affinity.IsNarrowed([]corev1.NodeSelectorTerm{after}, before[i:i+1])) {
					t.Fatalf("the API server would refuse to go from %v to %v", before, affinity.Required(&pod.Spec))
				}
			}
		} else if err := affinity.Narrow(&pod.Spec, allowed); err != nil {
			t.Fatal(err)
		}

		bounds := &corev1.Pod{}
		var terms []corev1.NodeSelectorTerm
		for _, term := range allowed {
			terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: term.Requirements})
		}
		affinity.SetRequired(&bounds.Spec, terms)
		wasWithin := affinity.Within(&written.Spec, allowed)
		for _, node := range nodes {
			before, permitted := selects(t, written, node), selects(t, bounds, node)
			if got := selects(t, pod, node); got != (before && permitted) {
				t.Fatalf("a node with %v: selected is %v, by %v", node.Labels, got, affinity.Required(&pod.Spec))
			}
			if matches := slices.ContainsFunc(allowed, func(term affinity.Term) bool { return term.Matches(node.Labels) }); matches != permitted {
				t.Fatalf("Matches(%v) = %v", node.Labels, matches)
			}
			if wasWithin && before && !permitted {
				t.Fatalf("Within() is true, and the pod reaches %v", node.Labels)
			}
		}

		again := pod.DeepCopy()
		if err := affinity.Narrow(&again.Spec, allowed); err != nil || !affinity.Within(&pod.Spec, allowed) || !cmp.Equal(pod, again) {
			t.Fatalf("narrowing again: %v\n%s", err, cmp.Diff(pod, again))
		}
		if !affinity.IsNarrowed(affinity.Required(&pod.Spec), affinity.Required(&written.Spec)) {
			t.Fatalf("%v is not known as narrowed from %v", affinity.Required(&pod.Spec), affinity.Required(&written.Spec))
		}
	})
}
