package syncer

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// terminate deletes a bound pod with this grace period. No kubelet ever removes it.
func (c *fakeCluster) terminate(pod *corev1.Pod, grace time.Duration) {
	pod.Spec.NodeName, pod.DeletionGracePeriodSeconds = "dead", new(int64(grace.Seconds()))
	pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(grace)}
	c.pods.update(pod)
}

func TestAPodThatStaysTerminatingIsFreedWithNoFurtherEvent(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		first, second := c.run("first", 12), c.run("second", 8)
		c.terminate(first, 30*time.Second)
		c.terminate(second, time.Minute)
		pass(55 * time.Second)
		c.wantVRAM("20Gi", "0")
		c.wantDenied(12, "budget")

		pass(3 * time.Second)
		c.wantVRAM("8Gi", "0")
		c.run("replacement", 12)
		pass(time.Minute)
		c.wantVRAM("12Gi", "0")

		pass(10 * time.Second) // Their hours are written.
		calls := c.calls.Load()
		pass(time.Minute)
		wantSame(c.t, "the calls to the API server once both are freed", c.calls.Load()-calls, 0)
		c.pods.delete(first)
		c.wantVRAM("12Gi", "0")
	})
}
