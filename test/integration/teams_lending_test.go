package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestATeamBorrowsIdleGPUsAndTheirOwnerGetsThemBack(t *testing.T) {
	inEachKindOfOrganisation(t, func(t *testing.T, o *organisation) {
		o.addGPUs("a", 4, "H100")
		owner, borrower := o.addLeaf("owner", "guaranteed: {gpus: {H100: 3}}"), o.addLeaf("borrower", "guaranteed: {gpus: {H100: 1}}")
		borrower.startJob("sweep", 4, wholeGPUs(1))
		borrower.awaitStanding(standing{inside: 1, borrowing: 3})
		o.awaitColumns("borrower", "H100=4", "H100=3", 0)

		notebook := owner.awaitRunning(owner.start("notebook", wholeGPUs(2)))
		borrower.awaitStanding(standing{inside: 1, borrowing: 1, queued: 2})
		borrower.awaitEvent(reason.EventReclaimed, o.long("Evicted for team $owner"))
		owner.awaitEvent(reason.EventPreempting, "Evicted 2 borrowers for the guarantee")
		borrower.awaitWaiting("sweep", reason.NoFreeNode, "it is to borrow idle GPUs")
		o.awaitColumns("owner", "H100=2", "-", 0)
		o.awaitColumns("borrower", "H100=2", "H100=1", 2)
		if borrow.Marked(notebook) {
			t.Error("the owner's pod is marked as a borrower")
		}

		owner.remove("notebook")
		borrower.awaitStanding(standing{inside: 1, borrowing: 3})
		for _, pod := range borrower.awaitRunningPodsOf("sweep", 4) {
			borrower.reportSuccess(&pod)
		}
		borrower.awaitCompleteWithoutFailure("sweep")
		borrower.wantReclaimed(2)
	})
}

func TestSharesOfACardAreLentAndReclaimed(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addManagedNode("a", 1, objects.Card)
	owner, borrower := o.addLeaf("owner", "guaranteed: {vram: 16Gi}"), o.addLeaf("borrower", "guaranteed: {vram: 8Gi}")
	borrower.startJob("sweep", 6, objects.VRAM("4Gi"))
	borrower.awaitStanding(standing{inside: 2, borrowing: 4})
	owner.awaitRunning(owner.start("notebook", objects.VRAM("6Gi")))
	borrower.awaitStanding(standing{inside: 2, borrowing: 2, queued: 2})
	o.awaitColumns("borrower", "vram=16Gi", "vram=8Gi", 2)
}

func TestAGangIsReclaimedWholeAndAGangReclaims(t *testing.T) {
	inEachKindOfOrganisation(t, func(_ *testing.T, o *organisation) {
		o.addGPUs("a", 2, "H100")
		o.addGPUs("b", 2, "H100")
		owner, borrower := o.addLeaf("owner", "guaranteed: {gpus: {H100: 4}}"), o.addLeaf("borrower", "")
		borrower.startJob("wide", 4, wholeGPUs(1), gangOf(4))
		borrower.awaitStanding(standing{borrowing: 4})

		owner.startJob("pair", 2, wholeGPUs(1), gangOf(2))
		owner.awaitStanding(standing{inside: 2})
		borrower.awaitStanding(standing{queued: 4})
		borrower.wantReclaimed(4)
	})
}

// Two victims stop at different times, and the first one's replacement must not take the room.
func TestReclaimedRoomIsKeptUntilTheLastVictimHasGone(t *testing.T) {
	inEachKindOfOrganisation(t, func(_ *testing.T, o *organisation) {
		o.addGPUs("a", 2, "H100")
		owner, borrower := o.addLeaf("owner", "guaranteed: {gpus: {H100: 2}}"), o.addLeaf("borrower", "")
		borrower.startJob("quick", 1, wholeGPUs(1))
		borrower.start("slow", wholeGPUs(1), mayBorrow, slowToStop)
		borrower.awaitStanding(standing{borrowing: 2})

		both := owner.start("both", wholeGPUs(2))
		borrower.awaitStanding(standing{queued: 1})
		owner.awaitWaiting("both", reason.Preempting, "has room for it", "while 1 pod is stopping")
		borrower.awaitWaiting("quick", reason.NoFreeNode)
		borrower.letGo("slow")
		owner.awaitRunning(both)
		borrower.awaitStanding(standing{queued: 1})
		borrower.wantReclaimed(2)
	})
}

