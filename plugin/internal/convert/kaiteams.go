package convert

import (
	"quotient.dev/quotient/internal/gpu"
)

// kaiTrees returns the branches of the top Queues.
func (r *result) kaiTrees(roots []*kaiQueue) []*branch {
	var tops []*branch
	for _, root := range roots {
		if name := root.parentName(); name != "" {
			root.warn("The parent queue %.64s is not in the input, so the team has no parent.", name)
		}
		if top := r.branchOf(root, false); top != nil {
			root.shareOutSpare()
			tops = append(tops, top)
		}
	}
	return tops
}

// branchOf returns the branch of a Queue, or nil if no amount bounds it or any Queue below it. bounded is true if one above it has an amount.
func (r *result) branchOf(k *kaiQueue, bounded bool) *branch {
	bounded = bounded || k.limit != unlimited || k.guaranteed > 0
	b := &branch{queue: &k.queue, takesPods: len(k.children) == 0}
	if weight := k.spec.at("resources").at("gpu").at("overQuotaWeight"); weight.present() && weight.text() != "-1" {
		b.weight = weight.number()
	}
	var ofChildren int64
	k.open = b.takesPods
	for _, child := range k.children {
		if below := r.branchOf(child, bounded); below != nil {
			b.children = append(b.children, below)
			ofChildren = gpu.Sum(ofChildren, below.guaranteed[gpu.AnyModel])
			k.open = k.open || child.open
		}
	}
	k.open = k.open && k.guaranteed == unlimited
	if !bounded && (k.open || !b.takesPods && len(b.children) == 0) {
		r.leaveOutWithWarning(k.origin, "it has no cap on GPUs, and a guarantee needs a number. Its namespaces get no budget from it")
		return nil
	}

	guaranteed := min(max(k.guaranteed, ofChildren), maxGPUs)
	if k.limit != unlimited {
		b.most, guaranteed = gpuCounts{gpu.AnyModel: k.limit}, min(guaranteed, k.limit)
		if k.open {
			guaranteed, k.open = k.limit, false
		}
	}
	b.guaranteed, k.branch = gpuCounts{gpu.AnyModel: guaranteed}, b
	k.explainGuarantee(guaranteed)
	k.preempts = b.takesPods
	k.noteLeftOut("A team", k.spec, "priority", "preemptMinRuntime", "reclaimMinRuntime")
	r.noteOnce("KAI's gpu.quota becomes guaranteed, gpu.limit becomes max, and gpu.overQuotaWeight becomes weight. Amounts of CPU and memory are left out. " +
		"KAI lets a workload borrow by its priority or preemptibility, and a team by its owner's kind or an annotation. Both evict for priority inside a queue. " +
		"KAI counted a MIG instance as one GPU for each of its slices, and a team counts its part of the card.")
	return b
}

// explainGuarantee says why a guarantee is not the gpu.quota.
func (k *kaiQueue) explainGuarantee(guaranteed int64) {
	switch {
	case k.limit == 0:
		k.warnOfNoLimit()
	case k.open || guaranteed == k.guaranteed:
	case k.guaranteed == unlimited && guaranteed == k.limit:
		k.note("Its gpu.quota is unlimited, so it is guaranteed its gpu.limit.")
	case k.guaranteed == unlimited:
		k.note("Its gpu.quota is unlimited, so it is guaranteed the sum of its children.")
	case guaranteed < k.guaranteed:
		k.note("Its gpu.quota of %s is above its gpu.limit, so it is guaranteed only the limit.", gpu.FormatCards(k.guaranteed))
	default:
		k.warn("Its gpu.quota of %s is less than its children's together, and a parent includes its children. So it is guaranteed %s.",
			gpu.FormatCards(k.guaranteed), gpu.FormatCards(guaranteed))
	}
}

// shareOutSpare divides what k's children leave of its guarantee among those of them that have no amount of their own.
func (k *kaiQueue) shareOutSpare() {
	spare, open := k.branch.guaranteed[gpu.AnyModel], int64(0)
	for _, child := range k.children {
		if child.branch == nil {
			continue
		}
		spare -= child.branch.guaranteed[gpu.AnyModel]
		if child.open {
			open++
		}
	}
	for _, child := range k.children {
		if child.branch == nil {
			continue
		}
		if child.open {
			child.branch.guaranteed[gpu.AnyModel] += max(spare, 0) / open
			child.warn("Its gpu.quota and gpu.limit are unlimited, and a guarantee needs a number. So it gets an equal part of what is left in %s, and has %s.", k.name, child.branch.guaranteed)
		}
		child.shareOutSpare()
	}
}
