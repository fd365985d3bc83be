package inventory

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

// wholeUnit is one CPU, card or NIC, in thousandths.
const wholeUnit = 1000

// amounts holds memory in bytes, and every other resource in thousandths.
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

// addCard adds a part of a card. As a number of cards, it counts for the larger of its two fractions.
func (m amounts) addCard(part, capacity gpu.Amounts) {
	m.add(v1alpha1.ResourceTFlops, part[gpu.TFlops])
	m.add(v1alpha1.ResourceVRAM, part[gpu.VRAM])
	fraction := func(d gpu.Dimension) int64 { return min(gpu.Scale(wholeUnit, part[d], capacity[d]), wholeUnit) }
	m.add(v1alpha1.ResourceGPUs, max(fraction(gpu.TFlops), fraction(gpu.VRAM)))
}

func (m amounts) hugepages() (bytes int64) {
	for name, amount := range m {
		if isHugepages(name) {
			bytes = gpu.Sum(bytes, amount)
		}
	}
	return bytes
}

func (m amounts) api() corev1.ResourceList {
	list := make(corev1.ResourceList, len(m))
	for name, amount := range m {
		if isBytes(name) {
			list[name] = gpu.VRAM.Quantity(amount)
		} else {
			list[name] = *resource.NewMilliQuantity(amount, resource.DecimalSI)
		}
	}
	return list
}

// Capacity returns what the cards and the NUMA nodes have.
func (s *Snapshot) Capacity() checkpoint.Hardware {
	h := checkpoint.Hardware{GPUs: map[string]gpu.Amounts{}, NUMANodes: map[int32]checkpoint.Table{}}
	for _, c := range s.Cards {
		h.GPUs[c.UUID] = c.Capacity
	}
	machine := amounts{}
	for i := range s.NUMANodes {
		for name, total := range totals(&s.NUMANodes[i]) {
			machine.add(name, total)
		}
	}
	for i := range s.NUMANodes {
		node := &s.NUMANodes[i]
		table := checkpoint.Table{}
		for name, total := range totals(node) {
			table[name] = checkpoint.Row{Total: total, SystemReserved: min(s.systemReserved(node, name, machine), total)}
		}
		h.NUMANodes[node.ID] = table
	}
	return h
}

func totals(node *host.NUMANode) amounts {
	all := amounts{corev1.ResourceCPU: int64(node.CPUs.Size()) * wholeUnit}
	maps.Copy(all, node.Memory)
	return all
}

// systemReserved returns how much of a NUMA node's resource no pod can have.
//
// Under a static policy, the kubelet says which NUMA node its reservation is on. Otherwise only the total is known, and
// it is divided among the NUMA nodes by their size. Hugepages are subtracted from the memory of the node that has them.
func (s *Snapshot) systemReserved(node *host.NUMANode, name corev1.ResourceName, machine amounts) int64 {
	own := totals(node)
	static := s.KubeletPinsMemory()
	if name == corev1.ResourceCPU {
		static = s.KubeletPinsCPUs()
	}
	if static {
		return max(own[name]-resourcesOn(node, &s.Kubelet.Allocatable)[name], 0)
	}
	var reserved, hugepages int64
	if s.Node != nil {
		reserved = amountOf(s.Node.Status.Capacity, name) - amountOf(s.Node.Status.Allocatable, name)
	}
	if name == corev1.ResourceMemory {
		reserved -= machine.hugepages()
		hugepages = own.hugepages()
	}
	return gpu.Sum(hugepages, gpu.Scale(max(reserved, 0), own[name], max(machine[name], 1)))
}

// resourcesOn returns the part of the kubelet's resources that is on one NUMA node. The kubelet does not say how a block
// of memory is spread over several nodes, so it is taken to be spread evenly.
func resourcesOn(node *host.NUMANode, r *host.Resources) amounts {
	here := amounts{}
	if cpus := r.CPUs.Intersection(node.CPUs).Size(); cpus > 0 {
		here[corev1.ResourceCPU] = int64(cpus) * wholeUnit
	}
	for _, block := range r.Memory {
		if slices.Contains(block.NUMANodes, node.ID) {
			here.add(block.Resource, block.Bytes/int64(len(block.NUMANodes)))
		}
	}
	for _, d := range r.Devices {
		if slices.Contains(d.NUMANodes, node.ID) {
			here.add(corev1.ResourceName(d.Resource), wholeUnit)
		}
	}
	return here
}

// isOn reports whether a device with this NUMA node ID is on a node. On a machine with one NUMA node, Linux reports no ID.
func (s *Snapshot) isOn(id *int32, node *host.NUMANode) bool {
	if id == nil {
		return len(s.NUMANodes) == 1
	}
	return *id == node.ID
}

