package convert

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/team"
)

const reclaims = "preemption: {reclaimWithinCohort: Any}"

// member returns a ClusterQueue in a cohort, which the namespace of its name uses. Its other fields may follow the cohort's name.
func member(name, cohort string, flavors ...string) string {
	if !strings.Contains(cohort, "preemption") {
		cohort += ", " + reclaims
	}
	return clusterQueue(name, "namespaceSelector: {}, cohortName: "+cohort, flavors...) + localQueue(name, name)
}

func cohort(name, fields string, flavors ...string) string {
	return strings.Replace(clusterQueue(name, fields, flavors...), "ClusterQueue", "Cohort", 1)
}

// ownKAI returns a Queue that the namespace of its name uses.
func ownKAI(name, parent, amounts string) string {
	return kai(name, parent, amounts) + podGroup(name, name)
}

// teamsIn returns a short form of each team in the output. It fails unless they can be applied one by one, in their order.
func teamsIn(t *testing.T, out string) map[string]any {
	t.Helper()
	all := map[string]any{}
	var applied []v1alpha1.GPUTeam
	for _, object := range objectsIn(t, out) {
		if object["kind"] != teamKind {
			namespace, _, _ := unstructured.NestedString(object, "metadata", "namespace")
			all["quota in "+namespace], _, _ = unstructured.NestedFieldNoCopy(object, "spec", "total", "gpus")
			continue
		}
		var typed v1alpha1.GPUTeam
		if err := yaml.UnmarshalStrict([]byte(asYAML(t, object)), &typed); err != nil {
			t.Fatal(err)
		}
		if all[typed.Name] != nil || len(typed.Name) > 63 || len(validation.IsDNS1123Subdomain(typed.Name)) > 0 || typed.Spec.Weight > team.MaxWeight {
			t.Fatalf("the name or the weight of %s would be refused:\n%s", typed.Name, out)
		}
		applied = append(applied, typed)
		for _, each := range team.TreeOf(applied).All {
			if each.Problem != nil {
				t.Fatalf("after %s is applied, %v:\n%s", typed.Name, each.Problem, out)
			}
		}
		short := object["spec"].(map[string]any)
		for _, amounts := range []string{"guaranteed", "max"} {
			if short[amounts] != nil {
				short[amounts] = short[amounts].(map[string]any)["gpus"]
			}
		}
		if selector := typed.Spec.NamespaceSelector; selector != nil {
			short["in"] = strings.TrimSuffix(strings.TrimPrefix(metav1.FormatLabelSelector(selector), "kubernetes.io/metadata.name in ("), ")")
			delete(short, "namespaceSelector")
		}
		all[typed.Name] = short
	}
	return all
}

type teamCase struct{ input, flags, want, warning string }

func checkTeams(t *testing.T, cases map[string]teamCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			out, errOut, err := run(c.input, strings.Fields(c.flags)...)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(asYAML(t, c.want), asYAML(t, teamsIn(t, out))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if !strings.Contains(errOut, c.warning) || c.warning == "" && errOut != "" {
				t.Errorf("got the warnings %q, want %q", errOut, c.warning)
			}
		})
	}
}

