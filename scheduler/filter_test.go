package scheduler

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

var bigCard = objects.Model("Big=200/48Gi")

func TestABurstThinsOnlyTheEventsOfSuccess(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "12Gi")
	c.create("large", "100Gi")
	for range successesAMinute + 50 {
		c.fits("a")
		c.fits("large")
	}
	equal(t, "whether another namespace has its events", true, c.successes.allow("other", c.time.Now()))
	c.time.Step(time.Minute)
	c.fits("a")
	succeeded, _ := c.events.about("FilteringSucceed")
	failed, _ := c.events.about("FilteringFailed")
	equal(t, "the events of success and failure", []int{successesAMinute + 1, successesAMinute + 50}, []int{len(succeeded), len(failed)})
}

func TestFilterGivesOneNodeAndHoldsItsRoom(t *testing.T) {
	c := newCluster(t, "n1", "n2", "n3")
	c.run("old", "12Gi", "n2")
	c.create("a", "12Gi")
	for range 2 {
		equal(t, "the nodes for a", list("n2"), c.fits("a"))
		equal(t, "the card", "24Gi", c.used("n2"))
	}
	c.wantEvents("FilteringSucceed", list("a", "a"), "n2")
	c.create("b", "12Gi")
	equal(t, "the nodes for b beside the hold", nil, c.fits("b", "n2"))

	equal(t, "the nodes for a on its next try", list("n1"), c.fits("a", "n1"))
	equal(t, "the nodes for b once the hold has moved", list("n2"), c.fits("b", "n2"))
}

func TestPodWithSoftPreferencesGetsEveryNodeThatFitsRanked(t *testing.T) {
	terms := []corev1.WeightedPodAffinityTerm{{Weight: 1}}
	for name, spec := range map[string]corev1.PodSpec{
		"node affinity": {Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1}},
		}}},
		"pod affinity":  {Affinity: &corev1.Affinity{PodAffinity: &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}}},
		"anti-affinity": {Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}}},
		"spread":        {TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.ScheduleAnyway}}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "empty", "half", "full")
			c.run("x", "12Gi", "half")
			c.run("y", "24Gi", "full")
			c.create("a", "12Gi", func(pod *corev1.Pod) {
				pod.Spec.Affinity, pod.Spec.TopologySpreadConstraints = spec.Affinity, spec.TopologySpreadConstraints
			})
			nodes := c.fits("a")
			equal(t, "the nodes", list("empty", "half"), nodes)

			scores := map[string]int64{}
			for _, s := range ask[extenderv1.HostPriorityList](c, http.MethodPost, "/prioritize", extenderv1.ExtenderArgs{Pod: c.api.pod("a"), NodeNames: &nodes}) {
				scores[s.Host] = s.Score
			}
			if scores["half"] != extenderv1.MaxExtenderPriority || scores["empty"] >= scores["half"] {
				t.Errorf("the scores are %v, and only half should have the highest", scores)
			}
			equal(t, "the error of binding to the other node", "", c.bindTo("a", "empty"))
			equal(t, "the cards", list("12Gi", "12Gi"), list(c.used("empty"), c.used("half")))
		})
	}
}

func TestRefusalGivesNumbersAndCountsNodes(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.publish(objects.Node("cpu"), nil)
	c.run("x", "19Gi", "n1")
	c.run("y", "22Gi", "n2")
	c.create("a", "10Gi")

	result := c.offer(c.api.pod("a"), "n1", "n2", "cpu", "new")
	equal(t, "the nodes left to kube-scheduler's preemption", nil, result.FailedNodes)
	equal(t, "the number of unresolvable nodes", 4, len(result.FailedAndUnresolvableNodes))
	contains(t, result.FailedAndUnresolvableNodes["cpu"], v1alpha1.LabelManaged)
	contains(t, result.FailedAndUnresolvableNodes["new"], "not known")
	c.wantEvents("FilteringFailed", list("a"), "2 nodes: needs 10Gi VRAM on one GPU, at most 5Gi free", "1 node: ")
}

