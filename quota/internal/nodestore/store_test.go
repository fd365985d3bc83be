package nodestore

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/test/objects"
)

// cluster has nodes with a device plugin and two GPUs each. Every namespace but "plain" queues.
type cluster struct {
	*Store
	t     *testing.T
	clock *clocktesting.FakeClock
	nodes []string
	pods  map[string]map[string]*podstore.Pod
	// woken holds the namespaces for which a cycle was asked for at once, and wokenLater the others.
	woken, wokenLater sets.Set[string]
}

func newCluster(t *testing.T, nodes ...string) *cluster {
	c := &cluster{t: t, clock: clocktesting.NewFakeClock(time.Unix(1e9, 0)), nodes: nodes, pods: map[string]map[string]*podstore.Pod{}, woken: sets.New[string]()}
	c.wokenLater = sets.New[string]()
	c.Store = New(c, c.clock, func(namespace string, after time.Duration) {
		if after == 0 {
			c.woken.Insert(namespace)
		} else {
			c.wokenLater.Insert(namespace)
		}
	})
	return c
}

func (c *cluster) Namespaces() []string { return slices.Collect(maps.Keys(c.pods)) }
func (c *cluster) In(namespace string) []*podstore.Pod {
	return slices.Collect(maps.Values(c.pods[namespace]))
}
func (c *cluster) NodeNames() []string        { return c.nodes }
func (*cluster) InTeam(namespace string) bool { return namespace == "member" }
func (*cluster) Queues(namespace string) bool { return namespace != "plain" }

func (c *cluster) Node(name string) *occupancy.Node {
	if !slices.Contains(c.nodes, name) {
		return nil
	}
	return occupancy.NewNode(objects.DevicePluginNode(name, 2, objects.Card), nil, false)
}

func gated(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{workload.Gate} }

// put adds or replaces a count-only pod. Pods are as old as their names are early in the alphabet.
func (c *cluster) put(namespace, name, gpus string, options ...objects.PodOption) {
	pod := objects.Pod(name, append(options, objects.Limits(workload.ResourceGPU, gpus), objects.Admitted)...)
	pod.Namespace, pod.UID, pod.CreationTimestamp = namespace, types.UID(name), metav1.Unix(int64(name[0]), 0)
	set := workload.Parse(pod).RequestSet
	set.CountOnly = true
	if err := set.StoreOn(pod); err != nil {
		c.t.Fatal(err)
	}
	packed, _, _ := podstore.Live(c.t.Context(), func(_ context.Context, _, _ string, visit func(*corev1.Pod)) (string, error) {
		visit(pod)
		return "", nil
	}, namespace, podstore.Keys{})
	if c.pods[namespace] == nil {
		c.pods[namespace] = map[string]*podstore.Pod{}
	}
	c.pods[namespace][name] = packed[0]
	c.PodsChanged(namespace)
}

func (c *cluster) remove(namespace, name string) {
	delete(c.pods[namespace], name)
	c.PodsChanged(namespace)
}

