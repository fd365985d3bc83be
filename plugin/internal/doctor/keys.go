package doctor

import (
	"fmt"
	"maps"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// modelNames is the models of the cluster's cards, and those with the catalogue's.
type modelNames struct{ present, known []string }

// checkKeysOf finds the keys of a quota's or a team's gpus that match no card of the cluster, and so count nothing.
func (e examination) checkKeysOf(c *check, name string, amounts ...map[string]v1alpha1.GPUCap) {
	var names []string
	for _, gpus := range amounts {
		names = slices.AppendSeq(names, maps.Keys(gpus))
	}
	slices.Sort(names)
	for _, key := range gpu.Keys(slices.Compact(names)) {
		if !key.IsPattern() {
			continue
		}
		if !visible(c, e.nodes, "Nodes") || !visible(c, e.gpuNodes, "GPUNodes") || !visible(c, e.dra.classes, "DeviceClasses") || !visible(c, e.dra.slices, "ResourceSlices") {
			return
		}
		if e.models.known == nil {
			inventory := e.inventory()
			*e.models = modelNames{inventory.PresentModelNames(), inventory.ModelNames()}
		}
		switch {
		case slices.ContainsFunc(e.models.present, key.Matches):
		case slices.ContainsFunc(e.models.known, key.Matches):
			c.found(modelAbsent, name, fmt.Sprintf("its key %q", key.Name))
		default:
			c.found(modelUnknown, name, fmt.Sprintf("its key %q is nearest to %s", key.Name, gpu.NearestModel(key.Name, e.models.known)))
		}
	}
}
