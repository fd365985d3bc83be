package convert

import (
	"maps"
	"slices"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// unlimited is how KAI writes that a quota or a limit does not apply.
const unlimited = -1

// kaiQueue is a Queue of KAI, in its tree.
type kaiQueue struct {
	queue
	// guaranteed and limit are in thousandths of a GPU, or unlimited.
	guaranteed, limit int64
	children          []*kaiQueue
	// visited is true once a walk from a root has reached it.
	visited bool
	// branch is nil unless it becomes a team. open is true if its guarantee must come from an amount above it.
	branch *branch
	open   bool
}

// readKAI returns the Queues that have no parent in the input.
func readKAI(in *queueInput) []*kaiQueue {
	var all []*kaiQueue
	byName := map[string]*kaiQueue{}
	for _, o := range in.objects[kaiQueueKind] {
		k := &kaiQueue{queue: queue{name: o.name(), origin: originOf(o.Document)}}
		k.spec = o.spec([]string{"v2"}, "displayName", "parentQueue", "resources", "priority", "preemptMinRuntime", "reclaimMinRuntime")
		amounts := k.spec.at("resources").only("gpu", "cpu", "memory").at("gpu").only("quota", "limit", "overQuotaWeight")
		k.guaranteed, k.limit = kaiAmount(amounts.at("quota")), kaiAmount(amounts.at("limit"))
		all = append(all, k)
		byName[k.name] = k
	}
	var roots []*kaiQueue
	for _, k := range all {
		if parent := byName[k.parentName()]; parent != nil {
			parent.children = append(parent.children, k)
		} else {
			roots = append(roots, k)
		}
	}
	for _, root := range roots {
		root.visit()
	}
	for _, k := range all {
		if !k.visited {
			k.spec.at("parentQueue").fail("leads into a circle of parents; remove it from the topmost queue")
		}
	}
	return roots
}

func (k *kaiQueue) visit() {
	k.visited = true
	for _, child := range k.children {
		child.visit()
	}
}

// kaiBudgets returns the Queues that take pods, which are those without children, each with a cap.
func (r *result) kaiBudgets(roots []*kaiQueue) []*queue {
	var queues []*queue
	for _, root := range roots {
		r.noteOnce("A budget is a cap. It guarantees no GPUs, and has nothing like KAI's overQuotaWeight, or its amounts of CPU and memory. " +
			"KAI counted a MIG instance as one GPU for each of its slices, and a budget counts its part of the card.")
		for _, u := range r.leavesOf(root) {
			if name := root.parentName(); name != "" {
				u.warn("The parent queue %.64s is not in the input, so its limit was not applied.", name)
			}
			queues = append(queues, u)
		}
	}
	return queues
}

func (k *kaiQueue) parentName() string { return k.spec.at("parentQueue").text() }

// kaiAmount reads a quota or a limit. KAI reads an absent one as 0.
func kaiAmount(f field) int64 {
	switch f.text() {
	case "":
		return 0
	case "-1":
		return unlimited
	}
	return f.thousandths()
}

// leavesOf returns the queues under k that take pods, each with a cap. Together those caps are within the limit of k.
func (r *result) leavesOf(k *kaiQueue) []*queue {
	if len(k.children) == 0 {
		k.chooseCap()
		return []*queue{&k.queue}
	}
	r.leaveOut(k.origin, "it is a parent, which takes no pods. Its limit bounds the budgets of its children")
	var leaves []*queue
	for _, child := range k.children {
		leaves = append(leaves, r.leavesOf(child)...)
	}
	if k.limit == unlimited {
		return leaves
	}
	var sum int64
	for _, u := range leaves {
		if u.gpus == nil || u.gpus[gpu.AnyModel] > k.limit {
			u.gpus = gpuCounts{gpu.AnyModel: k.limit}
			u.note("The limit of the parent queue %s holds %s to %s.", k.name, u.name, u.gpus)
		}
		sum = gpu.Sum(sum, u.gpus[gpu.AnyModel])
	}
	for _, u := range leaves {
		if before := u.gpus[gpu.AnyModel]; sum > k.limit && before > 0 {
			u.gpus[gpu.AnyModel] = gpu.Scale(before, k.limit, sum)
			u.warn("The queues under %s share its limit of %s, and budgets cannot share. So each is lowered in proportion, and %s from %s to %s.",
				k.name, gpu.FormatCards(k.limit), u.name, gpu.FormatCards(before), gpu.FormatCards(u.gpus[gpu.AnyModel]))
		}
	}
	return leaves
}

// chooseCap takes the queue's limit, which is KAI's hard cap. A queue without one gets what it is guaranteed.
func (k *kaiQueue) chooseCap() {
	switch {
	case k.limit == 0:
		k.gpus = gpuCounts{gpu.AnyModel: 0}
		k.warnOfNoLimit()
	case k.limit != unlimited:
		k.gpus = gpuCounts{gpu.AnyModel: k.limit}
		k.note("The gpu.limit of %s gives %s.", k.name, k.gpus)
		if k.guaranteed != unlimited && k.guaranteed < k.limit {
			k.warn("KAI could take back what %s used above its gpu.quota of %s. Nothing takes GPUs back from a budget; lower it to that number if other teams count on them.",
				k.name, gpu.FormatCards(k.guaranteed))
		}
	case k.guaranteed != unlimited:
		k.gpus = gpuCounts{gpu.AnyModel: k.guaranteed}
		k.warn("%s has no gpu.limit, and could borrow idle GPUs. A budget cannot, so it has only the gpu.quota of %s.", k.name, gpu.FormatCards(k.guaranteed))
	}
	k.noteLeftOut("A budget", k.spec, "priority", "preemptMinRuntime", "reclaimMinRuntime")
}

func (k *kaiQueue) warnOfNoLimit() {
	k.warn("%s has a gpu.limit of 0 or none, with which KAI gives it no GPU, whatever its gpu.quota.", k.name)
}

// findKAISubmitters sets each queue's namespaces. KAI ties a queue to none, so they are those whose PodGroups name it, or else the one of its own name.
func (r *result) findKAISubmitters(in *queueInput, queues []*queue) {
	submitters := map[string]map[string]bool{}
	for _, o := range in.objects[podGroupKind] {
		name, namespace := o.root.at("spec").at("queue").text(), o.root.at("metadata").at("namespace").text()
		if submitters[name] == nil {
			submitters[name] = map[string]bool{}
		}
		if namespace != "" {
			submitters[name][namespace] = true
		}
	}
	for _, u := range queues {
		u.namespaces = slices.Sorted(maps.Keys(submitters[u.name]))
		u.whyNone = "no PodGroup names it, and no Namespace has its name; add its PodGroups"
		_, exists := in.named[namespaceKind][u.name]
		switch {
		case r.queueNamespaces[u.name] != nil:
		case len(u.namespaces) > 0:
			u.note("PodGroups in %s name %s.", cmdutil.Some(u.namespaces), u.name)
		case r.namespace == "" && (exists || len(in.named[namespaceKind]) == 0):
			u.namespaces = []string{u.name}
			u.warn("KAI ties a queue to no namespace, and no PodGroup names %s, so its budget is for the namespace of that name. For another, pass --queue %[1]s=NAMESPACE.", u.name)
		}
	}
}
