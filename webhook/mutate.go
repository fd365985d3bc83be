package webhook

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/internal/rewrite"
)

// mutatePod routes and prices a new pod.
func (h *handlers) mutatePod(ctx context.Context, request admission.Request) admission.Response {
	return patchPod(request, func(pod *corev1.Pod) ([]string, error) {
		terms, err := h.quotas.Terms(ctx, pod.Namespace, pod)
		if err != nil {
			return nil, unavailable(err)
		}
		namespace, err := h.namespace(ctx, pod.Namespace)
		if err != nil {
			return nil, unavailable(fmt.Errorf("reading the namespace: %w", err))
		}
		inventory, err := h.inventory(ctx)
		if err != nil {
			return nil, unavailable(err)
		}
		result, err := rewrite.NewPod(pod, rewrite.Inputs{
			Policy: h.options.Policy, Dialects: h.options.Dialects, NamespaceLabels: namespace.Labels, Terms: terms, Inventory: inventory, Now: h.clock.Now(),
		})
		return append(result.RequestWarnings, result.Warnings...), err
	})
}

// reapplyPod keeps a pod's rewrites when its original manifest is applied again.
func (h *handlers) reapplyPod(_ context.Context, request admission.Request) admission.Response {
	old, err := decodeOld(request)
	if err != nil {
		return deny(err)
	}
	return patchPod(request, func(pod *corev1.Pod) ([]string, error) {
		return nil, rewrite.Reapply(old, pod, h.options.Policy, h.options.Dialects)
	})
}
