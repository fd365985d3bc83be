package view

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/test/objects"
)

func TestACloudsNodeShowsItsCardAndAGatedPodNoUse(t *testing.T) {
	s, oneGPU := newScene(t), objects.Limits("nvidia.com/gpu", "1")
	node := objects.DevicePluginNode("cloud", 1, objects.Card)
	node.Labels = map[string]string{corev1.LabelInstanceTypeStable: "g4dn.xlarge"}
	s.Nodes, s.GPUNodes = []corev1.Node{*node}, nil
	gated := s.admitted("gated", true, oneGPU)
	gated.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "kueue.x-k8s.io/admission"}}
	s.add(gated, s.admitted("bound", true, oneGPU, objects.OnNode("cloud")))

	m := s.model()
	if got, want := fmt.Sprintf("%s, %s used", m.Nodes[0].Model, m.Quotas[0].Resources[RequestsVRAM].Used), "Tesla T4, 15Gi used"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
