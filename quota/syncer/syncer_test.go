package syncer

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

// withBudget runs a test under a syncer and a quota named budget, which caps VRAM requests at 20Gi.
func withBudget(t *testing.T, test func(*testing.T, *fakeCluster)) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.VRAMQuota("budget", "20Gi"))
		c.startSyncer()
		test(t, c)
	})
}

// run admits and stores a pod of this many GiB.
func (c *fakeCluster) run(name string, gi int64) *corev1.Pod {
	c.t.Helper()
	pod := c.wantAdmitted(name, gi)
	c.pods.add(pod)
	return pod
}

// wantVRAM checks the budget's status, once that has had time to follow.
func (c *fakeCluster) wantVRAM(used, reserved string) {
	c.t.Helper()
	follow()
	status := c.quota("budget").Status
	wantSame(c.t, "VRAM used and reserved", []string{status.Used.Requests.VRAM.String(), status.Reserved.Requests.VRAM.String()}, []string{used, reserved})
}

// wantReady checks the status and reason of the budget's Ready condition, and gives its message.
func (c *fakeCluster) wantReady(want string) string {
	c.t.Helper()
	ready := meta.FindStatusCondition(c.quota("budget").Status.Conditions, v1alpha1.ConditionReady)
	wantSame(c.t, "Ready", string(ready.Status)+" "+ready.Reason, want)
	return ready.Message
}

// wantEvents checks the type and reason of each event since the last call.
func (c *fakeCluster) wantEvents(want ...string) {
	c.t.Helper()
	follow()
	var got []string
	for len(c.recorder.Events) > 0 {
		got = append(got, strings.Join(strings.Fields(<-c.recorder.Events)[:2], " "))
	}
	wantSame(c.t, "events", got, want)
}

func TestStatusCountsTheNamespacesGPUPodsThatAreOlderThanTheQuota(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.pods.add(c.pod("old", objects.VRAM("4Gi"), objects.Annotated(
			v1alpha1.AnnotationVRAMLimit, "6Gi", v1alpha1.AnnotationTFlopsRequest, "10", v1alpha1.AnnotationTFlopsLimit, "15", v1alpha1.AnnotationGPUCount, "2")))
		c.pods.add(c.pod("no-gpu"))
		foreign := c.pod("foreign", objects.VRAM("4Gi"))
		foreign.Namespace = "other"
		c.pods.add(foreign)
		c.create(objects.Quota("budget", "total: {requests: {tflops: 80, vram: 20Gi}, maxWorkers: 10}"))
		c.startSyncer()
		c.wantAdmitted("on-its-way", 1)
		follow()

		c.wantReady("True InForce")
		got := c.quota("budget").Status
		got.Conditions = nil
		wantSame(t, "status", got, v1alpha1.GPUResourceQuotaStatus{
			Used: new(gpu.Usage{Requests: amounts(20, 8), Limits: amounts(30, 12), Workers: 1, Cards: gpu.CardsOf("TestGPU", 332)}.API()), Reserved: new(vram(1).Total.API()),
			AvailablePercent: &v1alpha1.AvailablePercent{RequestsTFlops: "75.00", RequestsVRAM: "60.00", LimitsTFlops: "100.00", LimitsVRAM: "100.00", Workers: "90.00"},
			Summary:          &v1alpha1.QuotaSummary{RequestsTFlops: "20/80", RequestsVRAM: "8Gi/20Gi", LimitsTFlops: "30/-", LimitsVRAM: "12Gi/-", Workers: "1/10", GPUs: "0.332/-"},
		})
	})
}

func TestOlderPodsWithAResourceThatTheAdminNamesAreCountedAtAGuess(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.pods.add(c.pod("listed", objects.Limits("example.com/gpu", "1")))
		c.create(objects.VRAMQuota("budget", "100Gi"))
		c.startSyncer()
		c.wantVRAM("24Gi", "0")
		c.pods.add(c.pod("watched", objects.Limits("example.com/gpu", "2")))
		c.wantVRAM("72Gi", "0")
		if message := c.wantReady("True InForce"); c.quota("budget").Status.GuessedPods != 2 || !strings.Contains(message, "That is a guess") {
			t.Errorf("%d pods are guessed, and Ready says %q", c.quota("budget").Status.GuessedPods, message)
		}
	})
}

