package explain

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

func TestANodeWithALostAllocationIsNotSaidToHaveRoom(t *testing.T) {
	node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
	holder := running(t, "holder", "n", objects.VRAM("20Gi"))
	delete(holder.Annotations, v1alpha1.AnnotationAllocation)
	gpuNode.Status.Pods = []v1alpha1.PodUse{{UID: holder.UID}}
	f := newFleet(&hardware{nodes: []corev1.Node{*node}, gpuNodes: map[string]*v1alpha1.GPUNode{"n": gpuNode}}, []corev1.Pod{*holder})

	pod, set := admitted(t, "p", objects.VRAM("8Gi"))
	want := because(reason.GPUNodeNotReady, "1 node: pod team/holder uses a GPU and has lost its annotation quotient.dev/allocation")
	want.Nodes = []string{"n"}
	if diff := cmp.Diff([]cause{want}, f.whyNot(pod, placement.NewPod(pod, set.GPURequests, false))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
