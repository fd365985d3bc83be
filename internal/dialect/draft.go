package dialect

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// field is one setting of a GPU request, with the key that set it.
type field[T any] struct {
	value T
	from  value
	isSet bool
}

// set records the value that the key v sets. Setting the same value again is harmless, and setting another one is an error.
func (f *field[T]) set(r *reader, to T, v value) {
	switch {
	case !f.isSet:
		*f = field[T]{to, v, true}
	case r.err == nil && !strings.EqualFold(fmt.Sprintf("%#v", f.value), fmt.Sprintf("%#v", to)):
		r.err = fmt.Errorf("%s disagrees with %s; give only one of the two, for example just %s: %s",
			v, f.from, f.from.key, quote(f.from.text))
	}
}

// or returns the field's value, or otherwise if it is not set.
func (f *field[T]) or(otherwise T) T {
	if f.isSet {
		return f.value
	}
	return otherwise
}

// draft is a GPU request while its pod is being read.
type draft struct {
	containers []string
	// peer is the first peer whose keys asked for the GPU request.
	peer Name
	// resource is the device-plugin resource that the container names, if any.
	resource string
	// virtual is true if the container also names a resource that no device plugin offers.
	virtual bool
	// vgpu is true if the container names an amount of HAMi's or Volcano's, and so has their defaults.
	vgpu bool
	// needsHAMi is true if the container asks for more than 0 of one of HAMi's resources, so that a node with a plain device plugin cannot run it.
	needsHAMi bool
	// ignoresZero is true in dialects where "nvidia.com/gpu: 0" does not cancel the request.
	ignoresZero bool

	count field[int]
	// largestCount is the largest count that any key sets. It matters when keys disagree.
	largestCount     int
	requests, limits [2]field[gpu.Size]
	// peerRequests and peerLimits are the peer's defaults. They take precedence over the quota's, unless quotaFirst is set.
	peerRequests, peerLimits [2]*gpu.Size
	quotaFirst               bool

	models, excludedModels, uuids, excludedUUIDs field[[]string]

	numa      field[workload.NUMA]
	rdma      field[bool]
	placement field[workload.Placement]

	cardPlacement workload.Placement
}

// askedBy notes that a peer's keys ask for the GPU request.
func (d *draft) askedBy(peer Name) {
	if d.peer == "" {
		d.peer = peer
	}
	d.ignoresZero = d.ignoresZero || peer != HAMi
}

func (d *draft) setCount(r *reader, n int, v value) {
	d.count.set(r, n, v)
	d.largestCount = max(d.largestCount, n)
}

// setBoth records a key that is both the request and the limit. A TFlops of 0 reserves nothing and caps nothing.
func (d *draft) setBoth(r *reader, dim gpu.Dimension, s gpu.Size, v value) {
	r.checkVRAM(v, dim, s)
	d.requests[dim].set(r, s, v)
	if !s.IsZero() {
		d.limits[dim].set(r, s, v)
	}
}

// setWhole records a key that asks for whole cards.
func (d *draft) setWhole(r *reader, v value) {
	for _, dim := range gpu.Dimensions {
		d.setBoth(r, dim, gpu.Whole, v)
	}
}

// isPartition reports whether the draft is for a resource other than nvidia.com/gpu that a device plugin hands out, such as a MIG instance.
func (d *draft) isPartition() bool { return d.resource != "" && d.resource != workload.ResourceGPU }

// draftOf returns the container's own draft, and creates it if there is none.
func (r *reader) draftOf(c *corev1.Container) *draft {
	for _, d := range r.drafts {
		if d.containers[0] == c.Name && !d.isPartition() {
			return d
		}
	}
	return r.newDraft(c.Name)
}

func (r *reader) newDraft(containers ...string) *draft {
	d := &draft{containers: containers}
	r.drafts = append(r.drafts, d)
	return d
}

// scope is the containers that a pod's annotations apply to.
type scope struct {
	// asks is true if the annotations ask for a GPU by themselves.
	asks bool
	// appOnly leaves init containers out, unless they are listed.
	appOnly    bool
	containers field[[]string]
}

// list records the containers that the key v names.
func (s *scope) list(r *reader, v value) {
	example := `"main"`
	if len(r.pod.Spec.Containers) > 0 {
		example = quote(r.pod.Spec.Containers[0].Name)
	}
	names := r.nonEmptyList(v, example)
	for i, name := range names {
		names[i] = strings.ToLower(name)
		if r.position(names[i]) < 0 {
			r.fail(v, "names "+quote(name)+", which is not a container of this pod", example)
		}
	}
	slices.Sort(names)
	s.containers.set(r, slices.Compact(names), v)
}

// position returns a container's place among the init and app containers, or -1.
func (r *reader) position(name string) int {
	return slices.IndexFunc(r.containers, func(c *corev1.Container) bool { return c.Name == name })
}

// draftsIn returns the drafts that the pod's annotations apply to.
//
//   - If the annotations list containers, it returns their drafts. Listed containers that name no GPU resource share one new draft.
//   - Otherwise it returns the drafts of all containers that name a GPU resource.
//   - If there are none, and the annotations ask for a GPU, it returns a new draft for the first app container.
func (r *reader) draftsIn(s scope) []*draft {
	var targets []*draft
	var sharing []string
	for i, c := range r.containers {
		if s.containers.isSet && !slices.Contains(s.containers.value, c.Name) ||
			!s.containers.isSet && s.appOnly && i < len(r.pod.Spec.InitContainers) {
			continue
		}
		before := len(targets)
		for _, d := range r.drafts {
			if d.containers[0] == c.Name {
				targets = append(targets, d)
			}
		}
		if len(targets) == before && s.containers.isSet {
			sharing = append(sharing, c.Name)
		}
	}
	if len(targets)+len(sharing) == 0 && s.asks && len(r.pod.Spec.Containers) > 0 {
		sharing = []string{r.pod.Spec.Containers[0].Name}
	}
	if len(sharing) > 0 {
		targets = append(targets, r.newDraft(sharing...))
	}
	return targets
}

// dropZeroCounts removes the drafts whose containers all say "nvidia.com/gpu: 0", which is how charts switch a GPU off.
func (r *reader) dropZeroCounts() {
	r.drafts = slices.DeleteFunc(r.drafts, func(d *draft) bool {
		if d.ignoresZero || d.isPartition() {
			return false
		}
		var v value
		for _, name := range d.containers {
			v, _ = resource(r.containers[r.position(name)], workload.ResourceGPU)
			if v.text != "0" {
				return false
			}
		}
		d.setCount(r, 0, v)
		r.warn(v, "asks for no GPU, so the other GPU keys have no effect on that container")
		if d.count.value > 0 {
			return false
		}
		r.switchedOff = append(r.switchedOff, d)
		return true
	})
}

func (r *reader) sortDrafts() {
	slices.SortStableFunc(r.drafts, func(a, b *draft) int { return r.position(a.containers[0]) - r.position(b.containers[0]) })
}