func TestStatusIsWrittenOnlyWhenItChanges(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		pod := c.run("a", 4)
		c.wantVRAM("4Gi", "0")
		writes := c.statusWrites.Load()
		pod.Status.Phase = corev1.PodRunning
		c.pods.update(pod)
		pass(6 * time.Minute)
		wantSame(t, "writes with no change", c.statusWrites.Load()-writes, 0)
		c.pods.delete(pod)
		c.wantVRAM("0", "0")
		wantSame(t, "writes for one change", c.statusWrites.Load()-writes, 1)
	})
}

func TestTheAlertGivesOneEventWhenItTurnsOnAndOneWhenOff(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		large := c.run("large", 18)
		c.wantEvents()
		c.run("at-95-percent", 1)
		c.wantEvents("Warning AlertThresholdReached")
		c.run("full", 1)
		c.wantEvents()

		c.down.Store(true)
		c.pods.delete(large)
		c.wantEvents()
		c.down.Store(false)
		follow()
		c.wantEvents("Normal BelowAlertThreshold")
		pass(6 * time.Minute)
		c.wantEvents()
	})
}

func TestLoweringAQuotaTurnsTheAlertOnAndKeepsItsPods(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		c.run("a", 12)
		follow()
		quota := c.quota("budget")
		quota.Spec = objects.VRAMQuota("", "8Gi").Spec
		must(c.t, c.objects.Update(c.t.Context(), quota))
		c.wantEvents("Warning AlertThresholdReached")
		c.wantVRAM("12Gi", "0")
		c.wantDenied(1, "budget")
	})
}

func TestFinishedPodsCostNothingAndDeletingThemSubtractsNoMore(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		pods := map[corev1.PodPhase]*corev1.Pod{corev1.PodSucceeded: c.run("a", 8), corev1.PodFailed: c.run("b", 8), corev1.PodRunning: c.run("c", 4)}
		c.wantVRAM("20Gi", "0")
		for phase, pod := range pods {
			pod.Status.Phase = phase
			c.pods.update(pod)
		}
		c.wantVRAM("4Gi", "0")
		c.run("d", 16)
		c.pods.delete(pods[corev1.PodSucceeded])
		c.pods.delete(pods[corev1.PodFailed])
		c.wantVRAM("20Gi", "0")
	})
}

func TestAPodThatCameAndWentBetweenCountsFreesItsQuotaAtOnce(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		pod := c.wantAdmitted("brief", 20)
		c.wantVRAM("0", "20Gi")
		c.pods.add(pod)
		c.pods.delete(pod)
		c.wantVRAM("0", "0")
	})
}

func TestAPodThatIsNeverStoredFreesItsQuotaAfter90s(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		c.wantAdmitted("never", 20)
		pass(87 * time.Second)
		c.wantVRAM("0", "20Gi")
		c.wantVRAM("0", "0")
	})
}

func TestAPodDeletedWhileTheWatchIsBrokenFreesItsQuota(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*fakeCluster)
		want string
	}{
		"on a tombstone":       {func(c *fakeCluster) { c.pods.expire() }, "0"},
		"with no event at all": {func(*fakeCluster) { pass(5 * time.Minute) }, "0"},
		"on a successor under its name": {func(c *fakeCluster) {
			c.pods.add(c.pod("a", objects.VRAM("1Gi")))
			c.pods.expire()
		}, "1Gi"},
	} {
		t.Run(name, func(t *testing.T) {
			withBudget(t, func(_ *testing.T, cluster *fakeCluster) {
				pod := cluster.run("a", 20)
				cluster.wantVRAM("20Gi", "0")
				cluster.pods.silence()
				cluster.pods.delete(pod)
				cluster.wantVRAM("20Gi", "0")
				c.then(cluster)
				follow() // An informer backs off before it lists again.
				cluster.wantVRAM(c.want, "0")
				cluster.wantAdmitted("b", 19)
			})
		})
	}
}

