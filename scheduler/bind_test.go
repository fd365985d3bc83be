package scheduler

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func TestBindWritesNodeAndAllocationAtOnce(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "8Gi", objects.Annotated(v1alpha1.AnnotationTFlopsRequest, "40"))
	equal(t, "the node", "n1", c.schedule("a"))

	uuid := c.hardware["n1"].gpus.Status.GPUs[0].UUID
	equal(t, "the allocation", `{"version":1,"claims":[{"containers":["main"],"gpus":[{"uuid":"`+uuid+`","tflops":"40","vram":"8Gi"}]}]}`,
		c.api.pod("a").Annotations[v1alpha1.AnnotationAllocation])
	equal(t, "the calls", list("bind a"), c.api.calls)
	c.wantEvents("BindingSucceed", list("a"), "n1", "8Gi", uuid)
}

func TestConcurrentBindsAfterExpiredHoldsDoNotOvercommit(t *testing.T) {
	for range 100 {
		c := newCluster(t, "n1")
		pods := list("a", "b", "c")
		for _, name := range pods {
			c.create(name, "10Gi")
			equal(t, "the nodes for "+name, list("n1"), c.fits(name))
			c.woken(time.Hour)
		}
		var binds sync.WaitGroup
		failures := make([]string, len(pods))
		for i, name := range pods {
			binds.Go(func() { failures[i] = c.bindTo(name, "n1") })
		}
		binds.Wait()

		for i, name := range pods {
			equal(t, name+" is pending", failures[i] != "", c.api.pod(name).Spec.NodeName == "")
		}
		slices.Sort(failures)
		equal(t, "the first two errors", list("", ""), failures[:2])
		contains(t, failures[2], "10Gi", "4Gi free")
		equal(t, "the card", "20Gi", c.used("n1"))
	}
}

func TestOneFailedBindHoldsUpNoOther(t *testing.T) {
	for name, err := range map[string]error{"refused": errForbidden, "throttled": errThrottled, "server error": errInternal, "no answer": errNoAnswer} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			began := c.time.Now()
			c.api.once("bind p2", failWith(err))
			var nodes []string
			for i := range 5 {
				name := fmt.Sprint("p", i+1)
				c.create(name, "2Gi")
				nodes = append(nodes, c.schedule(name))
			}
			equal(t, "the nodes", list("n1", "", "n1", "n1", "n1"), nodes)
			equal(t, "the card", "8Gi", c.used("n1"))
			c.wantEvents("BindingFailed", list("p2"), err.Error())

			equal(t, "the node on retry", "n1", c.schedule("p2"))
			equal(t, "the card", "10Gi", c.used("n1"))
			equal(t, "the time", began, c.time.Now())
		})
	}
}

func TestBindingThatLandedWithoutAnAnswerSucceeds(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.api.once("bind a", loseAnswer)
	equal(t, "the error", "", c.bindTo("a", "n1"))
	equal(t, "the Bindings", list("a"), c.api.take("bind"))
	equal(t, "the card", "16Gi", c.used("n1"))
}

// delay keeps the next such call on its way, and returns what delivers it.
func (s *apiServer) delay(call string) func() error {
	var late func() error
	s.once(call, func(deliver func() error) error { late = deliver; return errNoAnswer })
	return func() error { return late() }
}

func TestBindingGivenUpOnCannotLandLate(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Pod){
		"as kube-scheduler sends it": func(*corev1.Pod) {},
		"filtered without a version": func(pod *corev1.Pod) { pod.ResourceVersion = "" },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.create("a", "16Gi")
			c.create("b", "16Gi")
			sent := c.api.pod("a").DeepCopy()
			edit(sent)
			c.offer(sent)
			land := c.api.delay("bind a")
			contains(t, c.bindTo("a", "n1"), errNoAnswer.Error())

			equal(t, "the node of b", "n1", c.schedule("b"))
			equal(t, "the late Binding is refused", true, apierrors.IsConflict(land()))
		})
	}
}

func TestBindingThatLandsJustBeforeTheTouchSucceeds(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	land := c.api.delay("bind a")
	c.api.once("touch a", func(deliver func() error) error { must(t, land()); return deliver() })
	equal(t, "the error", "", c.bindTo("a", "n1"))
	equal(t, "the card", "16Gi", c.used("n1"))
}

func TestConflictIsRetriedWithTheNewVersion(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.fits("a")
	c.api.update("a", objects.Labelled("edited", "yes"))
	equal(t, "the error", "", c.bindTo("a", "n1"))
	equal(t, "the Bindings", list("a", "a"), c.api.take("bind"))
}

func TestBindGivesUpOnAPodThatKeepsChanging(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.api.on("bind a", func(deliver func() error) error { c.api.update("a", func(*corev1.Pod) {}); return deliver() })
	contains(t, c.bindTo("a", "n1"), "precondition")
	equal(t, "the card", "0Gi", c.used("n1"))
}

func TestBindDoesNotReachAPodOfTheSameName(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.api.once("bind a", func(deliver func() error) error { c.api.remove("a"); c.create("a", "1Gi"); return deliver() })
	equal(t, "the node", "", c.schedule("a"))
	equal(t, "the card", "0Gi", c.used("n1"))
}

func TestHoldLastsWhileTheAPIServerIsAway(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.create("b", "16Gi")
	c.fits("a")
	c.api.once("bind a", loseAnswer)
	outage := 10
	c.api.on("get a", func(deliver func() error) error {
		if outage--; outage < 0 {
			return deliver()
		}
		c.woken(time.Hour)
		equal(t, "the nodes for b", nil, c.fits("b"))
		contains(t, c.offer(c.api.pod("a")).Error, "not known yet")
		return errNoAnswer
	})
	equal(t, "the error", "", c.bindTo("a", "n1"))
	equal(t, "the reads left", -1, outage)
}

func TestHoldOutlastsAReplicaThatStopsInDoubt(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.fits("a")
	c.api.network = func(string, func() error) error { c.stop(); return errNoAnswer }
	contains(t, c.bindTo("a", "n1"), "not known yet")
	equal(t, "the card", "16Gi", c.used("n1"))
}

func TestPodThatCannotBeTouchedIsFreedOnceNoWriteCanLand(t *testing.T) {
	for name, answer := range map[string]error{"forbidden": errForbidden, "undone by a webhook": nil} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.create("a", "16Gi")
			c.api.once("bind a", failWith(errInternal))
			touches := 0
			c.api.on("touch a", func(func() error) error {
				if touches++; touches > 1000 {
					t.Fatal("the bind never ends")
				}
				return answer
			})
			began := c.time.Now()
			contains(t, c.bindTo("a", "n1"), errInternal.Error())
			equal(t, "90 s have passed", true, c.time.Since(began) >= 90*time.Second)
			equal(t, "the card", "0Gi", c.used("n1"))
		})
	}
}

func TestBindRefusesPodsThatAreNotItsToBind(t *testing.T) {
	for want, edit := range map[string]func(*corev1.Pod){
		"bound already":     objects.OnNode("n2"),
		"default-scheduler": objects.Scheduler("default-scheduler"),
		"cannot be read":    objects.Annotated(v1alpha1.AnnotationClaims, "{"),
	} {
		c := newCluster(t, "n1")
		c.create("a", "16Gi")
		c.api.update("a", edit)
		contains(t, c.bindTo("a", "n1"), want)
		equal(t, "the Bindings", nil, c.api.take("bind"))
	}
}
