package explain

import (
	"context"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

// teamQuota returns the quota of the team vision in the namespace "team". Each text holds the amounts of vision, and then of research above it.
func teamQuota(t *testing.T, amounts ...string) *v1alpha1.GPUResourceQuota {
	t.Helper()
	quota := budget.NewTeamQuota("team")
	quota.Status.Used, quota.Status.Reserved = new(gpu.Usage{}.API()), new(gpu.Usage{}.API())
	for i, text := range amounts {
		report := v1alpha1.TeamReport{Name: []string{"vision", "research"}[i]}
		must(t, yaml.UnmarshalStrict([]byte("["+text+"]"), &report.Amounts))
		quota.Status.Teams = append(quota.Status.Teams, report)
	}
	return quota
}

func vramOf(fields string) string { return "{resource: requests.vram, " + fields + "}" }

func withWait(quota *v1alpha1.GPUResourceQuota, pod string, code reason.Code, guarantor string) *v1alpha1.GPUResourceQuota {
	quota.Status.Queued = &v1alpha1.QueueStatus{Waits: []v1alpha1.QueueWait{{Pod: pod, Reason: string(code), Message: "The queue says so.", Guarantor: guarantor}}}
	return quota
}

var (
	borrowed  = objects.Annotated(v1alpha1.AnnotationBorrowed, "true")
	optedOut  = objects.Annotated(v1alpha1.AnnotationBorrow, "false")
	fullTeam  = vramOf("guaranteed: 16Gi, max: 40Gi, used: 24Gi, borrowed: 8Gi")
	emptyTeam = vramOf("guaranteed: 16Gi, max: 40Gi, used: 0")
)

// asTenant explains with no more than the role view, and checks that nothing points at the team's quota.
func asTenant(t *testing.T, stdin, args string, all ...client.Object) string {
	t.Helper()
	out := run(t, clusterOf(t, all...).WithInterceptorFuncs(interceptor.Funcs{
		Create: refuseCreate,
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if new(client.ListOptions).ApplyOptions(options).Namespace == "" {
				return forbidden
			}
			return c.List(ctx, list, options...)
		},
	}), stdin, args)
	wantNone(t, out, "spec.total", "raise the quota", "no quota was found")
	return out
}

func TestRunningPodsOfOneJobAreToldApartByWhetherTheyBorrow(t *testing.T) {
	ofJob := objects.MadeByJob("train")
	all := []client.Object{
		teamQuota(t, fullTeam, vramOf("max: 1Ti, used: 100Gi")), jobOf("train", 3),
		running(t, "a", "n", objects.VRAM("8Gi"), ofJob), running(t, "b", "n", objects.VRAM("8Gi"), ofJob), running(t, "c", "n", objects.VRAM("8Gi"), ofJob, borrowed),
	}
	const amounts = "team vision, vram: used 24Gi, of that borrowed 8Gi, guaranteed 16Gi, max 40Gi\n"
	out := asTenant(t, "", "job/train", all...)
	wantParts(t, out, amounts, "team research, vram: used 100Gi, max 1Ti", "a, b; the first is shown\n    Team:      vision: it is inside the guarantee", "Running: c\n    Team:      vision: it borrows")
	if strings.Count(out, amounts) != 1 {
		t.Errorf("want the amounts once:\n%s", out)
	}
	wantParts(t, asTenant(t, "", "c", all...), "may be evicted", amounts)
	wantParts(t, asTenant(t, "", "c -o yaml", all...), "standing: Borrowing", "borrowed: 8Gi")
	wantParts(t, asTenant(t, "", "a", all[2], teamQuota(t, vramOf("guaranteed: 4Gi, used: 8Gi"))), "hold more than the guarantee")
	wantNone(t, run(t, clusterOf(t, all[4]), "", "c"), "Team:") // Its namespace has left the team.
}

