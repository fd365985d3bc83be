package rewrite

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

// prepareCountOnly closes the ways in which a pod that Quotient does not place could get more than it pays for, and returns warnings.
// Unless a quota is enforced it changes nothing.
func prepareCountOnly(pod *corev1.Pod, in Inputs) []string {
	if !in.Terms.Enforced() {
		return nil
	}
	warnings := dropVisibleDevices(pod, in.Dialects)
	if raiseZeroGrace(&pod.Spec) {
		warnings = append(warnings, "spec.terminationGracePeriodSeconds became 1, since with 0 the pod would be gone, and uncharged, while a hook or a probe keeps its containers running")
	}
	if name := pod.Spec.NodeName; name != "" && !in.Inventory.HasNode(name) && !routing.IsMirror(pod) {
		warnings = append(warnings, nodeNameToAffinity(&pod.Spec, "no such node exists yet, and it may turn out to have a more expensive GPU than the pod has paid for")...)
	}
	return warnings
}

// raiseZeroGrace gives a grace period of 1 s to a pod that can hold up its kubelet, since with 0 every deletion is a forced one.
// It reports whether it changed the pod.
func raiseZeroGrace(spec *corev1.PodSpec) bool {
	if grace := spec.TerminationGracePeriodSeconds; grace == nil || *grace != 0 || !workload.HoldsUpKubelet(spec) {
		return false
	}
	spec.TerminationGracePeriodSeconds = new(int64(1))
	return true
}

// ignoredPlacementWarnings warns of what a count-only pod asks for that only Quotient's own scheduler could grant.
func ignoredPlacementWarnings(gpuRequests []workload.GPURequest) []string {
	asksForPlacement := slices.ContainsFunc(gpuRequests, func(r workload.GPURequest) bool {
		return r.NUMA != workload.NUMAPrefer || r.RDMA || r.Placement != workload.PlacementPack || len(r.UUIDs)+len(r.ExcludedUUIDs) > 0
	})
	if !asksForPlacement {
		return nil
	}
	return []string{"Quotient only counts this pod and leaves it to its own scheduler, so it does not act on its NUMA, RDMA, placement or GPU UUID keys"}
}
