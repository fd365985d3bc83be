package containers

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
)

// ResizeAnnotations returns the annotations that SetResized needs of a pod, or nil if the pod has not been resized.
func ResizeAnnotations(annotations map[string]string) map[string]string {
	if workload.Revision(annotations) == 0 {
		return nil
	}
	return map[string]string{
		v1alpha1.AnnotationClaims:     annotations[v1alpha1.AnnotationClaims],
		v1alpha1.AnnotationAllocation: annotations[v1alpha1.AnnotationAllocation],
	}
}

// SetResized records all of the node's resized pods, and reports whether that changed anything. The runtime cannot tell of
// a resize: it keeps the annotations that a pod had when its sandbox was created.
func (t *Tracker) SetResized(pods map[types.UID]map[string]string) (changed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if maps.EqualFunc(t.resized, pods, maps.Equal) {
		return false
	}
	t.resized = pods
	t.applyResizes()
	return true
}

// WithResize returns the description with its pod's current claims and allocation.
func (t *Tracker) WithResize(d Description) Description {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current := t.resized[d.Pod.UID]; current != nil && d.HasAllocation() {
		d.Annotations = current
	}
	return d
}

func (t *Tracker) applyResizes() {
	for _, c := range t.running {
		t.applyResize(c)
	}
}

// applyResize makes a container hold what its pod was last allocated. A resize never changes the cards, so it ignores
// annotations that name other cards or cannot be read.
func (t *Tracker) applyResize(c *Container) {
	current := t.resized[c.Pod.UID]
	if current == nil || c.Allocation == nil {
		return
	}
	parsed, _ := Parse(Description{Name: c.Name, Annotations: current})
	if parsed.Allocation == nil || !sameCards(parsed.Allocation, c.Allocation) {
		return
	}
	resized := *c
	resized.Allocation = parsed.Allocation
	t.running[c.ID] = &resized
	t.checkpoint.Resize(c.ID, resized.Entry(t.hardware()).GPUs)
}

func sameCards(a, b *Allocation) bool {
	return slices.EqualFunc(a.Assigned.GPUs, b.Assigned.GPUs, func(x, y workload.AllocatedGPU) bool { return x.UUID == y.UUID })
}
