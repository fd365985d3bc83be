package team

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// Amounts is a guarantee or a max.
type Amounts v1alpha1.TeamAmounts

// IsZero reports whether no amount is named.
func (a Amounts) IsZero() bool { return a.TFlops == nil && a.VRAM == nil && len(a.GPUs) == 0 }

// Keys returns the keys of GPUs, in the order of their names.
func (a Amounts) Keys() []gpu.Key { return a.total().keys() }

// total is Amounts in the form of a quota, so that both have one arithmetic.
type total v1alpha1.TotalQuota

func (a Amounts) total() total { return total{Requests: a.Resources, GPUs: a.GPUs} }

// asGuarantee returns the caps that a pod inside the guarantee keeps to. A model that no key matches has no guarantee.
func (a Amounts) asGuarantee() total {
	caps := a.total()
	switch {
	case a.IsZero():
		caps.MaxWorkers = new(int32(0))
	case len(a.GPUs) > 0 && !slices.ContainsFunc(caps.keys(), func(key gpu.Key) bool { return !key.IsPattern() }):
		caps.GPUs = maps.Clone(a.GPUs)
		caps.GPUs[gpu.OtherModels] = v1alpha1.GPUCap{}
	}
	return caps
}

func (t total) keys() []gpu.Key { return gpu.Keys(slices.Sorted(maps.Keys(t.GPUs))) }

func (t total) gpus(key gpu.Key) int64 { return gpu.Scaled(t.GPUs[key.Name].Quantity, resource.Milli) }

// promised returns how much of another team's cap, or of the team's own max, a guarantee is sure to need. It leaves out what depends on
// the cluster, such as the TFlops of a number of GPUs.
func (a Amounts) promised(limit budget.Cap, of budget.Calculator) int64 {
	if d, isAmount := limit.Dimension(); isAmount {
		amount, _ := d.ValueIn(a.Resources)
		return amount
	}
	name, _ := limit.Key()
	countsAll, caps := gpu.Key{Name: name}.IsAny(), a.total()
	keys := caps.keys()
	var sum int64
	for _, key := range keys {
		// A key such as "H100 NVL" is a part of "H100", and adds nothing to it.
		isPart := slices.ContainsFunc(keys, func(wider gpu.Key) bool {
			return wider.Name != key.Name && wider.IsPattern() && wider.Matches(key.Name) && (!key.Matches(wider.Name) || wider.Name < key.Name)
		})
		switch {
		case key.IsAny() || isPart:
		case countsAll:
			sum = gpu.Sum(sum, caps.gpus(key))
		case key.IsPattern():
			sum = gpu.Sum(sum, of.Used(limit, gpu.Usage{Cards: gpu.CardsOf(gpu.SetOf(key.Name), caps.gpus(key))}))
		}
	}
	if i := slices.IndexFunc(keys, gpu.Key.IsAny); i >= 0 && (countsAll || caps.gpus(keys[i]) < sum) {
		return caps.gpus(keys[i])
	}
	return sum
}