// Sockets describes the NUMA nodes and what these entries hold on them. Every list is sorted by ID or by name. The
// excluded resources are left out of what is allocatable.
func (s *Snapshot) Sockets(entries []checkpoint.Entry, excluded []string) []v1alpha1.Socket {
	capacity := s.Capacity()
	bySocket := map[int32][]v1alpha1.NUMANode{}
	for i := range s.NUMANodes {
		node := &s.NUMANodes[i]
		described := s.describe(node, capacity.NUMANodes[node.ID], entries)
		for _, name := range excluded {
			delete(described.Allocatable, corev1.ResourceName(name))
		}
		bySocket[node.Socket] = append(bySocket[node.Socket], described)
	}
	var sockets []v1alpha1.Socket
	for _, id := range slices.Sorted(maps.Keys(bySocket)) {
		sockets = append(sockets, v1alpha1.Socket{ID: id, NUMANodes: bySocket[id]})
	}
	return sockets
}

// containerName identifies a container as the kubelet's PodResources API does.
type containerName struct{ namespace, pod, container string }

func nameOf(e *checkpoint.Entry) containerName {
	return containerName{e.Pod.Namespace, e.Pod.Name, e.Container}
}

func (s *Snapshot) describe(node *host.NUMANode, table checkpoint.Table, entries []checkpoint.Entry) v1alpha1.NUMANode {
	capacity, allocatable := s.devicesOn(node)
	for name, row := range table {
		capacity[name] = row.Total
		allocatable[name] = row.Total - row.SystemReserved
	}

	strict := map[containerName]bool{}
	for _, e := range entries {
		strict[nameOf(&e)] = len(e.Affinity) > 0
	}
	held := map[containerName]amounts{}
	if s.Kubelet != nil {
		for i := range s.Kubelet.Containers {
			c := &s.Kubelet.Containers[i]
			key := containerName{c.Namespace, c.Pod, c.Name}
			held[key] = resourcesOn(node, &c.Resources)
			if strict[key] {
				continue // The scheduler counts strict requests itself. It does not know what else the kubelet has pinned.
			}
			for name := range table {
				allocatable[name] = max(allocatable[name]-held[key][name], 0)
			}
		}
	}
	for _, e := range checkpoint.OnePerRequest(entries) {
		own := s.heldOn(node, &e)
		maps.Copy(own, held[nameOf(&e)]) // Where the kubelet pins a resource, its figure is the true one.
		held[nameOf(&e)] = own
	}
	return v1alpha1.NUMANode{ID: node.ID, Capacity: capacity.api(), Allocatable: allocatable.api(), Allocations: allocations(held)}
}

func allocations(held map[containerName]amounts) []v1alpha1.NUMAAllocation {
	var all []v1alpha1.NUMAAllocation
	for key, resources := range held {
		if len(resources) > 0 {
			all = append(all, v1alpha1.NUMAAllocation{Namespace: key.namespace, Pod: key.pod, Container: key.container, Resources: resources.api()})
		}
	}
	slices.SortFunc(all, func(x, y v1alpha1.NUMAAllocation) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Pod, y.Pod), cmp.Compare(x.Container, y.Container))
	})
	return all
}

// devicesOn counts a NUMA node's cards, its NICs, and the devices of the kubelet's plugins.
func (s *Snapshot) devicesOn(node *host.NUMANode) (capacity, allocatable amounts) {
	capacity = amounts{}
	if s.Kubelet != nil {
		capacity = resourcesOn(node, &host.Resources{Devices: s.Kubelet.Allocatable.Devices})
	}
	allocatable = maps.Clone(capacity)
	for _, c := range s.Cards {
		if !s.isOn(c.NUMANode, node) {
			continue
		}
		capacity.addCard(c.Capacity, c.Capacity)
		if c.Healthy() {
			allocatable.addCard(c.Capacity, c.Capacity)
		}
	}
	for _, nic := range s.NICs {
		if !s.isOn(nic.NUMANode, node) {
			continue
		}
		capacity.add(v1alpha1.ResourceNICs, wholeUnit)
		if nic.Up {
			allocatable.add(v1alpha1.ResourceNICs, wholeUnit)
		}
	}
	return capacity, allocatable
}

// heldOn returns what an entry holds on a NUMA node. It uses where the devices are now, and not where they were when the
// entry was written.
func (s *Snapshot) heldOn(node *host.NUMANode, e *checkpoint.Entry) amounts {
	here := amounts{}
	for _, g := range e.GPUs {
		if c := s.Card(g.UUID); c != nil && s.isOn(c.NUMANode, node) {
			here.addCard(g.Amounts, c.Capacity)
		}
	}
	for _, part := range e.NICs {
		if nic := s.NIC(part.Name); nic != nil && s.isOn(nic.NUMANode, node) {
			here.add(v1alpha1.ResourceNICs, gpu.Scale(wholeUnit, part.PPM, gpu.WholeShare))
		}
	}
	for _, block := range e.Blocks {
		if block.NUMANode == node.ID {
			here.add(block.Resource, block.Size)
		}
	}
	return here
}
