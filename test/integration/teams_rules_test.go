package integration

import (
	"context"
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

var dryRun = client.DryRunAll

func TestTeamsThatContradictEachOtherAreRefusedWhenApplied(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	// A file's children may come before their parent.
	o.addTeam("vision", selecting("vision", "parent: $research, guaranteed: {gpus: {H100: 6}}"))
	must(t, contains(o.takeWarnings(), "which does not exist", "does not borrow"))
	o.awaitReason("vision", v1alpha1.ConditionReady, v1alpha1.ReasonParentMissing)
	must(t, forbidden(o.Create(o.ctx, o.gpuTeam("research", "guaranteed: {gpus: {H100: 4}}")), "are guaranteed 6 in gpus.H100, and the team itself 4"))
	o.addTeam("research", "guaranteed: {gpus: {H100: 8}}, parent: $second")
	o.addTeam("second", "guaranteed: {gpus: {H100: 8}}, parent: $top")
	o.addTeam("top", "guaranteed: {gpus: {H100: 8}}")
	o.awaitReason("vision", v1alpha1.ConditionReady, v1alpha1.ReasonInForce)

	for spec, want := range map[string]string{
		"parent: $research, guaranteed: {gpus: {H100: 3}}": "are guaranteed 9 in gpus.H100, and the team itself 8",
		"parent: $research, guaranteed: {gpus: {T4: 1}}":   "lower theirs, or raise its own",
		"guaranteed: {vram: 2Ti}, max: {vram: 1Ti}":        "lower the guarantee, or raise the max",
		"parent: $new":                "its own ancestor",
		"parent: $vision":             "more than 4 levels deep",
		"parent: Research":            "cannot be the name of a team",
		"guaranteed: {vram: 80}":      "a number without a unit is bytes",
		`max: {gpus: {"H100,T4": 1}}`: "spec.max.gpus: the key",
		"namespaceSelector: {matchExpressions: [{key: a, operator: Is}]}": "namespaceSelector of team",
	} {
		if err := forbidden(o.Create(o.ctx, o.gpuTeam("new", spec)), want); err != nil {
			t.Errorf("%s: %v", spec, err)
		}
	}
	must(t, forbidden(o.patchTeam("top", `{"parent":"$research"}`), "its own ancestor"))
	must(t, forbidden(o.patchTeam("research", `{"namespaceSelector":{"matchLabels":{"a":"b"}}}`), "only a team without children"))
	must(t, forbidden(o.patchTeam("second", `{"guaranteed":{"gpus":{"H100":7}}}`), "are guaranteed 8"))

	o.takeWarnings()
	must(t, o.Create(o.ctx, o.gpuTeam("new", selecting("new", "max: {gpus: {H1000: 1}}")), dryRun))
	must(t, contains(o.takeWarnings(), "the team has no guarantee", "matches no GPU model"))
}

func TestOfTwoTeamsThatSelectANamespaceTheFirstWinsAndBothSaySo(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	m := o.addLeaf("b", "guaranteed: {gpus: {H100: 1}}")
	onEveryReplica(t, func() error {
		must(t, o.Create(o.ctx, o.gpuTeam("a", selecting("b", "guaranteed: {gpus: {H100: 1}}")), dryRun))
		return contains(o.takeWarnings(), "both select namespace "+m.name)
	})
	o.addTeam("a", selecting("b", "guaranteed: {gpus: {H100: 1}}"))
	m.awaitTeam("a")
	for _, name := range []string{"a", "b"} {
		o.awaitReason(name, v1alpha1.ConditionReady, v1alpha1.ReasonSelectorsOverlap, m.name+o.long(", which goes to $a"))
	}
	eventually(t, func() error { return contains(asJSON(o.statusOf("b")), `"namespaces":0`) })
}

// An empty selector takes the namespaces of all other tests, so this one runs alone.
func TestANewNamespaceIsUnderTheDefaultTeamFromItsFirstPod(t *testing.T) {
	o := newOrganisation(t, "count")
	o.addGPUs("a", 2, "H100")
	o.addTeam("default", "namespaceSelector: {}, max: {gpus: {any: 1}}")
	named := o.addLeaf("named", "guaranteed: {gpus: {H100: 2}}")
	onEveryReplica(t, func() error {
		return forbidden(o.Create(o.ctx, o.pod("large", wholeGPUs(2), mayBorrow), dryRun), o.long("the max of team $default"))
	})

	fresh := &member{newBareTeam(t), o}
	fresh.deny(fresh.sharedPod("notebook", wholeGPUs(1)), "which is empty", "[reason QuotaUnresolvable]")
	if pod := fresh.start("worker", wholeGPUs(1), mayBorrow); !workload.Gated(pod) {
		t.Error("the first pod of a new namespace has no gate")
	}
	named.awaitRunning(named.start("notebook", wholeGPUs(1)))

	// The GPU Operator's namespace is in such a team too.
	monitor := named.pod("monitor")
	monitor.Spec.Containers[0].Env = []corev1.EnvVar{{Name: workload.VisibleDevices, Value: "all"}}
	eventually(t, func() error {
		return forbidden(named.Create(o.ctx, monitor.DeepCopy(), dryRun), workload.VisibleDevices)
	})
	monitor.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	must(t, named.Create(o.ctx, monitor, dryRun))

	must(t, admin.Delete(context.Background(), o.gpuTeam("default", "")))
	eventually(t, func() error {
		var ledgers v1alpha1.GPULedgerList
		if must(t, admin.List(o.ctx, &ledgers, client.MatchingLabels{v1alpha1.LabelTeam: o.long("$default")})); len(ledgers.Items) > 0 {
			return fmt.Errorf("%s is still in the team", ledgers.Items[0].Name)
		}
		return nil
	})
}

func TestOnlyPodsThatWouldBeReplacedBorrow(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	o.addGPUs("a", 4, "H100")
	m := o.addLeaf("one", "guaranteed: {gpus: {H100: 1}}, max: {gpus: {H100: 3}}")
	ofJob := func(name string, change func(*batchv1.JobSpec)) objects.PodOption {
		job := m.job(name, 2)
		job.Spec.ManagedBy = new("example.com/nobody")
		change(&job.Spec)
		m.create(job)
		return func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
		}
	}
	m.create(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "never"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(0)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}},
	}})
	plain := ofJob("plain", func(*batchv1.JobSpec) {})
	for want, options := range map[borrow.Verdict][]objects.PodOption{
		borrow.CanBorrow:             {plain},
		borrow.NotReplaced:           nil,
		borrow.OptedOut:              {plain, objects.Annotated(v1alpha1.AnnotationBorrow, "False")},
		borrow.NeverEvictable:        {mayBorrow, objects.Labelled("app", "guarded")},
		borrow.JobWithoutCompletions: {ofJob("open", func(spec *batchv1.JobSpec) { spec.Completions = nil })},
		borrow.JobFailsOnEviction: {ofJob("strict", func(spec *batchv1.JobSpec) {
			spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
				Action: batchv1.PodFailurePolicyActionFailJob, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: "NotIn", Values: []int32{42}},
			}}}
		})},
	} {
		onEveryReplica(t, func() error {
			err := m.Create(m.ctx, m.sharedPod("two", append(options, wholeGPUs(2))...), dryRun)
			if want == borrow.CanBorrow {
				return err
			}
			return forbidden(err, want.Describe(), v1alpha1.AnnotationBorrow, "gpus.H100: asked 2", "[reason QuotaUnresolvable]")
		})
	}
	m.deny(m.sharedPod("four", wholeGPUs(4), mayBorrow), "the max of team", "Unresolvable")
	m.deny(m.sharedPod("member", wholeGPUs(1), plain, gangOf(2), objects.Annotated(v1alpha1.AnnotationBorrow, "false")), "all 2 pods of the gang", "cannot borrow")
	m.deny(m.sharedPod("unclear", wholeGPUs(1), objects.Annotated(v1alpha1.AnnotationBorrow, "maybe")), `neither "true" nor "false"`)
	m.deny(m.sharedPod("misspelt", wholeGPUs(1), objects.Annotated("quotient.dev/borow", "false")), "did you mean "+v1alpha1.AnnotationBorrow)

	m.awaitRunning(m.start("first", wholeGPUs(1)))
	second := m.start("second", wholeGPUs(1))
	m.awaitWaiting("second", reason.QuotaExceeded, "It cannot borrow", o.long("the guarantee of team $one, gpus.H100: asked 1, used 1"))
	m.remove("first")
	m.awaitRunning(second)
}

