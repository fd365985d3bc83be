package mps_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/mps"
)

// portion is a part of a card of 1,000 TFlops and 80Gi.
func portion(address string, milliTFlops, vram int64) mps.Portion {
	return mps.Portion{PCIAddress: address, Limits: gpu.Amounts{milliTFlops, vram}, Capacity: gpu.Amounts{1000 * gpu.TFlop, 80 * gpu.GiB}}
}

func TestVariables(t *testing.T) {
	for name, c := range map[string]struct {
		cards []mps.Portion
		// want holds the thread percentage, the memory caps, any device order, the bytes and the fraction.
		want string
	}{
		"a quarter":             {[]mps.Portion{portion("a", 250_000, 8*gpu.GiB)}, "25 0=8192M 8589934592 0.1"},
		"just above a percent":  {[]mps.Portion{portion("a", 250_001, 8*gpu.GiB+1)}, "25 0=8192M 8589934593 0.1"},
		"just below one":        {[]mps.Portion{portion("a", 249_999, 8*gpu.GiB-1)}, "25 0=8191M 8589934591 0.0999"},
		"0 would mean no cap":   {[]mps.Portion{portion("a", 0, 1)}, "1 0=1M 1 0"},
		"limits above the card": {[]mps.Portion{portion("a", gpu.Overflow, gpu.Overflow)}, "100 0=81920M 85899345920 1"},
		"two cards":             {[]mps.Portion{portion("b", 500_000, gpu.GiB), portion("a", 500_000, gpu.GiB)}, "50 0=1024M,1=1024M 1073741824 0.0125"},
		"two that differ": {
			[]mps.Portion{portion("0000:b1:00.0", 500_000, gpu.GiB), portion("0000:3b:00.0", 200_000, 2*gpu.GiB)},
			"20 0=2048M,1=1024M PCI_BUS_ID 1073741824 0.0125",
		},
	} {
		t.Run(name, func(t *testing.T) {
			share := mps.Share{Cards: c.cards}
			variables, _ := share.Caps(mps.DefaultDir)
			var values []string
			for _, variable := range append(variables[1:], share.Hints()...) {
				_, value, _ := strings.Cut(variable, "=")
				values = append(values, value)
			}
			if got := strings.Join(values, " "); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestNamesAndMounts(t *testing.T) {
	share := mps.Share{Cards: []mps.Portion{portion("a", 250_000, 8*gpu.GiB)}}
	variables, mounts := share.Caps("/host")
	if diff := cmp.Diff([]string{
		"CUDA_MPS_PIPE_DIRECTORY=/tmp/nvidia-mps", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=8192M",
		"QUOTIENT_VRAM_BYTES=8589934592", "QUOTIENT_VRAM_FRACTION=0.1",
	}, append(variables, share.Hints()...)); diff != "" {
		t.Errorf("variables (-want +got):\n%s", diff)
	}
	want := []mps.Mount{{HostPath: "/host/pipe", ContainerPath: "/tmp/nvidia-mps"}, {HostPath: "/host/shm", ContainerPath: "/dev/shm"}}
	if diff := cmp.Diff(want, mounts); diff != "" {
		t.Errorf("mounts (-want +got):\n%s", diff)
	}
	share.OwnShm = true
	if _, mounts = share.Caps("/host"); !cmp.Equal(want[:1], mounts) {
		t.Errorf("a pod with its own /dev/shm gets %v", mounts)
	}
}
