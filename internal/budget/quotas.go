package budget

import "quotient.dev/quotient/api/v1alpha1"

// Enforces reports whether a quota binds its pods, both at admission and in where they may go. A mode that this release does not know does.
func Enforces(quota *v1alpha1.GPUResourceQuota) bool {
	return quota.Spec.Enforcement != v1alpha1.EnforcementWarn
}

// Queues reports whether a quota has pods wait, where another that binds would deny them.
func Queues(quota *v1alpha1.GPUResourceQuota) bool {
	return quota.Spec.Enforcement == v1alpha1.EnforcementQueue
}
