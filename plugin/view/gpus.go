package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// GPUs is a namespace's use in GPUs, where a share is a fraction.
type GPUs struct {
	// Used is that of all models together.
	Used *Amount `json:"used,omitempty"`
	// Keys are those of the quota's total.gpus, fullest first. Each has the resource "gpus.KEY".
	Keys []string `json:"keys,omitempty"`
	// Models has the most used model first.
	Models []ModelUse `json:"models,omitempty"`
}

// ModelUse is what a namespace holds of one model.
type ModelUse struct {
	// Model is as in a quota's status, so it can be "NVIDIA L4 or Tesla T4" for GPUs that are still to be chosen.
	Model string  `json:"model"`
	Used  *Amount `json:"used"`
	// Keys are those that it counts against. Without any, the model has no cap.
	Keys []string `json:"keys,omitempty"`
}

// GPUGauge returns the use of one of GPUs.Keys against its cap.
func (q *Quota) GPUGauge(key string) Gauge { return q.Resources[budget.GPUsCap(key).Resource()] }

// addGPUs needs the quota's Resources. used is nil if the quota has not been counted.
func (q *Quota) addGPUs(caps map[string]v1alpha1.GPUCap, used *gpu.Cards) {
	q.GPUs.Keys = slices.SortedFunc(maps.Keys(caps), func(a, b string) int {
		return cmp.Or(compareFullness(q.GPUGauge(b), q.GPUGauge(a)), strings.Compare(a, b))
	})
	if used == nil {
		return
	}
	q.GPUs.Used = &Amount{cards, used.Total()}
	keys := gpu.Keys(q.GPUs.Keys)
	for set, amount := range used.All() {
		use := ModelUse{Model: string(set), Used: &Amount{cards, amount}}
		for _, key := range keys {
			if key.Count(gpu.CardsOf(set, amount)) > 0 {
				use.Keys = append(use.Keys, key.Name)
			}
		}
		q.GPUs.Models = append(q.GPUs.Models, use)
	}
	slices.SortStableFunc(q.GPUs.Models, func(a, b ModelUse) int { return cmp.Compare(b.Used.value, a.Used.value) })
}

// compareFullness puts a gauge that is over its cap above one that is full, and a cap of 0 below a cap that could be used.
func compareFullness(a, b Gauge) int {
	switch {
	case a.fullerThan(b):
		return 1
	case b.fullerThan(a):
		return -1
	}
	return cmp.Compare(min(a.Cap.Rank(), 1), min(b.Cap.Rank(), 1))
}

// forbidsEveryModel reports whether the caps in GPUs admit nothing. A cap of 0 on some models, such as `other: 0`, leaves the rest open.
func (q *Quota) forbidsEveryModel() bool {
	namesOthers, hasRoom := false, false
	for _, key := range q.GPUs.Keys {
		isZero := q.GPUGauge(key).Cap.Rank() == 0
		if !(gpu.Key{Name: key}).IsAny() {
			hasRoom = hasRoom || !isZero
			namesOthers = namesOthers || !gpu.Key{Name: key}.IsPattern()
		} else if isZero {
			return true
		}
	}
	return namesOthers && !hasRoom
}
