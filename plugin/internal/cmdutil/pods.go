package cmdutil

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
)

// Inventory prices pods on these nodes, as a controller with the default flags does. The plugin cannot see its flags.
func Inventory(nodes []corev1.Node, gpuNodes []v1alpha1.GPUNode) *pricing.Inventory {
	reference, _ := gpu.Lookup(gpu.DefaultReference)
	return pricing.NewInventory(pricing.Config{Reference: reference}, nodes, gpuNodes)
}

// HeldUp reports whether a container waits for more than its turn.
func HeldUp(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason)
}
