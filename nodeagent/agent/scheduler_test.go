package agent_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/test/objects"
)

// asScheduled returns the empty node that the scheduler makes of what the agent publishes.
func (r *rig) asScheduled() *placement.Node {
	r.t.Helper()
	r.publish()
	node, err := placement.NewNode(r.node, r.stored())
	r.must(err)
	return node
}

func claimsOf(parts ...part) []workload.GPURequest {
	var gpuRequests []workload.GPURequest
	for _, p := range parts {
		gpuRequests = append(gpuRequests, p.GPURequest)
	}
	return gpuRequests
}

// bound is a pod that the scheduler has placed.
type bound struct {
	spec       *corev1.PodSpec
	shape      *placement.Pod
	allocation workload.Allocation
	main       agent.Container
	// started counts the containers that have been created.
	started int
}

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawNode(t *rapid.T) *rig {
	r := newRig(t)
	r.settings.TFlops[0].TFlops = oneOf[int64](t, "milli-TFlops", 100_000, 149_701)
	r.node.Status.Capacity = objects.ResourceList("cpu", "96", "memory", "768Gi", "hugepages-1Gi", "24Gi", "pods", "110")
	r.node.Status.Allocatable = objects.ResourceList("cpu", "95300m", "memory", "750001Mi", "hugepages-1Gi", "24Gi", "pods", "110")
	r.machine.With(func(m *machine) {
		m.NUMANodes[0].Memory["hugepages-1Gi"], m.NUMANodes[1].Memory["hugepages-1Gi"] = 16*gpu.GiB, 8*gpu.GiB
		m.Cards[3].VRAM = oneOf(t, "VRAM", 24*gpu.GiB, 85_017_493_504)
		if oneOf(t, "NUMA unknown", false, false, true) {
			m.Cards[1].NUMANode = nil
		}
		m.NICs[1].Up = oneOf(t, "NIC up", true, true, false)
		oneOf(t, "kubelet", func(*machine) {}, func(*machine) {}, staticCPUs, staticMemory)(m)
	})
	if r.restart(); oneOf(t, "Xid", false, false, true) {
		r.Xid(device.Xid{UUID: uuid(0), Code: 79})
	}
	return r
}

func drawPod(t *rapid.T) (*corev1.Pod, []part) {
	limits := func() []string {
		return []string{"cpu", oneOf(t, "cpu", "1", "20"), "memory", oneOf(t, "memory", "1Gi", "130Gi", "183Gi", "400Gi"), "hugepages-1Gi", oneOf(t, "hugepages", "0", "0", "5Gi")}
	}
	options, names := []objects.PodOption{objects.Limits(limits()...)}, []string{"main"}
	for i := range rapid.IntRange(0, 2).Draw(t, "more containers") {
		names = append(names, fmt.Sprint("c", i))
		options = append(options, oneOf(t, "kind", objects.InitContainer, objects.Sidecar, objects.Container)(names[i+1], limits()...))
	}
	var parts []part
	for _, name := range names {
		if len(parts) > 0 && oneOf(t, "shares a claim", false, false, true) {
			parts[0] = parts[0].in(append(parts[0].Containers, name)...)
			continue
		}
		third, follows := gpu.Size{Kind: gpu.Share, Value: gpu.WholeShare / 3}, gpu.Size{Kind: gpu.Proportional}
		sizes := oneOf(t, "size", gpu.Sizes{follows, {Value: 5 * gpu.GiB}}, gpu.Sizes{third, third}, gpu.Sizes{{Value: 33_333}, follows},
			gpu.Sizes{third, follows}, gpu.Sizes{{}, {Value: 7 * gpu.GiB}}, gpu.Sizes{gpu.Whole, gpu.Whole})
		p := sized(sizes, make([]int, oneOf(t, "count", 1, 1, 2, 3))...).in(name)
		p.Limits, p.RDMA = gpu.Sizes{gpu.Whole, gpu.Whole}, oneOf(t, "rdma", false, true)
		p.NUMA, p.Price = oneOf(t, "numa", workload.NUMAStrict, workload.NUMAPrefer), p.On(objects.Card)
		parts = append(parts, p)
	}
	return objects.Pod("any", options...), parts
}

// step creates the pod's next container, once an ordinary init container before it has ended.
func (b *bound) step(r *rig) {
	containers := workload.Containers(b.spec)
	if b.started == len(containers) {
		return
	}
	if last := b.started - 1; last >= 0 && last < len(b.spec.InitContainers) && containers[last].RestartPolicy == nil {
		r.stop(sibling(b.main, containers[last].Name))
	}
	name := containers[b.started].Name
	given := b.allocation.Assignments[slices.IndexFunc(b.allocation.Assignments, func(c workload.Assignment) bool { return slices.Contains(c.Containers, name) })]
	var want []string
	for _, g := range given.GPUs {
		want = append(want, g.UUID)
	}
	grant := r.run(sibling(b.main, name))
	equal(r.t, "GPUs", want, grant.GPUs)
	equal(r.t, "the number of NICs", len(given.NICs), len(grant.NICs))
	b.started++
}

func TestTheAgentRefusesNothingThatTheSchedulerPlacesOnItsStatus(t *testing.T) {
	placed := 0
	rapid.Check(t, func(t *rapid.T) {
		r, policy := drawNode(t), placement.NewPolicy()
		var pods []*bound
		for i := range 12 {
			if len(pods) > 0 && oneOf(t, "one leaves", false, false, true) {
				gone := rapid.IntRange(0, len(pods)-1).Draw(t, "which")
				r.StopSandbox(pods[gone].main.Sandbox)
				pods = slices.Delete(pods, gone, gone+1)
			}
			node := r.asScheduled()
			for _, b := range pods {
				node.Add(b.shape, b.allocation)
			}
			object, parts := drawPod(t)
			shape := placement.NewPod(object, claimsOf(parts...), false)
			if choice, ok := policy.Best(shape, []*placement.Node{node}); ok {
				for j := range parts {
					parts[j].given = choice.Allocation.Assignments[j]
				}
				pods = append(pods, &bound{spec: &object.Spec, shape: shape, allocation: choice.Allocation, main: pod(fmt.Sprint("p", i), parts...)})
				placed++
			}
			for _, b := range pods { // Pods are in different phases at once.
				for range rapid.IntRange(0, 3).Draw(t, "steps") {
					b.step(r)
				}
			}
		}
	})
	if placed < 200 && !t.Failed() {
		t.Errorf("only %d pods were placed, which shows too little", placed)
	}
}
