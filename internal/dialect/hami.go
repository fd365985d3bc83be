package dialect

import (
	"cmp"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

const (
	hamiMemory        = "nvidia.com/gpumem"
	hamiMemoryPercent = "nvidia.com/gpumem-percentage"
	hamiCores         = "nvidia.com/gpucores"
	hamiPriority      = "nvidia.com/priority"

	hamiModels         = "nvidia.com/use-gputype"
	hamiExcludedModels = "nvidia.com/nouse-gputype"
	hamiUUIDs          = "nvidia.com/use-gpuuuid"
	hamiExcludedUUIDs  = "nvidia.com/nouse-gpuuuid"
	hamiNUMA           = "nvidia.com/numa-bind"
	hamiMode           = "nvidia.com/vgpu-mode"
	hamiNodePolicy     = "hami.io/node-scheduler-policy"
	hamiCardPolicy     = "hami.io/gpu-scheduler-policy"
)

// hami reads HAMi's keys. Its amounts are per container and per GPU, and each is both reservation and cap.
var hami = dialect{
	name: HAMi,
	keys: Keys{
		Amounts:     []string{hamiMemory, hamiMemoryPercent, hamiCores},
		CancelledBy: workload.ResourceGPU,
		Modifying:   []string{hamiModels, hamiExcludedModels, hamiUUIDs, hamiExcludedUUIDs, hamiNUMA, hamiMode, hamiNodePolicy, hamiCardPolicy},
	},
	container:  readHAMiResources,
	everywhere: readHAMiAnnotations,
}

func readHAMiResources(r *reader, c *corev1.Container) {
	memory, hasMemory := resource(c, hamiMemory)
	percent, hasPercent := resource(c, hamiMemoryPercent)
	cores, hasCores := resource(c, hamiCores)
	if v, ok := resource(c, hamiPriority); ok {
		r.warn(v, notActedOn)
		if count, ok := resource(c, workload.ResourceGPU); ok && count.text != "0" {
			d := r.draftOf(c)
			d.askedBy(HAMi)
			d.virtual = true
		}
	}
	if !hasMemory && !hasPercent && !hasCores {
		return
	}
	d := r.draftOf(c)
	d.askedBy(HAMi)
	d.virtual = true
	amounts := []value{memory, percent, cores}
	d.needsHAMi = slices.ContainsFunc(amounts, func(v value) bool { return v.key != "" && v.text != "0" }) && !slices.ContainsFunc(amounts, overflowsHAMi)

	// In both memory keys 0 means the whole card.
	var amount, share gpu.Size
	if hasMemory {
		amount = r.mebibytes(memory, 0, r.opts.MemoryFactor)
	}
	if hasPercent {
		share = r.percent(percent)
	}
	switch {
	case !amount.IsZero():
		d.setBoth(r, gpu.VRAM, amount, memory)
		if !share.IsZero() {
			r.warn(percent, overriddenBy(hamiMemory))
		}
	case !share.IsZero():
		d.setBoth(r, gpu.VRAM, share, percent)
	}

	d.setVGPUDefaults(share == gpu.Whole || !hasMemory && share.IsZero())
	if hasCores {
		n := r.number(cores, 0, gpu.Overflow, `"50"`)
		if n > 100 {
			r.warn(cores, "is above 100, and counts as 100")
		}
		d.setCores(r, percentOfCard(min(n, 100)), cores)
	}
}

// overflowsHAMi reports whether an amount is one such as "2Gi", for which HAMi drops the container's request.
func overflowsHAMi(v value) bool {
	q, err := gpu.ParseQuantity(v.text)
	return err == nil && q.CmpInt64(math.MaxInt32) > 0
}

// setVGPUDefaults sets the defaults that HAMi and Volcano have in common: all the memory, and compute that is neither reserved nor capped.
func (d *draft) setVGPUDefaults(allCores bool) {
	whole, cores := gpu.Whole, gpu.Size{}
	if allCores {
		cores = whole
	}
	d.vgpu = true
	d.peerRequests = [2]*gpu.Size{gpu.TFlops: &cores, gpu.VRAM: &whole}
	d.peerLimits[gpu.TFlops] = &whole
}

// setCores records a percentage of the card's compute.
func (d *draft) setCores(r *reader, share gpu.Size, v value) {
	if share.IsZero() {
		share = gpu.Size{}
	}
	d.setBoth(r, gpu.TFlops, share, v)
}

func readHAMiAnnotations(r *reader, d *draft) {
	r.readVGPUAnnotations(d, hamiUUIDs, hamiExcludedUUIDs, hamiMode)
	if v, ok := r.annotation(hamiNUMA); ok && r.boolean(v) {
		d.numa.set(r, workload.NUMAStrict, v)
	}
	if v, ok := r.annotation(hamiNodePolicy); ok {
		placement := workload.PlacementPack
		if r.word(v, "binpack", "spread") == "spread" {
			placement = workload.PlacementSpread
		}
		d.placement.set(r, placement, v)
	}
	if v, ok := r.annotation(hamiCardPolicy); ok {
		d.cardPlacement = readHAMiCardPolicy(r, v)
	}
}

// readHAMiCardPolicy reads a comma list of policies. As in HAMi, the first of binpack and spread decides.
func readHAMiCardPolicy(r *reader, v value) workload.Placement {
	var placement workload.Placement
	for word := range strings.SplitSeq(strings.ToLower(v.text), ",") {
		switch strings.TrimSpace(word) {
		case "binpack":
			placement = cmp.Or(placement, workload.PlacementPack)
		case "spread":
			placement = cmp.Or(placement, workload.PlacementSpread)
		case "", "numa", "topology-aware": // Quotient always prefers cards that are close together.
		default:
			r.warn(v, "names a policy that "+notActedOn+", which knows binpack, spread, numa and topology-aware")
		}
	}
	return placement
}

// readVGPUAnnotations reads the lists and the mode that HAMi and Volcano have in common. A blank list is no constraint.
func (r *reader) readVGPUAnnotations(d *draft, uuidsKey, excludedUUIDsKey, modeKey string) {
	const uuidsExample = `"GPU-8f6c1d2e-5b0a-4c3d-9e7f-0a1b2c3d4e5f"`
	for _, list := range []struct {
		key, example string
		into         *field[[]string]
	}{
		{hamiModels, modelsExample, &d.models},
		{hamiExcludedModels, modelsExample, &d.excludedModels},
		{uuidsKey, uuidsExample, &d.uuids},
		{excludedUUIDsKey, uuidsExample, &d.excludedUUIDs},
	} {
		if v, ok := r.annotation(list.key); ok {
			if items := r.list(v, list.example); len(items) > 0 {
				list.into.set(r, items, v)
			}
		}
	}

	v, ok := r.annotation(modeKey)
	if !ok {
		return
	}
	var modes []string
	for _, mode := range r.list(v, `"hami-core"`) {
		modes = append(modes, r.word(value{v.place, v.key, mode}, "hami-core", "mps", "mig"))
	}
	if len(modes) > 0 && !slices.ContainsFunc(modes, func(mode string) bool { return mode != "mig" }) {
		r.refuse(v, migRefusal)
	}
}
