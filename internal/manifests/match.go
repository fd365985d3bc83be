package manifests

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/workload"
)

// Limits on the loops in the rules. The API server's time for such a loop grows with the square of its length.
const (
	// maxSpellChecked is the most annotations among which a misspelt key is looked for.
	maxSpellChecked = 128
	// maxLimits is the most resources that are looked through. A container with more is left for the webhooks to read.
	maxLimits = 64
)

// asksForGPU returns the CEL rule that keeps pods which want no GPU away from the webhooks.
//
// An error in it would deny any pod, and mutation sees pods before they are validated, so it guards every field with has().
// It also matches keys that only look like Quotient's, so that a misspelt key is denied and a forged one is dropped.
func asksForGPU() string {
	var asking, modifying, byLabel, byResource []string
	for _, keys := range dialect.AllKeys() {
		asking, modifying = append(asking, keys.Asking...), append(modifying, keys.Modifying...)
		if label := keys.EnablingLabel; label != "" {
			byLabel = append(byLabel, fmt.Sprintf("('%[1]s' in object.metadata.labels && object.metadata.labels['%[1]s'].lowerAscii() == 'true')", label))
		}
		if len(keys.Counts) > 0 {
			counts := []string{"k in " + list(slices.DeleteFunc(slices.Clone(keys.Counts), func(name string) bool { return name == workload.ResourceKataGPU }))}
			if slices.Contains(keys.Counts, workload.ResourceKataGPU) {
				counts = append(counts, "k in "+wholeGPUResources)
			}
			if keys.CountPrefix != "" {
				counts = append(counts, fmt.Sprintf("k.startsWith('%s')", keys.CountPrefix))
			}
			byResource = append(byResource, fmt.Sprintf("((%s) && string(c.resources.limits[k]) != '0')", strings.Join(counts, " || ")))
		}
		if len(keys.Amounts) > 0 {
			byResource = append(byResource, fmt.Sprintf("(k in %s && !('%[2]s' in c.resources.limits && string(c.resources.limits['%[2]s']) == '0'))",
				list(keys.Amounts), keys.CancelledBy))
		}
	}
	own := func(keys []string) []string {
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, v1alpha1.KeyPrefix) })
	}
	byLabel = append(byLabel, list(own(asking))+".exists(k, k in object.metadata.labels)")
	byResource = append(byResource, fmt.Sprintf("(k.startsWith('%s') && !(k in %s))", v1alpha1.KeyPrefix, list([]string{v1alpha1.ResourceTFlops, v1alpha1.ResourceVRAM})))

	return fmt.Sprintf(`(has(object.metadata) && has(object.metadata.annotations) && (
  '%s' in object.metadata.annotations ||
  %s.exists(k, k in object.metadata.annotations) ||
  size(object.metadata.annotations) <= %d && object.metadata.annotations.exists(k, (k.startsWith('q') || k.startsWith('Q')) && k.matches('%s') &&
    !(k in %s)))) ||
(has(object.metadata) && has(object.metadata.labels) && (
  %s)) ||
(has(object.spec) && [has(object.spec.containers) && object.spec.containers != null ? object.spec.containers : [],
    has(object.spec.initContainers) ? object.spec.initContainers : []].exists(containers, containers.exists(c,
  has(c.resources) && has(c.resources.limits) && (size(c.resources.limits) > %d || c.resources.limits.exists(k, k.contains('/') && (
    %s))) ||
  %s)))
`, v1alpha1.AnnotationClaims, list(append(asking, v1alpha1.AnnotationAllocation)), maxSpellChecked, dialect.MisspeltKey, list(slices.Concat(own(modifying), gang.Keys(), []string{v1alpha1.AnnotationRetry, v1alpha1.AnnotationBorrow, v1alpha1.AnnotationUser})),
		strings.Join(byLabel, " ||\n  "), maxLimits, strings.Join(byResource, " ||\n    "), requestsAGPUClass())
}

// requestsAGPUClass returns the CEL rule for a container c that names the resource of a GPU class, which needs no limit.
// The API server has already copied a limit to the requests. The chart replaces the list that follows "deviceClassName in" with the admin's.
func requestsAGPUClass() string {
	const prefix = resourcev1.ResourceDeviceClassPrefix
	return fmt.Sprintf(`has(c.resources) && has(c.resources.requests) && (size(c.resources.requests) > %d || c.resources.requests.exists(k,
    k.startsWith('%s') && string(c.resources.requests[k]) != '0' &&
    [k.substring(%d)].exists(deviceClassName, deviceClassName in %s)))`, maxLimits, prefix, len(prefix), list(dialect.NVIDIAClasses()))
}

// wholeGPUResources is a separate CEL list, to which the chart adds the extra resources that the admin names as whole GPUs.
const wholeGPUResources = "['" + workload.ResourceKataGPU + "']"

var extendedList = regexp.MustCompile(regexp.QuoteMeta(strings.TrimSuffix(wholeGPUResources, "]")) + `[^\]]*\]`)

// WithoutFurtherResources returns an installed rule without the extra resources and the GPU classes that the chart put in.
func WithoutFurtherResources(expression string) string {
	return extendedList.ReplaceAllLiteralString(withDefaultClasses(expression), wholeGPUResources)
}

// undoesARewrite matches the update that comes from applying a pod's original manifest again.
// It leaves out the preferred node that the queue adds to a gated pod, so that a release makes no further call.
const undoesARewrite = `'` + v1alpha1.AnnotationClaims + `' in oldObject.metadata.?annotations.orValue({}) && (
  object.spec.?nodeName != oldObject.spec.?nodeName ||
  object.spec.?terminationGracePeriodSeconds != oldObject.spec.?terminationGracePeriodSeconds ||
  object.spec.?affinity != oldObject.spec.?affinity && (size(oldObject.spec.?schedulingGates.orValue([])) == 0 ||
    object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution != oldObject.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution) ||
  object.spec.containers.map(c, c.?env) != oldObject.spec.containers.map(c, c.?env) ||
  object.spec.?initContainers.orValue([]).map(c, c.?env) != oldObject.spec.?initContainers.orValue([]).map(c, c.?env) ||
  oldObject.spec.schedulerName == '` + v1alpha1.SchedulerName + `' && (
    object.spec.schedulerName != oldObject.spec.schedulerName ||
    '` + v1alpha1.LabelManaged + `' in oldObject.spec.?nodeSelector.orValue({}) && !('` + v1alpha1.LabelManaged + `' in object.spec.?nodeSelector.orValue({})) ||
    oldObject.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'nvidia.com/gpu' && !(t in object.spec.?tolerations.orValue([]))) ||
    (['', '/pod'] + (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(c, '/container.' + c.name)).exists(scope,
      object.metadata.?annotations[?'` + workload.AnnotationRequiredPlugins + `' + scope] != oldObject.metadata.?annotations[?'` + workload.AnnotationRequiredPlugins + `' + scope])))
`

// changesTheCharge matches the two updates that the webhooks must see: lifting a pod's last scheduling gate, and changing an amount.
func changesTheCharge() string {
	return fmt.Sprintf(`'%s' in oldObject.metadata.?annotations.orValue({}) && (
  %s.exists(k,
    object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]) ||
  size(oldObject.spec.?schedulingGates.orValue([])) > 0 && size(object.spec.?schedulingGates.orValue([])) == 0)
`, v1alpha1.AnnotationClaims, list(dialect.AmountKeys()))
}

// list returns a CEL list of keys, which never contain quotes.
func list(keys []string) string { return "['" + strings.Join(keys, "', '") + "']" }
