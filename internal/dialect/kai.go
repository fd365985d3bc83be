package dialect

import "quotient.dev/quotient/internal/gpu"

const (
	kaiFraction  = "gpu-fraction"
	kaiMemory    = "gpu-memory"
	kaiCount     = "gpu-fraction-num-devices"
	kaiContainer = "gpu-fraction-container-name"
)

var kaiKeys = Keys{Asking: []string{kaiFraction, kaiMemory, kaiCount}, Modifying: []string{kaiContainer}}

// kai reads KAI-Scheduler's keys. Both amounts reserve the same share of TFlops as of VRAM, and cap only VRAM.
var kai = dialect{
	name: KAI,
	keys: kaiKeys,
	scope: func(r *reader, s *scope) {
		if !r.hasAny(kaiKeys.Asking) {
			return
		}
		s.asks = true
		if v, ok := r.annotation(kaiContainer); ok {
			s.list(r, v)
		}
	},
	inScope: readKAI,
}

func readKAI(r *reader, d *draft) {
	reserve := func(vram gpu.Size, v value) {
		whole := gpu.Whole
		d.askedBy(KAI)
		d.setBoth(r, gpu.VRAM, vram, v)
		d.requests[gpu.TFlops].set(r, sameShareAs(vram), v)
		d.peerLimits[gpu.TFlops] = &whole
	}
	if v, ok := r.annotation(kaiFraction); ok {
		share, err := gpu.ParseShare(v.text, 1)
		if err != nil || share.IsZero() || share == gpu.Whole {
			r.fail(v, "is not a number above 0 and below 1 (for whole GPUs use nvidia.com/gpu)", `"0.5"`)
		}
		reserve(share, v)
	}
	if v, ok := r.annotation(kaiMemory); ok {
		reserve(r.mebibytes(v, 1, 1), v)
	}
	if v, ok := r.annotation(kaiCount); ok {
		if !r.hasAny([]string{kaiFraction, kaiMemory}) {
			r.fail(v, "needs "+kaiFraction+" or "+kaiMemory+" beside it", kaiFraction+`: "0.5"`)
		}
		d.setCount(r, r.count(v, 1), v)
	}
}
