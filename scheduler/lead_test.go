package scheduler

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	clienttesting "k8s.io/client-go/testing"
	toolscache "k8s.io/client-go/tools/cache"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/test/objects"
)

// pass lets time go by in a synctest bubble, and on the extender's clock.
func (c *cluster) pass(d time.Duration) {
	c.time.Step(d)
	<-time.After(d)
	synctest.Wait()
}

// startLeading runs lead in a synctest bubble, on a watch that lists the stored pods once it may and then stays silent.
func (c *cluster) startLeading(mayList <-chan struct{}) {
	api := fake.NewSimpleClientset()
	api.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		pods := &corev1.PodList{}
		for _, pod := range c.api.unfinished() {
			pods.Items = append(pods.Items, *pod)
		}
		<-mayList
		return true, pods, nil
	})
	c.leadOn(api, fake.NewSimpleClientset())
}

// splitAPI serves Leases apart from the rest, since a call that waits in a fake client holds up all its others.
type splitAPI struct {
	*fake.Clientset
	leases *fake.Clientset
}

func (s splitAPI) CoordinationV1() coordinationclient.CoordinationV1Interface {
	return s.leases.CoordinationV1()
}

func (c *cluster) leadOn(pods, leases *fake.Clientset) {
	c.start()
	ctx, cancel := context.WithCancel(c.t.Context())
	done := make(chan error)
	go func() { done <- c.lead(ctx, splitAPI{pods, leases}, nil) }()
	c.t.Cleanup(func() { cancel(); must(c.t, <-done) })
	synctest.Wait()
}

func TestSuccessorServesNothingUntilItsCacheIsCurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "n1")
		c.run("a", "16Gi", "n1")
		c.create("b", "16Gi")
		mayList := make(chan struct{})
		c.startLeading(mayList)
		c.pass(time.Minute)

		statuses := func() []int {
			return []int{
				serve(c.probes(), http.MethodGet, "/healthz", nil).Code,
				serve(c.probes(), http.MethodGet, "/readyz", nil).Code,
				serve(c.handler, http.MethodPost, "/filter", encode(t, extenderv1.ExtenderArgs{Pod: c.api.pod("b"), NodeNames: &c.nodes})).Code,
				serve(c.handler, http.MethodPost, "/bind", encode(t, bindingArgs(c.api.pod("b"), "n1"))).Code,
			}
		}
		before, fenced := statuses(), c.api.take("touch")
		close(mayList)
		c.pass(time.Second)
		equal(t, "the statuses while the watch lags", []int{200, 503, 503, 503}, before)
		equal(t, "the pods fenced before the list", list("b"), fenced)
		equal(t, "the statuses afterwards", []int{200, 200, 200, 200}, statuses())
		contains(t, c.reason("b", "n1"), "16Gi", "8Gi free")
		equal(t, "the node of b", "", c.api.pod("b").Spec.NodeName)
	})
}

func TestPodDeletedWithoutAnyEventIsFreedByTheAudit(t *testing.T) {
	for name, tc := range map[string]struct {
		listed bool
		within time.Duration
	}{"seen by the watch": {true, 6 * time.Minute}, "never seen": {false, time.Minute}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t, "n1", "n2")
				c.run("stays", "24Gi", "n2")
				if tc.listed {
					c.run("a", "24Gi", "n1")
				}
				mayList := make(chan struct{})
				close(mayList)
				c.startLeading(mayList)
				c.pass(time.Second)
				if !tc.listed {
					c.create("a", "24Gi")
					c.schedule("a")
				}
				c.api.remove("a")
				c.wait("b", "24Gi")

				c.pass(tc.within)
				equal(t, "the cards", list("0Gi", "24Gi"), list(c.used("n1"), c.used("n2")))
				equal(t, "the woken pods", list("b"), c.api.take("touch"))
				equal(t, "the node of b", "n1", c.schedule("b"))
			})
		})
	}
}

func TestAuditKeepsAPodThatIsNewerThanItsList(t *testing.T) {
	c := newCluster(t, "n1")
	began := c.time.Now()
	c.time.Step(time.Second)
	c.run("a", "24Gi", "n1")
	c.cache.Audit(nil, began)
	equal(t, "the card", "24Gi", c.used("n1"))
}

func TestCardIsFreedHoweverTheWatchShowsThatItsPodHasGone(t *testing.T) {
	for name, report := range map[string]func(*cluster, toolscache.ResourceEventHandler, *cache.Pod){
		"a tombstone": func(c *cluster, watch toolscache.ResourceEventHandler, old *cache.Pod) {
			c.api.remove("a")
			watch.OnDelete(toolscache.DeletedFinalStateUnknown{Key: namespace + "/a", Obj: old})
		},
		"a pod replaced under its name": func(c *cluster, watch toolscache.ResourceEventHandler, old *cache.Pod) {
			c.create("a", "1Gi")
			watch.OnUpdate(old, cache.ReadPod(c.api.pod("a")))
		},
		"a pod that has succeeded": func(c *cluster, watch toolscache.ResourceEventHandler, old *cache.Pod) {
			c.api.update("a", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
			watch.OnUpdate(old, cache.ReadPod(c.api.pod("a")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.run("a", "24Gi", "n1")
			report(c, onChange(c.podChanged), cache.ReadPod(c.api.pod("a")))
			equal(t, "the card", "0Gi", c.used("n1"))
			c.create("b", "24Gi")
			equal(t, "the node of b", "n1", c.schedule("b"))
		})
	}
}

func TestDeposedLeaderSendsNoBinding(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.api.once("get a", func(deliver func() error) error { c.depose(); return deliver() })
	contains(t, c.bindTo("a", "n1"), "does not lead")
	equal(t, "the calls", list("get a"), c.api.calls)
	equal(t, "the status of /nodes", http.StatusServiceUnavailable, serve(c.handler, http.MethodGet, "/nodes", nil).Code)
}

func TestDeposedLeaderDoesNotRetryPastTheFence(t *testing.T) {
	c := newCluster(t, "n1")
	c.create("a", "16Gi")
	c.create("b", "16Gi")
	c.api.once("bind a", func(deliver func() error) error {
		c.takeOver(true)
		equal(t, "the node of b", "n1", c.schedule("b"))
		return deliver()
	})
	equal(t, "the node of a", "", c.schedule("a"))
}

func TestFenceTouchesEveryPodThatCouldBeBound(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("bound", "1Gi", "n1")
	c.create("share", "1Gi")
	c.create("plain", "")
	c.create("gated", "1Gi", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "gate"}} })
	c.create("foreign", "")
	c.api.update("foreign", objects.Scheduler("default-scheduler"))
	must(t, c.fence(t.Context()))
	equal(t, "the touched pods", list("plain", "share"), c.api.take("touch"))
}

func TestFenceFailsWhileATouchMayYetPass(t *testing.T) {
	for err, fails := range map[error]bool{
		errNoAnswer: true, errInternal: true, errThrottled: true, apierrors.NewUnauthorized("the token has expired"): true,
		errForbidden: false, apierrors.NewNotFound(podsResource, "a"): false,
	} {
		c := newCluster(t, "n1")
		c.create("a", "1Gi")
		c.api.on("touch a", failWith(err))
		equal(t, "the fence fails on "+err.Error(), fails, c.fence(t.Context()) != nil)
	}
}
