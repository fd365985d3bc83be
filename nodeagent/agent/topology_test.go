package agent_test

import (
	"fmt"
	"io/fs"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/test/objects"
)

const wholeNUMANode = "cpu=48 gpus=2 memory=384Gi nics=1 tflops=200 vram=48Gi"

func memory(bytes int64) map[corev1.ResourceName]int64 {
	return map[corev1.ResourceName]int64{"memory": bytes}
}

// wantNUMA checks a NUMA node's capacity, its allocatable, and each allocation, written as "POD/CONTAINER: list".
func (r *rig) wantNUMA(id int, want ...string) {
	r.t.Helper()
	node := r.Status().Sockets[id].NUMANodes[0]
	got := []string{spell(node.Capacity), spell(node.Allocatable)}
	for _, a := range node.Allocations {
		got = append(got, fmt.Sprintf("%s/%s: %s", a.Pod, a.Container, spell(a.Resources)))
	}
	equal(r.t, fmt.Sprint("NUMA node ", id), want, got)
}

func TestAllocatableLeavesOutWhatNoPodCanHave(t *testing.T) {
	r := newRig(t)
	r.node.Status.Capacity = objects.ResourceList("cpu", "96", "memory", "768Gi", "hugepages-1Gi", "16Gi")
	r.node.Status.Allocatable = objects.ResourceList("cpu", "95", "memory", "744Gi", "hugepages-1Gi", "16Gi")
	r.machine.With(func(m *machine) { m.NUMANodes[0].Memory["hugepages-1Gi"], m.NICs[1].Up = 16*gpu.GiB, false })
	r.restart()
	r.Xid(device.Xid{UUID: uuid(3), Code: 79})
	r.wantNUMA(0, "cpu=48 gpus=2 hugepages-1Gi=16Gi memory=384Gi nics=1 tflops=200 vram=48Gi", "cpu=47500m gpus=2 hugepages-1Gi=16Gi memory=364Gi nics=1 tflops=200 vram=48Gi")
	r.wantNUMA(1, wholeNUMANode, "cpu=47500m gpus=1 memory=380Gi tflops=100 vram=24Gi")
	equal(t, "NICs", []v1alpha1.NIC{{Name: "mlx5_0", NUMANode: new(int32(0))}}, r.Status().NICs)
}

func TestAllocationsShowEachClaimOnceWhereItsPartsAre(t *testing.T) {
	r, shared := started(t), pod("shared", vram(6, 1, 2).in("main", "second"))
	r.run(shared)
	r.run(sibling(shared, "second"))
	r.run(pod("pinned", vram(12, 0).strict(8, 0).rdma("mlx5_0")))
	const quarter = "shared/main: gpus=250m tflops=6 vram=6Gi"
	r.wantNUMA(0, wholeNUMANode, wholeNUMANode, "pinned/main: cpu=2 gpus=500m memory=8Gi nics=250m tflops=12 vram=12Gi", quarter)
	r.wantNUMA(1, wholeNUMANode, wholeNUMANode, quarter)
	r.StopSandbox("sandbox-pinned")
	r.wantNUMA(0, wholeNUMANode, wholeNUMANode, quarter)
}

func TestWhatTheKubeletPinsIsMergedIn(t *testing.T) {
	fpga := func(id string) host.Device { return host.Device{Resource: "x.io/fpga", ID: id, NUMANodes: []int32{1}} }
	r := started(t, staticCPUs, staticMemory, offers(fpga("0"), fpga("1")), holds("burstable", "main"),
		pins("db", "main", host.Resources{
			CPUs: cpuset.New(4, 5, 48), Devices: []host.Device{fpga("0")},
			Memory: []host.MemoryBlock{{Resource: "memory", Bytes: 20 * gpu.GiB, NUMANodes: []int32{0, 1}}},
		}),
		pins("strict", "main", host.Resources{CPUs: cpuset.New(6, 7, 8)}))
	r.run(pod("strict", vram(6, 0).strict(8, 0)))
	// The scheduler takes the strict claim off by itself.
	r.wantNUMA(0, wholeNUMANode, "cpu=42 gpus=2 memory=370Gi nics=1 tflops=200 vram=48Gi",
		"db/main: cpu=2 memory=10Gi", "strict/main: cpu=3 gpus=250m memory=8Gi tflops=6 vram=6Gi")
	r.wantNUMA(1, wholeNUMANode+" x.io/fpga=2", "cpu=47 gpus=2 memory=374Gi nics=1 tflops=200 vram=48Gi x.io/fpga=2", "db/main: cpu=1 memory=10Gi x.io/fpga=1")
}