func TestUseFollowsTheCardThatAPodIsBoundTo(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		c.pods.add(c.pod("a", objects.Limits("nvidia.com/gpu", "1"), objects.OnNode("n1")))
		c.wantVRAM("24Gi", "0")
		_, gpuNode := objects.ManagedNode("n1", 1, objects.Model("Small=10/8Gi"))
		c.create(gpuNode)
		c.wantVRAM("8Gi", "0")
	})
}

func TestMeasuredAddsUpNodesAndLeavesOutWhatNoneReports(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		amount := func(text string) *resource.Quantity { return new(resource.MustParse(text)) }
		node := func(name string, use v1alpha1.Measurement) *v1alpha1.GPUNode {
			n := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
			n.Status.Pods = []v1alpha1.PodUse{
				{Namespace: testNamespace, Measured: use}, {Namespace: "other", Measured: v1alpha1.Measurement{TFlops: amount("9"), VRAM: amount("9Gi")}},
			}
			c.create(n)
			follow()
			return n
		}
		wantMeasured := func(want *v1alpha1.Measurement) {
			t.Helper()
			wantSame(t, "measured", c.quota("budget").Status.Measured, want)
		}
		node("blind", v1alpha1.Measurement{})
		wantMeasured(nil)
		first := node("first", v1alpha1.Measurement{VRAM: amount("2Gi")})
		wantMeasured(&v1alpha1.Measurement{VRAM: amount("2Gi")})
		node("second", v1alpha1.Measurement{TFlops: amount("0"), VRAM: amount("3Gi")})
		wantMeasured(&v1alpha1.Measurement{TFlops: amount("0"), VRAM: amount("5Gi")})
		first.Status.Pods = nil
		must(t, c.objects.Update(t.Context(), first))
		follow()
		wantMeasured(&v1alpha1.Measurement{TFlops: amount("0"), VRAM: amount("3Gi")})
	})
}

func garbled(c *fakeCluster) *corev1.Pod {
	return c.pod("garbled", objects.VRAM("4Gi"), objects.Annotated(v1alpha1.AnnotationClaims, "{"))
}

func TestAnUnreadablePodIsChargedFromItsSpecAndReportedOnce(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		pod := garbled(c)
		c.pods.add(pod)
		c.wantVRAM("4Gi", "0")
		pod.Status.Phase = corev1.PodRunning
		c.pods.update(pod)
		pass(6 * time.Minute)
		c.wantEvents("Warning UnreadableGPUClaims")
		wantText(t, c.wantReady("True InForce"), "1 pod(s) cannot be read")
		c.pods.delete(pod)
		follow()
		wantSame(t, "message", c.wantReady("True InForce"), "Usage is counted and the quota is in force.")
	})
}

func TestAnUnreadablePodIsReportedOnceWhileTheWatchAndLiveListsDisagree(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		c.pods.silence()
		c.pods.add(garbled(c))
		writes := c.statusWrites.Load()
		pass(5*time.Minute + 10*time.Second)
		wantSame(t, "status writes", c.statusWrites.Load()-writes, 1)
		c.wantVRAM("4Gi", "0")
		c.wantEvents("Warning UnreadableGPUClaims")
	})
}

func TestALostLedgerLeavesItsQuotaUnreadyFor90s(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		slow := c.wantAdmitted("slow", 16)
		c.loseLedger()
		pass(87 * time.Second)
		c.wantReady("False LedgerRecovering")
		c.pods.add(slow)
		c.wantVRAM("16Gi", "0")
		c.wantReady("True InForce")
		c.wantDenied(16, "budget")
	})
}

