package pricing

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// OnlyOn returns the set with each request kept to those of these models that it accepts. One that accepts none stays as it is.
// A request names models by words, so it is also made to exclude the cluster's models with longer names, such as H200 NVL beside H200, and the cards that have no name.
func (inv *Inventory) OnlyOn(set workload.RequestSet, models []string) workload.RequestSet {
	set.GPURequests = slices.Clone(set.GPURequests)
	for i := range set.GPURequests {
		request := &set.GPURequests[i]
		kept := slices.DeleteFunc(slices.Clone(models), func(name string) bool { return !request.AllowsModel(name) })
		if len(kept) == 0 {
			continue
		}
		request.Models = kept
		for _, other := range inv.modelNames() {
			if request.AllowsModel(other) && !slices.ContainsFunc(kept, func(name string) bool { return gpu.Matches(other, name) }) {
				request.ExcludedModels = append(slices.Clip(request.ExcludedModels), other)
			}
		}
		if set.CountOnly && slices.ContainsFunc(inv.groups, func(group []*node) bool { return group[0].hardware.source == fromNoLabel }) {
			request.ExcludedModels = append(slices.Clip(request.ExcludedModels), gpu.UnknownModel)
		}
	}
	return set
}

// modelNames lists the models of all nodes, in order.
func (inv *Inventory) modelNames() []string {
	names := sets.New[string]()
	for _, group := range inv.groups {
		if h := group[0].hardware; !h.guessed {
			names.Insert(h.card.Name)
		}
		for m := range group[0].allocatable {
			names.Insert(m.Name)
		}
	}
	return sets.List(names)
}
