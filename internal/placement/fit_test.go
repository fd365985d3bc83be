package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestSharesThatAddUpToACardFitOnEveryModel(t *testing.T) {
	for _, m := range gpu.Catalogue() {
		var shares pods
		for _, share := range []string{"33.3333%", "12.5%", "0.1667%", "47%", "7%", "0.01%"} {
			shares = append(shares, pod(t, objects.VRAM(share)))
		}
		expectPlaces(t, nodes{node(t, "n", 1, model(m.Name))}, shares, "n 0", "n 0", "n 0", "n 0", "n 0", "nowhere")
	}
}

func TestNothingAndEverythingOfADimension(t *testing.T) {
	noCompute, half := pod(t, asks("tflops-request=0 vram-request=1Gi")), pod(t, asks("tflops-request=50 vram-request=1Gi"))
	allCompute := pod(t, asks("tflops-request=100% vram-request=1Gi"))
	expectPlaces(t, nodes{node(t, "n", 1)}, pods{noCompute, allCompute, half, half, noCompute}, "n 0", "nowhere", "n 0", "n 0", "nowhere")
	expectPlaces(t, nodes{node(t, "n", 1)}, pods{allCompute, noCompute}, "n 0", "nowhere")
}

func TestModelsMatchByWholeWords(t *testing.T) {
	var cluster nodes
	for _, name := range []string{"A100", "A10", "L40S", "L4"} {
		cluster = append(cluster, node(t, name, 1, model(name)))
	}
	a10, l4 := pod(t, asks("vram-request=60% gpu-model=A10")), pod(t, asks("vram-request=60% gpu-model=l4"))
	expectPlaces(t, cluster, pods{a10, l4, a10, l4}, "A10 0", "L4 0", "nowhere", "nowhere")
}

func TestUUIDListsTellEqualNodesApart(t *testing.T) {
	renamed := status(func(s *v1alpha1.GPUNodeStatus) { s.GPUs[1].UUID = "GPU-b" })
	p := pod(t, objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "1000"), objects.Annotated("nvidia.com/use-gpuuuid", "GPU-b"))
	expectPlaces(t, nodes{node(t, "a", 2), node(t, "b", 2, renamed)}, pods{p}, "b GPU-b")
}

func TestInitContainersReuseTheAppsCard(t *testing.T) {
	const vram = v1alpha1.ResourceVRAM
	p := pod(t, objects.Limits(vram, "5Gi"), objects.InitContainer("a", vram, "9Gi"), objects.InitContainer("b", vram, "9Gi"), objects.InitContainer("c", vram, "9Gi"))
	n := node(t, "n", 1)
	expectPlaces(t, nodes{n}, pods{p, p, p}, "n 0 0 0 0", "n 0 0 0 0", "nowhere")
	if got := n.Cards()[0].Used[gpu.VRAM]; got != 18*gpu.GiB {
		t.Errorf("the card shows %s, want 18Gi", gpu.VRAM.Describe(got))
	}
	spread := pod(t, asks("placement=spread"), objects.Limits(vram, "5Gi"), objects.InitContainer("a", vram, "4Gi"))
	expectPlaces(t, nodes{node(t, "n", 2)}, pods{spread, spread}, "n 0 0", "n 1 1")
}

func TestClaimsThatOnlyFitOneWayAreFitted(t *testing.T) {
	// 9+9+6 and 12+6+6: whoever puts 12 and 9 together is left with no room for the last.
	options := []objects.PodOption{objects.Limits(v1alpha1.ResourceVRAM, "12Gi")}
	for i, size := range []string{"9Gi", "9Gi", "6Gi", "6Gi", "6Gi"} {
		options = append(options, objects.Container(fmt.Sprint("c", i), v1alpha1.ResourceVRAM, size))
	}
	n := node(t, "n", 2)
	choice := place(placement.NewPolicy(), pod(t, options...), n)
	for _, card := range n.Cards() {
		if card.Used[gpu.VRAM] != 24*gpu.GiB {
			t.Errorf("the pod went to %q, and card %s is not just full", where(choice), card.UUID)
		}
	}
}