func TestCohortsBecomeTeams(t *testing.T) {
	plain := resourceFlavor("f", "")
	all := func(n int) string { return fmt.Sprintf("all: {guaranteed: {any: %d}, max: {any: %[1]d}}, ", n) }
	const a = "a: {parent: all, in: a, guaranteed: {any: 4}"
	const b = "b: {parent: all, in: b, guaranteed: {any: 2}"
	selecting := func(name, selector string) string {
		return clusterQueue(name, "cohortName: all, namespaceSelector: {"+selector+"}, "+reclaims, "f=4")
	}
	long := strings.Repeat("q", 62)
	checkTeams(t, map[string]teamCase{
		"a borrowing limit": {input: plain + member("a", "all", "f=4, borrowingLimit: 1") + member("b", "all", "f=2"), want: all(6) + a + ", max: {any: 5}}, " + b + "}"},
		"as JSON":           {input: plain + member("a", "all", "f=4"), flags: "-ojson", want: all(4) + a + "}", warning: "Note on team a"},
		"a lending limit":   {input: plain + member("a", "all", "f=4, lendingLimit: 1"), want: all(4) + a + "}", warning: "lendingLimit of 1"},
		"one that is none":  {input: plain + member("a", "all", "f=4, lendingLimit: 4"), want: all(4) + a + "}"},
		"only the flavors that it lists": {
			input: member("a", "all", "h100=4") + member("b", "all", "h100=0", "t4=2"),
			want: `all: {guaranteed: {H100: 4, T4: 2}, max: {H100: 4, T4: 2, other: 0}},
				a: {parent: all, in: a, guaranteed: {H100: 4}, max: {H100: 4, other: 0}}, b: {parent: all, in: b, guaranteed: {T4: 2}}`,
		},
		"a model and the rest": {
			input: plain + member("a", "all", "h100=4") + member("b", "all", "f=2"),
			want: `all: {guaranteed: {H100: 4, other: 2}, max: {H100: 4, other: 2}},
				a: {parent: all, in: a, guaranteed: {H100: 4}, max: {H100: 4, other: 0}}, b: {parent: all, in: b, guaranteed: {H100: 0, other: 2}, max: {H100: 0, other: 2}}`,
		},
		"one key includes another": {
			input: member("a", "all", "h200=4") + member("b", "all", "x=2"), flags: "--flavor=x=H200-NVL",
			want: `all: {guaranteed: {H200: 6, H200-NVL: 2}, max: {H200: 6, H200-NVL: 2, other: 0}},
				a: {parent: all, in: a, guaranteed: {H200: 4}, max: {H200: 4, other: 0}}, b: {parent: all, in: b, guaranteed: {H200-NVL: 2}, max: {H200-NVL: 2, other: 0}}`,
		},
		"two spellings of a model": {
			input: member("a", "all", "t4=4") + member("b", "all", "x=2"), flags: "--flavor=x=t4",
			want: "all: {guaranteed: {T4: 6}, max: {T4: 6, other: 0}}, a: {parent: all, in: a, guaranteed: {T4: 4}}, b: {parent: all, in: b, guaranteed: {T4: 2}}",
		},
		"a limit in MIG instances": {
			input: cohort("all", "", "a100=8") + member("a", "all", "a100=4, borrowingLimit: 2=nvidia.com/mig-3g.40gb"),
			want:  "all: {guaranteed: {A100: 10}, max: {A100: 10, other: 0}}, a: {parent: all, in: a, guaranteed: {A100: 2}, max: {A100: 3, other: 0}}",
		},
		"a tree of cohorts": {
			input: plain + cohort("all", "", "f=10") + cohort("mid", "parentName: all, fairSharing: {weight: 3}", "f=1, borrowingLimit: 2") + member("a", "mid", "f=4"),
			want:  all(15) + "mid: {parent: all, guaranteed: {any: 5}, max: {any: 7}, weight: 3}, a: {parent: mid, in: a, guaranteed: {any: 4}}",
		},
		"the first version of Cohort": {
			input: plain + strings.Replace(cohort("mid", "parent: all"), "v1beta2", "v1alpha1", 1) + member("a", "mid", "f=4"),
			want:  all(4) + "mid: {parent: all, guaranteed: {any: 4}}, a: {parent: mid, in: a, guaranteed: {any: 4}}",
		},
		"a cohort without GPUs": {input: plain + cohort("cpus", "") + member("a", "all", "f=4"), want: all(4) + a + "}"},
		"fractions of a weight": {
			input: plain + member("a", "all, fairSharing: {weight: 0.5}", "f=4") + member("b", "all", "f=2"), want: all(6) + a + ", weight: 5}, " + b + ", weight: 10}",
		},
		"a weight of 0": {input: plain + member("a", "all, fairSharing: {weight: 0}", "f=4") + member("b", "all", "f=2"), want: all(6) + a + "}, " + b + ", weight: 1000}"},
		"preemption": {
			input: plain + member("a", "all, preemption: {withinClusterQueue: LowerPriority}", "f=4"), want: all(4) + a + ", preemption: LowerPriority}", warning: "reclaimWithinCohort: Never",
		},
		"evicting to borrow": {
			input: plain + member("a", "all, preemption: {reclaimWithinCohort: Any, borrowWithinCohort: {policy: LowerPriority}}", "f=4"), want: all(4) + a + "}", warning: "borrowWithinCohort",
		},
		"a queue on hold": {input: plain + member("a", "all", "f=4") + member("b", "all, stopPolicy: Hold", "f=2"), want: all(4) + a + "}, b: {parent: all, in: b, max: {any: 0}}", warning: "Hold"},
		"quotas that mean none": {
			input: plain + member("a", "all", "f=1E") + member("b", "all", "f=1E"), warning: "lowered in proportion",
			want: all(1e9) + "a: {parent: all, in: a, guaranteed: {any: 500000000}}, b: {parent: all, in: b, guaranteed: {any: 500000000}}",
		},

		"namespaces share a team": {input: plain + member("a", "all", "f=4") + localQueue("b", "a"), want: all(4) + `a: {parent: all, in: "a,b", guaranteed: {any: 4}}`},
		"a selector alone":        {input: plain + selecting("a", "matchLabels: {team: ml}"), want: all(4) + "a: {parent: all, in: team=ml, guaranteed: {any: 4}}"},
		"a selector that gives the same": {
			input: plain + selecting("a", "matchLabels: {team: ml}") + localQueue("a", "a") + namespace("a", "team: ml") + namespace("b", ""),
			want:  all(4) + "a: {parent: all, in: team=ml, guaranteed: {any: 4}}",
		},
		"a selector that gives more": {
			input: plain + selecting("a", "matchLabels: {team: ml}") + localQueue("a", "a") + namespace("a", "team: ml") + namespace("b", "team: ml"), want: all(4) + a + "}",
		},
		"an empty selector is no default": {input: plain + selecting("a", ""), want: all(4) + "a: {parent: all, guaranteed: {any: 4}}", warning: "--queue a=NAMESPACE"},
		"the flag replaces a selector":    {input: plain + selecting("a", "matchLabels: {team: ml}"), flags: "--queue=a=a", want: all(4) + a + "}"},
		"two queues of one namespace": {
			input: plain + member("a", "all", "f=4") + selecting("two", "") + localQueue("a", "two"), want: all(8) + "a: {parent: all, in: a, guaranteed: {any: 8}, weight: 2}",
		},
		"a queue that all share": {
			input: plain + selecting("spot", "") + localQueue("a", "spot") + localQueue("b", "spot") + member("a", "all", "f=4") + member("b", "all", "f=2"),
			want:  all(10) + a + "}, " + b + "}, spot: {parent: all, guaranteed: {any: 4}}", warning: "a (to a)",
		},
		"queues without a cohort": {
			input: plain + member("a", "all", "f=4") + ownQueue("", "f=2") + localQueue("b", "cq"), want: all(4) + a + "}, quota in b: {any: 1}", warning: "the namespace has a team",
		},
		"a cohort with its queue's name": {
			input: plain + member("a", "a", "f=4"), want: "a-2: {guaranteed: {any: 4}, max: {any: 4}}, a: {parent: a-2, in: a, guaranteed: {any: 4}}",
		},
		"long names": {
			input: plain + selecting(long+".x", "") + selecting(long+".z", ""), flags: "--queue=" + long + ".x=a," + long + ".z=b",
			want: all(8) + long + ": {parent: all, in: a, guaranteed: {any: 4}}, " + long[:50] + "-2: {parent: all, in: b, guaranteed: {any: 4}}",
		},
	})
}

