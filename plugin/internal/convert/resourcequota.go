package convert

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

const (
	hamiMemory        = "nvidia.com/gpumem"
	hamiMemoryPercent = "nvidia.com/gpumem-percentage"
	hamiCores         = "nvidia.com/gpucores"
)

// allowance is one GPU key of a ResourceQuota.
type allowance struct {
	field
	key, resource string
	// n is in the resource's own unit, but in bytes for HAMi's memory.
	n int64
}

func (a allowance) String() string { return a.key + ": " + strings.TrimSpace(a.text()) }

func (a allowance) isCount() bool { return workload.IsDeviceResource(a.resource) }

// fromResourceQuota fills in q from a ResourceQuota. It returns false if that has no GPU key.
func (r *result) fromResourceQuota(q *quota, root field) bool {
	spec := root.only("apiVersion", "kind", "metadata", "spec", "status").at("spec").only("hard", "scopes", "scopeSelector")
	all, others := r.allowances(q, spec.at("hard"))
	if len(all) == 0 {
		return false
	}
	budget := &q.Spec.Total.Requests
	pooled := false // Whether several allowances were added up.
	add := func(d gpu.Dimension, v int64) {
		if budget[d] == nil {
			budget[d] = new(int64)
		} else {
			pooled = true
		}
		*budget[d] = gpu.Sum(*budget[d], v)
		if *budget[d] > maxTotal[d] {
			spec.at("hard").fail("comes to more %s than the largest allowed, %s; lower it", d, d.Format(maxTotal[d]))
		}
	}
	for _, a := range all {
		if !a.isCount() {
			add(r.hamiAmount(q, a))
		}
	}
	// If the quota caps HAMi's amounts, nvidia.com/gpu counts shares of any size, and a dimension without such a cap stays uncapped.
	capped := *budget
	shares := capped != caps{}
	var devices int64
	for _, a := range all {
		if !a.isCount() {
			continue
		}
		devices = min(devices+a.n, math.MaxInt32)
		if shares && a.resource == workload.ResourceGPU {
			q.Spec.Total.MaxWorkers, q.Spec.Single.MaxGPUCount = &devices, &devices
			q.note("%s counted HAMi's shares, not cards. It becomes total.maxWorkers and single.maxGPUCount, so several pods can each have several GPUs.", a)
			continue
		}
		amounts := r.deviceAmounts(q, a)
		for _, d := range gpu.Dimensions {
			if !shares || capped[d] != nil {
				add(d, amounts[d])
			}
		}
	}

	if pooled {
		q.note("The separate allowances are added up to one budget, which any kind of GPU pod can spend.")
	}
	if len(others) > 0 {
		q.note("These stay behind in the ResourceQuota: %s.", strings.Join(others, ", "))
	}
	if scopes := scopesOf(spec); len(scopes) > 0 {
		q.Spec.Enforcement = v1alpha1.EnforcementWarn
		q.note("The original covers only some pods (%s), and a GPUResourceQuota covers all. So it only warns: set the namespace's "+
			"whole budget, then enforcement: Enforce.", strings.Join(scopes, ", "))
	}
	r.noteOnce("A budget is spent by every GPU pod of its namespace, whatever resource or annotation the pod asks by, and also by " +
		"kinds that the ResourceQuota did not cap. The ResourceQuota still applies until you take its GPU keys out.")
	return true
}

// allowances returns the lowest key for each GPU resource, and the keys that are not about GPUs.
func (r *result) allowances(q *quota, hard field) (all []allowance, others []string) {
	for _, key := range hard.keys() {
		a := allowance{field: hard.at(key), key: key, resource: strings.TrimPrefix(strings.TrimPrefix(key, "requests."), "limits.")}
		switch {
		case a.resource == hamiMemory:
			a.n = r.memory(q, a)
		case a.isCount() || a.resource == hamiCores || a.resource == hamiMemoryPercent:
			a.n = a.whole(math.MaxInt32, `"4"`)
		default:
			others = append(others, key)
			continue
		}
		i := slices.IndexFunc(all, func(b allowance) bool { return b.resource == a.resource })
		switch {
		case i < 0:
			all = append(all, a)
		case a.n != all[i].n:
			if a.n < all[i].n {
				a, all[i] = all[i], a
			}
			q.note("Left out %s, since %s is lower.", a, all[i])
		case strings.HasPrefix(key, "requests.") && a.isCount():
			all[i] = a // The amounts are equal, and this key is the one that Kubernetes enforced.
		}
	}
	for _, a := range all {
		byHAMi := a.key == "limits."+hamiMemory || a.key == "limits."+hamiCores
		switch {
		case !byHAMi && !strings.HasPrefix(a.key, "requests."):
			q.note("%s had no effect, since Kubernetes enforces only requests.%s. Now it has.", a, a.resource)
		case !byHAMi && !a.isCount():
			q.note("%s was charged once for each container. Now the amount is charged for each of its GPUs.", a)
		case byHAMi && a.n == 0:
			q.note("%s forbids. Older releases of HAMi read 0 as no cap; remove the amount if that was meant.", a)
		}
	}
	return all, others
}

