package placement_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// strictPod asks for a little of so many cards, and for no CPU or memory.
func strictPod(t *testing.T, cards int) *placement.Pod {
	return pod(t, asks(fmt.Sprint("vram-request=1Gi numa=strict gpu-count=", cards)))
}

// pinnedTo returns a pod that holds a little of the first card, and these NUMA nodes with nothing pinned.
func pinnedTo(t *testing.T, ids ...int32) (*placement.Pod, workload.Allocation) {
	p, a := tenant(t, 0, 1)
	for _, id := range ids {
		a.Assignments[0].NUMA = append(a.Assignments[0].NUMA, workload.AllocatedNUMA{ID: id})
	}
	return p, a
}

func TestAStrictClaimListsItsNUMANodesThoughItPinsNothing(t *testing.T) {
	got := place(placement.NewPolicy(), strictPod(t, 2), node(t, "n", 2)).Allocation.Assignments[0].NUMA
	if diff := cmp.Diff([]workload.AllocatedNUMA{{ID: 0}, {ID: 1}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestStrictClaimsShareNUMANodesOnlyIfTheyHaveTheSameOnes(t *testing.T) {
	narrow, wide, loose := strictPod(t, 1), strictPod(t, 2), pod(t, objects.VRAM("1Gi"))
	expectPlaces(t, nodes{node(t, "n", 2)}, pods{narrow, wide, narrow}, "n 0", "nowhere", "n 0")
	expectPlaces(t, nodes{node(t, "n", 2)}, pods{wide, narrow, wide, loose}, "n 0,1", "nowhere", "n 0,1", "n 0")
}

func TestAStrictClaimKeepsClearOfAnotherSetOfTheSameSize(t *testing.T) {
	n := filled(t, node(t, "n", 8, fourNUMANodes), 0, 0, 100)
	n.Add(pinnedTo(t, 1, 2))
	expectPlaces(t, nodes{n}, pods{strictPod(t, 4)}, "n 0,1,6,7")
}

func TestNodesThatDifferOnlyInTheirCellsAreToldApart(t *testing.T) {
	wide, narrow := node(t, "wide", 2), node(t, "narrow", 2)
	wide.Add(pinnedTo(t, 0, 1))
	narrow.Add(pinnedTo(t, 0))
	expectPlaces(t, nodes{wide, narrow}, pods{strictPod(t, 1), strictPod(t, 2)}, "narrow 0", "wide 0,1")
}

func TestACellWithALostNUMANodeStillKeepsOthersOff(t *testing.T) {
	n := node(t, "n", 2)
	n.Add(pinnedTo(t, 0, 7))
	expectPlaces(t, nodes{n}, pods{strictPod(t, 1)}, "n 1")
}

func TestAPodsOwnCellsMayDifferOnlyBetweenPhases(t *testing.T) {
	const vram = v1alpha1.ResourceVRAM
	with := func(second objects.PodOption) *placement.Pod {
		return pod(t, asks("numa=strict"), objects.Limits(vram, "1Gi"), requests("cpu", "50"), second)
	}
	expectRefusal(t, with(objects.Sidecar("side", vram, "1Gi")), node(t, "n", 2),
		"containers side and main run together, and for numa: strict need sets of NUMA nodes that overlap but differ; size them alike, or use numa: prefer")
	// Once it is bound it holds both sets, so that neither is open to another pod.
	inTurn := with(objects.InitContainer("init", vram, "1Gi"))
	expectPlaces(t, nodes{node(t, "n", 2)}, pods{inTurn, strictPod(t, 1), strictPod(t, 2)}, "n 0 0", "nowhere", "nowhere")
}

func TestARefusalForCellsGivesTheRemedy(t *testing.T) {
	const rest = " for numa: strict, and those with room overlap a different set that a strict pod holds; wait for it to end, or use numa: prefer"
	wide, narrow := node(t, "wide", 2), node(t, "narrow", 2)
	wide.Add(pinnedTo(t, 0, 1))
	narrow.Add(pinnedTo(t, 0))
	expectRefusal(t, strictPod(t, 1), wide, "needs one NUMA node"+rest)
	expectRefusal(t, strictPod(t, 2), narrow, "needs 2 NUMA nodes"+rest)
}

func TestVictimsAreAllWhoseCellsAreInTheWay(t *testing.T) {
	var all []placement.Candidate
	for _, ids := range [][]int32{{0}, nil, {0, 1}, {1}, {0}} {
		p, a := pinnedTo(t, ids...)
		all = append(all, placement.Candidate{Pod: p, Allocation: a})
	}
	got, _, _ := placement.Victims(strictPod(t, 2), node(t, "n", 2), all, nil)
	if diff := cmp.Diff([]int{0, 3, 4}, got); diff != "" {
		t.Error(diff)
	}
}