func TestAHopelessSearchEndsAndSaysSo(t *testing.T) {
	var options []objects.PodOption
	for i := range 33 {
		options = append(options, objects.Container(fmt.Sprint("c", i), v1alpha1.ResourceVRAM, fmt.Sprint(9000+i, "Mi")))
	}
	got := placement.Explain(pod(t, options...), nodes{node(t, "n", 16)})
	want := []placement.Refusal{{
		Nodes: []string{"n"}, Reason: placement.ReasonTogether, Code: reason.ClaimsTogether, Text: "its 33 claims fit one by one, and 20000 tries found no way to fit them together",
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAddGoesOverCapacityAndSkipsLostCards(t *testing.T) {
	n := filled(t, node(t, "n", 1), 75, 50)
	clone := filled(t, n.Clone(), 75)
	want := []placement.Card{{UUID: "0", Model: objects.Card, Used: gpu.Amounts{150_000, 36 * gpu.GiB}, Healthy: true}}
	if diff := cmp.Diff(want, clone.Cards()); diff != "" {
		t.Error(diff)
	}
	if small := pod(t, objects.VRAM("1Gi")); clone.Fits(small) || !n.Fits(small) {
		t.Errorf("1Gi fits the clone: %t, and the original: %t", clone.Fits(small), n.Fits(small))
	}
}

func TestAPodKeepsNothingOfWhatItWasMadeFrom(t *testing.T) {
	object := objects.Pod("p", asks("vram-request=1Gi gpu-model=TestGPU"))
	gpuRequests := claimsOf(t, object)
	p := placement.NewPod(object, gpuRequests, false)
	gpuRequests[0].Models[0], gpuRequests[0].Count = "other", 2
	expectPlaces(t, nodes{node(t, "n", 1)}, pods{p}, "n 0")
}

func TestBrokenGPUNodesAreRefused(t *testing.T) {
	for want, change := range map[string]func(*v1alpha1.GPUNodeStatus){
		`GPU "1" has vram 0`:          func(s *v1alpha1.GPUNodeStatus) { s.GPUs[1].Amounts = gpu.Amounts{1, 0}.API() },
		`GPU "1" has vram 1Ei`:        func(s *v1alpha1.GPUNodeStatus) { s.GPUs[1].Amounts = gpu.Amounts{1, 1 << 60}.API() },
		`GPU "0" is listed twice`:     func(s *v1alpha1.GPUNodeStatus) { s.GPUs[1].UUID = "0" },
		"GPU 1 has no UUID":           func(s *v1alpha1.GPUNodeStatus) { s.GPUs[1].UUID = "" },
		"it lists 130 GPUs":           func(s *v1alpha1.GPUNodeStatus) { s.GPUs = slices.Repeat(s.GPUs, 65) },
		"NUMA node 0 is listed twice": func(s *v1alpha1.GPUNodeStatus) { s.Sockets[1].NUMANodes[0].ID = 0 },
		`the NIC name "" is empty`:    func(s *v1alpha1.GPUNodeStatus) { s.NICs = []v1alpha1.NIC{{}} },
	} {
		if _, err := placement.NewNode(hardware("n", 2, status(change))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}

func TestAFailedCardWithoutASizeLeavesTheOthersInUse(t *testing.T) {
	n := node(t, "n", 2, sizeless(0))
	p := pod(t, objects.VRAM("60%"))
	expectPlaces(t, nodes{n}, pods{p, p}, "n 1", "nowhere")
}

func TestAFailedCardWithoutASizeIsBlamedOnlyForHavingFailed(t *testing.T) {
	for text, want := range map[string]string{
		"vram-request=8Gi gpu-count=4":             "needs 4 GPUs, at most 3 healthy and not excluded",
		"vram-request=30Gi":                        "needs 30Gi VRAM on one GPU, at most 24Gi on a card",
		"vram-request=8Gi gpu-count=2 numa=strict": "needs 2 GPUs on one NUMA node for numa: strict, at most 1 with room",
	} {
		expectRefusal(t, pod(t, asks(text)), filled(t, node(t, "n", 4, sizeless(0)), 0, 0, 100), want)
	}
	expectRefusal(t, pod(t, objects.VRAM("8Gi")), node(t, "n", 1, sizeless(0)), "needs one GPU, 0 healthy and not excluded")
	// With both cards of a NUMA node in order the claim would have that one alone, so it does not spread over two.
	expectPlaces(t, nodes{node(t, "n", 4, sizeless(0), sizeless(2))}, pods{pod(t, asks("vram-request=8Gi gpu-count=2 numa=strict"))}, "nowhere")
}

func TestExplain(t *testing.T) {
	const vram = v1alpha1.ResourceVRAM
	excluded := func(_ *corev1.Node, g *v1alpha1.GPUNode) { g.Spec.ExcludedGPUs = []string{"1"} }
	noCompute := node(t, "n", 1)
	place(placement.NewPolicy(), pod(t, asks("tflops-request=100 vram-request=1Gi")), noCompute)
	paid := objects.Pod("p", objects.VRAM("50%"))
	cheap := claimsOf(t, paid)
	cheap[0].Price = workload.Price{Requests: gpu.Amounts{50_000, 8 * gpu.GiB}, Limits: objects.Card.Capacity}

	for want, c := range map[string]struct {
		pod  *placement.Pod
		node *placement.Node
	}{
		"needs one GPU, and Quotient manages none there":      {pod(t, objects.VRAM("1Gi")), node(t, "n", 0)},
		"needs 4 GPUs, at most 2 installed":                   {pod(t, asks("gpu-count=4")), node(t, "n", 2)},
		"needs an RDMA NIC, 0 installed":                      {pod(t, asks("vram-request=1Gi rdma=true")), node(t, "n", 1)},
		"needs one GPU of model A10 or L4, 0 installed":       {pod(t, asks("vram-request=1Gi gpu-model=A10,L4")), node(t, "n", 1)},
		"needs 30Gi VRAM on one GPU, at most 24Gi on a card":  {pod(t, objects.VRAM("30Gi")), node(t, "n", 1)},
		"needs 2 GPUs, at most 1 healthy and not excluded":    {pod(t, asks("gpu-count=2")), node(t, "n", 3, unhealthy(0), excluded)},
		"needs 2 GPUs to itself, at most 1 empty":             {pod(t, asks("gpu-count=2")), filled(t, node(t, "n", 2), 1)},
		"needs 46% VRAM on one GPU, at most 25% free":         {pod(t, objects.VRAM("46%")), filled(t, node(t, "n", 2), 100, 75)},
		"needs 10Gi VRAM on each of 2 GPUs, at most 6Gi free": {pod(t, asks("vram-request=10Gi gpu-count=2")), filled(t, node(t, "n", 3), 100, 75)},
		"needs some unreserved TFlops on one GPU, 0 free":     {pod(t, asks("tflops-request=0 vram-request=1Gi")), noCompute},
		"needs 100.5 CPU, at most 96 free":                    {pod(t, requests("cpu", "100500m")), node(t, "n", 1)},
		"needs 2Gi hugepages-1Gi, 0 free":                     {pod(t, requests("hugepages-1Gi", "2Gi")), node(t, "n", 1)},
		"needs 1 pod slot, 0 free":                            {pod(t), filled(t, node(t, "n", 1, allocatable("pods", "1")), 10)},
		"its 2 claims fit one by one, but not together":       {pod(t, objects.Limits(vram, "13Gi"), objects.Sidecar("s", vram, "12Gi")), node(t, "n", 1)},
		"container b needs 13Gi VRAM on one GPU, at most 12Gi free": {
			pod(t, objects.Limits(vram, "1Gi"), objects.Container("b", vram, "13Gi")), filled(t, node(t, "n", 1), 50),
		},
		"needs 60 TFlops on one GPU, at most 50 free on those with enough VRAM": {
			pod(t, asks("tflops-request=60 vram-request=1Gi")), filled(t, node(t, "n", 1), 50),
		},
		"its request of 12Gi VRAM on TestGPU is above its limit of 8Gi":              {pod(t, asks("vram-request=50% vram-limit=8Gi")), node(t, "n", 1)},
		"its request would cost 12Gi VRAM on TestGPU, and its quota was charged 8Gi": {placement.NewPod(paid, cheap, true), node(t, "n", 1)},
		"needs one GPU with a known NUMA node for numa: strict, 0 known":             {pod(t, asks("vram-request=4Gi numa=strict")), node(t, "n", 1, numaUnknown)},
		"needs 2 GPUs on one NUMA node for numa: strict, at most 1 with room": {
			pod(t, asks("gpu-count=2 numa=strict")), filled(t, node(t, "n", 4, unhealthy(0)), 0, 0, 10),
		},
	} {
		expectRefusal(t, c.pod, c.node, want)
	}
}

func TestExplainGroupsNodesAndNamesTheNearestMiss(t *testing.T) {
	got := placement.Explain(pod(t, objects.VRAM("10Gi")), nodes{
		node(t, "broken", 1, unhealthy(0)), filled(t, node(t, "a", 1), 100), node(t, "fits", 1), filled(t, node(t, "b", 1), 75), filled(t, node(t, "c", 1), 90),
	})
	want := []placement.Refusal{
		{Nodes: []string{"a", "b", "c"}, Reason: placement.ReasonVRAM, Code: reason.NoRoom, Text: "needs 10Gi VRAM on one GPU, at most 6Gi free"},
		{Nodes: []string{"broken"}, Reason: placement.ReasonUnusable, Code: reason.UnhealthyGPUs, Text: "needs one GPU, 0 healthy and not excluded"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
