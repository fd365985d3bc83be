package scheduler

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

func (c *cluster) wantEvicted(names ...string) {
	c.t.Helper()
	equal(c.t, "the evicted pods", names, c.api.take("evict"))
}

// terminate has a pod's owner delete it.
func (c *cluster) terminate(name string) {
	c.api.update(name, func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: c.time.Now().Add(gracePeriod)} })
	c.sync()
}

func neverPreempts(pod *corev1.Pod) { pod.Spec.PreemptionPolicy = new(corev1.PreemptNever) }

func TestVictimsAreTheFewestAndLowest(t *testing.T) {
	type running struct {
		name, vram, node string
		priority         int32
	}
	// Each pod has the label app=FIRST LETTER, and the one that asks has priority 10.
	for name, tc := range map[string]struct {
		running []running
		budgets map[string]int32
		asks    string
		want    []string
	}{
		"the lowest across nodes": {[]running{{"a", "24Gi", "n1", 5}, {"b", "24Gi", "n2", 1}}, nil, "24Gi", list("b")},
		"the fewest across nodes": {[]running{{"a", "12Gi", "n1", 1}, {"b", "12Gi", "n1", 1}, {"c", "24Gi", "n2", 1}}, nil, "24Gi", list("c")},
		"two low ones before a high one": {
			[]running{{"a", "24Gi", "n1", 5}, {"b", "12Gi", "n2", 1}, {"c", "12Gi", "n2", 1}}, nil, "24Gi", list("b", "c")},
		"only as many as it takes": {
			[]running{{"a", "6Gi", "n1", 1}, {"b", "12Gi", "n1", 1}, {"c", "6Gi", "n1", 1}, {"d", "24Gi", "n2", 10}}, nil, "12Gi", list("b")},
		"nobody of the same priority": {[]running{{"a", "24Gi", "n1", 10}, {"b", "24Gi", "n2", 11}}, nil, "1Gi", nil},
		"nobody unless the pod then fits": {
			[]running{{"a", "12Gi", "n1", 1}, {"b", "12Gi", "n1", 10}, {"c", "24Gi", "n2", 10}}, nil, "18Gi", nil},
		"nobody for a pod that no card holds": {[]running{{"a", "24Gi", "n1", 1}}, nil, "25Gi", nil},
		"a higher one where a budget is used up": {
			[]running{{"a", "24Gi", "n1", 1}, {"b", "24Gi", "n2", 5}}, map[string]int32{"a": 0}, "24Gi", list("b")},
		"nobody where all budgets are used up": {
			[]running{{"a", "24Gi", "n1", 1}, {"b", "24Gi", "n2", 5}}, map[string]int32{"a": 0, "b": 0}, "24Gi", nil},
		"not two under a budget for one": {
			[]running{{"a1", "12Gi", "n1", 1}, {"a2", "12Gi", "n1", 1}, {"b", "24Gi", "n2", 5}}, map[string]int32{"a": 1}, "24Gi", list("b")},
		"two under a budget for two": {
			[]running{{"a1", "12Gi", "n1", 1}, {"a2", "12Gi", "n1", 1}, {"b", "24Gi", "n2", 5}}, map[string]int32{"a": 2}, "24Gi", list("a1", "a2")},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1", "n2")
			for _, p := range tc.running {
				c.run(p.name, p.vram, p.node, priority(p.priority), objects.Labelled("app", p.name[:1]))
			}
			for app, allowed := range tc.budgets {
				c.addBudget(app, app, allowed)
			}
			c.wait("high", tc.asks, priority(10))
			c.wantEvicted(tc.want...)
			c.wantEvents("Preempted", tc.want)
			c.delete(tc.want...)
			equal(t, "the pod is bound", tc.want != nil, c.schedule("high") != "")
		})
	}
}