func TestKAIsQueuesBecomeTeams(t *testing.T) {
	leaf := func(name, fields string) string {
		return fmt.Sprintf("%s: {in: %[1]s, preemption: LowerPriority, %s}, ", name, fields)
	}
	const free = "quota: -1, limit: -1"
	checkTeams(t, map[string]teamCase{
		"a quota and a limit": {input: ownKAI("a", "", "quota: 2.5, limit: 4, overQuotaWeight: 3"), want: leaf("a", `guaranteed: {any: "2.5"}, max: {any: 4}, weight: 3`)},
		"no limit":            {input: ownKAI("a", "", "quota: 2, limit: -1"), want: leaf("a", "guaranteed: {any: 2}")},
		"no quota":            {input: ownKAI("a", "", "limit: -1"), want: leaf("a", ""), warning: "no guarantee"},
		"an absent limit":     {input: ownKAI("a", "", "quota: 2"), want: leaf("a", "max: {any: 0}"), warning: "gives it no GPU"},
		"above its limit":     {input: ownKAI("a", "", "quota: 8, limit: 2"), want: leaf("a", "guaranteed: {any: 2}, max: {any: 2}")},
		"an unlimited quota":  {input: ownKAI("a", "", "quota: -1, limit: 2"), want: leaf("a", "guaranteed: {any: 2}, max: {any: 2}")},
		"a missing parent":    {input: ownKAI("a", "top", "quota: 2, limit: -1"), want: leaf("a", "guaranteed: {any: 2}"), warning: "top is not in the input"},
		"no amount at all": {
			input: kai("top", "", free) + ownKAI("a", "top", "quota: 2, limit: -1") + ownKAI("b", "top", free),
			want:  "top: {guaranteed: {any: 2}}, " + leaf("a", "parent: top, guaranteed: {any: 2}"), warning: "a guarantee needs a number",
		},
		"what a grandparent has left": {
			input: kai("top", "", "quota: -1, limit: 8") + ownKAI("a", "top", "quota: 2, limit: -1") + kai("mid", "top", free) + ownKAI("b", "mid", free) + ownKAI("c", "mid", free),
			want: "top: {guaranteed: {any: 8}, max: {any: 8}}, mid: {parent: top, guaranteed: {any: 6}}, " + leaf("a", "parent: top, guaranteed: {any: 2}") +
				leaf("b", "parent: mid, guaranteed: {any: 3}") + leaf("c", "parent: mid, guaranteed: {any: 3}"),
			warning: "equal part",
		},
		"a parent with more": {
			input: kai("top", "", "quota: 8, limit: -1") + ownKAI("a", "top", "quota: 2, limit: -1"), want: "top: {guaranteed: {any: 8}}, " + leaf("a", "parent: top, guaranteed: {any: 2}"),
		},
		"a parent with less": {
			input:   kai("top", "", "quota: 1, limit: 6") + ownKAI("a", "top", "quota: 6, limit: -1") + ownKAI("b", "top", "quota: 3, limit: -1"),
			want:    "top: {guaranteed: {any: 6}, max: {any: 6}}, " + leaf("a", "parent: top, guaranteed: {any: 4}") + leaf("b", "parent: top, guaranteed: {any: 2}"),
			warning: "less than its children's",
		},
		"five levels": {
			input: kai("l1", "", free) + kai("l2", "l1", free) + kai("l3", "l2", free) + kai("l4", "l3", "quota: 2, limit: 3") + ownKAI("a", "l4", "quota: 2, limit: 9"),
			want: "l1: {guaranteed: {any: 2}}, l2: {parent: l1, guaranteed: {any: 2}}, l3: {parent: l2, guaranteed: {any: 2}}, " +
				leaf("a", "parent: l3, guaranteed: {any: 2}, max: {any: 3}"),
			warning: "at most 4 levels",
		},
		"a name that no namespace can have": {input: kai("a.b", "", "quota: 2, limit: -1"), want: "a.b: {guaranteed: {any: 2}, preemption: LowerPriority}", warning: "no namespace can have"},
	})
}

