package team

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

// treeFrom reads teams written as "NAME SPEC".
func treeFrom(lines ...string) *Tree {
	var teams []v1alpha1.GPUTeam
	for _, line := range lines {
		name, spec, _ := strings.Cut(line, " ")
		teams = append(teams, *objects.Team(name, spec))
	}
	return TreeOf(teams)
}

// namespacesFrom reads namespaces written as "NAME KEY=VALUE,...".
func namespacesFrom(lines ...string) (namespaces []corev1.Namespace) {
	for _, line := range lines {
		name, text, _ := strings.Cut(line, " ")
		set, _ := labels.ConvertSelectorToLabelsMap(text)
		namespaces = append(namespaces, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}})
	}
	return namespaces
}

func TestANamespaceBelongsToOneTeam(t *testing.T) {
	tree := treeFrom("a-default namespaceSelector: {}", "parent", "nobody",
		"vision parent: parent, namespaceSelector: {matchLabels: {team: vision}}",
		"speech parent: parent, namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [speech, audio]}]}",
		"prod namespaceSelector: {matchExpressions: [{key: prod, operator: Exists}, {key: team, operator: NotIn, values: [audio]}]}",
		"broken namespaceSelector: {matchExpressions: [{key: team, operator: Is}]}")
	namespaces := namespacesFrom("new", "v team=vision", "s team=audio,prod=1", "both team=vision,prod=1", "kube-system team=vision", "own", "ignored quotient.dev/ignore=true")
	m := NewMembers(tree, namespaces, "own")
	for namespace, want := range map[string]string{"new": "[a-default]", "v": "[vision parent]", "s": "[speech parent]", "both": "[prod]", "kube-system": "[]", "own": "[]", "ignored": "[]"} {
		if got := fmt.Sprint(m.Of(namespace).Names()); got != want {
			t.Errorf("namespace %s is in %s, want %s", namespace, got, want)
		}
	}
	if got := slices.Sorted(slices.Values(m.Namespaces(tree.Team("parent")))); !slices.Equal(got, []string{"s", "v"}) {
		t.Errorf("the parent has the namespaces %v", got)
	}
	for name, overlaps := range map[string]bool{"vision": true, "prod": true, "speech": false, "a-default": false} {
		if got := m.Overlap(tree.Team(name)); (got != nil) != overlaps || overlaps && *got != (Overlap{"both", 1, "prod", "vision"}) {
			t.Errorf("team %s has the overlap %+v", name, got)
		}
	}
	if problem := tree.Team("broken").Problem; problem == nil || problem.Kind != InvalidSelector {
		t.Errorf("a selector that cannot be read has the problem %v", problem)
	}

	later := NewMembers(treeFrom("a-default namespaceSelector: {}", "vision namespaceSelector: {matchLabels: {team: vision}}"), namespaces[:3], "own")
	if got := slices.Sorted(slices.Values(later.Moved(m))); !slices.Equal(got, []string{"both", "s", "v"}) {
		t.Errorf("the namespaces %v have moved", got)
	}
}

func TestOnlyAChangeThatAddsAProblemOrMakesItWorseHasANewOne(t *testing.T) {
	child := func(gpus int) string { return fmt.Sprintf("child parent: parent, guaranteed: {gpus: {any: %d}}", gpus) }
	const parent = "parent guaranteed: {gpus: {any: 4}}"
	for _, tc := range []struct {
		before, after []string
		want          ProblemKind
	}{
		{nil, []string{child(8)}, ""},
		{[]string{child(8)}, []string{child(8), parent}, ChildrenExceed},
		{[]string{child(8), parent}, []string{child(6), parent}, ""},
		{[]string{child(8), parent}, []string{child(9), parent}, ChildrenExceed},
		{[]string{child(1), parent}, []string{child(1), parent + ", namespaceSelector: {}"}, ParentHasNamespaces},
		{[]string{"a parent: b", "b parent: c", "c"}, []string{"a parent: b", "b parent: c", "c parent: b"}, Cycle},
	} {
		var got ProblemKind
		if problem := treeFrom(tc.after...).NewProblem(treeFrom(tc.before...)); problem != nil {
			got = problem.Kind
		}
		if got != tc.want {
			t.Errorf("from %q to %q: got %q, want %q", tc.before, tc.after, got, tc.want)
		}
	}
}

