package dialect

import (
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
)

const (
	alibabaMemory     = "aliyun.com/gpu-mem"
	alibabaCores      = "aliyun.com/gpu-core.percentage"
	alibabaCountLabel = "aliyun.com/gpu-count"
)

// alibaba reads the resources of Alibaba Cloud's shared GPU scheduling. Its own device plugin serves them, so its pods are always count-only.
var alibaba = dialect{
	name:      Alibaba,
	keys:      Keys{Counts: []string{alibabaMemory, alibabaCores}, CountOnly: true},
	container: readAlibaba,
}

// alibabaMostGiB is the largest amount that is read as GiB. No card is that large, so a larger amount is from a device plugin that counts MiB.
const alibabaMostGiB = 512

func readAlibaba(r *reader, c *corev1.Container) {
	memory, hasMemory := nonZeroResource(c, alibabaMemory)
	cores, hasCores := nonZeroResource(c, alibabaCores)
	if !hasMemory && !hasCores {
		return
	}
	share := pluginShare{named: cores, count: 1, vram: gpu.Whole}
	if text, labelled := r.pod.Labels[alibabaCountLabel]; labelled {
		share.count = r.count(value{"label", alibabaCountLabel, text}, 1)
	}
	if hasMemory {
		// The amount is for all of the pod's cards together.
		units, unit := r.number(memory, 1, gpu.MaxPerGPU[gpu.VRAM]/gpu.MiB, `"8" (GiB)`), gpu.GiB
		if units > alibabaMostGiB*int64(share.count) {
			unit = gpu.MiB
		}
		share.named, share.vram = memory, gpu.Size{Value: units * unit / int64(share.count)}
	}
	if hasCores {
		share.tflops = r.percent(cores)
	}
	r.addPluginShare(c, share, Alibaba)
}