func TestAQueuedPodIsToldWhatInItsTeamItWaitsFor(t *testing.T) {
	forever := &batchv1.Job{ObjectMeta: named("forever"), Spec: batchv1.JobSpec{Parallelism: new(int32(2))}}
	never := &policyv1.PodDisruptionBudget{ObjectMeta: named("never"), Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(0)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "kept"}},
	}}
	ofJob := objects.MadeByJob("train")
	for name, tc := range map[string]struct {
		options   []objects.PodOption
		amounts   []string
		code      reason.Code
		guarantor string
		want      []string
	}{
		"a bare pod": {nil, []string{fullTeam}, reason.QuotaExceeded, "", []string{
			"standing: WaitsForGuarantee", "borrow: NotReplaced", "no Job or ReplicaSet would replace it", "quotient.dev/borrow: true",
			"spec.guaranteed.vram of the GPUTeam vision to 24Gi", "guarantee: true", "name: inside", "otherNamespaces: true",
		}},
		"a Job without completions": {[]objects.PodOption{objects.MadeByJob("forever")}, []string{fullTeam}, reason.QuotaExceeded, "", []string{"borrow: JobWithoutCompletions"}},
		"a disruption budget":       {[]objects.PodOption{ofJob, objects.Labelled("app", "kept")}, []string{fullTeam}, reason.QuotaExceeded, "", []string{"borrow: NeverEvictable", "have that budget ask"}},
		"behind a larger pod":       {nil, []string{emptyTeam}, reason.Queued, "", []string{"standing: WaitsForGuarantee", "counts only inside the team"}},
		"a parent's max": {[]objects.PodOption{ofJob}, []string{fullTeam, vramOf("max: 100Gi, used: 96Gi")}, reason.QuotaExceeded, "", []string{
			"standing: WaitsForMax", "borrow: CanBorrow", "at most 4Gi in all", "spec.max.vram of the GPUTeam research to 104Gi", "name: outside",
		}},
		"idle GPUs": {[]objects.PodOption{ofJob}, []string{fullTeam}, reason.NoFreeNode, "", []string{"standing: WaitsForIdleGPUs", "Nobody is evicted for a borrower"}},
		"evictions": {nil, []string{emptyTeam}, reason.Preempting, "vision", []string{"standing: WaitsForEvictions", "guarantor: vision", "once the evicted pods have stopped"}},
		"a node":    {[]objects.PodOption{ofJob}, []string{fullTeam}, reason.NoFreeNode, "research", []string{"standing: WaitsInGuarantee", "of team research, so it starts as a borrower"}},
	} {
		t.Run(name, func(t *testing.T) {
			all := []client.Object{
				withWait(teamQuota(t, tc.amounts...), "p", tc.code, tc.guarantor), jobOf("train", 1), forever, never, gated(t, "p", append(tc.options, objects.VRAM("8Gi"))...),
				running(t, "inside", "n", objects.VRAM("8Gi")), running(t, "outside", "n", objects.VRAM("8Gi"), borrowed),
			}
			out := strings.NewReplacer(`\`, "", `"`, "").Replace(asTenant(t, "", "p -o json", all...))
			if wantParts(t, out, tc.want...); strings.Contains(out, "WaitsForGuarantee") {
				wantNone(t, out, "name: outside")
			}
		})
	}
	wantParts(t, asTenant(t, "", "--all", withWait(teamQuota(t, fullTeam), "p", reason.QuotaExceeded, ""), gated(t, "p", objects.VRAM("8Gi"))),
		"Waiting; it waits for room in its team's guarantee")
}

func TestAReclaimedPodIsExplainedByItselfAndWithItsJob(t *testing.T) {
	all := []client.Object{teamQuota(t, fullTeam), jobOf("train", 0), podEvent("train-x7k2p", reason.EventReclaimed, "Evicted for team speech.")}
	out := asTenant(t, "", "train-x7k2p", all...)
	wantParts(t, out, "Gone", "vision: it borrowed GPUs, and was evicted", "Evicted for team speech.", `quotient.dev/borrow: "false"`)
	wantNone(t, out, "priorityClassName")
	wantParts(t, asTenant(t, "", "job/train", all...), "its pod train-x7k2p was evicted as a borrower 3h ago: Evicted for team speech.")
}

