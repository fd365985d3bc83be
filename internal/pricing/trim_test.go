package pricing

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func TestPricesAlike(t *testing.T) {
	for name, c := range map[string]struct {
		change func(machine)
		alike  bool
	}{
		"a heartbeat":        {func(m machine) { m.node.Status.Conditions[0].Reason = "Again" }, true},
		"more CPUs":          {func(m machine) { m.node.Status.Capacity[corev1.ResourceCPU] = resource.MustParse("128") }, true},
		"a card falls ill":   {func(m machine) { m.gpus.Status.GPUs[0].Healthy = false }, true},
		"a size spelt anew":  {func(m machine) { m.gpus.Status.GPUs[0].VRAM = resource.MustParse("17179869184") }, true},
		"a label":            {func(m machine) { m.labelled("zone", "a") }, false},
		"a taint":            {func(m machine) { m.tainted("team", "NoSchedule") }, false},
		"a plugin reports":   {func(m machine) { m.offering("nvidia.com/mig-1g.10gb", "7") }, false},
		"a card is excluded": {func(m machine) { m.excluding("n-0") }, false},
		"a card gets an Xid": {func(m machine) { m.unhealthy("Xid") }, true},
		"MIG is switched on": {func(m machine) { m.unhealthy("MIG") }, false},
		"a card is taken":    {func(m machine) { m.unhealthy("OtherOwner") }, false},
		"a card goes":        {func(m machine) { m.gpus.Status.GPUs = nil }, false},
		"another UUID":       {func(m machine) { m.gpus.Status.GPUs[0].UUID = "new" }, false},
		"another model":      {func(m machine) { m.gpus.Status.GPUs[0].Model = "Big" }, false},
		"other TFlops":       {func(m machine) { m.gpus.Status.GPUs[0].TFlops = resource.MustParse("1") }, false},
		"other VRAM":         {func(m machine) { m.gpus.Status.GPUs[0].VRAM = resource.MustParse("1Gi") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := managed("n", small), managed("n", small)
			c.change(after)
			if got := (Config{}).PricesAlike(before.node, after.node) && (Config{}).PricesAlike(before.gpus, after.gpus); got != c.alike {
				t.Errorf("PricesAlike() = %v, want %v", got, c.alike)
			}
		})
	}
}

func TestHardwareDoesNotChangeWithANodesPods(t *testing.T) {
	_, idle := objects.ManagedNode("n", 4, objects.Card)
	busy := idle.DeepCopy()
	busy.Status.Pods, busy.Status.GPUs[0].Measured = []v1alpha1.PodUse{{UID: "a"}}, &v1alpha1.Measurement{}
	busy.Status.Sockets[0].NUMANodes[0].Allocations = []v1alpha1.NUMAAllocation{{Pod: "a"}}
	if diff := cmp.Diff(Hardware(&idle.Status), Hardware(&busy.Status)); diff != "" {
		t.Errorf("(-idle +busy):\n%s", diff)
	}
}
