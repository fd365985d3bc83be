package cache

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
)

// NodeUse is what pods hold of one node.
type NodeUse struct {
	Name string `json:"name"`
	// Closed says why it takes no GPU pod.
	Closed string `json:"closed,omitempty"`
	// RunningPods counts the pods in the phase Running, and GPUPods the bound ones that have a GPU from anyone.
	RunningPods int `json:"runningPods"`
	GPUPods     int `json:"gpuPods"`
	// Capacity and Used are sums over its GPUs.
	Capacity gpu.Amounts `json:"capacity"`
	Used     gpu.Amounts `json:"used"`
	GPUs     []GPUUse    `json:"gpus"`
}

// GPUUse is what pods hold of one card.
type GPUUse struct {
	UUID     string      `json:"uuid"`
	Model    string      `json:"model"`
	Healthy  bool        `json:"healthy"`
	Excluded bool        `json:"excluded,omitempty"`
	Capacity gpu.Amounts `json:"capacity"`
	// Used leaves out nominated and overlapping pods, whose room others still have.
	Used gpu.Amounts `json:"used"`
	Pods []PodUse    `json:"pods"`
}

// PodUse is what one pod holds on a card.
type PodUse struct {
	Namespace string      `json:"namespace"`
	Name      string      `json:"name"`
	State     string      `json:"state"`
	Holds     gpu.Amounts `json:"holds"`
}

// Inspect returns the use of the named node, or of all if the name is empty, in the order of their names.
func (c *Cache) Inspect(only string) []NodeUse {
	c.mu.Lock()
	defer c.mu.Unlock()
	uses := []NodeUse{}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		if n := c.nodes[name]; n.object != nil && (only == "" || only == name) {
			uses = append(uses, n.use())
		}
	}
	return uses
}

func (n *node) use() NodeUse {
	use := NodeUse{Name: n.name, Closed: textOf(n.closedBecause()), GPUs: []GPUUse{}}
	byCard, overlaps := map[string][]PodUse{}, n.overlaps()
	byName := func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.pod.Namespace, b.pod.Namespace), cmp.Compare(a.pod.Name, b.pod.Name))
	}
	for _, e := range slices.SortedFunc(maps.Values(n.entries), byName) {
		if e.pod.Phase == corev1.PodRunning {
			use.RunningPods++
		}
		if e.state == bound && (e.holdsGPU() || e.pod.countOnly || e.pod.AllocationErr != nil) {
			use.GPUPods++
		}
		shown := string(e.state)
		if overlaps.Has(e.pod.UID) {
			shown = overlapping
		}
		for uuid, amounts := range e.pod.needs.Holds(e.allocation) {
			byCard[uuid] = append(byCard[uuid], PodUse{e.pod.Namespace, e.pod.Name, shown, amounts})
		}
	}
	view := n.viewWith(func(e *entry) bool { return e.state != nominated && !overlaps.Has(e.pod.UID) })
	for _, card := range view.Cards() {
		use.Capacity, use.Used = use.Capacity.Add(card.Model.Capacity), use.Used.Add(card.Used)
		use.GPUs = append(use.GPUs, GPUUse{
			UUID: card.UUID, Model: card.Model.Name, Healthy: card.Healthy, Excluded: card.Excluded,
			Capacity: card.Model.Capacity, Used: card.Used, Pods: append([]PodUse{}, byCard[card.UUID]...),
		})
	}
	return use
}

// SilentAgents reports for each managed node whether its agent is silent. It skips Leases whose node is gone or no longer managed.
func (c *Cache) SilentAgents() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	silence := make(map[string]bool, len(c.nodes))
	for name, n := range c.nodes {
		if n.object != nil && n.closed.Kind() != placement.NodeUnmanaged {
			silence[name] = n.silent
		}
	}
	return silence
}
