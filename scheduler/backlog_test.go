package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/scheduler/internal/parking"
	"quotient.dev/quotient/test/objects"
)

// backlogSize is above the number of pods that wait unparked.
const backlogSize = 20

// refuseOn has a pod refused on these nodes, or on all, and stores the reasons as kube-scheduler does.
func (c *cluster) refuseOn(name string, nodes ...string) {
	c.t.Helper()
	result := c.offer(c.api.pod(name), nodes...)
	equal(c.t, "the nodes for "+name, nil, *result.NodeNames)
	c.unschedulable(name, strings.Join(slices.Sorted(maps.Values(result.FailedAndUnresolvableNodes)), ", "))
	c.sync()
}

// addBacklog has pods of 24Gi refused on n1, twice over as the next event in a cluster would. The oldest is p-00.
func (c *cluster) addBacklog(options ...objects.PodOption) {
	for round := range 2 {
		for i := range backlogSize {
			name := fmt.Sprintf("p-%02d", i)
			if round == 0 {
				c.create(name, "24Gi", options...)
			}
			c.refuseOn(name, "n1")
			c.time.Step(time.Millisecond)
		}
	}
}

func (c *cluster) isParked(name string) bool {
	_, parked := parking.Parked(c.api.pod(name))
	return parked
}

func (c *cluster) parkedPods() (n int) {
	for _, pod := range c.api.unfinished() {
		if c.isParked(pod.Name) {
			n++
		}
	}
	return n
}

func newBackloggedCluster(t *testing.T) *cluster {
	c := newCluster(t, "n1")
	c.run("x", "24Gi", "n1", priority(10))
	c.addBacklog(priority(10))
	equal(t, "the parked pods", backlogSize, c.parkedPods())
	return c
}

func TestAFewWaitingPodsAreNotParked(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "24Gi", "n1")
	c.create("a", "24Gi")
	c.refuseOn("a")
	equal(t, "the parked pods", 0, c.parkedPods())
}

func TestAPodThatCanGoNowhereIsParkedAtOnce(t *testing.T) {
	c := newCluster(t, "n1")
	c.api.create(unadmitted("a", objects.VRAM("1Gi")))
	c.refuseOn("a")
	equal(t, "the parked pods", 1, c.parkedPods())
}

func TestOnlyRoomThatABacklogCanUseWakesIt(t *testing.T) {
	c := newBackloggedCluster(t)
	small := objects.Card
	small.Capacity[gpu.VRAM] /= 2
	c.publish(objects.ManagedNode("small", 1, small))
	c.run("plain", "", "n1", cpus("1"))
	c.run("share", "1Gi", "small")
	equal(t, "the pods woken by pods that start", nil, c.woken(time.Second))
	c.delete("plain", "share")
	equal(t, "the pods woken by pods that end", nil, c.woken(time.Second))
	c.delete("x")
	equal(t, "the pods woken by a free card", list("p-00"), c.woken(0))
	equal(t, "the parked pods", backlogSize-1, c.parkedPods())
	equal(t, "the node", "n1", c.schedule("p-00"))
}

func TestParkedPodsAreRecheckedOneAtATime(t *testing.T) {
	c := newBackloggedCluster(t)
	equal(t, "the pods woken early", nil, c.woken(4*time.Minute))
	equal(t, "the first round", list("p-00"), c.woken(time.Minute))
	equal(t, "the second round", list("p-01"), c.woken(0))
}

func TestANewLeaderLeavesABacklogParkedUntilThereIsRoom(t *testing.T) {
	c := newBackloggedCluster(t)
	before := c.api.pod("p-00").ResourceVersion
	c.takeOver(true)
	equal(t, "the fence gave the pod a new version", true, c.api.pod("p-00").ResourceVersion != before)
	equal(t, "the woken pods", nil, c.woken(time.Second))
	equal(t, "the parked pods", backlogSize, c.parkedPods())
	c.wantWaiting(series{"whole_gpu": backlogSize})
	c.delete("x")
	equal(t, "the number of pods woken by a free card", 1, len(c.woken(0)))
}

func TestRoomThatOpenedDuringAFailoverWakesAParkedPod(t *testing.T) {
	c := newBackloggedCluster(t)
	c.api.remove("x")
	c.takeOver(true)
	equal(t, "the number of woken pods", 1, len(c.woken(0)))
}

func TestANewLeaderBindsAParkedPodOnlyWhereItHasPaid(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "24Gi", "n1")
	c.addBacklog()
	c.create("a", "50%")
	c.refuseOn("a")
	c.addQuota("total: {}")
	c.takeOver(true)
	c.publish(objects.ManagedNode("big", 1, bigCard))
	contains(t, c.bindTo("a", "big"), "charged")
}

func TestAParkedPodThatCannotBeTouchedIsWokenThroughItsStatus(t *testing.T) {
	c := newBackloggedCluster(t)
	c.api.on("touch p-00", failWith(errForbidden))
	c.delete("x")
	c.woken(0)
	equal(t, "p-00 is parked", false, c.isParked("p-00"))
}

func TestAPodThatWaitsForKubeSchedulerIsParkedOnlyBehindItsOwnNamespace(t *testing.T) {
	c := newCluster(t, "n1", "ruled-out")
	c.run("x", "24Gi", "n1")
	c.addBacklog()
	equal(t, "the parked pods", backlogSize, c.parkedPods())
	c.create("a", "24Gi")
	c.api.update("a", func(pod *corev1.Pod) { pod.Namespace = "other" })
	c.refuseOn("a", "n1")
	equal(t, "the other namespace's pod is parked", false, c.isParked("a"))
	equal(t, "the pods rechecked soon", list("p-00"), c.woken(30*time.Second))
}

func TestABacklogThatCannotEvictIsWokenAFewAtATime(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "24Gi", "n1", objects.Labelled("app", "x"))
	c.run("plain", "", "n1", cpus("1"))
	c.addBudget("x", "x", 0)
	c.addBacklog(priority(10))
	c.delete("plain")
	equal(t, "the first round", list("p-00", "p-01"), c.woken(0))
	equal(t, "the second round", list("p-02", "p-03"), c.woken(0))
}

func TestAParkedPodIsWokenForAFreeCardWhoseCPUsALowerPodHolds(t *testing.T) {
	c := newCluster(t, "n1")
	all := c.hardware["n1"].node.Status.Allocatable.Cpu().String()
	c.run("x", "24Gi", "n1", priority(10))
	c.run("plain", "", "n1", cpus(all))
	c.addBacklog(priority(10), cpus("1"))
	c.delete("x")
	equal(t, "the woken pods", list("p-00", "p-01"), c.woken(0))
}

func TestAShareThatDRAWouldServeIsNotBound(t *testing.T) {
	claimed := func(pod *corev1.Pod) {
		pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
			RequestMappings: []corev1.ContainerExtendedResourceRequest{{ContainerName: "main", ResourceName: "nvidia.com/gpu"}},
		}
	}
	for name, watchIsQuick := range map[string]bool{"the watch has shown it": true, "the watch is behind": false} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.admit("a", objects.Limits("nvidia.com/gpu", "1"), objects.Annotated(v1alpha1.AnnotationVRAMRequest, "1Gi"))
			equal(t, "the nodes", list("n1"), c.fits("a"))
			if c.api.update("a", claimed); watchIsQuick {
				c.sync()
			}
			contains(t, c.bindTo("a", "n1"), "ResourceClaim")
			contains(t, c.reason("a", "n1"), "ResourceClaim", "nvidia.com/gpu")
		})
	}
}