func TestExcludedResourcesAreLeftOutOfAllocatable(t *testing.T) {
	r := newRig(t)
	r.settings.ExcludedResources = []string{"x.io/fpga", v1alpha1.ResourceNICs}
	r.machine.With(offers(host.Device{Resource: "x.io/fpga", ID: "0", NUMANodes: []int32{0}}))
	r.restart()
	r.wantNUMA(0, wholeNUMANode+" x.io/fpga=1", "cpu=48 gpus=2 memory=384Gi tflops=200 vram=48Gi")
}

func TestTheStatusIsTheSameWhateverOrderThingsAreFoundIn(t *testing.T) {
	status := func(reversed bool) v1alpha1.GPUNodeStatus {
		pods := []agent.Container{pod("a", vram(1, 0)), pod("b", vram(2, 0)), within("dev", pod("c", vram(3, 0)))}
		r := started(t, func(m *machine) {
			m.NUMANodes = append(m.NUMANodes, host.NUMANode{ID: 2, Socket: 1, CPUs: cpuset.New(96)})
		},
			offers(host.Device{Resource: "volcano.sh/vgpu-number", ID: uuid(3) + "-0"}, host.Device{Resource: "volcano.sh/vgpu-cores", ID: uuid(3) + "-core-0"}),
			pins("x", "main", host.Resources{CPUs: cpuset.New(1)}), pins("x", "other", host.Resources{CPUs: cpuset.New(2)}),
			func(m *machine) {
				if reversed {
					slices.Reverse(pods)
					slices.Reverse(m.Cards)
					slices.Reverse(m.NICs)
					slices.Reverse(m.NUMANodes)
					slices.Reverse(m.Kubelet.Containers)
					slices.Reverse(m.Kubelet.Allocatable.Devices)
				}
			})
		for _, c := range pods {
			r.run(c)
		}
		r.sample()
		return r.Status()
	}
	for range 5 {
		equal(t, "the status", status(false), status(true))
	}
}

func TestACardsNUMANodeComesFromSysfsThenFromItsAffinity(t *testing.T) {
	for name, test := range map[string]struct {
		sysfs    *int32
		affinity []int32
		want     *int32
	}{
		"sysfs":              {new(int32(0)), []int32{1}, new(int32(0))},
		"the affinity":       {nil, []int32{1}, new(int32(1))},
		"an affinity to all": {nil, []int32{0, 1}, nil},
		"neither":            {},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, func(m *machine) { m.Cards[0].NUMANode, m.Cards[0].MemoryAffinity = test.sysfs, test.affinity })
			equal(t, "the NUMA node", test.want, r.Status().GPUs[0].NUMANode)
		})
	}
}

func TestACardOnNoKnownNUMANodeTakesAllButStrictPods(t *testing.T) {
	r := started(t, func(m *machine) { m.Cards, m.Cards[0].NUMANode = m.Cards[:1], nil })
	says(t, r.wantProblems("TopologyKnown=TopologyUnknown"), uuid(0), "firmware")
	equal(t, "the grant", agent.Grant{GPUs: uuids(0)}, r.run(pod("a", vram(4, 0))))

	p := placement.NewPod(objects.Pod("b"), claimsOf(vram(4, 0).strict(1)), false)
	var reasons []placement.Reason
	for _, refusal := range placement.Explain(p, []*placement.Node{r.asScheduled()}) {
		reasons = append(reasons, refusal.Reason)
	}
	equal(t, "why a strict pod waits", []placement.Reason{placement.ReasonNUMAUnknown}, reasons)
}

func TestDevicesOfAMachineWithOneNUMANodeAreOnIt(t *testing.T) {
	r := started(t, func(m *machine) {
		m.NUMANodes, m.Cards, m.NICs = m.NUMANodes[:1], m.Cards[:2], m.NICs[:1]
		m.Cards[0].NUMANode, m.Cards[1].NUMANode, m.NICs[0].NUMANode = nil, nil, nil
	})
	r.wantProblems()
	r.wantNUMA(0, wholeNUMANode, wholeNUMANode)
}

func TestUnreadableSysfsRefusesOnlyWhatNeedsIt(t *testing.T) {
	r := started(t)
	r.run(pod("running", vram(4, 0).strict(1, 0).rdma("mlx5_0")))
	r.sample(func(m *machine) { m.SysfsErr = fs.ErrPermission })
	r.refused(pod("strict", vram(4, 0).strict(1, 0)), "TopologyKnown")
	r.refused(pod("rdma", vram(4, 0).rdma("mlx5_0")), "TopologyKnown")
	r.run(pod("plain", vram(4, 0)))
	r.wantHeld(8)
}
