package eviction

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func ownedBy(apiVersion, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "owner", UID: "owner", Controller: new(true)}}
}

func TestWhichControllersReplaceAPod(t *testing.T) {
	for name, tc := range map[string]struct {
		owners []metav1.OwnerReference
		static bool
		want   Fate
	}{
		"a ReplicaSet":                   {owners: ownedBy("apps/v1", "ReplicaSet")},
		"a StatefulSet":                  {owners: ownedBy("apps/v1", "StatefulSet")},
		"a ReplicationController":        {owners: ownedBy("v1", "ReplicationController")},
		"none":                           {want: NoController},
		"an owner that is no controller": {owners: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet"}}, want: NoController},
		"a Job that has gone":            {owners: ownedBy("batch/v1", "Job"), want: NoController},
		"a kubelet":                      {owners: ownedBy("v1", "Node"), static: true, want: StaticPod},
		"a DaemonSet":                    {owners: ownedBy("apps/v1", "DaemonSet"), want: DaemonSetPod},
		"a workflow":                     {owners: ownedBy("argoproj.io/v1alpha1", "Workflow"), want: UnknownController},
		"another group's Job":            {owners: ownedBy("batch.volcano.sh/v1alpha1", "Job"), want: UnknownController},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: tc.owners}}
		if tc.static {
			pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
		}
		if got := fateOf(pod, nil); got != tc.want {
			t.Errorf("%s: got the fate %d, want %d", name, got, tc.want)
		}
	}
}

func TestWhichJobsReplaceAPod(t *testing.T) {
	const ignore, count, fail = batchv1.PodFailurePolicyActionIgnore, batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailJob
	const in, notIn = batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn
	type rules = []batchv1.PodFailurePolicyRule
	onDisruption := func(action batchv1.PodFailurePolicyAction) batchv1.PodFailurePolicyRule {
		patterns := []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
		return batchv1.PodFailurePolicyRule{Action: action, OnPodConditions: patterns}
	}
	onExit := func(action batchv1.PodFailurePolicyAction, op batchv1.PodFailurePolicyOnExitCodesOperator, code int32) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: action, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: op, Values: []int32{code}}}
	}
	for name, tc := range map[string]struct {
		rules   rules
		status  batchv1.JobStatus
		unbound bool
		want    Fate
	}{
		"no retry at all":             {},
		"a work queue that is ending": {status: batchv1.JobStatus{Succeeded: 1}, want: JobIsEnding},
		"one that is failing": {
			status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: batchv1.JobFailureTarget, Status: corev1.ConditionTrue}}}, want: JobIsEnding},
		"disruptions are counted":         {rules: rules{onDisruption(count)}},
		"disruptions fail it":             {rules: rules{onDisruption(fail)}, want: WouldFailJob},
		"but not those of an unbound pod": {rules: rules{onDisruption(fail)}, unbound: true},
		"only a bug's code fails it":      {rules: rules{onExit(fail, in, 42)}},
		"any other code fails it first":   {rules: rules{onExit(fail, notIn, 42), onDisruption(ignore)}, want: WouldFailJob},
		"disruptions are ignored first":   {rules: rules{onDisruption(ignore), onExit(fail, notIn, 42)}},
		"only a kill is ignored":          {rules: rules{onExit(ignore, in, 137), onDisruption(fail)}, want: WouldFailJob},
	} {
		job := &batchv1.Job{Spec: batchv1.JobSpec{BackoffLimit: new(int32(0))}, Status: tc.status}
		if tc.rules != nil {
			job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: tc.rules}
		}
		pod := jobPod()
		if tc.unbound {
			pod.Spec.NodeName = ""
		}
		if got := fateOf(pod, job); got != tc.want {
			t.Errorf("%s: got the fate %d, want %d", name, got, tc.want)
		}
	}
}

func TestOnlyThePodsOwnJobReplacesIt(t *testing.T) {
	for uid, want := range map[types.UID]Fate{"owner": WouldBeReplaced, "a later one": NoController} {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "owner", UID: uid}}
		evictor := &Evictor{Live: fake.NewClientBuilder().WithObjects(job).Build()}
		if got, err := evictor.Fate(t.Context(), jobPod()); got != want || err != nil {
			t.Errorf("with the Job %q: got the fate %d and %v, want %d", uid, got, err, want)
		}
	}
}