func TestPodLandsOnlyOnItsExactModel(t *testing.T) {
	c := newCluster(t)
	for node, model := range map[string]string{"a10": "A10", "a100": "A100", "l4": "L4", "l40s": "L40S"} {
		c.publish(objects.ManagedNode(node, 1, objects.Model(model)))
	}
	for node, model := range map[string]string{"a10": "A10", "l4": "L4"} {
		c.create(node, "100%", objects.Annotated(v1alpha1.AnnotationGPUModel, model))
		equal(t, "the node for "+model, node, c.schedule(node))
		c.wait("second-"+node, "100%", objects.Annotated(v1alpha1.AnnotationGPUModel, model))
		contains(t, c.reason("second-"+node, "a100"), "model "+model)
	}
}

func TestOnlyAnEnforcingQuotaKeepsAPodToTheCardsItPaidFor(t *testing.T) {
	for spec, want := range map[string][]string{"": {"big"}, "enforcement: Warn": {"big"}, "enforcement: Enforce": nil, "total: {}": nil} {
		c := newCluster(t)
		c.publish(objects.ManagedNode("big", 1, bigCard))
		if spec != "" {
			c.addQuota(spec)
		}
		c.create("a", "50%")
		equal(t, "the nodes under the quota "+spec, want, c.fits("a"))
		if want == nil {
			contains(t, c.reason("a", "big"), "24Gi", "charged 12Gi")
			contains(t, c.bindTo("a", "big"), "charged 12Gi")
		}
	}
}

// listHook calls after at the end of each list.
type listHook struct {
	client.Reader
	after func()
}

func (h listHook) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	defer h.after()
	return h.Reader.List(ctx, into, options...)
}

func TestQuotaRemovedDuringFilterStillWakesThePod(t *testing.T) {
	c := newCluster(t)
	c.publish(objects.ManagedNode("big", 1, bigCard))
	quota := c.addQuota("total: {}")
	c.cached = listHook{c.others, func() {
		if c.others.Delete(t.Context(), quota) == nil {
			c.quotaChanged(quota, nil)
		}
	}}
	c.wait("a", "50%")
	equal(t, "the woken pods", list("a"), c.woken(time.Second))
}

func TestPlainPodStrandsNoGPUAndGetsNoAllocation(t *testing.T) {
	c := newCluster(t, "n1")
	c.publish(objects.Node("cpu"), nil)
	for range 20 { // The policy keeps room for the pods that it has seen.
		c.run("gpu", "24Gi", "n1", cpus("48"))
		c.delete("gpu")
	}
	c.create("a", "", cpus("90"))
	equal(t, "the node", "cpu", c.schedule("a"))
	equal(t, "the annotations", nil, c.api.pod("a").Annotations)
}

func TestPlainPodIsNotRefusedWhereKubeSchedulerFindsRoom(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "", "n1", cpus("90"))
	c.create("a", "", cpus("90"))
	equal(t, "the nodes", list("n1", "new"), c.fits("a", "n1", "new"))
	equal(t, "the error", "", c.bindTo("a", "new"))
}

func TestPodThatAdmissionNeverSawGetsNoGPU(t *testing.T) {
	for name, option := range map[string]objects.PodOption{
		"a share": objects.VRAM("4Gi"), "a whole GPU": objects.Limits("nvidia.com/gpu", "1"), "an unreadable amount": objects.VRAM("lots"),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.api.create(unadmitted("a", option))
			contains(t, c.reason("a", "n1"), "did not admit", "create it again")
			contains(t, c.bindTo("a", "n1"), "did not admit")
		})
	}
}

func TestPodWaitsForANodeToReturn(t *testing.T) {
	ready := func(status metav1.ConditionStatus) func(*corev1.Node, *v1alpha1.GPUNode) {
		return func(_ *corev1.Node, gpus *v1alpha1.GPUNode) { gpus.Status.Conditions[0].Status = status }
	}
	for _, status := range []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown} {
		c := newCluster(t, "n1")
		c.republish("n1", ready(status))
		c.create("a", "6Gi")
		contains(t, c.reason("a", "n1"), "not Ready")
		c.republish("n1", ready(metav1.ConditionTrue))
		equal(t, "the woken pods", list("a"), c.woken(0))
		equal(t, "the node", "n1", c.schedule("a"))
	}
}