func TestAReplicaThatLeadsAgainCountsAfreshAndKeepsNothingOfItsLastTerm(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.VRAMQuota("budget", "20Gi"))
		c.addSyncer()
		term, depose := context.WithCancel(t.Context())
		c.lead(term)
		first := c.run("first", 16)
		follow()
		former := c.added.(*syncerRunner).current.Load()
		depose()
		follow()
		wantSame(t, "the Store has the pods", (*c.followsPods.Load()).Err() == nil, false)

		c.pods.delete(first)
		c.pods.add(c.pod("second", objects.VRAM("4Gi")))
		c.create(objects.VRAMQuota("another", "100Gi"))
		follow()
		c.wantDenied(16, "budget")
		wantSame(t, "what the former syncer has heard of", former.backlog.lag(), 0)
		c.lead(t.Context())
		c.wantAdmitted("third", 16)
		c.wantDenied(1, "budget")
	})
}

func TestAWatchThatBrokeInItsLastTermDoesNotKeepAStandbyUnready(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.addSyncer()
		term, depose := context.WithCancel(t.Context())
		c.lead(term)
		c.watchesFail.Store(true)
		c.pods.expire()
		pass(time.Minute)
		wantSame(t, "the leader is ready", c.watches.Check(nil) == nil, false)
		depose()
		pass(time.Minute)
		must(t, c.watches.Check(nil))
	})
}

func TestAnothersFinalizerDoesNotKeepALedger(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		var l v1alpha1.GPULedger
		must(t, c.objects.Get(t.Context(), client.ObjectKey{Name: testNamespace}, &l))
		l.Finalizers, l.Generation = []string{"backup.example.com/hold"}, l.Generation+1
		must(t, c.objects.Update(t.Context(), &l))
		pass(2 * time.Minute)
		c.wantAdmitted("after-the-edit", 1)

		must(t, c.objects.Get(t.Context(), client.ObjectKey{Name: testNamespace}, &l))
		l.Finalizers = []string{"backup.example.com/hold"}
		must(t, c.objects.Update(t.Context(), &l))
		c.delete(c.quota("budget"))
		follow()
		wantSame(t, "has a ledger", c.hasLedger(), false)
	})
}

func TestTheLedgerGoesWithTheLastQuotaAndTheNextOpensAtOnce(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		c.delete(c.quota("budget"))
		follow()
		wantSame(t, "has a ledger", c.hasLedger(), false)
		c.run("unchecked", 16)
		c.create(objects.VRAMQuota("budget", "20Gi"))
		c.wantDenied(8, "budget")
	})
}

func TestAQuotaInAnIgnoredNamespaceSaysThatItHasNoEffect(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		label := func(value string) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: testNamespace, Labels: map[string]string{v1alpha1.LabelIgnore: value}}}
			must(t, c.objects.Update(t.Context(), namespace))
			follow()
		}
		label("true")
		c.wantReady("False NamespaceIgnored")
		wantSame(t, "used", c.quota("budget").Status.Used, nil)
		wantSame(t, "has a ledger", c.hasLedger(), false)

		c.pods.add(c.pod("unchecked", objects.VRAM("16Gi")))
		label("false")
		c.wantReady("True InForce")
		c.wantDenied(8, "budget")
	})
}

func TestConditions(t *testing.T) {
	quota := objects.VRAMQuota("budget", "20Gi")
	ready := metav1.Condition{Type: "Ready", Status: "True", Reason: "InForce", Message: "Usage is counted and the quota is in force."}
	wantSame(t, "below", namespaceUse{balance: budget.Balance{Used: vram(18).Total}}.status(quota).Conditions, []metav1.Condition{ready, {
		Type: "AlertThresholdReached", Status: "False", Reason: "BelowAlertThreshold", Message: "Use is below 95% of every cap.",
	}})
	wantSame(t, "reached", namespaceUse{balance: budget.Balance{Used: vram(19).Total}}.status(quota).Conditions, []metav1.Condition{ready, {
		Type: "AlertThresholdReached", Status: "True", Reason: "AlertThresholdReached",
		Message: "Use has reached 95% of a cap: total.max.vram.request is at 19Gi of 20Gi.",
	}})
}
