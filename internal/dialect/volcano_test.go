package dialect_test

import (
	"testing"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func TestVolcano(t *testing.T) {
	with := func(pairs ...string) pod { return pod{limits(prefixed("volcano.sh/", pairs)...)} }
	one := func(pairs ...string) pod { return append(with("vgpu-number", "1"), annotated(pairs...)) }
	memory := func(vram gpu.Size, options ...claimOption) claims {
		return claims{asks(dialect.Volcano, none, vram, append(options, uncappedTFlops)...)}
	}
	cases{
		"count, memory and cores": {
			pod: with("vgpu-number", "2", "vgpu-memory", "3000", "vgpu-cores", "50"), want: claims{asks(dialect.Volcano, percent(50), mi(3000), count(2))},
		},
		"a count alone takes no cores": {pod: with("vgpu-number", "2"), want: memory(whole, count(2))},
		"memory alone":                 {pod: with("vgpu-memory", "3k"), want: memory(mi(3000))},
		"memory with a unit":           {pod: with("vgpu-memory", "4Gi"), want: memory(gi(4))},
		"memory 0 is the card":         {pod: with("vgpu-memory", "0"), want: memory(whole)},
		"the memory factor":            {pod: with("vgpu-memory", "300"), opts: dialect.Options{MemoryFactor: 10}, want: memory(mi(3000))},
		"the percentage wins": {
			pod: with("vgpu-memory", "3000", "vgpu-memory-percentage", "50"), want: memory(percent(50)), warns: words{`vgpu-memory: "3k" is overridden`},
		},
		"100 percent takes no cores":  {pod: with("vgpu-number", "1", "vgpu-memory-percentage", "100"), want: memory(whole)},
		"0 percent":                   {pod: with("vgpu-number", "1", "vgpu-memory-percentage", "0"), denied: words{"vgpu-memory-percentage", "example"}},
		"101 percent":                 {pod: with("vgpu-number", "1", "vgpu-memory-percentage", "101"), denied: words{"vgpu-memory-percentage", "example"}},
		"0 cores":                     {pod: with("vgpu-number", "1", "vgpu-cores", "0"), want: memory(whole)},
		"101 cores":                   {pod: with("vgpu-number", "1", "vgpu-cores", "101"), denied: words{"vgpu-cores", `"101"`, "example"}},
		"cores or percent do not ask": {pod: with("vgpu-cores", "50", "vgpu-memory-percentage", "50"), warns: words{"vgpu-cores", "vgpu-memory-percentage"}},
		"a count of 0":                {pod: with("vgpu-number", "0", "vgpu-memory", "3000"), warns: words{"vgpu-memory"}},
		"a count of 129":              {pod: with("vgpu-number", "129"), denied: words{"vgpu-number", "example"}},
		"per container": {
			pod:  append(with("vgpu-memory", "1000"), objects.Container("b", "volcano.sh/vgpu-memory", "2000")),
			want: append(memory(mi(1000)), memory(mi(2000), in("b"))...),
		},
		"its defaults beat the quota's": {
			pod: with("vgpu-number", "1"), opts: defaults(`defaultRequests: {tflops: "10", vram: 2Gi}, defaultLimits: {vram: 100Gi}`), want: memory(whole),
		},

		"older memory": {pod: with("gpu-memory", "1024"), want: memory(gi(1))},
		"older count":  {pod: with("gpu-number", "2"), want: claims{asks(dialect.Volcano, whole, whole, count(2))}},
		"older zeros":  {pod: with("gpu-number", "0", "gpu-memory", "0")},

		"models, trimmed":            {pod: one("nvidia.com/use-gputype", "A10, L4"), want: memory(whole, models("A10", "L4"))},
		"a blank list excludes none": {pod: one("nvidia.com/nouse-gputype", ""), want: memory(whole)},
		"models without HAMi": {
			pod: one("nvidia.com/nouse-gputype", "T4"), opts: dialect.Options{Disabled: []dialect.Name{dialect.HAMi}}, want: memory(whole, notModels("T4")),
		},
		"UUIDs": {
			pod: one("volcano.sh/vgpu-use-gpuuuid", "GPU-a", "volcano.sh/vgpu-nouse-gpuuuid", "GPU-b"), want: memory(whole, uuids("GPU-a"), notUUIDs("GPU-b")),
		},
		"mode hami-core": {pod: one("volcano.sh/vgpu-mode", "hami-core"), want: memory(whole)},
		"mode mig":       {pod: one("volcano.sh/vgpu-mode", "mig"), denied: words{"volcano.sh/vgpu-mode", "not supported"}},
		"queues and group policies": {
			pod: one("scheduling.volcano.sh/queue-name", "q", "volcano.sh/vgpu-podgroup-policy", "spread"), want: memory(whole),
			warns: words{"queue-name", "vgpu-podgroup-policy"},
		},
	}.run(t)
}
