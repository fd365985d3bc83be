package budget

import (
	"testing"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func TestUseAndCapReadTheSameOnlyIfTheyAreEqual(t *testing.T) {
	for _, tc := range []struct {
		limit         Cap
		used, allowed int64
		want          string
	}{
		{TotalTFlopsRequest, 300_900, 300_000, "300.9/300"},
		{TotalTFlopsRequest, 300_001, 300_000, "300.001/300"},
		{TotalTFlopsRequest, 300_001, 300_001, "300/300"},
		{TotalVRAMRequest, 20*gpu.GiB + 1, 20 * gpu.GiB, "20.01Gi/20Gi"},
		{TotalVRAMRequest, 20 * gpu.GiB, 20*gpu.GiB + gpu.MiB, "20Gi/20.01Gi"},
		{TotalVRAMRequest, 512*gpu.MiB + 1024, 512 * gpu.MiB, "524289Ki/512Mi"},
		{TotalWorkers, 3, 3, "3/3"},
	} {
		if got := tc.limit.AbbreviateUse(tc.used, tc.allowed); got != tc.want {
			t.Errorf("%d of %d: got %s, want %s", tc.used, tc.allowed, got, tc.want)
		}
	}
}

func TestTheSummaryShowsUseThatIsJustOverItsCap(t *testing.T) {
	quota := objects.VRAMQuota("q", "20Gi")
	if got := NewCalculator(quota).Summary(gpu.Usage{Requests: gpu.Amounts{0, 20*gpu.GiB + gpu.MiB}}).RequestsVRAM; got != "20.01Gi/20Gi" {
		t.Errorf("got %s", got)
	}
}
