package placement

import (
	"math"
	"slices"
	"testing"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestHolePrices(t *testing.T) {
	for name, c := range map[string]struct {
		mix  map[int]float64
		want map[int]float64
	}{
		"no demand":                            {nil, map[int]float64{1000: 0}},
		"three to a card":                      {map[int]float64{300: 1}, map[int]float64{299: 0, 300: 1. / 3, 899: 2. / 3, 1000: 1}},
		"small ones fit beside the large ones": {map[int]float64{700: 5, 200: 1}, map[int]float64{699: 0, 700: 1}},
		"there are too many small ones":        {map[int]float64{700: 1, 200: 5}, map[int]float64{200: 0.2, 699: 0.6, 700: 0.8, 900: 1}},
	} {
		var mix sizeMix
		for size, demand := range c.mix {
			mix[size] = demand
		}
		values := valueFragments(&mix)
		for fragment, want := range c.want {
			if math.Abs(values[fragment]-want) > 1e-6 {
				t.Errorf("%s: a hole of %d is worth %v, want %v", name, fragment, values[fragment], want)
			}
		}
	}
}

func podOfSize(vram int64) *Pod {
	size := gpu.Sizes{{Kind: gpu.Proportional}, {Value: vram}}
	return NewPod(objects.Pod("p"), []workload.GPURequest{{Containers: []string{"main"}, Count: 1, Requests: size, Limits: size}}, false)
}

func TestThePolicyStaysSmallWhateverArrives(t *testing.T) {
	n, err := NewNode(objects.ManagedNode("n", 1, objects.Card))
	if err != nil {
		t.Fatal(err)
	}
	policy, cluster := NewPolicy(), []*Node{n}
	for i := range int64(3000) {
		policy.Observe(podOfSize(7*gpu.MiB*(i+1)), slices.Values(cluster))
	}
	if most := maxShapes + weighEvery; len(policy.demand.shapes) > most || len(policy.demand.byKey) > most {
		t.Errorf("it has %d shapes and %d keys, want at most %d", len(policy.demand.shapes), len(policy.demand.byKey), most)
	}
	// Pods that are tried again, and those without GPUs, never lead to a weighing.
	p := podOfSize(25 * gpu.GiB)
	for i := range maxCached + 10 {
		p.key = digest{byte(i), byte(i >> 8), byte(i >> 16)}
		policy.Best(p, cluster)
	}
	if len(policy.scores) > maxCached {
		t.Errorf("it has the scores of %d pods, want at most %d", len(policy.scores), maxCached)
	}
}
