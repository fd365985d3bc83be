package budget

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// gpusPrefix is followed by a key in the name of a cap in GPUs.
const gpusPrefix = "total.max.gpus."

// GPUsCap returns the cap of one key of a quota's total.gpus. Its amounts are in thousandths of a GPU.
func GPUsCap(key string) Cap { return Cap(gpusPrefix + key) }

// Key returns the key of a cap in GPUs. It reports false for any other cap.
func (c Cap) Key() (string, bool) {
	key, found := strings.CutPrefix(string(c), gpusPrefix)
	return key, found && key != ""
}

// keysOf returns the keys of a quota's total.gpus, sorted.
func keysOf(s spec) []gpu.Key {
	if len(s.Total.GPUs) == 0 {
		return nil
	}
	return gpu.Keys(slices.Sorted(maps.Keys(s.Total.GPUs)))
}

// gpusCap defines the cap of one key.
func gpusCap(key gpu.Key) definition {
	return definition{
		cap: GPUsCap(key.Name), field: "total.gpus." + key.Name, resource: "gpus." + key.Name,
		allowed: func(s spec) (int64, bool) {
			allowed, capped := s.Total.GPUs[key.Name]
			return gpu.Scaled(allowed.Quantity, resource.Milli), capped
		},
		asked: func(c workload.Cost) int64 { return key.Count(c.Total.Cards) },
	}
}

// CapsGPUs reports whether any of the quotas, in any mode, has a cap in GPUs.
func (qs Quotas) CapsGPUs() bool {
	return slices.ContainsFunc(qs, func(q v1alpha1.GPUResourceQuota) bool { return len(q.Spec.Total.GPUs) > 0 })
}

// Keys returns those of the enforcing quotas' caps in GPUs and hours. A pod may go only to cards where it counts no more against any of them than it has paid.
func (qs Quotas) Keys() (keys []gpu.Key) {
	for i := range qs {
		if Enforces(&qs[i]) {
			keys = slices.Concat(keys, keysOf(&qs[i].Spec), HoursKeys(qs[i].Spec.Total.Hours))
		}
	}
	return keys
}
