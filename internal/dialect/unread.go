package dialect

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
)

// Remarks that several dialects make.
const (
	notActedOn = "is not acted on by Quotient"
	migRefusal = `is not supported, since Quotient does not create MIG instances; remove it to get a share of a card, ` +
		`or ask the device plugin for an instance, for example nvidia.com/mig-1g.10gb: "1"`
)

func overriddenBy(key string) string { return "is overridden by " + key }

// MisspeltKey matches any key with Quotient's prefix in any case, and an amount's key with a typo in that prefix.
// It is narrow because it also decides which pods wait for the webhooks.
const MisspeltKey = `(?i)^(quotient[.]dev/|q[uo]+t+[ie]+nt?([.-][a-z]{2,3})?/(tflops|vram)[-_](request|limit)s?$)`

var misspeltKey = regexp.MustCompile(MisspeltKey)

// checkSpelling refuses keys that were meant to be Quotient's. A pod with one would otherwise run without the GPU it wanted.
func (r *reader) checkSpelling() {
	annotations := slices.Concat(ownKeys.Asking, ownKeys.Modifying, []string{v1alpha1.AnnotationClaims, v1alpha1.AnnotationAllocation, v1alpha1.AnnotationBorrow})
	for _, key := range slices.Sorted(maps.Keys(r.pod.Annotations)) {
		if slices.Contains(annotations, key) || slices.Contains(gang.Keys(), key) || key == v1alpha1.AnnotationBorrowed || key == v1alpha1.AnnotationUser {
			r.seen[key] = true
			continue
		}
		meant, ok := nearestGangKey(key)
		if ok = ok && len(r.drafts) > 0; !ok && misspeltKey.MatchString(key) {
			meant, ok = nearest(key, annotations)
		}
		if ok {
			r.refuse(value{"annotation", key, r.pod.Annotations[key]}, "is not a key of Quotient's; did you mean "+meant+"?"+exampleFor(meant))
		}
	}
	for _, key := range ownKeys.Asking {
		if text, ok := r.pod.Labels[key]; ok {
			r.refuse(value{"label", key, text}, "must be an annotation; move it to metadata.annotations."+exampleFor(key))
		}
	}
	for _, key := range []string{v1alpha1.AnnotationGangSize, v1alpha1.AnnotationBorrow} {
		if text, ok := r.pod.Labels[key]; ok && len(r.drafts) > 0 && !r.hasAny([]string{key}) {
			r.refuse(value{"label", key, text}, "must be an annotation; move it to metadata.annotations."+exampleFor(key))
		}
	}
	for _, c := range r.containers {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			if key := string(name); strings.HasPrefix(key, v1alpha1.KeyPrefix) && !slices.Contains(resourceKeys[:], key) {
				v, _ := resource(c, key)
				r.refuse(v, "is not a resource of Quotient's; those are "+v1alpha1.ResourceTFlops+" and "+v1alpha1.ResourceVRAM+
					", for example "+v1alpha1.ResourceVRAM+`: "8Gi"`)
			}
		}
	}
}

// closeEnough is the largest edit distance at which a key counts as a typo of another.
const closeEnough = 2

// nearest returns the known key that is most like key. It reports whether that is close enough to have been meant: a few
// letters apart, or also about VRAM, TFlops or GPUs.
func nearest(key string, known []string) (string, bool) {
	const longest = 96
	if len(key) > longest {
		return "", false
	}
	_, name, _ := strings.Cut(strings.ToLower(key), "/")
	if name == gpu.TFlops.String() || name == gpu.VRAM.String() {
		name += "-request"
	}
	best, least := "", longest
	for _, candidate := range known {
		other := strings.TrimPrefix(candidate, v1alpha1.KeyPrefix)
		distance := levenshtein.ComputeDistance(name, other)
		if strings.Contains(name, "vram") && strings.HasPrefix(other, "vram") || strings.Contains(name, "flop") && strings.HasPrefix(other, "tflops") {
			distance -= longest
		}
		if distance < least {
			best, least = candidate, distance
		}
	}
	return best, least <= closeEnough || strings.Contains(name, "gpu")
}

