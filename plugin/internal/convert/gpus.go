package convert

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

const (
	// maxModels is the most keys that total.gpus can have.
	maxModels = 32
	// maxGPUs is the largest cap in GPUs that the webhook accepts, in thousandths.
	maxGPUs = 1_000_000_000 * gpu.WholeCard
)

// gpuCounts holds thousandths of a GPU for each key of total.gpus.
type gpuCounts map[string]int64

// MarshalJSON writes whole numbers without quotes. The API takes a fraction only as a string.
func (c gpuCounts) MarshalJSON() ([]byte, error) {
	values := map[string]any{}
	for key, amount := range c {
		values[key] = gpu.FormatCards(amount)
		if amount%gpu.WholeCard == 0 {
			values[key] = amount / gpu.WholeCard
		}
	}
	return json.Marshal(values)
}

// add adds to a key, or to the one that has the same words and so matches the same models.
func (c gpuCounts) add(key string, amount int64) {
	for other := range c {
		if sameModels(key, other) {
			key = other
		}
	}
	c[key] = min(gpu.Sum(c[key], amount), maxGPUs)
}

func sameModels(a, b string) bool { return gpu.Matches(a, b) && gpu.Matches(b, a) }

// addAll adds counts whose keys are spelt as c's are.
func (c gpuCounts) addAll(other gpuCounts) {
	for key, amount := range other {
		c[key] = min(gpu.Sum(c[key], amount), maxGPUs)
	}
}

func (c gpuCounts) total() (sum int64) {
	for _, amount := range c {
		sum = gpu.Sum(sum, amount)
	}
	return sum
}

func (c gpuCounts) keys() []string { return slices.Sorted(maps.Keys(c)) }

// String returns, for example, "2 of H100 and 4 of any model".
func (c gpuCounts) String() string {
	var parts []string
	for _, key := range c.keys() {
		model := key
		if key == gpu.AnyModel {
			model = "any model"
		}
		parts = append(parts, gpu.FormatCards(c[key])+" of "+model)
	}
	return strings.Join(parts, " and ")
}

// setGPUs makes separate allowances the quota's caps. A model that no key matches would have no cap, so a quota that names models
// also gets the key `other`, which takes the allowance for any model.
func (q *quota) setGPUs(allowances gpuCounts) {
	q.Spec.Total.GPUs = maps.Clone(allowances)
	models := slices.DeleteFunc(allowances.keys(), func(key string) bool { return key == gpu.AnyModel })
	if len(models) == 0 {
		return
	}
	delete(q.Spec.Total.GPUs, gpu.AnyModel)
	q.Spec.Total.GPUs[gpu.OtherModels] = allowances[gpu.AnyModel]
	if allowances[gpu.AnyModel] == 0 {
		q.note("other: 0 keeps pods off every other model, and off nodes whose model Quotient cannot tell.")
	} else {
		q.note("The GPUs of any model become the key other, so they cannot be spent on %s.", strings.Join(models, " or "))
	}
	for _, wide := range models {
		for _, narrow := range models {
			if wide != narrow && gpu.Matches(wide, narrow) {
				q.warn("The key %s also matches %s, so its cap counts the GPUs of both. Raise it if the team needs both in full.", wide, narrow)
			}
		}
	}
}

// partOf returns what one unit of a device plugin's resource counts as on a model, in thousandths of a GPU.
func (r *result) partOf(f field, resource string, model gpu.Model) int64 {
	switch resource {
	case workload.ResourceGPU, workload.ResourceKataGPU:
		return gpu.WholeCard
	case workload.ResourceSharedGPU:
		return max(gpu.WholeCard/r.replicas, 1)
	}
	return pricing.PartOfInstance(sizeOfInstance(f, resource, model), model)
}

// sizeOfInstance returns the size of the MIG instance that a resource or a product label names.
func sizeOfInstance(f field, name string, model gpu.Model) gpu.Amounts {
	profile, known := gpu.MIGProfile(name)
	if !known {
		f.fail("is for a MIG profile whose size cannot be told from its name; a valid example is nvidia.com/mig-1g.10gb")
	} else if !model.MayHaveMIG() {
		f.fail("is for MIG, which %s does not have; pass the --model that these instances are on", model.Name)
	}
	return profile.On(model, profile)
}

// checkKey returns an error unless text can be a key of total.gpus.
func checkKey(text string) error {
	if len(gpu.Words(text)) == 0 || len(text) > 63 || strings.ContainsAny(text, ",|") || strings.EqualFold(text, gpu.OtherModels) {
		return fmt.Errorf("%.64q is not the name of one model; write up to 63 characters such as H100, or any", text)
	}
	return nil
}
