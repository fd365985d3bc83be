package agent

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
)

// Resize returns what SetResized needs of a pod's annotations, or nil if it has not been resized.
func Resize(annotations map[string]string) map[string]string {
	if workload.Revision(annotations) == 0 {
		return nil
	}
	return map[string]string{v1alpha1.AnnotationClaims: annotations[v1alpha1.AnnotationClaims], v1alpha1.AnnotationAllocation: annotations[v1alpha1.AnnotationAllocation]}
}

// SetResized takes in all of the node's pods that have been resized. The runtime goes on giving the annotations that a
// pod had when its sandbox was made.
func (a *Agent) SetResized(pods map[types.UID]map[string]string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if maps.EqualFunc(a.resized, pods, maps.Equal) {
		return
	}
	a.resized = pods
	a.followResizes(slices.Collect(maps.Values(a.containers))...)
	a.Changed()
}

// bringUpToDate gives a container its pod's latest claims and allocation.
func (a *Agent) bringUpToDate(from *Container) {
	if latest := a.resized[from.Pod.UID]; latest != nil && hasAllocation(from) {
		from.Annotations = latest
	}
}

// followResizes has containers hold what their pods were last given. Their cards and limits stay.
func (a *Agent) followResizes(containers ...*container) {
	for _, c := range containers {
		latest := a.resized[c.pod.UID]
		if latest == nil || c.allocated == nil {
			continue
		}
		resized, _ := read(&Container{Name: c.name, Annotations: latest}) // What cannot be read changes nothing.
		if now := resized.allocated; now != nil && slices.EqualFunc(now.given.GPUs, c.allocated.given.GPUs, func(x, y workload.AllocatedGPU) bool { return x.UUID == y.UUID }) {
			c.allocated = now
			a.Checkpoint.Resize(c.id, a.entry(c).GPUs)
		}
	}
}