// nearestGangKey returns the key of a gang that one with Quotient's prefix was meant to be, if any.
func nearestGangKey(key string) (string, bool) {
	name, ours := strings.CutPrefix(strings.ToLower(key), v1alpha1.KeyPrefix)
	if name == "gang" || name == "gang-name" {
		return v1alpha1.AnnotationGang, ours
	}
	return v1alpha1.AnnotationGangSize, ours && strings.HasPrefix(name, "gang")
}

func exampleFor(key string) string {
	example, ok := map[string]string{
		v1alpha1.AnnotationTFlopsRequest: `"40"`, v1alpha1.AnnotationTFlopsLimit: `"40"`,
		v1alpha1.AnnotationVRAMRequest: `"8Gi"`, v1alpha1.AnnotationVRAMLimit: `"8Gi"`,
		v1alpha1.AnnotationGPUCount: `"2"`, v1alpha1.AnnotationContainers: `"main"`,
		v1alpha1.AnnotationGPUModel: `"H100"`, v1alpha1.AnnotationGPUModelExclude: `"T4"`,
		v1alpha1.AnnotationNUMA: `"strict"`, v1alpha1.AnnotationRDMA: `"true"`, v1alpha1.AnnotationPlacement: `"spread"`,
		v1alpha1.AnnotationGangSize: `"4"`, v1alpha1.AnnotationGang: `"train-1"`, v1alpha1.AnnotationBorrow: `"true"`,
	}[key]
	if !ok {
		return ""
	}
	return " A valid example is " + key + ": " + example
}

// gpuKeyPrefixes start the keys that a user may expect a GPU scheduler to act on.
var gpuKeyPrefixes = []string{
	v1alpha1.KeyPrefix, fusionPrefix, "hami.io/", "kai.scheduler/", "volcano.sh/vgpu-", "scheduling.volcano.sh/",
	"nvidia.com/use-", "nvidia.com/nouse-", "nvidia.com/mig-", hamiNUMA, hamiMode, kaiFraction, kaiMemory,
}

// limiterVariables configure the CUDA limiter of HAMi and Volcano, which Quotient does not have.
var limiterVariables = []string{"CUDA_DISABLE_CONTROL", "GPU_CORE_UTILIZATION_POLICY", "ACTIVE_OOM_KILLER"}

// maxUnreadWarnings keeps all warnings within the 4,096 characters that the API server passes on.
const maxUnreadWarnings = 12

// warnOfUnreadKeys warns of the GPU keys that no dialect acted on.
func (r *reader) warnOfUnreadKeys() {
	for _, key := range gang.PeerKeys() {
		r.seen[key] = true
	}
	r.seen[v1alpha1.AnnotationUser] = true
	var unread []value
	scan := func(place string, keys map[string]string, unprefixed string) {
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if !r.seen[key] && (key == unprefixed || slices.ContainsFunc(gpuKeyPrefixes, func(p string) bool { return strings.HasPrefix(key, p) })) {
				unread = append(unread, value{place, key, keys[key]})
			}
		}
	}
	scan("annotation", r.pod.Annotations, "mps")
	scan("label", r.pod.Labels, "priorityClassName")
	for _, c := range r.containers {
		for _, d := range dialects() {
			if slices.Contains(r.dialects, d) {
				continue
			}
			for _, key := range slices.Concat(d.keys.Counts, d.keys.Amounts) {
				if v, ok := resource(c, key); ok {
					unread = append(unread, v)
				}
			}
		}
		for _, env := range c.Env {
			if slices.Contains(limiterVariables, env.Name) {
				unread = append(unread, value{"variable", env.Name, env.Value})
			}
		}
	}
	for _, v := range unread[:min(len(unread), maxUnreadWarnings)] {
		r.warn(v, notActedOn)
	}
}
