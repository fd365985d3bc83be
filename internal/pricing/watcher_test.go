package pricing

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/dialect"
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
			if got := (Config{}).pricesAlike(before.node, after.node) && (Config{}).pricesAlike(before.gpus, after.gpus); got != c.alike {
				t.Errorf("pricesAlike() = %v, want %v", got, c.alike)
			}
		})
	}
}

// oneNode is a cluster with one Node and no GPUNode.
type oneNode struct {
	client.Reader
	node *corev1.Node
	err  error
}

func (c *oneNode) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if nodes, ok := list.(*corev1.NodeList); ok {
		nodes.Items = []corev1.Node{*c.node}
	}
	return c.err
}

func TestWatcherBuildsOneInventoryForEachChange(t *testing.T) {
	cluster := &oneNode{node: plugin("n", t4).node, err: errors.New("not started")}
	w := &Watcher{config: Config{Reference: h100}, reader: cluster}
	told := 0
	w.OnChange(func() { told++ })
	if _, err := w.Inventory(t.Context()); !errors.Is(err, cluster.err) {
		t.Fatalf("Inventory() = %v, want the reader's error", err)
	}
	cluster.err = nil
	look := func() *Inventory {
		inv, err := w.Inventory(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return inv
	}
	if first := look(); look() != first {
		t.Error("the Inventory was built again without a change")
	}

	cluster.node = plugin("n", a10).node
	w.changed()
	w.changed()
	if cost, _ := look().Current(podWith(oneGPU), dialect.Options{}); cost.Total.Requests != a10.Capacity || told != 1 {
		t.Errorf("after a change a GPU costs %v and the listener was told %d times, want %v and once", cost.Total.Requests, told, a10.Capacity)
	}
}
