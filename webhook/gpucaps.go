package webhook

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

const (
	// maxKeyLength is that of a label's value, which is where most models are named.
	maxKeyLength = 63
	// maxGPUs bounds a cap in GPUs.
	maxGPUs = 1_000_000_000
)

// checkHours is checkGPUCaps for a budget in hours, which may be nil.
func checkHours(path string, hours *v1alpha1.HoursBudget, models []string) (warnings, problems []string) {
	if hours == nil {
		return nil, nil
	}
	caps := make(map[string]v1alpha1.GPUCap, len(hours.GPUs))
	for key, amount := range hours.GPUs {
		if caps[key] = v1alpha1.GPUCap(amount); gpu.Scaled(amount.Quantity, resource.Milli) == 0 {
			warnings = append(warnings, fmt.Sprintf("%s.gpus: the key %.70q has no hours, so no pod that needs it ever starts", path, key))
		}
	}
	slices.Sort(warnings)
	doubts, problems := checkGPUCaps(path+".gpus", caps, models)
	return append(warnings, doubts...), problems
}

// checkGPUCaps returns warnings for the keys of a field such as spec.total.gpus that match none of these models, and all that is wrong with the others.
func checkGPUCaps(path string, caps map[string]v1alpha1.GPUCap, models []string) (warnings, problems []string) {
	spellings := map[string]string{}
	for _, key := range gpu.Keys(slices.Sorted(maps.Keys(caps))) {
		field := fmt.Sprintf("%s: the key %.70q", path, key.Name)
		folded := strings.ToLower(key.Name)
		amount := caps[key.Name].Quantity
		switch {
		case len(gpu.Words(key.Name)) == 0 || len(key.Name) > maxKeyLength || strings.ContainsFunc(key.Name, func(r rune) bool { return !unicode.IsPrint(r) }):
			problems = append(problems, fmt.Sprintf("%s is not the name of a model; write up to %d characters such as H100 or \"A100 80GB\", or any, or other", field, maxKeyLength))
		case strings.ContainsAny(key.Name, ",|"):
			problems = append(problems, field+" lists several models, and would match only a name that has all of its words; give each model a key of its own")
		case spellings[folded] != "":
			problems = append(problems, fmt.Sprintf("%s differs only in case from %q, and so caps the same models; keep one of them", field, spellings[folded]))
		case amount.Format == resource.BinarySI:
			problems = append(problems, fmt.Sprintf("%s has %s, with a unit of memory; it is a plain number, as in 2 or \"0.5\"", field, &amount))
		case gpu.Scaled(amount, 0) > maxGPUs:
			problems = append(problems, fmt.Sprintf("%s has %s, which is above the largest allowed, %d; lower it or leave the key out", field, &amount, maxGPUs))
		case key.IsPattern() && !slices.ContainsFunc(models, key.Matches):
			warnings = append(warnings, fmt.Sprintf("%s matches no GPU model of the cluster or the catalogue, and so caps nothing yet; the nearest is %q", field, gpu.NearestModel(key.Name, models)))
		}
		spellings[folded] = key.Name
	}
	return warnings, problems
}
