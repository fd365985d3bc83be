// Package cloud holds what the node labels of GKE, EKS and AKS say about a node's NVIDIA cards.
// It has facts only. docs/clouds.md names their sources.
package cloud

import (
	"slices"
	"strings"
	"sync"

	"quotient.dev/quotient/internal/gpu"
)

// Label is a node label by which a cloud names a node's card.
// Its values are a closed set, matched exactly as a node affinity matches them.
type Label struct {
	Key string
	// Cards holds, for each known value, what one nvidia.com/gpu of such a node is.
	// Where a value leaves the variant open, as the GPU name "a100" does, it is the most expensive one.
	Cards map[string]gpu.Model
	// Primary is true for the labels that every GPU node of a cloud has from its creation, also in an autoscaler's template.
	Primary bool
}

// Labels returns the labels that name a card, the primary ones first. Callers must not change the result.
func Labels() []Label { return allLabels() }

var allLabels = sync.OnceValue(func() []Label {
	types := map[string]gpu.Model{}
	for name, machine := range instanceTypes() {
		types[name] = machine.card
	}
	return []Label{
		{Key: gkeAccelerator, Cards: gkeAccelerators(), Primary: true},
		{Key: "node.kubernetes.io/instance-type", Cards: types, Primary: true},
		{Key: "beta.kubernetes.io/instance-type", Cards: types},
		{Key: "karpenter.k8s.aws/instance-family", Cards: awsFamilies()},
		{Key: "karpenter.k8s.aws/instance-gpu-name", Cards: awsGPUNames()},
		{Key: "eks.amazonaws.com/instance-family", Cards: awsFamilies()},
		{Key: "eks.amazonaws.com/instance-gpu-name", Cards: awsGPUNames()},
	}
})

// GPUCount returns the number of physical cards of a known instance type, and 0 for any other.
// A fraction of a card counts as one.
func GPUCount(instanceType string) int { return instanceTypes()[instanceType].count }

// machine is the GPUs of one instance type.
type machine struct {
	card  gpu.Model
	count int
}

// series is instance types that have the same card.
type series struct {
	// pattern is the types' name, with a * where the size goes.
	pattern string
	card    gpu.Model
	sizes   sizes
}

// sizes maps the varying part of an instance type's name to its number of cards.
type sizes map[string]int

var instanceTypes = sync.OnceValue(func() map[string]machine {
	all := map[string]machine{}
	for _, s := range slices.Concat(googleSeries(), awsSeries(), azureSeries()) {
		for size, count := range s.sizes {
			name := strings.Replace(s.pattern, "*", size, 1)
			all[name] = machine{s.card, count}
			// Azure's names have capitals, and are in lower case on some nodes.
			all[strings.ToLower(name)] = machine{s.card, count}
		}
	}
	return all
})

// card returns the catalogue's model of exactly this name. Any other name is a mistake in this package's tables.
func card(name string) gpu.Model {
	m, ok := gpu.Find(gpu.Catalogue(), name)
	if !ok {
		panic("not in the GPU catalogue: " + name)
	}
	return m
}