func TestATeamsUsersCanReadItsStateAndCannotBendItsRules(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	o.addGPUs("a", 2, "H100")
	o.addTeam("parent", "guaranteed: {gpus: {H100: 1}}, max: {gpus: {H100: 3}}")
	m := o.addLeaf("one", "parent: $parent, guaranteed: {gpus: {H100: 1}}")
	user := m.editor()
	forged := objects.Annotated(v1alpha1.AnnotationBorrowed, "true")
	m.awaitRunning(m.start("inside", wholeGPUs(1), forged))
	m.awaitRunning(m.start("borrows", wholeGPUs(1), mayBorrow))
	m.start("waits", wholeGPUs(1), mayBorrow)
	m.start("held", wholeGPUs(1), mayBorrow, gatedBy("example.com/hold"))
	m.awaitStanding(standing{inside: 1, borrowing: 1, queued: 2})

	eventually(t, func() error {
		var quota v1alpha1.GPUResourceQuota
		must(t, user.Get(m.ctx, client.ObjectKey{Name: v1alpha1.TeamQuotaName}, &quota))
		return contains(asJSON(quota.Status.Teams), o.long(`[{"name":"$one","amounts":[{"resource":"gpus.H100","guaranteed":"1","used":"2","borrowed":"1","lent":"0","queued":"1"}],"queuedPods":1},{"name":"$parent"`))
	})
	must(t, forbidden(user.List(m.ctx, &v1alpha1.GPUTeamList{}), "cannot"))

	lift := client.RawPatch(types.StrategicMergePatchType, workload.Lift{}.Patch())
	for _, name := range []string{"waits", "held"} {
		eventually(t, func() error { return forbidden(user.Patch(m.ctx, m.pod(name), lift, dryRun), "[reason GateIsTeams]") })
	}
	for pod, change := range map[string]string{"inside": `"quotient.dev/borrowed":"true"`, "borrows": `"quotient.dev/borrowed":null`, "waits": `"quotient.dev/borrow":"false"`} {
		must(t, forbidden(user.Patch(m.ctx, m.pod(pod), merge(`{"metadata":{"annotations":{%s}}}`, change)), "[reason ImmutableField]"))
	}
	must(t, forbidden(m.Patch(m.ctx, m.quota(v1alpha1.TeamQuotaName), merge(`{"spec":{"enforcement":"Warn"}}`)), "only its spec.queue.maxPods"))
	must(t, m.Patch(m.ctx, m.quota(v1alpha1.TeamQuotaName), merge(`{"spec":{"queue":{"maxPods":20000}}}`)))

	// An admin's lift skips the queue, but neither the mark nor the max.
	must(t, m.lift("waits"))
	if !borrow.Marked(m.reread("waits")) {
		t.Error("a pod that an admin has released beyond the guarantee has no mark")
	}
	must(t, forbidden(m.Patch(m.ctx, m.pod("held"), merge(`{"spec":{"schedulingGates":null}}`)), o.long("the max of team $parent")))

	must(t, m.Delete(m.ctx, m.quota(v1alpha1.TeamQuotaName)))
	eventually(t, func() error { return contains(fmt.Sprint(m.hasTeamQuota()), "true") })
}

