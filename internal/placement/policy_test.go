package placement_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/test/objects"
)

func observe(policy *placement.Policy, cluster nodes, times int, arrivals ...*placement.Pod) {
	for range times {
		for _, p := range arrivals {
			policy.Observe(p, slices.Values(cluster))
		}
	}
}

func expectBest(t *testing.T, policy *placement.Policy, p *placement.Pod, cluster nodes, want string) {
	t.Helper()
	if choice, _ := policy.Best(p, cluster); where(choice) != want {
		t.Errorf("the pod goes to %q, want %q", where(choice), want)
	}
}

func TestPackFillsAndSpreadTakesTheEmptiest(t *testing.T) {
	pack, spread := pod(t, objects.VRAM("25%")), pod(t, asks("vram-request=25% placement=spread"))
	cluster := func() nodes { return nodes{node(t, "a", 2), node(t, "b", 2)} }
	expectPlaces(t, cluster(), pods{pack, pack, pack, pack, pack}, "a 0", "a 0", "a 0", "a 0", "a 1")
	expectPlaces(t, cluster(), pods{spread, spread, spread, spread}, "a 0", "b 0", "a 1", "b 1")
}

func TestHAMisCardPolicyIsSeparateFromItsNodePolicy(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes, cards string
		want         []string
	}{
		"one node and all its cards": {"binpack", "spread", []string{"a 0", "a 1", "a 2", "a 3"}},
		"one card of each node":      {"spread", "binpack", []string{"a 0", "b 0", "a 0", "b 0"}},
		"two cards of each node":     {"spread", "spread", []string{"a 0", "b 0", "a 1", "b 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := pod(t, objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem-percentage", "20"),
				objects.Annotated("hami.io/node-scheduler-policy", tc.nodes, "hami.io/gpu-scheduler-policy", tc.cards))
			expectPlaces(t, nodes{node(t, "a", 4), node(t, "b", 4)}, pods{p, p, p, p}, tc.want...)
		})
	}
}

func TestOnASmallClusterSharesLeaveCardsWhole(t *testing.T) {
	var arrivals pods
	for _, percent := range []string{"13%", "13%", "30%", "13%", "7%", "22%"} {
		arrivals = append(arrivals, pod(t, objects.VRAM(percent)))
	}
	expectPlaces(t, nodes{node(t, "a", 8)}, arrivals, "a 0", "a 0", "a 0", "a 0", "a 0", "a 0")
}

func TestAPolicyThatHasSeenNothingPlacesPods(t *testing.T) {
	expectBest(t, placement.NewPolicy(), pod(t, objects.VRAM("25%")), nodes{node(t, "empty", 1), filled(t, node(t, "used", 1), 50)}, "used 0")
}

func TestHolesAreKeptForTheSizesThatArriveLately(t *testing.T) {
	policy, small := placement.NewPolicy(), pod(t, objects.VRAM("10%"))
	cluster := nodes{filled(t, node(t, "n", 2), 70, 55)}
	observe(policy, cluster, 150, pod(t, objects.VRAM("30%")))
	expectBest(t, policy, small, cluster, "n 1")
	observe(policy, cluster, 12_000, pod(t, objects.VRAM("45%")))
	expectBest(t, policy, small, cluster, "n 0")
}

func TestAScarceModelIsKeptForThoseWhoNeedIt(t *testing.T) {
	policy, anyModel := placement.NewPolicy(), pod(t, asks("gpu-count=1"))
	cluster := nodes{node(t, "t4", 1, model("T4")), node(t, "a10", 2, model("A10"))}
	observe(policy, cluster, 10, anyModel, pod(t, asks("gpu-count=1 gpu-model=T4")))
	expectBest(t, policy, anyModel, cluster, "a10 0")
}

func TestAPodWithoutGPUsLeavesTheCPUsBesideFreeCards(t *testing.T) {
	policy := placement.NewPolicy()
	cluster := nodes{node(t, "tight", 1, allocatable("cpu", "16")), node(t, "roomy", 1)}
	observe(policy, cluster, 10, pod(t, asks("gpu-count=1"), requests("cpu", "12")))
	expectBest(t, policy, pod(t, requests("cpu", "8")), cluster, "roomy")
}

func TestAPodThatNeedsComputeJoinsOneThatNeedsMemory(t *testing.T) {
	policy, n := placement.NewPolicy(), node(t, "n", 2)
	compute, memory := "tflops-request=40% vram-request=10%", "tflops-request=10% vram-request=40%"
	place(policy, pod(t, asks(compute+" placement=spread")), n)
	place(policy, pod(t, asks(memory+" placement=spread")), n)
	observe(policy, nodes{n}, 10, pod(t, asks(compute)), pod(t, asks(memory)))
	expectBest(t, policy, pod(t, asks(compute)), nodes{n}, "n 1")
	expectBest(t, policy, pod(t, asks(memory)), nodes{n}, "n 0")
}

func TestRankKeepsTheOrderOfEqualNodes(t *testing.T) {
	var got []string
	cluster := nodes{node(t, "b", 1), filled(t, node(t, "full", 1), 100), node(t, "a", 1), filled(t, node(t, "used", 1), 50)}
	for _, n := range placement.NewPolicy().Rank(pod(t, objects.VRAM("50%")), cluster) {
		got = append(got, n.Name())
	}
	if diff := cmp.Diff([]string{"used", "b", "a"}, got); diff != "" {
		t.Error(diff)
	}
}
