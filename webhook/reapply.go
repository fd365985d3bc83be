package webhook

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/internal/workload"
)

// reapplyPod keeps a pod's rewrites when its original manifest is applied again. They are in fields that cannot
// change, so the API server or a policy would refuse the update. They still refuse any other change to those.
func (h *handlers) reapplyPod(_ context.Context, request admission.Request) admission.Response {
	old, err := decodeOld(request)
	if err != nil {
		return deny(err)
	}
	return patchPod(request, func(pod *corev1.Pod) ([]string, error) {
		if err := checkAnnotationCount(pod); err != nil {
			return nil, err
		}
		keepAffinity(&old.Spec, &pod.Spec)
		if old.Spec.SchedulerName == v1alpha1.SchedulerName {
			return nil, h.keepManaged(old, pod)
		}
		if ptr.Deref(old.Spec.TerminationGracePeriodSeconds, 0) == 1 {
			raiseZeroGrace(&pod.Spec)
		}
		if !slices.ContainsFunc(workload.Containers(&old.Spec), func(c *corev1.Container) bool { return slices.ContainsFunc(c.Env, takesGPUs) }) {
			dropVisibleDevices(pod, h.options.Dialects)
		}
		return nil, nil
	})
}

func (h *handlers) keepManaged(old, pod *corev1.Pod) error {
	spec := &pod.Spec
	if slices.Contains(h.options.ReplaceSchedulers, spec.SchedulerName) {
		spec.SchedulerName = old.Spec.SchedulerName
	}
	if slices.Contains(old.Spec.Tolerations, gpuNodeToleration) && !slices.Contains(spec.Tolerations, gpuNodeToleration) {
		spec.Tolerations = append(spec.Tolerations, gpuNodeToleration)
	}
	for _, c := range workload.Containers(spec) {
		hideGPUs(c)
	}
	return joinPluginLists(pod)
}

// keepAffinity restores the node affinity that admission made of the written one and of spec.nodeName.
func keepAffinity(old, spec *corev1.PodSpec) {
	if old.NodeName == "" && spec.NodeName != "" {
		moved := spec.DeepCopy()
		if unpin(moved, ""); affinity.IsNarrowed(affinity.Required(old), affinity.Required(moved)) {
			spec.NodeName = ""
		}
	}
	if stored := affinity.Required(old); len(stored) > 0 && affinity.IsNarrowed(stored, affinity.Required(spec)) {
		affinity.SetRequired(spec, stored)
	}
}