var memoryUnit = regexp.MustCompile(`([MGTPE]i|[GTPE])\s*$`)

// memory returns an amount of HAMi's memory in bytes. HAMi counts MiB, and a total can be millions of those, so the amount is
// read as bytes only if it has a unit such as Gi or is at least 2^30.
func (r *result) memory(q *quota, a allowance) int64 {
	n := a.whole(maxTotal[gpu.VRAM], `"8000" (MiB)`)
	if memoryUnit.MatchString(a.text()) || n >= gpu.GiB {
		q.note("%s is read as bytes. HAMi took it for that many MiB, which capped nothing.", a)
		return n
	}
	return gpu.Scale(n*gpu.MiB, r.memoryFactor, 1)
}

func (r *result) hamiAmount(q *quota, a allowance) (gpu.Dimension, int64) {
	if a.resource == hamiMemory {
		q.note("%s gives %s of VRAM, with --vgpu-memory-factor %d.", a, gpu.VRAM.Format(a.n), r.memoryFactor)
		return gpu.VRAM, a.n
	}
	d, unit := gpu.TFlops, "TFlops"
	if a.resource == hamiMemoryPercent {
		d, unit = gpu.VRAM, "of VRAM"
	}
	v := gpu.Scale(r.card()[d], a.n, 100)
	if a.n > 0 {
		q.note("%s is percent of a card, and gives %s %s on %s.", a, d.Describe(v), unit, r.nameModel())
	}
	return d, v
}

func (r *result) deviceAmounts(q *quota, a allowance) (total gpu.Amounts) {
	if a.n == 0 {
		q.note("%s adds nothing to the budget. A budget cannot forbid one kind of GPU alone, and one of 0 forbids all.", a)
		return total
	}
	how := ""
	switch a.resource {
	case workload.ResourceGPU, workload.ResourceKataGPU:
		total = r.card().Times(a.n)
	case workload.ResourceSharedGPU:
		for _, d := range gpu.Dimensions {
			total[d] = gpu.Scale(r.card()[d], a.n, r.replicas)
		}
		how = fmt.Sprintf(", at %d to a card (--gpu-replicas)", r.replicas)
	default:
		profile, known := gpu.MIGProfile(a.resource)
		if !known {
			a.fail("is for a MIG profile whose size cannot be told from its name; a valid example is requests.nvidia.com/mig-1g.10gb")
		} else if !r.model.MayHaveMIG() {
			a.fail("is for MIG, which %s does not have; pass the --model that these instances are on", r.model.Name)
		}
		total = profile.On(r.model, profile).Times(a.n)
	}
	q.note("%s gives %s TFlops and %s on %s%s.", a, gpu.TFlops.Format(total[gpu.TFlops]), gpu.VRAM.Describe(total[gpu.VRAM]), r.nameModel(), how)
	return total
}

// card returns what one GPU adds to a budget. A node may report a little more memory than the catalogue has, and the last
// card must still fit, so that is rounded up to a whole GiB.
func (r *result) card() gpu.Amounts {
	size := r.model.Capacity
	if r.fromCatalogue {
		size[gpu.VRAM] = (size[gpu.VRAM] + gpu.GiB - 1) / gpu.GiB * gpu.GiB
	}
	return size
}

// nameModel returns the model's name, and records that an amount depends on the model.
func (r *result) nameModel() string {
	r.guessed = r.modelAssumed
	r.noteOnce(fmt.Sprintf("A GPU is taken to be %s. A budget counts no cards: it buys more of a smaller model, or many shares, and fewer of a larger one.",
		gpu.Model{Name: r.model.Name, Capacity: r.card()}))
	return r.model.Name
}

func scopesOf(spec field) []string {
	items := func(f field) []any {
		list, ok := f.value.([]any)
		if !ok && f.present() {
			f.fail("is not a list; start each item with a dash")
		}
		return list
	}
	var names []string
	for _, name := range items(spec.at("scopes")) {
		names = append(names, fmt.Sprint(name))
	}
	for _, term := range items(spec.at("scopeSelector").only("matchExpressions").at("matchExpressions")) {
		f := field{"spec.scopeSelector.matchExpressions", term, spec.err}
		name := f.at("scopeName").text() + " " + f.at("operator").text()
		if values := f.at("values"); values.present() {
			name += fmt.Sprint(" ", values.value)
		}
		names = append(names, name)
	}
	return names
}