func TestOnlyAGuaranteeEvictsAndOnlyBorrowersAreEvicted(t *testing.T) {
	inEachKindOfOrganisation(t, func(_ *testing.T, o *organisation) {
		o.addGPUs("a", 4, "H100")
		a, c := o.addLeaf("a", "guaranteed: {gpus: {H100: 2}}"), o.addLeaf("c", "guaranteed: {gpus: {H100: 1}}")
		c.awaitRunning(c.start("notebook", wholeGPUs(1)))
		c.awaitRunning(c.start("borrows", wholeGPUs(1), mayBorrow))
		a.startJob("first", 2, wholeGPUs(1))
		a.awaitStanding(standing{inside: 2})

		a.startJob("more", 1, wholeGPUs(1), a.priority(1000, corev1.PreemptLowerPriority))
		a.awaitWaiting("more", reason.NoFreeNode, "it is to borrow")
		c.awaitStanding(standing{inside: 1, borrowing: 1})

		// A guarantee that the nodes cannot back takes what is borrowed, and no more.
		late := o.addLeaf("late", "guaranteed: {gpus: {H100: 2}}")
		late.start("large", wholeGPUs(2))
		late.awaitWaiting("large", reason.NoFreeNode, "has room for it")
		c.wantStaying("borrows", "notebook")
		late.remove("large")
		late.awaitRunning(late.start("small", wholeGPUs(1)))
		c.awaitStanding(standing{inside: 1})
		a.awaitStanding(standing{inside: 2, queued: 1})
	})
}

func TestADepartmentsIdleGuaranteeServesItsOwnTeamsFirst(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addGPUs("a", 4, "H100")
	o.addTeam("research", "guaranteed: {gpus: {H100: 4}}")
	vision, outsider := o.addLeaf("vision", "parent: $research, guaranteed: {gpus: {H100: 1}}"), o.addLeaf("outsider", "")
	speech := o.addLeaf("speech", "parent: $research, guaranteed: {gpus: {H100: 3}}")
	outsider.startJob("filler", 4, wholeGPUs(1))
	outsider.awaitStanding(standing{borrowing: 4})

	vision.startJob("sweep", 3, wholeGPUs(1))
	vision.awaitStanding(standing{inside: 1, borrowing: 2})
	outsider.awaitStanding(standing{borrowing: 1, queued: 3})
	o.awaitColumns("vision", "H100=3", "H100=2", 0)
	o.awaitColumns("research", "H100=3", "-", 0)

	speech.awaitRunning(speech.start("train", wholeGPUs(3)))
	vision.awaitStanding(standing{inside: 1, queued: 2})
	outsider.awaitStanding(standing{queued: 4})
}

func TestMarksFollowTheGuaranteeAndEvictNobodyByThemselves(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	o.addGPUs("a", 4, "H100")
	m := o.addLeaf("one", "guaranteed: {gpus: {H100: 2}}")
	m.awaitRunning(m.start("notebook", wholeGPUs(1)))
	m.startJob("sweep", 3, wholeGPUs(1))
	m.awaitStanding(standing{inside: 2, borrowing: 2})

	must(t, o.patchTeam("one", `{"guaranteed":{"gpus":{"H100":3}}}`))
	m.awaitStanding(standing{inside: 3, borrowing: 1})
	must(t, o.patchTeam("one", `{"guaranteed":{"gpus":{"H100":0}}}`))
	m.awaitStanding(standing{inside: 1, borrowing: 3})

	// Without a team the namespace has no queue and no borrowers.
	must(t, o.patchTeam("one", `{"namespaceSelector":null}`))
	m.awaitStanding(standing{inside: 4})
	eventually(t, func() error { return contains(fmt.Sprint(m.hasTeamQuota()), "false") })
	onEveryReplica(t, func() error {
		pod := m.sharedPod("free", wholeGPUs(1))
		must(t, m.Create(m.ctx, pod, dryRun))
		return contains(fmt.Sprint(workload.Gated(pod)), "false")
	})
	m.wantReclaimed(0)
}

func TestLowerPriorityTakesTheGuaranteeInsideOneTeam(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addGPUs("a", 2, "H100")
	dev := o.addLeaf("one", "guaranteed: {gpus: {H100: 2}}, preemption: LowerPriority")
	prod := o.addMember("one")
	dev.startJob("sweep", 2, wholeGPUs(1))
	dev.awaitStanding(standing{inside: 2})
	prod.awaitRunning(prod.start("serve", wholeGPUs(1), prod.priority(100, corev1.PreemptLowerPriority)))
	dev.awaitStanding(standing{inside: 1, queued: 1})
	dev.wantReclaimed(1)
}

func TestANamespacesOwnQuotasApplyInATeam(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addGPUs("a", 4, "H100")
	strict := o.addLeaf("one", "guaranteed: {gpus: {H100: 4}}")
	strict.addQuota(objects.Quota("q", "total: {gpus: {H100: 1}}"))
	strict.awaitRunning(strict.start("first", wholeGPUs(1)))
	onEveryReplica(t, func() error {
		return forbidden(strict.Create(strict.ctx, strict.sharedPod("second", wholeGPUs(1)), dryRun), "exceeded quota: q")
	})

	queues := o.addMember("one")
	queues.addQuota(objects.Quota("q", "enforcement: Queue\ntotal: {gpus: {H100: 1}}\n"+preempts))
	queues.awaitRunning(queues.start("low", wholeGPUs(1)))
	queues.start("equal", wholeGPUs(1))
	queues.awaitWait("equal", reason.QuotaExceeded, "quota q")
	queues.awaitRunning(queues.start("urgent", wholeGPUs(1), queues.priority(9, corev1.PreemptLowerPriority)))
	queues.wantStaying("equal", "urgent")
}