// wantReleased makes a namespace's plan.
func (c *cluster) wantReleased(namespace string, want ...string) plan.Plan {
	c.t.Helper()
	var nodes []corev1.Node
	for _, name := range c.nodes {
		nodes = append(nodes, *objects.DevicePluginNode(name, 2, objects.Card))
	}
	s := &plan.Snapshot{Now: c.clock.Now(), Counted: true, MaxReleases: 128, Inventory: pricing.NewInventory(pricing.Config{Reference: objects.Card}, nodes, []v1alpha1.GPUNode{})}
	for _, p := range c.pods[namespace] {
		if p.Gated {
			s.Waiting = append(s.Waiting, plan.Waiting{Pod: p.Unpack(), Template: p.Template()})
		}
	}
	next := c.Plan(namespace, s, func(*plan.Waiting) bool { return true })
	var got []string
	for _, r := range next.Release {
		got = append(got, r.Pod.Name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		c.t.Fatalf("the pods that %s releases (-want +got):\n%s", namespace, diff)
	}
	return next
}

func (c *cluster) wantWoken(want ...string) {
	c.t.Helper()
	c.wokenLater.Clear()
	c.readChanges("")
	c.wakeOutdated()
	if !c.woken.Equal(sets.New(want...)) {
		c.t.Fatalf("%q were woken, and not %q", sets.List(c.woken), want)
	}
	c.woken.Clear()
}

func TestTwoQueuesNeverCountOnTheSameRoom(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("one", "a", "2", gated)
	c.put("two", "b", "2", gated)
	c.wantReleased("one", "a")
	c.wantReleased("two")
	c.put("one", "a", "2")
	c.wantReleased("two")
	c.put("one", "a", "2", objects.OnNode("n1"))
	c.wantReleased("two")
	c.put("one", "a", "2", objects.OnNode("n1"), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	c.wantWoken("two")
	c.wantReleased("two", "b")
}

func TestAFailedLiftGivesItsRoomBack(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("one", "a", "2", gated)
	c.put("two", "b", "2", gated)
	c.wantReleased("one", "a")
	c.wantReleased("two")
	c.NotReleased("one", "a")
	c.wantWoken("two")
	c.wantReleased("two", "b")
}

func TestAPendingPodThatDoesNotTakeItsRoomStopsCounting(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("plain", "a", "2")
	c.put("one", "b", "1", gated)
	if after := c.wantReleased("one").RequeueAfter; after != bindPatience {
		t.Fatalf("the next cycle is due in %s", after)
	}
	c.clock.Step(bindPatience)
	c.wantReleased("one", "b")
}

func TestATeamsPodThatLeftItsRoomUnusedAsksForItAgainABoundedNumberOfTimes(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("member", "a", "2")
	asked := 0
	for range 2 * maxRetries {
		for range 2 {
			c.wantReleased("one")
			c.clock.Step(bindPatience << maxRetries)
		}
		c.put("plain", "b", "2", objects.OnNode("n1"))
		if c.wantReleased("one"); c.withPending(c.clock.Now()).unplaced.Has("a") {
			asked++
		}
		c.remove("plain", "b")
	}
	if asked != maxRetries {
		t.Errorf("it asked %d times", asked)
	}
}

func TestOnlyAPodThatDoesNotQueueContestsANode(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("plain", "a", "2", objects.OnNode("n1"))
	c.put("two", "b", "1")
	c.put("one", "d", "1", gated)
	c.wantReleased("one")
	c.put("plain", "c", "1")
	c.wantReleased("one", "d")
}

func TestAnOlderPodOfAnotherNamespaceGetsFreedRoomFirst(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.put("plain", "x", "2", objects.OnNode("n1"))
	c.put("plain", "y", "2", objects.OnNode("n2"))
	c.put("one", "a", "2", gated)
	c.put("two", "b", "1", gated)
	c.wantReleased("one")
	c.remove("plain", "y")
	c.wantReleased("two")
	c.Forget("one")
	c.wantWoken("two")
	c.wantReleased("two", "b")
}

func TestFreedRoomIsKeptUntilItsPodIsBound(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("one", "z", "1", gated)
	c.put("two", "b", "1", gated)
	c.wantReleased("one", "z")
	c.KeepFreed("one", Freed{plan.FreedRoom{For: sets.New[types.UID]("z"), Nodes: []string{"n1"}}, "one", sets.New("one")})
	c.Forget("one")
	c.wantReleased("two")
	c.put("one", "z", "1", objects.OnNode("n1"))
	c.wantReleased("two", "b")
}

func TestANewNodeWakesTheQueuesAndKeepsTheOthersPods(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("plain", "x", "2", objects.OnNode("n1"))
	c.put("one", "a", "2", gated)
	c.put("one", "b", "2", gated)
	c.wantReleased("one")
	c.put("plain", "x", "2", objects.OnNode("n1"), objects.Labelled("a", "b"))
	c.wantWoken()
	c.nodes = append(c.nodes, "n2")
	c.NodeChanged("n2")
	c.wantWoken("one")
	c.wantReleased("one", "a")
}

func TestFreedRoomIsKeptWhileAVictimStopsButNotWithoutEnd(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("one", "v", "1", objects.OnNode("n1"), func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(c.clock.Now().Add(time.Hour))) })
	c.put("one", "z", "2", gated)
	c.put("two", "b", "1", gated)
	c.wantReleased("one")
	c.KeepFreed("one", Freed{plan.FreedRoom{For: sets.New[types.UID]("z"), Nodes: []string{"n1"}, Victims: sets.New[types.UID]("v")}, "one", sets.New("one")})
	c.wantReleased("two")
	c.clock.Step(keepFreedAtMost - time.Second)
	c.wantReleased("two")
	c.clock.Step(time.Second)
	c.wantReleased("two", "b")
}

func TestNoSchedulerIsExpectedToPreemptAStaticPod(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("plain", "x", "2", objects.OnNode("n1"), objects.Annotated(corev1.MirrorPodAnnotationKey, "hash"))
	c.put("one", "a", "2", gated, objects.Priority(9))
	c.wantReleased("one")
	c.remove("plain", "x")
	c.put("plain", "y", "2", objects.OnNode("n1"))
	c.wantReleased("one", "a")
}

func TestOnlyTheQueueThatGetsFreedRoomIsWokenAtOnce(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("plain", "x", "2", objects.OnNode("n1"))
	for namespace, name := range map[string]string{"one": "b", "two": "a", "three": "c"} {
		c.put(namespace, name, "2", gated)
	}
	for _, namespace := range []string{"three", "one", "two"} {
		c.wantReleased(namespace)
	}
	c.remove("plain", "x")
	c.wantWoken("two")
	if !c.wokenLater.Equal(sets.New("one", "three")) {
		t.Errorf("%q are woken later", sets.List(c.wokenLater))
	}
}

func TestAPodThatWasBoundSinceTheSnapshotIsNotPlanned(t *testing.T) {
	c := newCluster(t, "n1")
	c.put("one", "a", "1", gated)
	behind := &plan.Snapshot{Counted: true, MaxReleases: 128, Waiting: []plan.Waiting{{Pod: c.pods["one"]["a"].Unpack()}}}
	c.put("one", "a", "1", objects.OnNode("n1"))
	if next := c.Plan("one", behind, func(*plan.Waiting) bool { return true }); next.Head != nil || next.Release != nil {
		t.Errorf("the plan is %+v", next)
	}
}
