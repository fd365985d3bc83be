package placement_test

import (
	"slices"
	"testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/test/objects"
)

func maxShares(limit int32) nodeOption {
	return status(func(s *v1alpha1.GPUNodeStatus) {
		for i := range s.GPUs {
			s.GPUs[i].MaxShares = &limit
		}
	})
}

func TestACardTakesNoMoreSharesThanMPSTakesClients(t *testing.T) {
	n, small := node(t, "n", 1, maxShares(3)), pod(t, objects.VRAM("1Gi"))
	pair := pod(t, objects.Container("helper"), asks("vram-request=1Gi containers=main,helper"))
	expectPlaces(t, nodes{n}, pods{pair, pair}, "n 0", "nowhere")
	expectRefusal(t, pair, n, "needs one GPU with room for 2 more containers under MPS's limit of 3, 0 below it")
	expectPlaces(t, nodes{n}, pods{small, small}, "n 0", "nowhere")
}

func TestWithoutMPSANodeTakesOnlyWholeGPUs(t *testing.T) {
	n := node(t, "n", 1, maxShares(0))
	for _, share := range []string{"vram-request=1Gi", "vram-request=100% tflops-request=25%"} {
		expectRefusal(t, pod(t, asks(share)), n, "needs one GPU under a healthy MPS server to cap its share, 0 served")
	}
	expectPlaces(t, nodes{n}, pods{pod(t, asks("gpu-count=1"))}, "n 0")
}

func TestEvictionFreesAClientButBringsNoServerBack(t *testing.T) {
	running := []placement.Candidate{candidate(t, 0, 1, 1, ""), candidate(t, 0, 1, 0, "")}
	for limit, want := range map[int32][]int{2: {1}, 1: {0, 1}, 0: nil} {
		got, _, ok := placement.Victims(pod(t, objects.VRAM("1Gi")), node(t, "n", 1, maxShares(limit)), running, nil)
		if !slices.Equal(got, want) || ok != (want != nil) {
			t.Errorf("under a limit of %d the victims are %v (%t), want %v", limit, got, ok, want)
		}
	}
}
