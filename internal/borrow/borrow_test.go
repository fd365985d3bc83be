package borrow

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func ownedBy(version, kind string) objects.PodOption {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: "owner", Controller: new(true)}}
	}
}

func TestOnlyPodsThatAreReplacedOrOptInCanBorrow(t *testing.T) {
	says := func(text string) objects.PodOption { return objects.Annotated(v1alpha1.AnnotationBorrow, text) }
	job, replicaSet := ownedBy("batch/v1", "Job"), ownedBy("apps/v1", "ReplicaSet")
	const failsOnEviction = "completions: 1\npodFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [137]}}]}"
	for name, tc := range map[string]struct {
		pod  []objects.PodOption
		job  string
		want Verdict
	}{
		"a bare pod":               {want: NotReplaced},
		"a ReplicaSet's":           {pod: []objects.PodOption{replicaSet}, want: CanBorrow},
		"a StatefulSet's":          {pod: []objects.PodOption{ownedBy("apps/v1", "StatefulSet")}, want: NotReplaced},
		"another project's Job":    {pod: []objects.PodOption{ownedBy("batch.volcano.sh/v1alpha1", "Job")}, job: "completions: 1", want: NotReplaced},
		"a Job's":                  {pod: []objects.PodOption{job}, job: "completions: 1", want: CanBorrow},
		"a Job that has gone":      {pod: []objects.PodOption{job}, want: NotReplaced},
		"a work queue":             {pod: []objects.PodOption{job}, job: "parallelism: 2", want: JobWithoutCompletions},
		"a Job that would fail":    {pod: []objects.PodOption{job}, job: failsOnEviction, want: JobFailsOnEviction},
		"one that accepts that":    {pod: []objects.PodOption{job, says("true")}, job: failsOnEviction, want: CanBorrow},
		"a bare pod that opts in":  {pod: []objects.PodOption{says(" TRUE ")}, want: CanBorrow},
		"a replica that opts out":  {pod: []objects.PodOption{replicaSet, says("false")}, want: OptedOut},
		"a choice that is unclear": {pod: []objects.PodOption{replicaSet, says("maybe")}, want: OptedOut},
		"a static pod":             {pod: []objects.PodOption{says("true"), objects.Annotated(corev1.MirrorPodAnnotationKey, "hash")}, want: StaticPod},
	} {
		var stored *batchv1.Job
		if tc.job != "" {
			stored = &batchv1.Job{Spec: parse[batchv1.JobSpec](t, tc.job)}
		}
		if got := PodOf(objects.Pod("p", tc.pod...)).Verdict(OfJob(stored), nil); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestAPodWhoseBudgetNeverAllowsAnEvictionCannotBorrow(t *testing.T) {
	pod := PodOf(objects.Pod("p", ownedBy("apps/v1", "ReplicaSet"), objects.Labelled("app", "web")))
	const web, spare = "selector: {matchLabels: {app: web}}", "status: {expectedPods: 3, desiredHealthy: 2}"
	for budgets, want := range map[string][2]Verdict{
		"[{spec: {maxUnavailable: 1, " + web + "}, " + spare + "}]":                                                           {CanBorrow, CanBorrow},
		"[{spec: {maxUnavailable: 0, " + web + "}, " + spare + "}]":                                                           {NeverEvictable, NeverEvictable},
		"[{spec: {maxUnavailable: 0%, selector: {}}, " + spare + "}]":                                                         {NeverEvictable, NeverEvictable},
		"[{spec: {minAvailable: 100%, " + web + "}, " + spare + "}]":                                                          {NeverEvictable, NeverEvictable},
		"[{spec: {minAvailable: 200, " + web + "}, status: {expectedPods: 300, desiredHealthy: 200}}]":                        {CanBorrow, CanBorrow},
		"[{spec: {minAvailable: 1, " + web + "}, status: {expectedPods: 1, desiredHealthy: 1}}]":                              {CanBorrow, NeverEvictable},
		"[{spec: {maxUnavailable: 0, selector: {matchLabels: {app: other}}}}]":                                                {CanBorrow, CanBorrow},
		"[{spec: {maxUnavailable: 0}}]":                                                                                       {CanBorrow, CanBorrow},
		"[{spec: {maxUnavailable: 1, selector: {}}, " + spare + "}, {spec: {maxUnavailable: 1, " + web + "}, " + spare + "}]": {NeverEvictable, NeverEvictable},
	} {
		all := parse[[]policyv1.PodDisruptionBudget](t, budgets)
		if got := [2]Verdict{pod.Verdict("", ForNewPod(all)), pod.Verdict("", ForStoredPods(all))}; got != want {
			t.Errorf("%s: a new and a stored pod get %v, want %v", budgets, got, want)
		}
	}
}