func TestBudgetsCountAsTheEvictionAPICountsThem(t *testing.T) {
	for name, tc := range map[string]struct {
		setUp func(*cluster)
		want  []string
	}{
		"two budgets forbid it": {func(c *cluster) { c.addBudget("one", "a", 1); c.addBudget("two", "a", 1) }, nil},
		"so does one whose status is behind": {func(c *cluster) {
			budget := c.addBudget("one", "a", 1)
			budget.Generation = 2
			must(t, c.others.Update(t.Context(), budget))
		}, nil},
		"none covers a pending pod": {func(c *cluster) {
			c.addBudget("one", "a", 0)
			c.api.update("a", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodPending })
			c.sync()
		}, list("a")},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.run("a", "24Gi", "n1", objects.Labelled("app", "a"))
			tc.setUp(c)
			c.wait("high", "24Gi", priority(10))
			c.wantEvicted(tc.want...)
		})
	}
}

func TestNoVictimGoesUnderABudgetThatTheWatchShowsTooLarge(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("a1", "12Gi", "n1", objects.Labelled("app", "a"))
	c.run("a2", "12Gi", "n1", objects.Labelled("app", "a"))
	c.addBudget("a", "a", 2)
	now := newCluster(t)
	now.addBudget("a", "a", 1)
	c.live = now.others
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted()
}

// contested has a pod of priority 1 on n1 and one of priority 2 on n2, each filling its card.
func contested(t *testing.T) *cluster {
	c := newCluster(t, "n1", "n2")
	c.run("low", "24Gi", "n1", priority(1))
	c.run("other", "24Gi", "n2", priority(2))
	return c
}

func TestPreemptionPolicyNeverEvictsNobody(t *testing.T) {
	c := contested(t)
	c.wait("high", "24Gi", priority(10), neverPreempts)
	c.wantEvicted()
}

func TestNobodyIsEvictedForAPodThatHasGone(t *testing.T) {
	for _, end := range []func(*cluster){func(c *cluster) { c.delete("high") }, func(c *cluster) { c.terminate("high") }} {
		c := contested(t)
		c.create("high", "24Gi", priority(10))
		stale := c.api.pod("high")
		end(c)
		c.offer(stale)
		c.wantEvicted()
	}
}

func TestNobodyIsEvictedWhileRoomIsComingFreeElsewhere(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.run("low", "24Gi", "n1")
	c.run("peer", "24Gi", "n2", priority(10))
	c.terminate("peer")
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted()
	c.delete("peer")
	equal(t, "the woken pods", list("high"), c.woken(0))
	equal(t, "the node", "n2", c.schedule("high"))
}

func TestNoSecondEvictionWhileVictimsLeave(t *testing.T) {
	c := contested(t)
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted("low")
	c.wantEvents("FilteringFailed", list("high"), "n1 is held", reason.Preempting.Tag(""))
	c.wantEvents("Preempted", list("low"), "for pod high of priority 10")
	for _, meanwhile := range []func(){
		func() {}, c.sync, func() { c.fits("high", "n2") }, func() { c.woken(gracePeriod) }, func() { c.takeOver(true) },
	} {
		meanwhile()
		equal(t, "the nodes", nil, c.fits("high"))
		c.wantEvicted()
	}
}

func TestTwoPreemptorsDoNotCountOnTheSameRoom(t *testing.T) {
	c := contested(t)
	c.wait("first", "24Gi", priority(10))
	c.wait("second", "24Gi", priority(10))
	c.wantEvicted("low", "other")
}

func TestFreedRoomIsHeldAgainstEqualAndLowerPriority(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("low", "24Gi", "n1")
	c.wait("high", "24Gi", priority(10))
	c.delete("low")
	c.wait("lower", "1Gi", priority(9))
	c.wait("equal", "1Gi", priority(10))
	equal(t, "the woken pods", list("high"), c.woken(0))

	c.api.once("bind high", failWith(errThrottled))
	equal(t, "the node after a failed Binding", "", c.schedule("high"))
	equal(t, "the nodes for the lower pod", nil, c.fits("lower"))
	equal(t, "the node", "n1", c.schedule("high"))
}

