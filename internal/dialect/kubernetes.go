package dialect

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/claim"
	"quotient.dev/quotient/internal/gpu"
)

// kubernetes reads the resources of NVIDIA's device plugin.
var kubernetes = dialect{
	name:      Kubernetes,
	keys:      Keys{Counts: []string{claim.ResourceGPU, claim.ResourceSharedGPU}, CountPrefix: claim.ResourceMIGPrefix},
	container: readDevices,
}

func readDevices(r *reader, c *corev1.Container) {
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		key := string(name)
		if !claim.IsDeviceResource(key) {
			continue
		}
		v, _ := resource(c, key)
		n := r.count(v, 0)
		if n == 0 {
			continue
		}
		d := r.newDraft(c.Name)
		d.resource = key
		d.setCount(r, n, v)
		if key == claim.ResourceGPU {
			continue
		}
		sizes := wholeCard
		if profile, ok := gpu.MIGProfile(key); ok {
			sizes = profile
		} else if key != claim.ResourceSharedGPU {
			r.fail(v, "is for a MIG profile whose size cannot be told from its name", `nvidia.com/mig-1g.10gb: "1"`)
		}
		for _, dim := range gpu.Dimensions {
			d.setBoth(r, dim, sizes[dim], v)
		}
	}
}

// Keys that put a pod in a gang: Volcano's, KAI's and the coscheduling plugin's.
var (
	gangAnnotations = []string{"scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "pod-group-name"}
	gangLabels      = []string{"scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"}
)

func (r *reader) inGang() bool {
	return r.pod.Spec.SchedulingGroup != nil || r.hasAny(gangAnnotations) || isTrue(r.pod.Annotations[fusionGang]) ||
		slices.ContainsFunc(gangLabels, func(key string) bool { return r.pod.Labels[key] != "" })
}

func isTrue(text string) bool { return strings.EqualFold(strings.TrimSpace(text), "true") }
