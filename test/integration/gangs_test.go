package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

var gangTries = flag.Int("gang-tries", 4, "how often three gangs race for one quota, with and without a failover")

func gangOf(size int) objects.PodOption {
	return objects.Annotated(v1alpha1.AnnotationGangSize, fmt.Sprint(size))
}

// awaitRunningPodsOf returns a Job's running pods, once it has this many.
func (tm *team) awaitRunningPodsOf(job string, n int) (running []corev1.Pod) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		running = slices.DeleteFunc(tm.pods(), func(pod corev1.Pod) bool {
			return pod.Labels[batchv1.JobNameLabel] != job || pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
		if len(running) != n {
			return fmt.Errorf("%d pods of %s run, want %d; the queue is %s", len(running), job, n, tm.queues())
		}
		return nil
	})
	return running
}

// newTrainingTeam returns a team with 16 H100s and a queue for 12. Every other try has managed nodes.
func newTrainingTeam(t *testing.T, try int) *team {
	t.Helper()
	tm := newBareTeam(t, v1alpha1.LabelWholeGPUs, []string{"manage", "count"}[try%2])
	for _, node := range []string{"a", "b"} {
		if try%2 == 0 {
			tm.addManagedNode(node, 8, objects.Model("H100"))
		} else {
			tm.addDevicePluginNode(node, 8, objects.Model("H100"))
		}
	}
	tm.addQuota(objects.Quota("q", "enforcement: Queue\ntotal: {gpus: {H100: 12}}"))
	return tm
}

const trainings, workers = 3, 4

func (tm *team) submitTrainings() error {
	return errors.Join(concurrently(trainings, trainings, func(i int) error {
		return tm.Create(tm.ctx, tm.job(fmt.Sprint("train-", i), workers, wholeGPUs(2), gangOf(workers)))
	})...)
}

// finishTrainingsInTurn checks that each Job runs whole while the others wait whole. No lift can be undone, so none goes unseen.
func (tm *team) finishTrainingsInTurn() {
	tm.t.Helper()
	for range trainings {
		var job string
		eventually(tm.t, func() error {
			released := map[string]int{}
			for _, pod := range tm.pods() {
				if !workload.Gated(&pod) && !workload.Finished(&pod) {
					job = pod.Labels[batchv1.JobNameLabel]
					released[job]++
				}
			}
			if len(released) > 1 {
				tm.t.Fatalf("the Jobs share the quota, with these numbers of pods: %v", released)
			}
			if !maps.Equal(released, map[string]int{job: workers}) {
				return fmt.Errorf("the released pods are %v, and the queue is %s", released, asJSON(tm.quota("q").Status.Queued))
			}
			return nil
		})
		for _, pod := range tm.awaitRunningPodsOf(job, workers) {
			tm.reportSuccess(&pod)
		}
		tm.awaitCompleteWithoutFailure(job)
	}
}

func TestThreeGangsInRoomForOneAndAHalfRunInTurn(t *testing.T) {
	t.Parallel()
	for try := range *gangTries {
		t.Run(fmt.Sprint("try ", try), func(t *testing.T) {
			t.Parallel()
			tm := newTrainingTeam(t, try)
			must(t, tm.submitTrainings())
			tm.finishTrainingsInTurn()
		})
	}
}

// holdLifts lets a team's first two updates of gated pods pass, and keeps the later ones waiting until crashed is closed. It then fails them.
func (tm *team) holdLifts(holding *sync.WaitGroup, crashed <-chan struct{}) {
	tm.t.Helper()
	var lifts atomic.Int32
	holding.Add(1)
	server := tm.serveWebhook(func(_ context.Context, request admission.Request) admission.Response {
		if request.Name == "canary" {
			return admission.Denied("an obstacle")
		}
		if *request.DryRun {
			return admission.Allowed("")
		}
		lift := lifts.Add(1)
		if lift <= workers/2 || lift > workers {
			return admission.Allowed("")
		}
		if lift == workers {
			holding.Done()
		}
		<-crashed
		return admission.Denied("the leader was killed before this write")
	})
	tm.obstruct(&admissionv1.ValidatingWebhookConfiguration{Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "hold.test.quotient.dev", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig: server, Rules: []admissionv1.RuleWithOperations{podUpdates}, TimeoutSeconds: new(int32(30)),
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: tm.name}},
		MatchConditions:   []admissionv1.MatchCondition{{Name: "gated", Expression: "has(oldObject.spec.schedulingGates)"}},
	}}})
}

func TestAGangIsCompletedAfterTheLeaderIsKilledBetweenTwoLifts(t *testing.T) {
	const triesPerKill = 4 // The leader serves this many namespaces at once.
	s := newScraper(t)
	for first := 0; first < *gangTries; first += triesPerKill {
		t.Run(fmt.Sprint("from try ", first), func(t *testing.T) {
			var teams []*team
			var holding sync.WaitGroup
			crashed := make(chan struct{})
			for try := first; try < min(first+triesPerKill, *gangTries); try++ {
				teams = append(teams, newTrainingTeam(t, try))
				teams[len(teams)-1].holdLifts(&holding, crashed)
			}
			leader := controllers[s.leadingController()]
			for _, tm := range teams {
				must(t, tm.submitTrainings())
			}
			holding.Wait()
			for _, tm := range teams {
				eventually(t, func() error {
					return contains(fmt.Sprint(len(slices.DeleteFunc(tm.pods(), func(pod corev1.Pod) bool { return workload.Gated(&pod) })), " released"), "2 released")
				})
			}
			err := crash(leader)
			close(crashed)
			must(t, err)
			for _, tm := range teams {
				tm.finishTrainingsInTurn()
			}
		})
	}
}

func TestAGangIsEvictedWholeAndComesBackWhole(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	tm.addManagedNode("n1", 2, objects.Card)
	high := tm.priority(9, corev1.PreemptLowerPriority)
	tm.addQueue("40Gi", preempts)
	tm.create(tm.job("training", 4, objects.VRAM("10Gi"), gangOf(4)))
	tm.awaitRunningPodsOf("training", 4)

	urgent := tm.awaitRunning(tm.admit("urgent", high, objects.VRAM("10Gi")))
	eventually(t, func() error { return contains(asJSON(tm.quota("q").Status.Queued), `"workers":4`, `"gangSize":4`) })
	tm.awaitUsed("", "10Gi", 1)
	must(t, tm.Delete(tm.ctx, urgent))
	for _, pod := range tm.awaitRunningPodsOf("training", 4) {
		tm.reportSuccess(&pod)
	}
	tm.awaitCompleteWithoutFailure("training")
}

func TestAMembersReplacementGoesFirst(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQueue("16Gi")
	member := func(name string) *corev1.Pod {
		return tm.admit(name, objects.VRAM("8Gi"), gangOf(2), objects.Annotated(v1alpha1.AnnotationGang, "pair"))
	}
	member("a")
	tm.awaitRunning(member("b"))
	tm.admit("earlier", objects.VRAM("8Gi"))
	tm.awaitQueue("earlier")

	tm.stopKubelet(tm.nodeName("n1"))
	must(t, tm.Delete(tm.ctx, tm.pod("b"), client.GracePeriodSeconds(600)))
	member("c")
	tm.awaitQueue("c", "earlier")
}
