package dialect

import (
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

const (
	koordinatorGPU         = "koordinator.sh/gpu"
	koordinatorCores       = "koordinator.sh/gpu-core"
	koordinatorMemory      = "koordinator.sh/gpu-memory"
	koordinatorMemoryRatio = "koordinator.sh/gpu-memory-ratio"
	koordinatorCount       = "koordinator.sh/gpu.shared"

	// ascendCores appears with Koordinator's memory resources in a container that asks for an Ascend NPU.
	ascendCores = "huawei.com/npu-core"
)

// koordinator reads Koordinator's GPU resources. Only its own scheduler and node agent serve them, so its pods are always count-only.
// Each amount is for all of the container's cards together, and 100 percent is one card.
var koordinator = dialect{
	name:      Koordinator,
	keys:      Keys{Counts: []string{koordinatorGPU, koordinatorCores, koordinatorMemory, koordinatorMemoryRatio, koordinatorCount}, CountOnly: true},
	container: readKoordinator,
}

func readKoordinator(r *reader, c *corev1.Container) {
	if _, npu := nonZeroResource(c, ascendCores); npu {
		return
	}
	share := pluginShare{count: 1, vram: gpu.Whole}
	number := func(key string, most int64, example string) int64 {
		v, ok := nonZeroResource(c, key)
		if !ok {
			return 0
		}
		share.named = v
		return r.number(v, 1, most, example)
	}
	const mostPercent = 100 * workload.MaxCount
	cards := number(koordinatorCount, workload.MaxCount, `"2"`)
	cores := number(koordinatorCores, mostPercent, `"50"`)
	memory := number(koordinatorMemory, gpu.MaxPerGPU[gpu.VRAM], examples[gpu.VRAM])
	ratio := number(koordinatorMemoryRatio, mostPercent, `"50"`)
	both := number(koordinatorGPU, mostPercent, `"50"`)
	if share.named.key == "" {
		return
	}
	cores, ratio = max(cores, both), max(ratio, both)
	cards = max(cards, (max(cores, ratio)+99)/100, 1)

	perCard := func(percent int64) gpu.Size {
		return gpu.Size{Kind: gpu.Share, Value: gpu.Scale(percent, gpu.WholeShare, 100*cards)}
	}
	share.count, share.tflops = int(cards), perCard(cores)
	if ratio > 0 {
		share.vram = perCard(ratio)
	} else if memory > 0 {
		share.vram = gpu.Size{Value: max(memory/cards, 1)}
	}
	r.addPluginShare(c, share, Koordinator)
}
