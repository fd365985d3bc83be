package pricing

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// labelCount is GPU Feature Discovery's number of cards. It is lower than the number of nvidia.com/gpu where a peer's plugin divides them.
const labelCount = "nvidia.com/gpu.count"

// Offered returns what pods would be charged for all the GPUs that a node's device plugin offers now, or else its DRA driver.
// A plugin withdraws its unhealthy devices from what is allocatable. That is no part of the Inventory, so it takes the Node.
func (inv *Inventory) Offered(object *corev1.Node) (sum gpu.Usage) {
	n := inv.byName[object.Name]
	if n == nil {
		return sum
	}
	add := func(each gpu.Amounts, models gpu.ModelSet, part, count int64) {
		sum = sum.Add(gpu.Usage{Requests: each, Cards: gpu.CardsOf(models, part)}.Times(count))
	}
	for name, allocatable := range object.Status.Allocatable {
		if !workload.IsDeviceResource(string(name)) && !slices.Contains(inv.config.WholeGPUResources, string(name)) {
			continue
		}
		whole := gpu.Sizes{gpu.Whole, gpu.Whole}
		if profile, isInstance := gpu.MIGProfile(string(name)); isInstance {
			whole = profile
		}
		req := &workload.GPURequest{Resource: string(name), Count: 1, Requests: whole, Limits: whole}
		count, part := gpu.Scaled(allocatable, 0), n.partOf(req)
		if cards, err := strconv.ParseInt(object.Labels[labelCount], 10, 32); err == nil && cards > 0 && part == gpu.WholeCard {
			count = min(count, cards)
		}
		add(n.priceOf(req).Requests, gpu.SetOf(n.countedOn()...), part, count)
	}
	if sum != (gpu.Usage{}) {
		return sum
	}
	for kind, count := range inv.devices.ByNode()[object.Name] {
		d := inv.byKind[kind]
		price, part := d.priceOf(dra.Share{Part: gpu.WholeShare})
		add(price, gpu.SetOf(d.countedOn()), part, count)
	}
	return sum
}
