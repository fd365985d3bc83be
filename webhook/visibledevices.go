package webhook

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/claim"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/registration"
)

// takesGPUs reports whether a variable has NVIDIA's runtime give its container GPUs. It may if its value is not known yet.
func takesGPUs(env corev1.EnvVar) bool {
	return env.Name == claim.VisibleDevices && (env.ValueFrom != nil || !slices.Contains(claim.NoDeviceValues(), env.Value))
}

// peerSetsVisibleDevices reports whether the pod's scheduler belongs to a system that hands out its shares through that variable.
func peerSetsVisibleDevices(pod *corev1.Pod, set claim.Set) bool {
	scheduler := pod.Spec.SchedulerName
	return slices.ContainsFunc(set.Claims, func(c claim.Claim) bool {
		return c.Resource == "" && (c.Dialect == string(dialect.KAI) && scheduler == dialect.KAIScheduler ||
			c.Dialect == string(dialect.TensorFusion) && scheduler == dialect.TensorFusionScheduler)
	})
}

// dropVisibleDevices takes the variable off the containers that a device plugin serves, and returns warnings.
// The plugin sets it to their own GPUs, and the pod's value would override that.
func dropVisibleDevices(pod *corev1.Pod, options dialect.Options) (warnings []string) {
	for _, c := range claim.Containers(&pod.Spec) {
		if slices.ContainsFunc(c.Env, takesGPUs) && namesGPUResource(c, options) {
			c.Env = slices.DeleteFunc(c.Env, takesGPUs)
			warnings = append(warnings, fmt.Sprintf("container %.64q sets %s, which was removed; the device plugin sets it to the GPUs that the container asked for", c.Name, claim.VisibleDevices))
		}
	}
	return warnings
}

func namesGPUResource(c *corev1.Container, options dialect.Options) bool {
	for name, amount := range c.Resources.Limits {
		if !amount.IsZero() && (dialect.IsResource(string(name)) || slices.Contains(options.WholeGPUResources, string(name))) {
			return true
		}
	}
	return false
}

// checkVisibleDevices refuses a pod with a container that takes GPUs which it is not charged for.
// The admission policy quotient-visible-devices does the same for pods that have no claims.
func checkVisibleDevices(pod *corev1.Pod, set claim.Set) error {
	if peerSetsVisibleDevices(pod, set) {
		return nil
	}
	for _, c := range claim.Containers(&pod.Spec) {
		if slices.ContainsFunc(c.Env, takesGPUs) {
			return fmt.Errorf("container %q%s", c.Name, registration.TakesUnchargedGPUs)
		}
	}
	return nil
}