func cards(model string, gpus int64) gpu.Usage {
	m := objects.Model(model)
	return gpu.Usage{Requests: m.Capacity, Cards: gpu.CardsOf(gpu.SetOf(m.Name), gpu.WholeCard)}.Times(gpus)
}

func TestAGuaranteeIsBackedUnlessItHasAPartInAShortfall(t *testing.T) {
	healthy := cards("H100", 8).Add(cards("T4", 2))
	for want, teams := range map[string][]string{
		"":                                   {"p guaranteed: {gpus: {H100: 8}}", "a parent: p, guaranteed: {gpus: {H100: 8}}", "b guaranteed: {gpus: {T4: 2}}"},
		"b gpus.T4 3/2":                      {"a guaranteed: {gpus: {H100: 8}}", "b guaranteed: {gpus: {T4: 3}}", "c"},
		"a gpus.any 11/10, b gpus.any 11/10": {"a guaranteed: {gpus: {H100: 8}}", "b guaranteed: {gpus: {any: 3}}"},
		"a vram 1024Gi/663.42Gi":             {"a guaranteed: {vram: 1Ti}", "b guaranteed: {gpus: {H100: 1}}"},
		"a gpus.A10 1/0, p gpus.A10 1/0":     {"p guaranteed: {vram: 100Gi}", "a parent: p, guaranteed: {gpus: {A10: 1}}"},
	} {
		var got []string
		for team, s := range treeFrom(teams...).Unbacked(healthy) {
			got = append(got, fmt.Sprintf("%s %s %s/%s", team.Name, s.Cap.TeamField(), s.Cap.Abbreviate(s.Promised), s.Cap.Abbreviate(s.Healthy)))
		}
		if slices.Sort(got); strings.Join(got, ", ") != want {
			t.Errorf("%q: got %q, want %q", teams, got, want)
		}
	}
}

func TestBorrowersUseUnownedGPUsFirstAndThenEachIdleGuaranteeAlike(t *testing.T) {
	tree := treeFrom("a guaranteed: {gpus: {H100: 6}}", "b guaranteed: {gpus: {H100: 4}}, max: {vram: 1Ti}", "c")
	for borrowed, want := range map[int64]string{2: "- -", 6: "H100=3 H100=1", 10: "H100=6 H100=2"} {
		uses := map[*Team]Use{tree.Team("b"): {Used: cards("H100", 2)}, tree.Team("c"): {Used: cards("H100", borrowed), Borrowed: cards("H100", borrowed)}}
		figures := tree.Figures(uses, cards("H100", 12))
		if got := Summary(figures[tree.Team("a")]).Lent + " " + Summary(figures[tree.Team("b")]).Lent; got != want {
			t.Errorf("with %d borrowed, a and b have lent %s, want %s", borrowed, got, want)
		}
		for _, all := range figures {
			for _, f := range all {
				if read := FiguresFromAPI([]v1alpha1.TeamAmount{f.API()}); Summary(read) != Summary([]Figure{f}) {
					t.Errorf("%+v is read back as %+v", f, read)
				}
			}
		}
	}
}

func TestAParentLendsOnlyWhatOutsidersHold(t *testing.T) {
	tree := treeFrom("p guaranteed: {gpus: {H100: 3}}", "a parent: p, guaranteed: {gpus: {H100: 1}}", "b parent: p, guaranteed: {gpus: {H100: 2}}", "c guaranteed: {gpus: {T4: 1}}")
	for outside, want := range map[int64]string{0: "- H100=1 -", 1: "H100=1 H100=2 other=1"} {
		figures := tree.Figures(map[*Team]Use{
			tree.Team("p"): {Used: cards("H100", 2)}, tree.Team("a"): {Used: cards("H100", 2), Borrowed: cards("H100", 1)},
			tree.Team("c"): {Used: cards("H100", outside), Borrowed: cards("H100", outside)},
		}, cards("H100", 3))
		if got := Summary(figures[tree.Team("p")]).Lent + " " + Summary(figures[tree.Team("b")]).Lent + " " + Summary(figures[tree.Team("c")]).Borrowed; got != want {
			t.Errorf("with %d held outside, the parent and its idle child lend, and the outsider borrows %s, want %s", outside, got, want)
		}
	}
}
