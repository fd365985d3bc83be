package pricing

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func TestANodeOffersItsHealthyCardsHoweverTheyAreDivided(t *testing.T) {
	card := objects.Model("H100")
	config := Config{Reference: card, DeviceClasses: DefaultDeviceClasses()}
	for name, tc := range map[string]struct {
		labels      map[string]string
		allocatable []string
		published   int
		want        string
	}{
		"one of four is unhealthy": {allocatable: []string{"nvidia.com/gpu", "3"}, want: "3"},
		"time-slicing": {
			labels: map[string]string{LabelProduct: card.ProductLabel() + "-SHARED", labelReplicas: "4"}, allocatable: []string{"nvidia.com/gpu", "16"}, want: "4"},
		"a peer's plugin":     {labels: map[string]string{labelCount: "4"}, allocatable: []string{"nvidia.com/gpu", "40"}, want: "4"},
		"whole cards and MIG": {allocatable: []string{"nvidia.com/gpu", "2", "nvidia.com/mig-7g.80gb", "1"}, want: "3"},
		"DRA":                 {allocatable: []string{"cpu", "8"}, published: 2, want: "2"},
	} {
		node := objects.DevicePluginNode("n", 4, card)
		maps.Copy(node.Labels, tc.labels)
		node.Status.Allocatable = objects.ResourceList(tc.allocatable...)
		devices := config.Devices(objects.DeviceClasses(), []resourcev1.ResourceSlice{*objects.GPUSlice("n", tc.published, card)})
		offered := NewInventoryWithDevices(config, []corev1.Node{*node}, nil, devices).Offered(node)
		if got := gpu.FormatCards(gpu.Key{Name: "H100"}.Count(offered.Cards)); got != tc.want {
			t.Errorf("%s: %s H100s are offered, want %s", name, got, tc.want)
		}
	}
}
