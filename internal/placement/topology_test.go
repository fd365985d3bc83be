package placement_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// fourNUMANodes gives each socket of an eight-card node two NUMA nodes of two cards.
var fourNUMANodes = status(func(s *v1alpha1.GPUNodeStatus) {
	for i := range s.Sockets {
		first := s.Sockets[i].NUMANodes[0]
		first.ID *= 2
		s.Sockets[i].NUMANodes = []v1alpha1.NUMANode{first, {ID: first.ID + 1, Allocatable: first.Allocatable}}
	}
	for i := range s.GPUs {
		s.GPUs[i].NUMANode = new(int32(i / 2))
	}
})

func TestTwoCardsAreLinkedThenOnOneNUMANodeThenOnOneSocket(t *testing.T) {
	pair := pod(t, asks("gpu-count=2"))
	n := node(t, "n", 8, fourNUMANodes, nvlink(1, 6))
	expectPlaces(t, nodes{n}, pods{pair, pair, pair, pair}, "n 1,6", "n 2,3", "n 4,5", "n 0,7")
	n = filled(t, node(t, "n", 8, fourNUMANodes), 0, 100, 100, 100, 0, 100, 0, 100)
	expectPlaces(t, nodes{n}, pods{pair}, "n 4,6")
}

func TestCloserCardsBeatAFullerNode(t *testing.T) {
	cluster := nodes{filled(t, node(t, "apart", 4), 0, 100, 100, 0), node(t, "near", 4), node(t, "linked", 8, nvlink(4, 5))}
	pair := pod(t, asks("gpu-count=2"))
	expectPlaces(t, cluster, pods{pair}, "linked 4,5")
	expectPlaces(t, cluster[:2], pods{pair}, "near 0,1")
}

func TestOneCardComesFromTheNUMANodeThatIsInUse(t *testing.T) {
	expectPlaces(t, nodes{filled(t, node(t, "n", 4), 0, 0, 100)}, pods{pod(t, asks("gpu-count=1"))}, "n 3")
}

func TestNICsComeAlongNearestFirstInTheNodesRatio(t *testing.T) {
	type given = []workload.AllocatedNIC
	for name, c := range map[string]struct {
		node *placement.Node
		asks string
		want given
	}{
		"one for each card":        {node(t, "n", 4, nics(1, 1, 0, 0)), "gpu-count=2", given{{Name: "mlx5_2", PPM: 1e6}, {Name: "mlx5_3", PPM: 1e6}}},
		"one for two cards":        {node(t, "n", 8, nics(0, 0, 1, 1)), "gpu-count=4", given{{Name: "mlx5_0", PPM: 1e6}, {Name: "mlx5_1", PPM: 1e6}}},
		"two for each card":        {node(t, "n", 2, nics(0, 1, 0, 1)), "gpu-count=1", given{{Name: "mlx5_0", PPM: 1e6}, {Name: "mlx5_2", PPM: 1e6}}},
		"at least one, for a part": {filled(t, node(t, "n", 4, nics(0, 1)), 100, 100), "vram-request=50%", given{{Name: "mlx5_1", PPM: 250_000}}},
		"a far one rather than none": {
			filled(t, node(t, "n", 2, nics(1)), 0, 100), "gpu-count=1", given{{Name: "mlx5_0", PPM: 500_000}},
		},
	} {
		choice := place(placement.NewPolicy(), pod(t, asks(c.asks+" rdma=true")), c.node)
		if diff := cmp.Diff(c.want, choice.Allocation.Assignments[0].NICs); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRDMATakesTheCardBesideTheNIC(t *testing.T) {
	prefer, strict := pod(t, asks("gpu-count=1 rdma=true")), pod(t, asks("gpu-count=1 rdma=true numa=strict"))
	expectPlaces(t, nodes{node(t, "n", 2, nics(1))}, pods{prefer, strict, prefer}, "n 1", "nowhere", "n 0")
}

func TestStrictClaimsReserveCPUAndMemoryOnTheFewestNUMANodes(t *testing.T) {
	policy, n := placement.NewPolicy(), node(t, "n", 2)
	on := func(id int32, cpu, memory int64) workload.AllocatedNUMA {
		return workload.AllocatedNUMA{ID: id, Resources: map[corev1.ResourceName]int64{"cpu": cpu * 1000, "memory": memory * gpu.GiB}}
	}
	strict := func(cpu, memory string) *placement.Pod {
		return pod(t, asks("vram-request=1Gi numa=strict"), requests("cpu", cpu, "memory", memory))
	}
	first := place(policy, strict("30", "8Gi"), n)
	if diff := cmp.Diff([]workload.AllocatedNUMA{on(0, 30, 8)}, first.Allocation.Assignments[0].NUMA); diff != "" {
		t.Errorf("a claim that one NUMA node holds: %s", diff)
	}
	smaller := status(func(s *v1alpha1.GPUNodeStatus) {
		s.Sockets[0].NUMANodes[0].Allocatable["cpu"] = resource.MustParse("18")
	})
	second := place(policy, strict("50", "8Gi"), node(t, "n", 2, smaller))
	if diff := cmp.Diff([]workload.AllocatedNUMA{on(0, 18, 4), on(1, 32, 4)}, second.Allocation.Assignments[0].NUMA); diff != "" {
		t.Errorf("a claim that needs both: %s", diff)
	}
	const want = "needs 400Gi memory on 2 NUMA nodes for numa: strict, at most 372Gi free"
	roomy := node(t, "n", 2, allocatable("memory", "2Ti"))
	place(policy, strict("1", "396Gi"), roomy)
	if got := placement.Explain(strict("1", "400Gi"), nodes{roomy}); len(got) != 1 || got[0].Text != want {
		t.Errorf("got %+v, want %q", got, want)
	}
}

func TestHugepagesAreNotSplitBetweenNUMANodes(t *testing.T) {
	pages := status(func(s *v1alpha1.GPUNodeStatus) {
		for _, socket := range s.Sockets {
			socket.NUMANodes[0].Allocatable["hugepages-1Gi"] = objects.ResourceList("x", "2Gi")["x"]
		}
	})
	p := pod(t, asks("vram-request=1Gi numa=strict"), requests("hugepages-1Gi", "3Gi"))
	got := place(placement.NewPolicy(), p, node(t, "n", 1, pages, allocatable("hugepages-1Gi", "4Gi"))).Allocation.Assignments[0].NUMA
	want := []workload.AllocatedNUMA{
		{ID: 0, Resources: map[corev1.ResourceName]int64{"hugepages-1Gi": gpu.GiB}},
		{ID: 1, Resources: map[corev1.ResourceName]int64{"hugepages-1Gi": 2 * gpu.GiB}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestACardOfUnknownNUMANode(t *testing.T) {
	policy, strict := placement.NewPolicy(), pod(t, asks("vram-request=4Gi numa=strict"))
	n := node(t, "n", 1, numaUnknown)
	if choice := place(policy, pod(t, objects.VRAM("4Gi")), n); where(choice) != "n 0" || choice.Allocation.Assignments[0].NUMA != nil {
		t.Errorf("a plain pod got %+v, want the card and no pinning", choice.Allocation)
	}
	oneNUMANode := status(func(s *v1alpha1.GPUNodeStatus) { s.Sockets = s.Sockets[:1] })
	expectPlaces(t, nodes{n}, pods{strict}, "nowhere")
	expectPlaces(t, nodes{node(t, "n", 1, numaUnknown, oneNUMANode)}, pods{strict}, "n 0")
}
