package explain

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func vramUsage(gib, pods int64) gpu.Usage {
	return gpu.Usage{Requests: gpu.Amounts{gpu.VRAM: gib * gpu.GiB}, Workers: pods}
}

// countedQuota returns a quota of the namespace "team" with this use in its status.
func countedQuota(spec string, used gpu.Usage) *v1alpha1.GPUResourceQuota {
	q := objects.Quota("q", spec)
	q.Namespace, q.Status.Used, q.Status.Reserved = "team", new(used.API()), new(gpu.Usage{}.API())
	return q
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}
}

func templateOf(options ...objects.PodOption) corev1.PodTemplateSpec {
	pod := objects.Pod("", options...)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec}
}

func controlledBy[T client.Object](object T, kind, name string) T {
	object.SetOwnerReferences([]metav1.OwnerReference{{Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}})
	return object
}

func wantNone(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(out, part) {
			t.Errorf("%q is in:\n%s", part, out)
		}
	}
}

func TestARolloutIsStuckOnlyIfItNeedsMoreOldPodsToStopThanMaxUnavailableAllows(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas, old, oldGi, newGi, othersGi, leavingGi int64
		surge, unavailable                               string
		recreate                                         bool
		want                                             string
	}{
		"2 of 20Gi under 50Gi":          {replicas: 2, old: 2, oldGi: 20, newGi: 20, want: "maxUnavailable to 1,"},
		"there is room for the surge":   {replicas: 2, old: 2, oldGi: 10, newGi: 20},
		"one may be down":               {replicas: 2, old: 2, oldGi: 20, newGi: 20, unavailable: "1"},
		"25% of 4 is one":               {replicas: 4, old: 4, oldGi: 12, newGi: 12},
		"neither surge nor downtime":    {replicas: 2, old: 2, oldGi: 20, newGi: 20, surge: "0", unavailable: "10%"},
		"all stop first":                {replicas: 2, old: 2, oldGi: 20, newGi: 20, recreate: true},
		"a larger pod needs two":        {replicas: 2, old: 2, oldGi: 20, newGi: 40, unavailable: "1", want: "maxUnavailable to 2,"},
		"one is down, and it needs two": {replicas: 2, old: 1, oldGi: 20, newGi: 40, unavailable: "1", want: "maxUnavailable to 2,"},
		"a job's end would help too":    {replicas: 2, old: 2, oldGi: 15, newGi: 15, othersGi: 15, want: "maxUnavailable to 1,"},
		"others hold the room":          {replicas: 2, old: 2, oldGi: 5, newGi: 20, othersGi: 40},
		"a leaving pod frees it":        {replicas: 1, old: 1, oldGi: 20, newGi: 20, leavingGi: 20},
	} {
		t.Run(name, func(t *testing.T) {
			d := &appsv1.Deployment{}
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{}
			if tc.surge != "" {
				d.Spec.Strategy.RollingUpdate.MaxSurge = new(intstr.Parse(tc.surge))
			}
			if tc.unavailable != "" {
				d.Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.Parse(tc.unavailable))
			}
			if tc.recreate {
				d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
			}
			r := rollout{deployment: d, replicas: tc.replicas, leaving: vramUsage(tc.leavingGi, 0)}
			for range tc.old {
				r.old = append(r.old, vramUsage(tc.oldGi, 1))
			}
			state := quotaState{quotas: budget.Quotas{*objects.VRAMQuota("q", "50Gi")}}
			state.balance.Used = vramUsage(tc.old*tc.oldGi+tc.othersGi+tc.leavingGi, tc.old)
			delayed := r.delayByQuota(state, func(pricing.Headroom) workload.Cost { return workload.Cost{Total: vramUsage(tc.newGi, 1)} })
			var got string
			for _, c := range r.addDelay([]cause{{Remedy: "Wait."}}, delayed) {
				got += c.Remedy
			}
			if strings.Contains(got, "maxUnavailable") != (tc.want != "") || !strings.Contains(got, tc.want) || strings.HasPrefix(got, "Wait.") != (tc.want == "" || tc.othersGi > 0) {
				t.Errorf("the remedy is %q, want %q", got, tc.want)
			}
		})
	}
}