func TestAFilesReplicasAreCountedAgainstTheTeam(t *testing.T) {
	eight := objects.VRAM("8Gi")
	serve := func(replicas int32, options ...objects.PodOption) string {
		return asJSON(t, deploymentOf(replicas, options...))
	}
	job := func(spec, vram string) string {
		return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {%s template: {metadata: {annotations: {quotient.dev/vram-request: %s}}, spec: {containers: [{name: c}]}}}}`, spec, vram)
	}
	for name, tc := range map[string]struct {
		amounts, file string
		want          []string
	}{
		"borrowers up to the max": {emptyTeam, serve(7, eight), []string{
			"5 of 7 replicas fit, 3 of them only by borrowing", "2 pods would be inside the guarantee; 3 pods would borrow idle GPUs if there are any",
			"2 pods would wait for room in the max of team vision, vram: asked 8Gi, used 40Gi",
		}},
		"pods that cannot borrow": {emptyTeam, serve(7, eight, optedOut), []string{"2 of 7 replicas fit\n", "5 pods would wait for room in the guarantee", "It cannot borrow, since it has"}},
		"queued pods come first":  {vramOf("guaranteed: 16Gi, used: 0, queued: 8Gi"), serve(2, eight, optedOut), []string{"1 of 2 replicas fit"}},
		"borrowers make way":      {vramOf("guaranteed: 16Gi, max: 40Gi, used: 40Gi, borrowed: 32Gi"), serve(2, eight), []string{"1 of 2 replicas fit\n"}},
		"over the max":            {emptyTeam, serve(1, objects.VRAM("41Gi")), []string{"Denied", "the max of team vision, vram: asked 41Gi", "spec.max.vram of the GPUTeam vision to 41Gi"}},
		"over the guarantee":      {emptyTeam, job("parallelism: 2,", "20Gi"), []string{"Denied", "the guarantee of team vision", "its Job has no completions", `borrow: "true"`}},
		"a Job's default":         {emptyTeam, job("", "20Gi"), []string{"1 of 1 replica fit, 1 of them only by borrowing"}},
		"no guarantee":            {"{resource: gpus.any, used: 0}", serve(1, eight, optedOut), []string{"Denied", "which is empty", "set spec.guaranteed of the GPUTeam vision"}},
		"a gang is on one side":   {emptyTeam, serve(3, eight, gangOfSize("3")), []string{"3 of 3 replicas fit, 3 of them only by borrowing"}},
		"a gang over the max":     {emptyTeam, serve(6, eight, gangOfSize("6")), []string{"Denied", "asked 48Gi", "for all 6 pods of its gang"}},
		"models that are hidden":  {"{resource: gpus.H100, guaranteed: 1, used: 0}", serve(9, eight), []string{"Unverified", "whether the team of team has room"}},
	} {
		t.Run(name, func(t *testing.T) { wantParts(t, asTenant(t, tc.file, "-f -", teamQuota(t, tc.amounts)), tc.want...) })
	}

	busy := teamQuota(t, fullTeam)
	busy.Status.Teams[0].QueuedPods = 1
	wantParts(t, asTenant(t, serve(1, eight), "-f -", busy), "if the team's queued pods leave any")

	broken := teamQuota(t, emptyTeam)
	broken.Status.Teams[0].NotReady, broken.Status.Teams[0].NotBacked = v1alpha1.ReasonParentMissing, true
	wantParts(t, asTenant(t, serve(7, eight), "-f -", broken), "2 of 7 replicas fit\n", "not Ready (ParentMissing)", "too few healthy GPUs")
	wantParts(t, asTenant(t, serve(7, eight), "-f -", teamQuota(t)), "has not reported on it yet")
}

func TestReplicasTakeEachModelOfTheGuaranteeBeforeTheyBorrow(t *testing.T) {
	quota := teamQuota(t, "{resource: gpus.H100, guaranteed: 1, max: 2, used: 0}, {resource: gpus.T4, guaranteed: 2, max: 2, used: 0}")
	explain := func(h100s, t4s int, options ...objects.PodOption) string {
		return run(t, withoutDryRuns(clusterOf(t, append(mixedNodes(h100s, t4s), quota)...)), asJSON(t, deploymentOf(6, append(options, objects.VRAM("100%"))...)), "-f -")
	}
	wantParts(t, explain(4, 4), "4 of 6 replicas fit, 1 of them only by borrowing; there is room now on h, t")
	wantParts(t, explain(1, 1, optedOut), "3 of 6 replicas fit; nodes have room for 2 now, and 1 would wait, unless evicting borrowers makes room")

	// Where another scheduler places the pods, each still counts against one model only.
	plugins := clusterOf(t, objects.DevicePluginNode("h", 4, h100), objects.DevicePluginNode("t", 4, t4), quota)
	wantParts(t, run(t, withoutDryRuns(plugins), asJSON(t, deploymentOf(6, objects.Limits("nvidia.com/gpu", "1"))), "-f -"), "4 of 6 replicas fit, 1 of them only by borrowing")
}

func TestAFilesNamespacesShareTheirTeam(t *testing.T) {
	quota := teamQuota(t, emptyTeam)
	vision := &v1alpha1.GPUTeam{ObjectMeta: metav1.ObjectMeta{Name: "vision"}, Status: v1alpha1.GPUTeamStatus{Amounts: quota.Status.Teams[0].Amounts}}
	vision.Spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": "vision"}}
	first, second := deploymentOf(1, objects.VRAM("8Gi")), deploymentOf(2, objects.VRAM("8Gi"))
	second.Namespace = "new"
	namespace := &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: "new", Labels: vision.Spec.NamespaceSelector.MatchLabels}}
	file := asJSON(t, first, namespace, second)
	wantParts(t, runIn(t, "", withoutDryRuns(clusterOf(t, quota, vision)), file, "-f -"), "in new: Unverified; 2 of 2 replicas fit, 1 of them only by borrowing")
	wantParts(t, asTenant(t, asJSON(t, namespace), "-f -", quota, vision), "you may not read GPUTeams")
}

func TestAWorkloadThatIsAppliedAgainGetsItsOwnRoomBack(t *testing.T) {
	d := deploymentOf(3, objects.VRAM("8Gi"))
	all := []client.Object{teamQuota(t, vramOf("guaranteed: 8Gi, max: 24Gi, used: 16Gi, borrowed: 8Gi, queued: 8Gi")), d,
		controlledBy(&appsv1.ReplicaSet{ObjectMeta: named("set")}, "Deployment", "serve")}
	for _, pod := range []*corev1.Pod{running(t, "a", "n", objects.VRAM("8Gi")), running(t, "b", "n", objects.VRAM("8Gi"), borrowed), gated(t, "c", objects.VRAM("8Gi"))} {
		all = append(all, controlledBy(pod, "ReplicaSet", "set"))
	}
	wantParts(t, asTenant(t, asJSON(t, d), "-f -", all...), "1 pod would be inside the guarantee; 2 pods would borrow")

	changed := deploymentOf(3, objects.VRAM("8Gi"), objects.Annotated("restarted", "now"))
	all[0] = teamQuota(t, vramOf("max: 20Gi, used: 16Gi, borrowed: 8Gi"))
	wantParts(t, asTenant(t, asJSON(t, changed), "-f -", all...), "and the max of team vision has no room for that", "have an admin raise the max of team vision")
}

func TestTheServerJudgesATrialAsTheWorkloadsOwnPod(t *testing.T) {
	refusal := budget.ExceededErrors{{
		TeamAmount: budget.TeamAmount{Team: "vision", Guarantee: true},
		Breaches:   []budget.Breach{{Cap: budget.TotalVRAMRequest, Asked: 20 * gpu.GiB, Allowed: 16 * gpu.GiB, Unresolvable: true}},
	}}
	explain := func(options ...objects.PodOption) string {
		d := deploymentOf(1, append(options, objects.VRAM("20Gi"))...)
		return run(t, clusterOf(t, teamQuota(t, emptyTeam), d).WithInterceptorFuncs(interceptor.Funcs{
			Create: func(_ context.Context, _ client.WithWatch, pod client.Object, _ ...client.CreateOption) error {
				if pod.GetAnnotations()[v1alpha1.AnnotationBorrow] == "true" {
					return nil
				}
				return &apierrors.StatusError{ErrStatus: metav1.Status{
					Code: 403, Message: deniedBy + refusal.Code().Tag("No."), Details: &metav1.StatusDetails{Causes: reason.StatusCauses(refusal.Causes())},
				}}
			},
		}), "", "deploy/serve -o json")
	}
	wantParts(t, explain(), `"reason": "NotCreatedYet"`)
	wantParts(t, explain(optedOut), `"verdict": "Denied"`, `"team": "vision"`, `"guarantee": true`, `"cap": "total.max.vram.request"`, `"borrow": "OptedOut"`, "at most 16Gi in all")
}

func TestClaimsFitOnlyInsideTheGuarantee(t *testing.T) {
	explain := func(amounts, stdin, args string) string {
		return run(t, withoutDryRuns(draCluster(t, teamQuota(t, amounts), teamClaim("old", oneT4))), stdin, args)
	}
	const roomForOne = "{resource: gpus.T4, guaranteed: 2, max: 4, used: 1}"
	file := asJSON(t, teamClaim("a", oneT4), teamClaim("b", oneT4))
	wantParts(t, explain(roomForOne, file, "-f -"), "resourceclaim/a in team: Unverified", "resourceclaim/b in team: Denied",
		"the guarantee of team vision, gpus.T4: asked 1, used 2, reserved 0, allowed 2; a ResourceClaim cannot borrow", "spec.guaranteed.gpus.T4 of the GPUTeam vision to 3")
	wantParts(t, explain("{resource: gpus.T4, guaranteed: 2, max: 4, used: 4, borrowed: 3}", file, "-f -"), "resourceclaim/a in team: Denied", "the max of team vision")
	wantParts(t, explain(roomForOne, "", "claim/old -o yaml"), "standing: Guaranteed")
}