func TestAnyQueuesMakeTeamsThatCanBeApplied(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(r, "choice") }
		earlier := func(i int) string { return fmt.Sprint("q", max(i-rapid.IntRange(1, 3).Draw(r, "parent"), 0)) }
		flavors := func() (all []string) {
			for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"f", "t4", "h200", "x"}), 1, 3, rapid.ID).Draw(r, "flavors") {
				all = append(all, name+"="+pick("0", "1", "7")+pick("", ", borrowingLimit: 0", ", borrowingLimit: 2"))
			}
			return all
		}
		input := resourceFlavor("f", "") + resourceFlavor("x", "nvidia.com/gpu.product: NVIDIA-H200-NVL") + kai("q0", "", "quota: 9, limit: "+pick("-1", "5"))
		for i := 1; i < 9; i++ {
			name, weight := fmt.Sprint("q", i), pick("0", "1", "0.003", "5000")
			input += kai(name, pick("", earlier(i), earlier(i)), fmt.Sprintf("quota: %s, limit: %s, overQuotaWeight: %s", pick("-1", "0", "0.7", "4"), pick("-1", "-1", "0", "3"), weight)) +
				podGroup(pick("a", "b", name), name) + cohort(name, pick("", "parentName: "+earlier(i), "parentName: "+earlier(i)), flavors()...) +
				member(name, earlier(i+1)+", fairSharing: {weight: "+weight+"}", flavors()...) + localQueue(pick("a", "b", name), name)
		}
		out, _, err := run(input)
		if err != nil {
			r.Fatal(err)
		}
		owners := map[string]string{}
		for name, short := range teamsIn(t, out) {
			in, _ := short.(map[string]any)["in"].(string)
			for namespace := range strings.FieldsFuncSeq(in, func(c rune) bool { return c == ',' }) {
				if owners[namespace] != "" {
					r.Fatalf("the namespace %s is in the teams %s and %s", namespace, name, owners[namespace])
				}
				owners[namespace] = name
			}
		}
	})
}

func TestQuotientsOwnObjectsAreNeitherConvertedNorReplaced(t *testing.T) {
	own := document("quotient.dev/v1alpha1", teamKind, "name: t", "") + document("quotient.dev/v1alpha1", kind, "name: team.quotient.dev, namespace: a", "")
	out, errOut, err := run(namedQuota(v1alpha1.TeamQuotaName) + strings.TrimPrefix(own, "---\n"))
	if err != nil || errOut != "" {
		t.Fatal(err, errOut)
	}
	if all := objectsIn(t, out); len(all) != 1 || all[0]["metadata"].(map[string]any)["name"] != "team.quotient.dev-2" {
		t.Errorf("want one quota of another name, got:\n%s", out)
	}
}