func TestAnnotationsOnAWorkloadAndNotOnItsTemplateAreSaidToDoNothing(t *testing.T) {
	outside := named("serve")
	outside.Annotations = map[string]string{v1alpha1.AnnotationVRAMRequest: "8Gi", "team": "a"}
	misplaced := &appsv1.Deployment{ObjectMeta: outside, Spec: appsv1.DeploymentSpec{Template: templateOf()}}
	both := &appsv1.StatefulSet{ObjectMeta: outside, Spec: appsv1.StatefulSetSpec{Template: templateOf(objects.VRAM("8Gi"))}}
	nightly := &batchv1.CronJob{ObjectMeta: named("serve")}
	nightly.Spec.JobTemplate = batchv1.JobTemplateSpec{ObjectMeta: outside, Spec: batchv1.JobSpec{Template: templateOf()}}
	explain := func(stdin, args string) string {
		return run(t, asViewer(clusterOf(t, misplaced, both, nightly)), stdin, args)
	}

	const warning = "quotient.dev/vram-request stands on the workload and not on its pod template, so it does nothing there"
	wantParts(t, explain("", "deploy/serve"), warning, "spec.template.metadata.annotations")
	wantParts(t, explain("", "cj/serve"), warning, "spec.jobTemplate.spec.template.metadata.annotations")
	wantParts(t, explain("{apiVersion: batch/v1, kind: Job, metadata: {name: j, annotations: {quotient.dev/vram-request: 8Gi}}}", "-f -"), warning)
	wantNone(t, explain("", "sts/serve"), "does nothing")
	wantNone(t, explain("{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {quotient.dev/vram-request: 8Gi}}, spec: {containers: [{name: c}]}}", "-f -"), "does nothing")
}

func TestPodsThatWouldQueueAreNotCalledDeniedUnlessTheQueueIsFull(t *testing.T) {
	quota := countedQuota("{enforcement: Queue, queue: {maxPods: 3}, total: {requests: {vram: 10Gi}}}", vramUsage(10, 1))
	quota.Status.Queued = &v1alpha1.QueueStatus{Usage: v1alpha1.Usage{Workers: 1}}
	nightly := &batchv1.CronJob{ObjectMeta: named("nightly")}
	nightly.Spec.JobTemplate.Spec.Template = templateOf(objects.VRAM("8Gi"))
	explain := func(stdin, args string) string { return run(t, asViewer(clusterOf(t, quota, nightly)), stdin, args) }
	deployment := func(name string, replicas int, vram string) string {
		return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, template: {metadata: {annotations: {quotient.dev/vram-request: %s}}, spec: {containers: [{name: c}]}}}}\n", name, replicas, vram)
	}

	out := explain("", "cj/nightly")
	wantParts(t, out, "1 pod would wait in the queue")
	wantNone(t, out, "denied", "Why:")
	wantNone(t, explain(deployment("idle", 0, "8Gi"), "-f -"), "Why:")
	wantNone(t, explain(deployment("a", 2, "8Gi"), "-f -"), "Denied")
	wantParts(t, explain(deployment("a", 3, "8Gi"), "-f - -o yaml"), "verdict: Denied", "reason: QueueFull", "2 pods would wait", "2 replicas.")
	wantParts(t, explain(deployment("a", 2, "8Gi")+deployment("b", 1, "1Gi"), "-f -"), "deployment/b in team: Denied", "the queue of quota q is full")
	wantParts(t, explain(deployment("a", 1, "11Gi"), "-f - -o yaml"), "reason: QuotaUnresolvable")
}

