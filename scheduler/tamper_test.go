package scheduler

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/test/objects"
)

func without(keys ...string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		for _, key := range keys {
			delete(pod.Annotations, key)
		}
	}
}

func TestARunningPodKeepsItsCardsWhateverItsAllocationComesToSay(t *testing.T) {
	replace := func(old, with string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Annotations[v1alpha1.AnnotationAllocation] = strings.ReplaceAll(pod.Annotations[v1alpha1.AnnotationAllocation], old, with)
		}
	}
	for name, edit := range map[string]func(*corev1.Pod){
		"removed":                 without(v1alpha1.AnnotationAllocation),
		"removed with its claims": without(v1alpha1.AnnotationAllocation, v1alpha1.AnnotationClaims),
		"another card":            replace(objects.UUID("n1", 0), objects.UUID("n2", 0)),
		"smaller":                 replace(`"20Gi"`, `"1Gi"`),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.run("x", "20Gi", "n1", roomy)
			c.api.update("x", edit)
			c.api.update("x", objects.Labelled("edited", "again"))
			c.sync()
			equal(t, "the VRAM in use", "20Gi", c.used("n1"))
			c.wait("a", "8Gi")
			c.delete("x")
			equal(t, "the node once the pod has gone", "n1", c.schedule("a"))
		})
	}
}

func TestANewLeaderGivesOutNoCardBesideAPodThatLostItsAllocation(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "20Gi", "n1")
	c.api.update("x", without(v1alpha1.AnnotationAllocation))
	c.takeOver(true)
	equal(t, "the VRAM that is known to be in use", "0Gi", c.used("n1"))
	c.republish("n1", func(_ *corev1.Node, gpus *v1alpha1.GPUNode) {
		gpus.Status.Pods = []v1alpha1.PodUse{{UID: c.api.pod("x").UID}}
	})
	c.create("a", "8Gi")
	contains(t, c.reason("a", "n1"), "has lost its annotation")
	c.delete("x")
	equal(t, "the woken pods", list("a"), c.woken(0))
}

func TestACopyOfABoundPodDoesNotShowAsUseAndGetsNobodyItsCard(t *testing.T) {
	c := newCluster(t, "n1")
	c.run("x", "24Gi", "n1")
	copied := c.api.pod("x").DeepCopy()
	copied.Name, copied.Status.Phase = "copy", corev1.PodPending
	c.api.create(copied)
	c.sync()
	equal(t, "the VRAM in use", "24Gi", c.used("n1"))
	equal(t, "the copy's state", "overlapping", ask[cache.NodeUse](c, http.MethodGet, "/nodes/n1", nil).GPUs[0].Pods[0].State)

	c.delete("x") // The agent can start the copy now.
	equal(t, "the VRAM in use without the original", "24Gi", c.used("n1"))
	c.wait("a", "1Gi")
}
