package scheduler

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"quotient.dev/quotient/test/objects"
)

// These tests are about kube-scheduler offering only some nodes, and proposing victims of its own on the others.

func nominatedTo(node string) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Status.NominatedNodeName = node }
}

// propose calls the preempt verb with one victim on each node, and returns the nodes that are left to kube-scheduler.
func (c *cluster) propose(name string, victims ...string) (nodes []string) {
	args := extenderv1.ExtenderPreemptionArgs{Pod: c.api.pod(name), NodeNameToMetaVictims: map[string]*extenderv1.MetaVictims{}}
	for _, victim := range victims {
		pod := c.api.pod(victim)
		args.NodeNameToMetaVictims[pod.Spec.NodeName] = &extenderv1.MetaVictims{Pods: []*extenderv1.MetaPod{{UID: string(pod.UID)}}}
	}
	for node := range ask[extenderv1.ExtenderPreemptionResult](c, http.MethodPost, "/preempt", args).NodeNameToMetaVictims {
		nodes = append(nodes, node)
	}
	return nodes
}

func TestNominatedNodeAloneEvictsNobody(t *testing.T) {
	c := contested(t)
	c.create("high", "24Gi", priority(10), nominatedTo("n2"))
	c.fits("high", "n2")
	c.wantEvicted()
	c.fits("high")
	c.wantEvicted("low")
}

func TestNominatedNodeThatIsTheWholeClusterEvictsOnTheSecondCall(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("low", "24Gi", "n1")
	c.create("high", "24Gi", priority(10), nominatedTo("n1"))
	c.fits("high")
	c.wantEvicted()
	c.fits("high")
	c.wantEvicted("low")
}

// crowded has 300 nodes, each filled by a pod of its name. Those have priority 5, but for the given ones.
func crowded(t *testing.T, priorities map[string]int32) *cluster {
	c := newCluster(t)
	for i := range 300 {
		name := fmt.Sprintf("n%03d", i)
		c.publish(objects.ManagedNode(name, 1, objects.Card))
		p, given := priorities[name]
		if !given {
			p = 5
		}
		c.run(name, "24Gi", name, priority(p))
	}
	return c
}

func TestSampleEvictsNobodyWhileAnotherNodeHasRoom(t *testing.T) {
	c := crowded(t, nil)
	c.delete("n299")
	c.create("high", "24Gi", priority(10), nominatedTo("n000"))
	for _, sample := range [][]string{c.nodes[:100], c.nodes[100:200]} {
		equal(t, "the nominated node", nil, c.fits("high", "n000"))
		equal(t, "the sample", nil, c.fits("high", sample...))
		c.propose("high", "n250")
		c.wantEvicted()
		equal(t, "the woken pods", list("high"), c.woken(0))
	}
	c.fits("high", "n000")
	equal(t, "the last sample", list("n299"), c.fits("high", c.nodes[200:]...))
	c.wantEvicted()
}

func TestSamplesTogetherGiveTheLowestVictim(t *testing.T) {
	c := crowded(t, map[string]int32{"n150": 1})
	c.create("high", "24Gi", priority(10))
	for _, sample := range [][]string{c.nodes[:100], c.nodes[100:200]} {
		c.fits("high", sample...)
		c.wantEvicted()
		equal(t, "the woken pods", list("high"), c.woken(0))
	}
	c.fits("high", c.nodes[200:]...)
	c.wantEvicted("n150")
}

func TestNodeThatIsNeverOfferedDelaysEvictionOnlyAFewRounds(t *testing.T) {
	c := crowded(t, map[string]int32{"n150": 1})
	c.delete("n299")
	c.create("high", "24Gi", priority(10))
	for rounds := 0; rounds == 0 || len(c.woken(0)) > 0; rounds++ {
		equal(t, "the rounds are few", true, rounds < 5)
		c.fits("high", c.nodes[:299]...)
	}
	c.wantEvicted("n150")
}

// shortOfCPUs has one node whose CPUs are taken by a plain pod.
func shortOfCPUs(t *testing.T) *cluster {
	c := newCluster(t, "n1")
	c.run("hog", "", "n1", cpus("90"), objects.Labelled("app", "hog"))
	return c
}

func TestPreemptVerbEvictsOnlyIfThePodThenHasItsGPU(t *testing.T) {
	for name, tc := range map[string]struct {
		setUp func(*cluster)
		want  []string
	}{
		"the card is free":            {func(*cluster) {}, list("hog")},
		"a lower pod has the card":    {func(c *cluster) { c.run("a", "24Gi", "n1") }, list("a", "hog")},
		"a peer has the card":         {func(c *cluster) { c.run("a", "24Gi", "n1", priority(10)) }, nil},
		"a budget covers the victim":  {func(c *cluster) { c.addBudget("hog", "hog", 0) }, nil},
		"the victim is not lower":     {func(c *cluster) { c.api.update("hog", priority(10)); c.sync() }, nil},
		"the node has gone meanwhile": {func(c *cluster) { c.nodeChanged(c.hardware["n1"].node, nil) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := shortOfCPUs(t)
			tc.setUp(c)
			c.create("high", "24Gi", priority(10), cpus("48"))
			for _, want := range [][]string{tc.want, nil} {
				equal(t, "the nodes left to kube-scheduler", nil, c.propose("high", "hog"))
				c.wantEvicted(want...)
			}
		})
	}
}

func TestPreemptVerbLeavesPlainPodsToKubeScheduler(t *testing.T) {
	c := shortOfCPUs(t)
	c.create("high", "", priority(10), cpus("48"))
	equal(t, "the nodes left to kube-scheduler", list("n1"), c.propose("high", "hog"))
	c.wantEvicted()
}

func TestPreemptVerbAddsNoVictimToThoseOfFilter(t *testing.T) {
	for name, leave := range map[string]func(*cluster){"leaving": (*cluster).sync, "gone at once": func(c *cluster) { c.delete("low") }} {
		t.Run(name, func(t *testing.T) {
			c := shortOfCPUs(t)
			c.publish(objects.ManagedNode("n2", 1, objects.Card))
			c.run("low", "24Gi", "n2")
			c.create("high", "24Gi", priority(10), cpus("48"))
			c.fits("high", "n2")
			c.wantEvicted("low")
			leave(c)
			c.propose("high", "hog")
			c.wantEvicted()
		})
	}
}

func TestFreedCPUsAreHeldAgainstPlainPods(t *testing.T) {
	c := shortOfCPUs(t)
	c.create("high", "24Gi", priority(10), cpus("48"))
	c.propose("high", "hog")
	c.delete("hog")
	c.create("replacement", "", cpus("90"))
	contains(t, c.reason("replacement", "n1"), "90 CPU")
	equal(t, "the woken pods", list("high"), c.woken(time.Second))
	equal(t, "the node", "n1", c.schedule("high"))
}