// waitingCluster has a full card that a pod of "team" and a larger one of "other" hold, and pods in both namespaces that wait for it.
func waitingCluster(t *testing.T) []client.Object {
	t.Helper()
	node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
	theirs := running(t, "theirs", "n", objects.VRAM("16Gi"))
	theirs.Namespace = "other"
	all := []client.Object{node, gpuNode, theirs, running(t, "mine", "n", objects.VRAM("6Gi")), objects.Pod("no-gpu")}
	for _, id := range []string{"team/serve-1", "team/serve-2", "team/alone", "other/far"} {
		namespace, name, _ := strings.Cut(id, "/")
		pod, _ := admitted(t, name, objects.VRAM("8Gi"))
		pod.Namespace = namespace
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "0/1 nodes are available: 1 " + reason.NoRoom.Tag("needs more") + "."}}
		if strings.HasPrefix(name, "serve") {
			controlledBy(pod, "ReplicaSet", "serve")
		}
		all = append(all, pod)
	}
	return all
}

func TestAWaitingPodIsToldWhoHoldsTheCardsAsFarAsTheReaderMaySee(t *testing.T) {
	wantParts(t, run(t, clusterOf(t, waitingCluster(t)...), "", "alone"), "Held by:   other/theirs: 66.666 TFlops and 16Gi VRAM, on node n\n             mine: 25 TFlops and 6Gi VRAM")
	out := run(t, asViewer(clusterOf(t, waitingCluster(t)...)), "", "alone")
	wantParts(t, out, "Held by:   mine:", "which pods of other namespaces hold the cards")
	wantNone(t, out, "theirs")
}

func TestARolloutThatWaitsForTheCardsOfItsOldPodsNamesMaxUnavailable(t *testing.T) {
	revision := func(name, number string) metav1.ObjectMeta {
		meta := named(name)
		meta.Annotations = map[string]string{annotationRevision: number}
		return meta
	}
	for name, tc := range map[string]struct {
		unavailable   int32
		old, stranger string
		names, waits  bool
	}{
		"only its old pod is in the way":   {old: "20Gi", names: true},
		"another pod's end would do too":   {old: "12Gi", stranger: "12Gi", names: true, waits: true},
		"its old pod is too small to help": {old: "1Gi", stranger: "20Gi", waits: true},
		"the old pod is about to stop":     {unavailable: 1, old: "20Gi", waits: true},
	} {
		d := &appsv1.Deployment{ObjectMeta: revision("d", "2")}
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(tc.unavailable))}
		node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
		surge, _ := admitted(t, "surge", objects.VRAM("8Gi"))
		all := []client.Object{
			d, node, gpuNode, controlledBy(surge, "ReplicaSet", "new"), controlledBy(running(t, "old-1", "n", objects.VRAM(tc.old)), "ReplicaSet", "old"),
			controlledBy(&appsv1.ReplicaSet{ObjectMeta: revision("new", "2")}, "Deployment", "d"), controlledBy(&appsv1.ReplicaSet{ObjectMeta: revision("old", "1")}, "Deployment", "d"),
		}
		if tc.stranger != "" {
			all = append(all, running(t, "stranger", "n", objects.VRAM(tc.stranger)))
		}
		out := run(t, clusterOf(t, all...), "", "surge")
		if strings.Contains(out, "maxUnavailable to 1") != tc.names || strings.Contains(out, "Ask for less, or wait") != tc.waits {
			t.Errorf("%s:\n%s", name, out)
		}
	}
}

func TestAFullQuotaDeniesNoPodBehindAnotherGateAndAnOldQueueDelaysNone(t *testing.T) {
	quota := countedQuota("{total: {requests: {vram: 10Gi}}}", vramUsage(8, 1))
	quota.Status.Queued = &v1alpha1.QueueStatus{Head: "left", Priority: new(int32(0))}
	explain := func(vram, gates string) string {
		return run(t, asViewer(clusterOf(t, quota)), "{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {quotient.dev/vram-request: "+vram+"}}, spec: {containers: [{name: c}], schedulingGates: ["+gates+"]}}", "-f -")
	}
	wantNone(t, explain("8Gi", "{name: kueue.x-k8s.io/admission}"), "Denied")
	wantParts(t, explain("11Gi", "{name: kueue.x-k8s.io/admission}"), "Denied", "Waiting cannot help")
	wantNone(t, explain("2Gi", ""), "Denied", "would wait")
}

