package agent_test

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/test/objects"
)

// part is a claim with what the scheduler chose for it.
type part struct {
	workload.GPURequest
	given workload.Assignment
}

// amounts returns as many TFlops as GiB.
func amounts(gib int64) gpu.Amounts { return gpu.Amounts{gib * gpu.TFlop, gib * gpu.GiB} }

// vram returns the container "main" these amounts on each of some cards.
func vram(gib int64, cards ...int) part {
	return sized(gpu.Sizes{{Value: gib * gpu.TFlop}, {Value: gib * gpu.GiB}}, cards...)
}

func percent(n int64, cards ...int) part {
	share := gpu.Size{Kind: gpu.Share, Value: n * gpu.WholeShare / 100}
	return sized(gpu.Sizes{share, share}, cards...)
}

func sized(sizes gpu.Sizes, cards ...int) part {
	p := part{GPURequest: workload.GPURequest{Count: len(cards), Requests: sizes, Limits: sizes, NUMA: workload.NUMAPrefer, Placement: workload.PlacementPack}}
	p.Price = p.On(objects.Card)
	for _, card := range cards {
		p.given.GPUs = append(p.given.GPUs, workload.AllocatedGPU{UUID: uuid(card), Requests: p.Price.Requests})
	}
	return p.in("main")
}

func (p part) in(containers ...string) part {
	p.Containers, p.given.Containers = containers, containers
	return p
}

// strict pins 2 CPUs and this much memory on each NUMA node.
func (p part) strict(gib int64, ids ...int32) part {
	p.NUMA = workload.NUMAStrict
	for _, id := range ids {
		p.given.NUMA = append(p.given.NUMA, workload.AllocatedNUMA{ID: id, Resources: map[corev1.ResourceName]int64{"cpu": 2000, "memory": gib * gpu.GiB}})
	}
	return p
}

// rdma adds a quarter of each NIC.
func (p part) rdma(nics ...string) part {
	p.RDMA = true
	for _, name := range nics {
		p.given.NICs = append(p.given.NICs, workload.AllocatedNIC{Name: name, PPM: gpu.WholeShare / 4})
	}
	return p
}

func (p part) with(change func(*part)) part {
	change(&p)
	return p
}

// pod returns the container "main" of a pod in the namespace "ml". Its ID is "NAME/main".
func pod(name string, parts ...part) agent.Container {
	c := agent.Container{Pod: checkpoint.Pod{UID: types.UID("uid-" + name), Namespace: "ml", Name: name}, Sandbox: "sandbox-" + name}
	if len(parts) > 0 {
		var set workload.RequestSet
		var allocation workload.Allocation
		for _, p := range parts {
			set.GPURequests, allocation.Assignments = append(set.GPURequests, p.GPURequest), append(allocation.Assignments, p.given)
		}
		c.Annotations = map[string]string{v1alpha1.AnnotationClaims: encoded(set), v1alpha1.AnnotationAllocation: encoded(allocation)}
	}
	return sibling(c, "main")
}

func encoded(value interface{ Encode() (string, error) }) string {
	text, err := value.Encode()
	if err != nil {
		panic(err)
	}
	return text
}

// countOnly returns a pod in which one container asks a device plugin for a GPU.
func countOnly(name, container string) agent.Container {
	whole := percent(100, 0).in(container)
	whole.Resource = workload.ResourceGPU
	c := pod(name)
	c.Annotations = map[string]string{v1alpha1.AnnotationClaims: encoded(workload.RequestSet{CountOnly: true, GPURequests: []workload.GPURequest{whole.GPURequest}})}
	return c
}

// sibling returns another container of the same pod.
func sibling(c agent.Container, name string) agent.Container {
	c.Name, c.ID = name, c.Pod.Name+"/"+name
	return c
}

// again returns the container that replaces one.
func again(c agent.Container) agent.Container {
	c.ID += "'"
	return c
}

// exposed has a container set NVIDIA_VISIBLE_DEVICES=all.
func exposed(c agent.Container) agent.Container {
	c.Exposed = true
	return c
}

func within(namespace string, c agent.Container) agent.Container {
	c.Pod.Namespace = namespace
	return c
}

// alive returns a container as the runtime lists it once it has started.
func alive(c agent.Container) agent.Container {
	c.PID = 99
	return c
}

func granted(c agent.Container) agent.Container {
	c.Granted, c.Capped, c.Exposed = true, true, true
	return c
}