func TestPodsKeepTheirRoomWhileTheirNodeIsAway(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "16Gi", "n1")
	h := c.hardware["n1"]
	c.nodeChanged(h.node, nil)
	c.gpuNodeChanged(h.gpus, nil)
	c.wait("a", "16Gi", priority(1))
	c.publish(h.node, h.gpus)
	equal(t, "the card", "16Gi", c.used("n1"))
}

func TestBrokenGPUNodeTakesOnlyItsNodeOut(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	good := c.hardware["n1"]
	c.republish("n1", func(_ *corev1.Node, gpus *v1alpha1.GPUNode) {
		gpus.Status.GPUs = append(gpus.Status.GPUs, gpus.Status.GPUs[0])
	})
	c.republish("n1", func(*corev1.Node, *v1alpha1.GPUNode) {})
	c.wantEvents("BrokenGPUNode", list("n1"), "twice")

	c.create("a", "24Gi")
	equal(t, "the node of a", "n2", c.schedule("a"))
	c.create("plain", "")
	equal(t, "the nodes for a plain pod", list("n1"), c.fits("plain", "n1"))
	c.create("b", "24Gi")
	contains(t, c.reason("b", "n1"), "broken")
	c.publish(good.node, good.gpus)
	equal(t, "the woken pods", list("b"), c.woken(0))
}

func TestBrokenAllocationTakesOnlyItsNodeOut(t *testing.T) {
	for _, key := range list(v1alpha1.AnnotationAllocation, v1alpha1.AnnotationClaims) {
		c := newCluster(t, "n1", "n2")
		c.run("x", "1Gi", "n1")
		c.api.update("x", objects.Annotated(key, `{"version":1}`))
		c.api.update("x", objects.Labelled("edited", "yes"))
		c.sync()
		c.wantEvents("BrokenAllocation", list("x", "n1"), "ml/x", key)

		c.create("a", "24Gi")
		equal(t, "the node of a", "n2", c.schedule("a"))
		c.create("b", "1Gi")
		contains(t, c.reason("b", "n1"), "unreadable")
		c.delete("x")
		equal(t, "the woken pods", list("b"), c.woken(0))
	}
}

func TestEveryRefusalEndsInItsTag(t *testing.T) {
	c := newCluster(t, "full", "silent")
	c.publish(objects.Node("cpu"), nil)
	c.silenceChanged("silent", true)
	c.run("x", "22Gi", "full")
	c.create("a", "10Gi")
	c.api.create(unadmitted("unadmitted", objects.VRAM("1Gi")))

	got := map[string]reason.Code{}
	for _, pod := range list("a", "unadmitted") { // The second is parked.
		for node, text := range c.offer(c.api.pod(pod), "full", "silent", "cpu", "new").FailedAndUnresolvableNodes {
			if code, rest := reason.Read(text); code.Tag(rest) == text {
				got[pod+" on "+node] = code
			}
		}
	}
	equal(t, "the tags", map[string]reason.Code{
		"a on full": reason.NoRoom, "a on silent": reason.AgentSilent, "a on cpu": reason.NodeUnmanaged, "a on new": reason.GPUNodeNotReady,
		"unadmitted on full": reason.NotAdmitted, "unadmitted on silent": reason.NotAdmitted,
		"unadmitted on cpu": reason.NotAdmitted, "unadmitted on new": reason.NotAdmitted,
	}, got)
}

func TestALongEventKeepsItsOutlook(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "10Gi")
	refusal := placement.Refusal{Nodes: list("n1"), Code: reason.Model, Text: strings.Repeat("é", 400)}
	outlook := reason.Preempting.Tag("Room is held.")
	c.refuse(t.Context(), c.api.pod("a"), []placement.Refusal{refusal, refusal}, outlook)
	c.wantEvents(reason.EventFilteringFailed, list("a"), "... [reason Model]. "+outlook)
}
