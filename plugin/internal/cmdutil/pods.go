package cmdutil

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
)

// Inventory returns the Inventory that a controller with default flags has for these nodes. The plugin cannot see the real flags.
func Inventory(nodes []corev1.Node, gpuNodes []v1alpha1.GPUNode) *pricing.Inventory {
	reference, _ := gpu.Lookup(gpu.DefaultReference)
	return pricing.NewInventory(pricing.Config{Reference: reference}, nodes, gpuNodes)
}

// HeldUp reports whether a container waits because of a problem, and not just because it is being started.
func HeldUp(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason)
}
