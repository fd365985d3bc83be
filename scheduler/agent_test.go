package scheduler

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestSilentNodeTakesNoGPUPodUntilItsAgentIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "n1")
		api := fake.NewSimpleClientset(heartbeat.Lease(home, objects.Node("n1"), 10*time.Second, time.Now()))
		c.leadOn(fake.NewSimpleClientset(), api)
		c.pass(39 * time.Second)
		c.create("a", "6Gi")
		equal(t, "the nodes while the Lease lasts", list("n1"), c.fits("a"))
		c.pass(time.Second)
		contains(t, c.bindTo("a", "n1"), "stopped renewing its Lease")
		contains(t, c.reason("a", "n1"), "stopped renewing its Lease", "check that quotient-agent runs")
		c.create("plain", "")
		equal(t, "the nodes for a plain pod", list("n1"), c.fits("plain"))

		c.pass(time.Minute)
		equal(t, "the pods woken before", nil, c.api.take("touch"))
		_, err := api.CoordinationV1().Leases(home).Update(t.Context(), heartbeat.Lease(home, objects.Node("n1"), 10*time.Second, time.Now()), metav1.UpdateOptions{})
		must(t, err)
		c.pass(time.Second)
		equal(t, "the woken pods", list("a"), c.api.take("touch"))
		equal(t, "the node", "n1", c.schedule("a"))
	})
}

func TestSuccessorWaitsForTheLeasesAndTrustsNoDeadAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "n1")
		api := fake.NewSimpleClientset(heartbeat.Lease(home, objects.Node("n1"), 10*time.Second, time.Now().Add(-time.Hour)))
		mayList := make(chan struct{})
		api.PrependReactor("list", "leases", func(clienttesting.Action) (bool, runtime.Object, error) { <-mayList; return false, nil, nil })
		c.leadOn(fake.NewSimpleClientset(), api)
		c.pass(time.Second)
		before := serve(c.probes(), http.MethodGet, "/readyz", nil).Code
		close(mayList)
		c.pass(time.Second)
		equal(t, "the status before the list", http.StatusServiceUnavailable, before)
		c.create("a", "6Gi")
		contains(t, c.reason("a", "n1"), "stopped renewing its Lease")
	})
}

func TestSilenceIsKeptForANodeThatIsNotKnownYet(t *testing.T) {
	c := newCluster(t)
	c.silenceChanged("n1", true)
	c.publish(objects.ManagedNode("n1", 1, objects.Card))
	c.create("a", "6Gi")
	contains(t, c.reason("a", "n1"), "stopped renewing its Lease")
}

func TestNobodyIsEvictedFromASilentNode(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("low", "24Gi", "n1")
	c.silenceChanged("n1", true)
	c.wait("high", "24Gi", priority(10))
	equal(t, "the evicted pods", nil, c.api.take("evict"))
	c.silenceChanged("n1", false)
	equal(t, "the woken pods", list("high"), c.woken(0))
}

func TestNodeWithoutADriverSaysWhyItIsNotReady(t *testing.T) {
	c := newCluster(t, "n1")
	c.republish("n1", func(_ *corev1.Node, gpus *v1alpha1.GPUNode) {
		gpus.Status.GPUs, gpus.Status.Conditions[0].Status, gpus.Status.Conditions[0].Reason = nil, metav1.ConditionFalse, "NoDriver"
	})
	c.create("a", "6Gi")
	equal(t, "the reason", "the node's GPUNode is not Ready (NoDriver); see its conditions [reason GPUNodeNotReady]", c.reason("a", "n1"))
}

// listing sets the Node's allocatable nvidia.com/gpu, or with "" removes it. The Node is trimmed as the real watch does it.
func (c *cluster) listing(name, amount string) {
	c.republish(name, func(node *corev1.Node, _ *v1alpha1.GPUNode) {
		if delete(node.Status.Allocatable, workload.ResourceGPU); amount != "" {
			node.Status.Allocatable[workload.ResourceGPU] = resource.MustParse(amount)
		}
		trimmed, err := pricing.TrimNode(node)
		must(c.t, err)
		*node = *trimmed.(*corev1.Node)
	})
}

func TestPodThatNamesAResourceWaitsUntilTheNodeNoLongerListsIt(t *testing.T) {
	for amount, asks := range map[string]objects.PodOption{
		"0": objects.Limits(workload.ResourceGPU, "1", "nvidia.com/gpumem", "1000"),
		"8": objects.InitContainer("init", workload.ResourceGPU, "1", "nvidia.com/gpumem", "1000"),
	} {
		c := newCluster(t, "n1")
		c.listing("n1", amount)
		c.admit("a", asks)
		contains(t, c.bindTo("a", "n1"), "names nvidia.com/gpu and")
		contains(t, c.reason("a", "n1"), "names nvidia.com/gpu and", "remove the device plugin")
		equal(t, "the pods woken before", nil, c.woken(time.Second))
		c.listing("n1", "")
		equal(t, "the woken pods", list("a"), c.woken(0))
		equal(t, "the node", "n1", c.schedule("a"))
	}
}

func TestListedResourceStopsNoPodThatDoesNotAskForIt(t *testing.T) {
	c := newCluster(t, "n1")
	c.listing("n1", "0")
	c.create("annotated", "1Gi")
	c.admit("other", objects.Limits(v1alpha1.ResourceVRAM, "1Gi"))
	c.admit("zero", objects.Limits(v1alpha1.ResourceVRAM, "1Gi"), objects.Container("side", workload.ResourceGPU, "0"))
	for _, name := range list("annotated", "other", "zero") {
		equal(t, "the node of "+name, "n1", c.schedule(name))
	}
}

func TestNobodyIsEvictedOrWokenForANodeThatListsThePodsResource(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("low", "12Gi", "n1")
	c.run("leaves", "12Gi", "n1")
	c.listing("n1", "0")
	c.admit("high", objects.Limits(workload.ResourceGPU, "1", "nvidia.com/gpumem", "20000"), priority(10))
	equal(t, "the nodes", nil, c.fits("high"))
	equal(t, "the evicted pods", nil, c.api.take("evict"))
	c.delete("leaves")
	equal(t, "the woken pods", nil, c.woken(0))
}

func TestHeldStrictPodKeepsAnotherSetOfNUMANodesOut(t *testing.T) {
	c := newCluster(t, "n1")
	strict := objects.Annotated(v1alpha1.KeyPrefix+"numa", "strict")
	c.create("wide", "1Gi", strict, cpus("50"))
	equal(t, "the nodes for wide", list("n1"), c.fits("wide"))
	c.create("narrow", "1Gi", strict)
	contains(t, c.reason("narrow", "n1"), "overlap a different set")
	equal(t, "the node of wide", "n1", c.schedule("wide"))
	c.takeOver(true)
	contains(t, c.reason("narrow", "n1"), "overlap a different set")
	c.delete("wide")
	equal(t, "the woken pods", list("narrow"), c.woken(0))
}
