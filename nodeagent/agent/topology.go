package agent

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/host"
)

// one is a whole CPU, card or NIC.
const one = 1000

// amounts holds bytes of what is memory, and thousandths of all else.
type amounts map[corev1.ResourceName]int64

func isBytes(name corev1.ResourceName) bool {
	return name == corev1.ResourceMemory || name == v1alpha1.ResourceVRAM || isHugepages(name)
}

func isHugepages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

func amountOf(list corev1.ResourceList, name corev1.ResourceName) int64 {
	if isBytes(name) {
		return gpu.Scaled(list[name], 0)
	}
	return gpu.Scaled(list[name], resource.Milli)
}

func (m amounts) add(name corev1.ResourceName, amount int64) { m[name] = gpu.Sum(m[name], amount) }

func (m amounts) addCard(part, capacity gpu.Amounts) {
	m.add(v1alpha1.ResourceTFlops, part[gpu.TFlops])
	m.add(v1alpha1.ResourceVRAM, part[gpu.VRAM])
	fraction := func(d gpu.Dimension) int64 { return min(gpu.Scale(one, part[d], capacity[d]), one) }
	m.add(v1alpha1.ResourceGPUs, max(fraction(gpu.TFlops), fraction(gpu.VRAM)))
}

func (m amounts) api() corev1.ResourceList {
	list := make(corev1.ResourceList, len(m))
	for name, amount := range m {
		if list[name] = *resource.NewMilliQuantity(amount, resource.DecimalSI); isBytes(name) {
			list[name] = gpu.VRAM.Quantity(amount)
		}
	}
	return list
}

func (a *Agent) hardware() checkpoint.Hardware {
	h := checkpoint.Hardware{GPUs: map[string]gpu.Amounts{}, NUMANodes: map[int32]checkpoint.Table{}, PinsMemory: a.settings.Policy == PolicyPin && !a.kubeletPinsMemory()}
	for _, c := range a.cards {
		h.GPUs[c.UUID] = c.Capacity
	}
	machine := amounts{}
	for i := range a.numaNodes {
		for name, total := range totals(&a.numaNodes[i]) {
			machine.add(name, total)
		}
	}
	for i := range a.numaNodes {
		node, table := &a.numaNodes[i], checkpoint.Table{}
		for name, total := range totals(node) {
			table[name] = checkpoint.Row{Total: total, SystemReserved: min(a.systemReserved(node, name, machine), total)}
		}
		h.NUMANodes[node.ID] = table
	}
	return h
}

func totals(node *host.NUMANode) amounts {
	all := amounts{corev1.ResourceCPU: int64(node.CPUs.Size()) * one}
	maps.Copy(all, node.Memory)
	return all
}

func (m amounts) hugepages() (bytes int64) {
	for name, amount := range m {
		if isHugepages(name) {
			bytes = gpu.Sum(bytes, amount)
		}
	}
	return bytes
}

// systemReserved returns what no pod can have of a NUMA node. The kubelet says where that is under its static policies.
// Otherwise it says only how much, and each NUMA node bears a part by its size. Hugepages come off their own node's memory.
func (a *Agent) systemReserved(node *host.NUMANode, name corev1.ResourceName, machine amounts) int64 {
	own := totals(node)
	if name == corev1.ResourceCPU && a.kubeletPinsCPUs() || name != corev1.ResourceCPU && a.kubeletPinsMemory() {
		return max(own[name]-a.placed(&a.kubelet.Allocatable, node)[name], 0)
	}
	var reserved, hugepages int64
	if a.node != nil {
		reserved = amountOf(a.node.Status.Capacity, name) - amountOf(a.node.Status.Allocatable, name)
	}
	if name == corev1.ResourceMemory {
		reserved, hugepages = reserved-machine.hugepages(), own.hugepages()
	}
	return gpu.Sum(hugepages, gpu.Scale(max(reserved, 0), own[name], max(machine[name], 1)))
}

// placed returns the part of the kubelet's resources that is on one NUMA node. It does not say how a block is spread, so that is taken to be even.
func (a *Agent) placed(r *host.Resources, node *host.NUMANode) amounts {
	here := amounts{}
	if cpus := r.CPUs.Intersection(node.CPUs).Size(); cpus > 0 {
		here[corev1.ResourceCPU] = int64(cpus) * one
	}
	for _, block := range r.Memory {
		if slices.Contains(block.NUMANodes, node.ID) {
			here.add(block.Resource, block.Bytes/int64(len(block.NUMANodes)))
		}
	}
	for _, d := range r.Devices {
		if slices.Contains(d.NUMANodes, node.ID) {
			here.add(corev1.ResourceName(d.Resource), one)
		}
	}
	return here
}

