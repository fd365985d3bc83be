package scheduler

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

type series = metricstest.Series

func (c *cluster) wantSums(want series, metric string, by ...string) {
	c.t.Helper()
	equal(c.t, metric, want, metricstest.Sum(metricstest.Collect(c.t, c.collectors()...), metric, by...))
}

func (c *cluster) wantWaiting(want series) {
	c.t.Helper()
	c.sync()
	c.wantSums(want, "quotient_scheduler_waiting_pods", "reason")
}

// unschedulable gives a pod kube-scheduler's verdict.
func (c *cluster) unschedulable(name, message string) {
	c.api.update(name, func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message}}
	})
}

func TestWaitingPodsAreCountedByTheNodesThatCameNearest(t *testing.T) {
	c := newCluster(t, "full", "silent-1", "silent-2")
	c.silenceChanged("silent-1", true)
	c.silenceChanged("silent-2", true)
	c.run("first", "20Gi", "full")
	c.wait("a", "8Gi")
	c.wait("b", "8Gi")
	c.wait("huge", "30Gi")
	c.wait("picky", "1Gi", objects.Annotated(v1alpha1.AnnotationGPUModel, "T4"))
	c.create("elsewhere", "1Gi")
	c.fits("elsewhere", "silent-1")
	c.api.create(unadmitted("unadmitted", objects.VRAM("1Gi")))
	c.fits("unadmitted")
	c.create("gated", "1Gi", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "later"}} })
	c.create("not-tried-yet", "1Gi")
	c.create("of-another-scheduler", "")
	c.api.update("of-another-scheduler", objects.Scheduler("other"))
	c.unschedulable("of-another-scheduler", "0/3 nodes are available")
	c.wantWaiting(series{"vram": 2, "too_large": 1, "model": 1, "node_closed": 1, "invalid": 1, "gated": 1})
	c.wantSums(series{namespace: 7}, "quotient_scheduler_waiting_pods", "namespace")
}

func TestEveryWayOfNotFittingHasAReason(t *testing.T) {
	for reason := placement.ReasonFewGPUs; reason <= placement.ReasonTogether; reason++ {
		if waitLabels[reason] == "" {
			t.Errorf("reason %d has no label", reason)
		}
	}
}

func TestAPodThatKubeSchedulerStopsItselfWaitsForItsConstraints(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("first", "20Gi", "n1")
	c.create("a", "8Gi")
	const tainted = "0/1 nodes are available: 1 node(s) had untolerated taint(s)."
	for range 2 {
		c.unschedulable("a", tainted)
		c.wantWaiting(series{"constraints": 1})
		text := c.reason("a", "n1")
		c.api.update("a", objects.Labelled("unrelated", "change"))
		c.wantWaiting(series{"vram": 1})
		c.unschedulable("a", "0/1 nodes are available: 1 "+text+".")
		c.wantWaiting(series{"vram": 1})
	}
}

func TestAPodStopsWaitingWhenItIsBoundOrGoes(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("first", "20Gi", "n1")
	for _, name := range list("bound", "deleted", "leaving", "missed") {
		c.wait(name, "8Gi")
	}
	c.wantWaiting(series{"vram": 4})
	c.api.update("leaving", func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: c.time.Now()} })
	c.delete("first", "deleted")
	c.schedule("bound")
	c.wantWaiting(series{"vram": 1})

	c.api.remove("missed")
	c.watched = len(c.api.changes)
	c.time.Step(time.Second)
	must(t, c.audit(t.Context()))
	c.wantWaiting(nil)
}

func TestSilenceIsReportedOnlyForManagedNodesThatExist(t *testing.T) {
	c := newCluster(t, "fine", "silent", "released", "gone")
	for _, name := range list("silent", "released", "gone") {
		c.silenceChanged(name, true)
	}
	c.republish("released", func(node *corev1.Node, _ *v1alpha1.GPUNode) { delete(node.Labels, v1alpha1.LabelManaged) })
	c.nodeChanged(c.hardware["gone"].node, nil)
	c.wantSums(series{"fine": 0, "silent": 1}, "quotient_agent_silent", "node")
}

func TestAFormerLeaderReportsOnlyItsOwnCalls(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("first", "20Gi", "n1")
	c.wait("a", "8Gi")
	c.wait("b", "8Gi")
	c.wantSums(series{"scheduler": 1}, "quotient_leader", "component")
	c.depose()
	c.wantSums(series{"scheduler": 0}, "quotient_leader", "component")
	c.wantWaiting(nil)
	c.wantSums(nil, "quotient_agent_silent")
	c.wantSums(series{"filter": 2, "bind": 1, "prioritize": 0, "preempt": 0}, "quotient_scheduler_duration_seconds_count", "verb")
}
