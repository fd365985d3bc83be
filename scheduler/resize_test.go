package scheduler

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/test/objects"
)

var roomy = objects.Annotated(v1alpha1.AnnotationVRAMLimit, "24Gi", v1alpha1.AnnotationTFlopsRequest, "1")

// resize changes a pod's request as admission would.
func (c *cluster) resize(name string, gib int64) {
	c.api.update(name, func(pod *corev1.Pod) {
		set, err := workload.DecodeAlone(pod.Annotations[v1alpha1.AnnotationClaims])
		must(c.t, err)
		set.GPURequests[0].Requests[gpu.VRAM].Value = gib * gpu.GiB
		set.GPURequests[0].Price = set.GPURequests[0].On(objects.Card)
		set.Revision++
		pod.Annotations[v1alpha1.AnnotationClaims], err = set.Encode()
		must(c.t, err)
	})
}

func (c *cluster) followed(after time.Duration) []string {
	c.time.Step(after)
	c.followResizes(c.t.Context())
	return c.api.take("resize")
}

func (c *cluster) wantHolding(name, vram string) {
	c.t.Helper()
	contains(c.t, c.api.pod(name).Annotations[v1alpha1.AnnotationAllocation], `"vram":"`+vram+`"`)
}

func TestWhatAPodGivesUpIsFreeOnceTheWatchShowsIt(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("a", "20Gi", "n1", roomy)
	c.wait("b", "12Gi", roomy)
	c.resize("a", 12)
	c.sync()
	equal(t, "the writes", list("a"), c.followed(0))
	equal(t, "what is taken", "20Gi", c.used("n1"))
	c.sync()
	equal(t, "the pods woken", list("b"), c.woken(0))
	equal(t, "the writes at rest", nil, c.followed(time.Hour))
}

func TestGrowthThatWaitsIsWrittenOnceAndNeverOvercommits(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("a", "4Gi", "n1", roomy)
	c.run("b", "4Gi", "n1", roomy, priority(1))
	c.resize("a", 16)
	c.resize("b", 16)
	c.sync()
	equal(t, "the writes", list("a", "b"), c.followed(0))
	c.sync()
	c.wantHolding("a", "4Gi")
	c.wantHolding("b", "16Gi")
	contains(t, workload.ResizePending(c.api.pod("a")), "asks for 16Gi", "it has 4Gi", "leave 8Gi")
	equal(t, "the writes while nothing changes", nil, c.followed(time.Hour))
	c.delete("b")
	c.followed(0)
	c.wantHolding("a", "16Gi")
}

func TestGrowthWhoseWriteMayStillLandKeepsItsRoom(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("a", "4Gi", "n1", roomy)
	c.resize("a", 20)
	c.sync()
	var late func() error
	c.api.once("resize a", func(deliver func() error) error { late = deliver; return errNoAnswer })
	c.followed(0)
	c.podChanged(nil, cache.ReadPod(c.api.pod("a"))) // A new list shows the same version again.
	c.wait("b", "8Gi", roomy)

	// A successor knows nothing of the write, and so makes sure that it fails.
	c.takeOver(true)
	equal(t, "the node of b", "n1", c.schedule("b"))
	equal(t, "whether the late write lands", false, late() == nil)
	c.sync()
	c.followed(0)
	c.wantHolding("a", "4Gi")
}

func TestAResizeWhoseWriteIsLostIsSentAgain(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("a", "4Gi", "n1", roomy)
	c.resize("a", 20)
	c.sync()
	c.api.once("resize a", failWith(errInternal))
	c.followed(0)
	equal(t, "the writes at once", nil, c.followed(time.Second))
	c.followed(5 * time.Second)
	c.wantHolding("a", "20Gi")
}

func TestAPodThatIsResizedAfterFilterIsNotBoundAtItsOldSize(t *testing.T) {
	for _, seen := range []bool{false, true} {
		c := newCluster(t, "n1")
		c.create("a", "4Gi", roomy)
		c.fits("a")
		if c.resize("a", 20); seen {
			c.sync()
		}
		contains(t, c.bindTo("a", "n1"), "resized meanwhile")
		equal(t, "its node", "n1", c.schedule("a"))
		c.sync()
		c.wantHolding("a", "20Gi")
		equal(t, "the writes after the Binding", nil, c.followed(0))
	}
}

func TestAPodIsNotBoundAtASizeThatARestoreOfEtcdHasUndone(t *testing.T) {
	for _, seen := range []bool{false, true} {
		c := newCluster(t, "n1")
		c.create("a", "4Gi", roomy)
		original := c.api.pod("a").Annotations[v1alpha1.AnnotationClaims]
		c.resize("a", 20)
		c.fits("a")
		c.api.update("a", func(pod *corev1.Pod) { pod.Annotations[v1alpha1.AnnotationClaims] = original })
		if c.resize("a", 2); seen { // That is revision 1 again.
			c.sync()
		}
		contains(t, c.bindTo("a", "n1"), "resized meanwhile")
		equal(t, "its node", "n1", c.schedule("a"))
		c.wantHolding("a", "2Gi")
	}
}