// isOn reports whether a device is on a NUMA node. Linux names none for the devices of a machine that has only one.
func (a *Agent) isOn(place *int32, node *host.NUMANode) bool {
	return place == nil && len(a.numaNodes) == 1 || place != nil && *place == node.ID
}

// sockets describes the NUMA nodes, each list in the order of its IDs or names.
func (a *Agent) sockets() []v1alpha1.Socket {
	hardware, entries := a.hardware(), a.Checkpoint.Current().Entries
	bySocket := map[int32][]v1alpha1.NUMANode{}
	for i := range a.numaNodes {
		node := &a.numaNodes[i]
		bySocket[node.Socket] = append(bySocket[node.Socket], a.describe(node, hardware.NUMANodes[node.ID], entries))
	}
	var sockets []v1alpha1.Socket
	for _, id := range slices.Sorted(maps.Keys(bySocket)) {
		sockets = append(sockets, v1alpha1.Socket{ID: id, NUMANodes: first(bySocket[id], maxNUMANodes)})
	}
	return first(sockets, maxSockets)
}

func (a *Agent) describe(node *host.NUMANode, table checkpoint.Table, entries []checkpoint.Entry) v1alpha1.NUMANode {
	capacity, allocatable := a.devicesOn(node)
	for name, row := range table {
		capacity[name], allocatable[name] = row.Total, row.Total-row.SystemReserved
	}

	type holder struct{ namespace, pod, container string }
	held, strict := map[holder]amounts{}, map[holder]bool{}
	for _, e := range entries {
		strict[holder{e.Pod.Namespace, e.Pod.Name, e.Container}] = len(e.Affinity) > 0
	}
	if a.kubelet != nil {
		for i := range a.kubelet.Containers {
			c := &a.kubelet.Containers[i]
			key := holder{c.Namespace, c.Pod, c.Name}
			held[key] = a.placed(&c.Resources, node)
			// The scheduler books strict claims itself, and knows nothing of what else the kubelet pins.
			for name := range table {
				if !strict[key] {
					allocatable[name] = max(allocatable[name]-held[key][name], 0)
				}
			}
		}
	}
	for _, e := range checkpoint.Claims(entries) {
		key := holder{e.Pod.Namespace, e.Pod.Name, e.Container}
		own := a.heldOn(&e, node)
		maps.Copy(own, held[key]) // Where the kubelet pins, its figure is the true one.
		held[key] = own
	}
	for _, name := range a.settings.ExcludedResources {
		delete(allocatable, corev1.ResourceName(name))
	}

	var allocations []v1alpha1.NUMAAllocation
	for key, resources := range held {
		if len(resources) > 0 {
			allocations = append(allocations, v1alpha1.NUMAAllocation{Namespace: key.namespace, Pod: key.pod, Container: key.container, Resources: resources.api()})
		}
	}
	slices.SortFunc(allocations, func(x, y v1alpha1.NUMAAllocation) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Pod, y.Pod), cmp.Compare(x.Container, y.Container))
	})
	return v1alpha1.NUMANode{ID: node.ID, Capacity: capacity.api(), Allocatable: allocatable.api(), Allocations: first(allocations, maxListed)}
}

// devicesOn counts a NUMA node's cards, its NICs, and the devices of the kubelet's plugins.
func (a *Agent) devicesOn(node *host.NUMANode) (capacity, allocatable amounts) {
	capacity = amounts{}
	if a.kubelet != nil {
		capacity = a.placed(&host.Resources{Devices: a.kubelet.Allocatable.Devices}, node)
	}
	allocatable = maps.Clone(capacity)
	for _, c := range a.cards {
		if a.isOn(c.numaNode, node) {
			if capacity.addCard(c.Capacity, c.Capacity); c.unfit().Reason == "" {
				allocatable.addCard(c.Capacity, c.Capacity)
			}
		}
	}
	for _, nic := range a.nics {
		if a.isOn(nic.NUMANode, node) {
			if capacity.add(v1alpha1.ResourceNICs, one); nic.Up {
				allocatable.add(v1alpha1.ResourceNICs, one)
			}
		}
	}
	return capacity, allocatable
}

// heldOn returns what an entry holds on a NUMA node, going by where its devices are today.
func (a *Agent) heldOn(e *checkpoint.Entry, node *host.NUMANode) amounts {
	here := amounts{}
	for _, g := range e.GPUs {
		if c := a.card(g.UUID); c != nil && a.isOn(c.numaNode, node) {
			here.addCard(g.Amounts, c.Capacity)
		}
	}
	for _, part := range e.NICs {
		if nic := a.nic(part.Name); nic != nil && a.isOn(nic.NUMANode, node) {
			here.add(v1alpha1.ResourceNICs, gpu.Scale(one, part.PPM, gpu.WholeShare))
		}
	}
	for _, block := range e.Blocks {
		if block.NUMANode == node.ID {
			here.add(block.Resource, block.Size)
		}
	}
	return here
}