func TestGuaranteesAreBackedByHealthyGPUsAndIdleOnesShowAsLent(t *testing.T) {
	inEachKindOfOrganisation(t, func(t *testing.T, o *organisation) {
		model := map[string]string{"manage": "V100-SXM2-16GB", "count": "P40"}[o.route] // No other test has these.
		o.addGPUs("a", 2, model)
		o.addGPUs("b", 2, model)
		o.addLeaf("owner", "guaranteed: {gpus: {"+model+": 3}}")
		borrower := o.addLeaf("borrower", "max: {gpus: {"+model+": 3}}")
		o.awaitReason("owner", v1alpha1.ConditionGuaranteeBacked, v1alpha1.ReasonEnoughGPUs)

		borrower.startJob("sweep", 3, wholeGPUs(1))
		o.awaitReason("borrower", v1alpha1.ConditionAlertThresholdReached, v1alpha1.ReasonAlertThresholdReached, "is at 3 of 3")
		eventually(t, func() error { return contains(asJSON(o.statusOf("owner").Summary), `"lent":"`+model+`=2"`) })

		must(t, admin.Patch(o.ctx, objects.Node(o.nodeName("b")), merge(`{"spec":{"unschedulable":true}}`)))
		o.awaitReason("owner", v1alpha1.ConditionGuaranteeBacked, v1alpha1.ReasonTooFewGPUs, "guaranteed 3 in gpus."+model, "healthy GPUs are 2")
		o.awaitReason("borrower", v1alpha1.ConditionGuaranteeBacked, v1alpha1.ReasonEnoughGPUs)
	})
}

func (draCluster) inATeam(t *testing.T) {
	o := newOrganisation(t, "count")
	members := []*member{o.addLeaf("one", "guaranteed: {gpus: {T4: 10}}")}
	for range 4 {
		members = append(members, o.addMember("one"))
	}
	onEveryReplica(t, func() error {
		return forbidden(members[0].Create(o.ctx, objects.Claim("other", gpusOf("H100", 1)), dryRun), "never borrows", "[reason QuotaUnresolvable]")
	})
	for _, err := range concurrently(200, 200, func(i int) error {
		return members[i%5].Create(o.ctx, objects.Claim(fmt.Sprint("c-", i), gpusOf("T4", 1)))
	}) {
		if err != nil {
			must(t, forbidden(err, "the guarantee of team", "[reason QuotaExceeded]"))
		}
	}
	admitted := 0
	for _, m := range members {
		admitted += len(m.resourceClaims())
	}
	if admitted != 10 {
		t.Errorf("%d claims were admitted, want 10", admitted)
	}
	o.awaitColumns("one", "T4=10", "-", 0)
}