// Such a pod is released without a plan for its node, as one is for an autoscaler.
func TestBorrowersAreEvictedForAReleasedPodThatFindsNoNode(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	o.addGPUs("a", 2, "H100")
	owner, borrower := o.addLeaf("owner", "guaranteed: {gpus: {H100: 1}}"), o.addLeaf("borrower", "")
	borrower.startJob("sweep", 2, wholeGPUs(1))
	borrower.awaitStanding(standing{borrowing: 2})

	pod := owner.start("held", wholeGPUs(1), gatedBy("example.com/hold"))
	eventually(t, func() error { return owner.Patch(owner.ctx, pod, merge(`{"spec":{"schedulingGates":null}}`)) })
	owner.awaitRunning(pod)
	borrower.awaitStanding(standing{borrowing: 1, queued: 1})
	borrower.wantReclaimed(1)
}

func TestADisruptionBudgetDelaysOneReclaimAndNoOtherTeam(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addGPUs("a", 1, "H100")
	o.addGPUs("b", 1, "T4")
	owner, borrower := o.addLeaf("owner", "guaranteed: {gpus: {H100: 1}}"), o.addLeaf("borrower", "")
	onH100, onT4 := objects.Annotated(v1alpha1.AnnotationGPUModel, "H100"), objects.Annotated(v1alpha1.AnnotationGPUModel, "T4")
	borrower.awaitRunning(borrower.start("guarded", wholeGPUs(1), onH100, mayBorrow, objects.Labelled("app", "guarded")))
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "guard"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}},
	}}
	borrower.create(budget)

	pod := owner.start("notebook", wholeGPUs(1))
	owner.awaitWaiting("notebook", reason.DisruptionBudget, "disruption budgets do not allow")
	borrower.awaitRunning(borrower.start("other", wholeGPUs(1), onT4, mayBorrow))
	must(t, borrower.Delete(borrower.ctx, budget))
	owner.awaitRunning(pod)
	borrower.wantStaying("other")
}

func TestPodsBorrowOnlyOnceThoseInsideMeetTheirDisruptionBudget(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addGPUs("a", 4, "H100")
	owner, borrower := o.addLeaf("owner", "guaranteed: {gpus: {H100: 3}}"), o.addLeaf("borrower", "guaranteed: {gpus: {H100: 1}}")
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "guard"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(2)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}},
	}}
	borrower.create(budget)
	for i := range 4 {
		borrower.start(fmt.Sprint("p-", i), wholeGPUs(1), mayBorrow, objects.Labelled("app", "guarded"))
	}
	eventually(t, func() error { return contains(borrower.plugin("explain", "p-3"), borrow.NeverEvictable.Describe()) })
	time.Sleep(2 * time.Second)
	borrower.awaitStanding(standing{inside: 1, queued: 3})

	must(t, borrower.Patch(borrower.ctx, budget, merge(`{"spec":{"minAvailable":1}}`)))
	borrower.awaitStanding(standing{inside: 1, borrowing: 3})
	owner.awaitRunning(owner.start("notebook", wholeGPUs(3)))
}

// It runs alone, since doctor's tests would report its node.
func TestANodeOfUnknownCardsDoesNotKeepPodsFromAGuaranteeByModel(t *testing.T) {
	o := newOrganisation(t, "count")
	unlabelled := objects.DevicePluginNode(o.nodeName("unlabelled"), 1, objects.Card)
	delete(unlabelled.Labels, "nvidia.com/gpu.product")
	o.addNode(unlabelled, nil)
	o.addGPUs("a", 1, "T4")
	m := o.addLeaf("lab", "guaranteed: {gpus: {T4: 1}}")
	if pod := m.awaitRunning(m.start("notebook", wholeGPUs(1))); pod.Spec.NodeName != o.nodeName("a") {
		t.Errorf("the pod runs on %s", pod.Spec.NodeName)
	}
	m.start("sweep", wholeGPUs(1), mayBorrow)
	m.awaitStanding(standing{inside: 1, borrowing: 1})
}

func TestAPodThatGrowsBeyondTheGuaranteeBorrowsIfItCan(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addManagedNode("a", 1, objects.Card)
	m := o.addLeaf("one", "guaranteed: {vram: 8Gi}, max: {vram: 12Gi}")
	grows := objects.Annotated(v1alpha1.AnnotationVRAMLimit, "20Gi")
	m.awaitRunning(m.start("notebook", objects.VRAM("4Gi"), grows))
	m.awaitRunning(m.start("worker", objects.VRAM("4Gi"), grows, mayBorrow))

	must(t, forbidden(m.annotate("notebook", "vram-request=5Gi"), "the guarantee of team", "vram: asked 1Gi", "cannot borrow", v1alpha1.AnnotationBorrow))
	must(t, forbidden(m.annotate("worker", "vram-request=9Gi"), "the max of team"))
	m.takeWarnings()
	must(t, m.annotate("worker", "vram-request=6Gi"))
	must(t, contains(m.takeWarnings(), "the pod now borrows"))
	m.awaitStanding(standing{inside: 1, borrowing: 1})
	o.awaitColumns("one", "vram=10Gi", "vram=6Gi", 0)
	must(t, m.annotate("notebook", "vram-request=6Gi"))
}
