package cmdutil

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
)

// DefaultPricing returns the settings of a controller with default flags. The plugin cannot see the real flags.
func DefaultPricing() pricing.Config {
	reference, _ := gpu.Lookup(gpu.DefaultReference)
	return pricing.Config{Reference: reference, DeviceClasses: pricing.DefaultDeviceClasses()}
}

// DefaultDialects returns how a controller with default flags reads a pod.
func DefaultDialects() dialect.Options {
	return dialect.Options{WholeGPUResources: dialect.ClassResources(pricing.DefaultDeviceClasses())}
}

// HeldUp reports whether a container waits because of a problem, and not just because it is being started.
func HeldUp(waiting *corev1.ContainerStateWaiting) bool {
	return waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason)
}

// Pointers returns a pointer to each pod of a list.
func Pointers(pods []corev1.Pod) []*corev1.Pod {
	pointers := make([]*corev1.Pod, len(pods))
	for i := range pods {
		pointers[i] = &pods[i]
	}
	return pointers
}