func TestAQueuedPodIsToldWhoHoldsTheQuota(t *testing.T) {
	queued, _ := admitted(t, "queued", objects.VRAM("8Gi"))
	queued.Spec.SchedulingGates = []corev1.PodSchedulingGate{workload.Gate}
	all := []client.Object{queued, countedQuota("{enforcement: Queue, total: {requests: {vram: 16Gi}}}", vramUsage(15, 5))}
	for i := range 5 {
		all = append(all, running(t, fmt.Sprint("p", i+1), "n", objects.VRAM(fmt.Sprint(i+1, "Gi"))))
	}
	out := run(t, asViewer(clusterOf(t, all...)), "", "queued")
	wantParts(t, out, "number 1 of 1", "Held by:   p5: ", "p3: ", "and 2 more pods")
	wantNone(t, out, "p2")
	wantParts(t, run(t, asViewer(clusterOf(t, all...)), "", "queued -o wide"), "p1: ")
}

func TestAllThatWaitsOrIsDeniedIsExplainedInOneCommand(t *testing.T) {
	denied := &appsv1.Deployment{ObjectMeta: named("big"), Spec: appsv1.DeploymentSpec{Template: templateOf(objects.VRAM("20Gi"))}}
	set := controlledBy(&appsv1.ReplicaSet{ObjectMeta: named("big-1"), Spec: appsv1.ReplicaSetSpec{Template: denied.Spec.Template}}, "Deployment", "big")
	plain := &appsv1.ReplicaSet{ObjectMeta: named("plain"), Spec: appsv1.ReplicaSetSpec{Template: templateOf()}}
	all := append(waitingCluster(t), denied, set, plain, countedQuota("{total: {requests: {vram: 40Gi}}}", vramUsage(30, 4)))
	for i, name := range []string{"big-1", "big-1", "plain", "gone"} {
		all = append(all, &corev1.Event{
			ObjectMeta: named(fmt.Sprint("event-", i)), Reason: eventFailedCreate,
			InvolvedObject: corev1.ObjectReference{Kind: "ReplicaSet", Namespace: "team", Name: name, UID: types.UID(name)},
			Message:        "Error creating: " + deniedBy + reason.QuotaExceeded.Tag("worded as a later release may: q, total.max.vram.request"),
		})
	}
	for args, want := range map[string][]string{
		"-A":    {"other/far Waiting []", "team/big Denied []", "team/alone Waiting []", "team/serve-1 Waiting [serve-2]"},
		"--all": {"team/big Denied []", "team/alone Waiting []", "team/serve-1 Waiting [serve-2]"},
	} {
		var printed result
		must(t, json.Unmarshal([]byte(run(t, asViewer(clusterOf(t, all...)), "", args+" -o json")), &printed))
		var got []string
		for _, r := range printed.Items {
			got = append(got, fmt.Sprint(r.Namespace, "/", r.Name, " ", r.Verdict, " ", r.Alike))
			if r.Verdict == verdictDenied && (r.Causes[0].Quota != "q" || r.Causes[0].Cap != "total.max.vram.request") {
				t.Errorf("%s: the recorded denial is read as %+v", args, r.Causes)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", args, diff)
		}
	}
	wantParts(t, run(t, clusterOf(t, all...), "", "-A"), "pod/serve-1 in team: Waiting; other pods hold the cards\n  Also:      serve-2\n")
	wantParts(t, run(t, clusterOf(t), "", "-A"), "No GPU pod waits or is being denied in any namespace.")
	wantParts(t, run(t, clusterOf(t), "", "-A -o json"), `"items": []`)
	wantParts(t, run(t, clusterOf(t), "", "-A alone"), "error: --all and -A explain all that waits")
}
