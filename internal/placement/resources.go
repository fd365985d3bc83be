package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/internal/gpu"
)

// resourceNames has the hugepage sizes of amd64 and arm64. Any other resource is left to kube-scheduler.
var resourceNames = [...]corev1.ResourceName{
	corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods,
	"hugepages-2Mi", "hugepages-1Gi", "hugepages-64Ki", "hugepages-32Mi", "hugepages-512Mi", "hugepages-16Gi",
}

// Counts reports whether placement counts a resource of a node.
func Counts(name corev1.ResourceName) bool { return slices.Contains(resourceNames[:], name) }

// Indices into resources.
const (
	cpu = iota
	memory
	podSlots
)

// resources holds an amount for each of resourceNames: CPU in thousandths, memory in bytes. None is negative.
type resources [len(resourceNames)]int64

func resourcesOf(list corev1.ResourceList) resources {
	var r resources
	for i, name := range resourceNames {
		if i == cpu {
			r[i] = gpu.Scaled(list[name], resource.Milli)
		} else {
			r[i] = gpu.Scaled(list[name], 0)
		}
	}
	return r
}

func (r resources) plus(s resources) resources {
	for i := range r {
		r[i] = gpu.Sum(r[i], s[i])
	}
	return r
}

// minus stops at 0.
func (r resources) minus(s resources) resources {
	for i := range r {
		r[i] = max(r[i]-s[i], 0)
	}
	return r
}

func (r resources) max(s resources) resources {
	for i := range r {
		r[i] = max(r[i], s[i])
	}
	return r
}

// lacks returns the first resource of which r has less than s.
func (r resources) lacks(s resources) (int, bool) {
	for i := range r {
		if r[i] < s[i] {
			return i, true
		}
	}
	return 0, false
}

func (r resources) covers(s resources) bool {
	_, short := r.lacks(s)
	return !short
}

// stored returns r as an allocation holds it.
func (r resources) stored() map[corev1.ResourceName]int64 {
	if r == (resources{}) {
		return nil
	}
	amounts := map[corev1.ResourceName]int64{}
	for i, name := range resourceNames {
		if r[i] > 0 {
			amounts[name] = r[i]
		}
	}
	return amounts
}

func storedResources(amounts map[corev1.ResourceName]int64) resources {
	var r resources
	for i, name := range resourceNames {
		r[i] = amounts[name]
	}
	return r
}

// resourceUnits holds the pieces that each resource comes in: a hugepage cannot be split between NUMA nodes.
var resourceUnits = resources{1, 1, 1, 2 * gpu.MiB, gpu.GiB, 64 << 10, 32 * gpu.MiB, 512 * gpu.MiB, 16 * gpu.GiB}