func TestFreedRoomIsNotHeldForEver(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("low", "24Gi", "n1")
	c.wait("high", "24Gi", priority(10))
	c.delete("low")
	c.wait("lower", "1Gi")
	equal(t, "the woken pods", list("high"), c.woken(0))

	// kube-scheduler does not come back with it, and pods that it never waited for come and go.
	c.run("plain", "", "n1", priority(20))
	c.time.Step(time.Minute)
	c.terminate("plain")
	equal(t, "the woken pods", list("lower"), c.woken(0))
}

func TestPodThatLosesItsFreedRoomEvictsElsewhere(t *testing.T) {
	c := contested(t)
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted("low")
	c.delete("low")
	c.create("highest", "24Gi", priority(20))
	equal(t, "the node of the higher pod", "n1", c.schedule("highest"))

	equal(t, "the woken pods", list("high"), c.woken(0))
	c.fits("high")
	c.wantEvicted("other")
}

func TestStuckVictimIsGivenUpOn(t *testing.T) {
	c := contested(t)
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted("low")
	c.sync()
	equal(t, "the pods woken in the grace period", nil, c.woken(gracePeriod))
	equal(t, "the pods woken long after it", list("high"), c.woken(time.Minute))
	c.fits("high")
	c.wantEvicted("other")
}

func TestRefusedEvictionMovesOnToOtherVictims(t *testing.T) {
	for _, call := range list("rehearse low", "evict low") {
		c := contested(t)
		c.api.on(call, failWith(errThrottled))
		c.wait("high", "24Gi", priority(10))
		c.wantEvicted("other")
	}
}

func TestNoVictimGoesIfAnotherOfThePlanCannot(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("a", "8Gi", "n1")
	c.run("b", "8Gi", "n1")
	c.api.on("rehearse b", failWith(errForbidden))
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted()
	c.wantEvents("FilteringFailed", list("high"), "could not be evicted", reason.PreemptionBlocked.Tag(""))
	c.create("small", "8Gi")
	equal(t, "the nodes for a small pod", list("n1"), c.fits("small"))
}

func TestEvictionThatFailsForAWhileIsTriedAgain(t *testing.T) {
	for call, err := range map[string]error{"get high": errNoAnswer, "rehearse low": errInternal, "evict low": errThrottled} {
		c := newCluster(t, "n1")
		c.run("low", "24Gi", "n1")
		c.api.once(call, failWith(err))
		c.wait("high", "24Gi", priority(10))
		equal(t, "the pods woken at once after "+call, nil, c.woken(0))
		equal(t, "the pods woken later after "+call, list("high"), c.woken(time.Minute))
		c.fits("high")
		c.wantEvicted("low")
	}
}

func TestEvictionInDoubtTakesNoSecondVictim(t *testing.T) {
	for name, network := range map[string]func(func() error) error{"landed": loseAnswer, "lost": failWith(errNoAnswer)} {
		t.Run(name, func(t *testing.T) {
			c := contested(t)
			c.api.once("evict low", network)
			c.wait("high", "24Gi", priority(10))
			c.sync()
			if name == "lost" {
				equal(t, "the woken pods", list("high"), c.woken(time.Minute))
			}
			c.fits("high")
			c.wantEvicted("low")
		})
	}
}

func TestVictimThatHasGoneAlreadyIsNotMadeUpFor(t *testing.T) {
	for _, end := range []func(*cluster){func(c *cluster) { c.api.remove("low") }, func(c *cluster) { c.create("low", "1Gi") }} {
		c := contested(t)
		end(c)
		c.wait("high", "24Gi", priority(10))
		c.wantEvicted()
		c.wantEvents("Preempted", nil)
		equal(t, "the woken pods", list("high"), c.woken(0))
		equal(t, "the node", "n1", c.schedule("high"))
	}
}

func TestDeposedLeaderEvictsNobody(t *testing.T) {
	c := contested(t)
	c.api.once("rehearse low", func(deliver func() error) error { c.depose(); return deliver() })
	c.wait("high", "24Gi", priority(10))
	c.wantEvicted()
}
