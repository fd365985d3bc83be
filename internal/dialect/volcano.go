package dialect

import (
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
)

const (
	volcanoCount         = "volcano.sh/vgpu-number"
	volcanoMemory        = "volcano.sh/vgpu-memory"
	volcanoMemoryPercent = "volcano.sh/vgpu-memory-percentage"
	volcanoCores         = "volcano.sh/vgpu-cores"
	volcanoOldCount      = "volcano.sh/gpu-number"
	volcanoOldMemory     = "volcano.sh/gpu-memory"

	volcanoUUIDs         = "volcano.sh/vgpu-use-gpuuuid"
	volcanoExcludedUUIDs = "volcano.sh/vgpu-nouse-gpuuuid"
	volcanoMode          = "volcano.sh/vgpu-mode"
)

// volcano reads the keys of Volcano's vGPU plugin, and of its older GPU sharing.
var volcano = dialect{
	name: Volcano,
	keys: Keys{
		Counts:      []string{volcanoCount, volcanoOldCount, volcanoOldMemory},
		Amounts:     []string{volcanoMemory},
		CancelledBy: volcanoCount,
		Modifying:   []string{hamiModels, hamiExcludedModels, volcanoUUIDs, volcanoExcludedUUIDs, volcanoMode},
	},
	container: func(r *reader, c *corev1.Container) {
		readVolcanoVGPU(r, c)
		readVolcanoOld(r, c)
	},
	everywhere: func(r *reader, d *draft) {
		r.readVGPUAnnotations(d, volcanoUUIDs, volcanoExcludedUUIDs, volcanoMode)
	},
}

func (r *reader) volcanoDraft(c *corev1.Container) *draft {
	d := r.draftOf(c)
	d.askedBy(Volcano)
	d.virtual = true
	d.setVGPUDefaults(false)
	return d
}

func readVolcanoVGPU(r *reader, c *corev1.Container) {
	count, hasCount := resource(c, volcanoCount)
	memory, hasMemory := resource(c, volcanoMemory)
	percent, hasPercent := resource(c, volcanoMemoryPercent)
	cores, hasCores := resource(c, volcanoCores)
	if count.text == "0" || !hasCount && !hasMemory {
		for _, v := range []value{memory, percent, cores} {
			if v.key != "" {
				r.warn(v, "has no effect without a "+volcanoCount+" of 1 or more")
			}
		}
		return
	}

	d := r.volcanoDraft(c)
	if hasCount {
		d.setCount(r, r.count(count, 0), count)
	}
	var amount gpu.Size // 0 means the whole card.
	if hasMemory {
		amount = r.mebibytes(memory, 0, r.opts.MemoryFactor)
	}
	switch {
	case hasPercent:
		d.setBoth(r, gpu.VRAM, percentOfCard(r.number(percent, 1, 100, `"50"`)), percent)
		if hasMemory {
			r.warn(memory, overriddenBy(volcanoMemoryPercent))
		}
	case !amount.IsZero():
		d.setBoth(r, gpu.VRAM, amount, memory)
	}
	if hasCores {
		d.setCores(r, r.percent(cores), cores)
	}
}

func readVolcanoOld(r *reader, c *corev1.Container) {
	if v, ok := resource(c, volcanoOldMemory); ok && v.text != "0" {
		r.volcanoDraft(c).setBoth(r, gpu.VRAM, r.mebibytes(v, 0, r.opts.MemoryFactor), v)
	}
	if v, ok := resource(c, volcanoOldCount); ok && v.text != "0" {
		d := r.volcanoDraft(c)
		d.setCount(r, r.count(v, 0), v)
		d.setWhole(r, v)
	}
}
