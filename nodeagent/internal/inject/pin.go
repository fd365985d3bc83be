package inject

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
)

// pin returns the cpuset that confines a container to these NUMA nodes. It leaves empty each half that the agent does not
// own, and tells the pod why.
func (in *Injector) pin(c *containers.Container, numaNodes []int32, hardware *inventory.Snapshot) (cpus, mems string) {
	var cpuSet, memSet cpuset.CPUSet
	for _, id := range numaNodes {
		node := hardware.NUMANode(id)
		cpuSet = cpuSet.Union(node.CPUs)
		if node.Memory[corev1.ResourceMemory] > 0 {
			memSet = memSet.Union(cpuset.New(int(id)))
		}
	}
	warn := func(why string) {
		in.Events.WarnPod(c.Pod, reason.EventNotPinned, "Container %s has its GPUs on the NUMA nodes %v, but %s.", c.Name, numaNodes, why)
	}
	const remedy = "; give the pod the Guaranteed QoS class, and the kubelet may pin it, though not with its GPUs in mind"
	switch {
	case !in.Pin:
		warn("is not pinned there, since the node's agent runs with --allocation-policy=none")
		return "", ""
	case hardware.KubeletPinsCPUs() && hardware.KubeletPinsMemory():
		warn("is not pinned there, since the kubelet's static policies own CPUs and memory" + remedy)
		return "", ""
	case hardware.KubeletPinsCPUs():
		warn("its CPUs are not pinned there, since the kubelet's static CPU policy owns them" + remedy)
		return "", memSet.String()
	case hardware.KubeletPinsMemory():
		warn("its memory is not pinned there, since the kubelet's static memory policy owns it" + remedy)
		return cpuSet.String(), ""
	}
	return cpuSet.String(), memSet.String()
}
