package workload_test

import (
	"testing"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestClaimOnACard(t *testing.T) {
	var (
		quarter      = gpu.Size{Kind: gpu.Share, Value: 250_000}
		proportional = gpu.Size{Kind: gpu.Proportional}
		gi           = func(n int64) gpu.Size { return gpu.Size{Value: n * gpu.GiB} }
		amounts      = func(tflops, gib int64) gpu.Amounts { return gpu.Amounts{tflops * gpu.TFlop, gib * gpu.GiB} }
	)
	for name, tc := range map[string]struct {
		requests, limits         gpu.Sizes
		wantRequests, wantLimits gpu.Amounts
		tooLarge, aboveLimit     bool
	}{
		"uncapped TFlops cost the card": {
			requests: gpu.Sizes{{}, gi(6)}, limits: gpu.Sizes{gpu.Whole, gi(6)}, wantRequests: amounts(0, 6), wantLimits: amounts(100, 6),
		},
		"a proportional limit follows the request, not the other limit": {
			requests: gpu.Sizes{proportional, gi(6)}, limits: gpu.Sizes{proportional, gi(12)}, wantRequests: amounts(25, 6), wantLimits: amounts(25, 12),
		},
		"a default limit is never below the request": {
			requests:     gpu.Sizes{quarter, quarter},
			limits:       gpu.Sizes{{Kind: gpu.AtLeast, Value: 40 * gpu.TFlop}, {Kind: gpu.AtLeast, Value: gpu.GiB}},
			wantRequests: amounts(25, 6), wantLimits: amounts(40, 6),
		},
		"a quantity above a share as limit": {
			requests: gpu.Sizes{quarter, gi(8)}, limits: gpu.Sizes{quarter, quarter}, wantRequests: amounts(25, 8), wantLimits: amounts(25, 8), aboveLimit: true,
		},
		"exactly the card": {
			requests: gpu.Sizes{gpu.Whole, gi(24)}, limits: gpu.Sizes{gpu.Whole, gpu.Whole}, wantRequests: amounts(100, 24), wantLimits: amounts(100, 24),
		},
		"more than the card": {
			requests: gpu.Sizes{quarter, gi(25)}, limits: gpu.Sizes{quarter, gpu.Whole}, wantRequests: amounts(25, 25), wantLimits: amounts(25, 25), tooLarge: true,
		},
	} {
		c := workload.GPURequest{Requests: tc.requests, Limits: tc.limits}
		if got, want := c.On(objects.Card), (workload.Price{Requests: tc.wantRequests, Limits: tc.wantLimits}); got != want {
			t.Errorf("%s: costs %v, want %v", name, got, want)
		}
		if fits := c.FitsOn(objects.Card); fits == tc.tooLarge {
			t.Errorf("%s: FitsOn = %v", name, fits)
		}
		if d, above := c.AboveLimitOn(objects.Card); above != tc.aboveLimit || above && d != gpu.VRAM {
			t.Errorf("%s: AboveLimitOn = %v, %v", name, d, above)
		}
	}
}

func TestExclusionWins(t *testing.T) {
	c := workload.GPURequest{
		Models: []string{"A10", "h100"}, ExcludedModels: []string{"PCIe"},
		UUIDs: []string{"GPU-a", "GPU-b"}, ExcludedUUIDs: []string{"GPU-b"},
	}
	for name, want := range map[string]bool{"NVIDIA A10": true, "NVIDIA H100 NVL": true, "NVIDIA H100 PCIe": false, "NVIDIA A100-SXM4-80GB": false} {
		if got := c.AllowsModel(name); got != want {
			t.Errorf("AllowsModel(%q) = %v, want %v", name, got, want)
		}
	}
	for uuid, want := range map[string]bool{"GPU-a": true, "GPU-A": true, "GPU-b": false, "GPU-ab": false} {
		if got := c.AllowsUUID(uuid); got != want {
			t.Errorf("AllowsUUID(%q) = %v, want %v", uuid, got, want)
		}
	}
	if open := (workload.GPURequest{}); !open.AllowsModel("Tesla T4") || !open.AllowsUUID("GPU-c") {
		t.Error("a claim without lists refuses a card")
	}
}
