//go:build node && linux

package node

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/objects"
)

// No webhook vouches for the claims of a pod in an ignored namespace, so the agent refuses even an allocation from the scheduler's account.
func TestACopiedAllocationGetsNoGPUAndFailsItsPod(t *testing.T) {
	t.Parallel()
	owner, tm := newTeam(t), newTeam(t, v1alpha1.LabelIgnore, "true")
	original := owner.awaitRunning(owner.apply("original", objects.VRAM("4Gi")))
	copied := tm.apply("copy", objects.Scheduler("none"), objects.Annotated(v1alpha1.AnnotationClaims, original.Annotations[v1alpha1.AnnotationClaims]))
	_, err := kubectl(asJSON(&corev1.Binding{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Binding"},
		ObjectMeta: metav1.ObjectMeta{Name: copied.Name, Annotations: map[string]string{v1alpha1.AnnotationAllocation: original.Annotations[v1alpha1.AnnotationAllocation]}},
		Target:     corev1.ObjectReference{Name: realnode.Name},
	}), "create", "-n", tm.name, "--validate=false", "-f", "-", "--as="+manifests.SchedulerUser(v1alpha1.DefaultNamespace))
	must(t, err)
	awaitEvent(t, copied, "ContainerRefused", "a namespace that Quotient ignores")
	awaitEvent(t, copied, "PodFailed", "")

	// A kubelet that misses the verdict keeps the sandbox.
	tm.await(copied, "failed and stopped", func() bool {
		return copied.Status.Phase == corev1.PodFailed && slices.ContainsFunc(copied.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse
		})
	})
	must(t, same("the pod's reason", "GPUUnavailable", copied.Status.Reason))
	must(t, same("the pod's container", "", containerID(copied)))
	owner.expectView(original, "main", only(owner.allocated(original)...))
}
