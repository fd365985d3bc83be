package webhook

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/rewrite"
	"quotient.dev/quotient/internal/workload"
)

func (h *handlers) validatePod(ctx context.Context, request admission.Request) admission.Response {
	pod, err := decodePod(request)
	if err != nil {
		return deny(err)
	}
	warnings, err := h.admit(ctx, request, pod)
	if err != nil {
		log.FromContext(ctx).V(1).Info("Denied a pod", "reason", err.Error())
		return deny(err)
	}
	log.FromContext(ctx).V(1).Info("Admitted a pod")
	return admission.Allowed("").WithWarnings(warnings...)
}

// admit charges a pod to its quotas. It trusts nothing that mutation stored, since other webhooks may have run since.
func (h *handlers) admit(ctx context.Context, request admission.Request, pod *corev1.Pod) ([]string, error) {
	set, err := h.verifiedRequests(ctx, pod)
	if err != nil || len(set.GPURequests) == 0 {
		return nil, err
	}
	gangWarnings, err := h.checkGang(ctx, pod)
	if err != nil || skipsQuotas(request) {
		return gangWarnings, err
	}
	warnings, err := h.quotas.Admit(ctx, pod, workload.PodCost(&pod.Spec, set.GPURequests), isDryRun(request))
	if err != nil {
		return nil, describeExceeded(err, pod, set, false)
	}
	if len(warnings) > 0 && workload.Gated(pod) && len(set.PricedOn) > 1 && set.DependsOnCard() {
		warnings = append(warnings, fmt.Sprintf("a queued pod is priced when its turn comes, so it need not wait for the most expensive of %.150s", strings.Join(set.PricedOn, ", ")))
	}
	return append(warnings, gangWarnings...), nil
}

// skipsQuotas reports whether a dry run asks what other admission steps would say if the quotas had room. It stores nothing, so anyone may.
func skipsQuotas(request admission.Request) bool {
	var options struct {
		FieldManager string `json:"fieldManager"`
	}
	return isDryRun(request) && decode(request.Options.Raw, &options) == nil && options.FieldManager == workload.SkipQuotasFieldManager
}

// altered is the error for a pod that is not as mutation would leave it.
func altered(how string) error {
	return reason.AlteredAfterMutation.Errorf("the pod is not as Quotient's mutating webhook leaves it: %s; if it fails again, have an admin check that this webhook "+
		"is registered and that no other changes GPU pods after it", how)
}

// verifiedRequests returns the pod's stored GPU requests, having derived them again.
func (h *handlers) verifiedRequests(ctx context.Context, pod *corev1.Pod) (workload.RequestSet, error) {
	if err := rewrite.CheckAnnotationCount(pod); err != nil {
		return workload.RequestSet{}, err
	}
	terms, err := h.quotas.Terms(ctx, pod.Namespace, pod)
	if err != nil {
		return workload.RequestSet{}, unavailable(err)
	}
	for _, key := range []string{v1alpha1.AnnotationAllocation, v1alpha1.AnnotationBorrowed} {
		if metav1.HasAnnotation(pod.ObjectMeta, key) {
			return workload.RequestSet{}, altered("it has the annotation " + key)
		}
	}
	stored := workload.Parse(pod)
	if stored.RequestsErr != nil {
		return workload.RequestSet{}, altered(stored.RequestsErr.Error())
	}
	if !stored.Admitted {
		asked, err := h.options.Route(pod, nil, terms.WithDefaults(h.options.Dialects))
		if err == nil && len(asked.GPURequests) > 0 {
			err = altered("it lacks the annotation " + v1alpha1.AnnotationClaims)
		}
		return workload.RequestSet{}, err
	}
	set := stored.RequestSet
	if err := h.verifyRoute(pod, set, terms); err != nil {
		return workload.RequestSet{}, err
	}
	if err := rewrite.CheckAnnotationSize(pod, set); err != nil {
		return workload.RequestSet{}, err
	}
	if terms.Enforced() {
		if err := rewrite.CheckVisibleDevices(pod, set); err != nil {
			return workload.RequestSet{}, err
		}
	}
	inventory, err := h.inventory(ctx)
	if err != nil {
		return workload.RequestSet{}, unavailable(err)
	}
	return set, verifyPrice(inventory, pod, set, terms)
}

func verifyPrice(inventory *pricing.Inventory, pod *corev1.Pod, set workload.RequestSet, terms budget.Terms) error {
	if err := inventory.Verify(pod, set, terms.Enforced(), terms.Keys...); err != nil {
		return unavailable(fmt.Errorf("the pod, its quotas or the cluster's nodes changed after it was priced: %w", err))
	}
	return nil
}

// sameRequests compares all but the prices.
func sameRequests(stored, derived []workload.GPURequest) bool {
	return slices.EqualFunc(stored, derived, func(a, b workload.GPURequest) bool {
		return reflect.DeepEqual(a.Unpriced(), b.Unpriced())
	})
}

// verifyRoute makes sure that the stored requests are what the pod asks for, and that a pod whose price holds only on Quotient's
// scheduler goes there. The namespace's labels may have changed since mutation, so the stored route stands in for them.
func (h *handlers) verifyRoute(pod *corev1.Pod, set workload.RequestSet, terms budget.Terms) error {
	policy := h.options.Policy
	policy.ManageWholeGPUs, policy.ManagePeerShares = !set.CountOnly, !set.CountOnly
	asked, err := policy.Route(pod, nil, terms.WithDefaults(h.options.Dialects))
	if err != nil {
		return err
	}
	if !sameRequests(set.GPURequests, asked.GPURequests) {
		// The replica that mutated the pod may not have seen a new quota's defaults yet,
		// or have read whole GPUs with a peer's annotations as Quotient does where it places the peer's shares.
		policy.ManagePeerShares = true
		if asked, err = policy.Route(pod, nil, h.options.Dialects); err != nil || !sameRequests(set.GPURequests, asked.GPURequests) {
			return altered(v1alpha1.AnnotationClaims + " is not what it asks for")
		}
	}
	switch {
	case set.CountOnly && !asked.CountOnly:
		return altered("it is marked count-only, but only Quotient can place it")
	case !set.CountOnly && (asked.CountOnly || pod.Spec.SchedulerName != v1alpha1.SchedulerName || pod.Spec.NodeName != ""):
		return altered("it would bypass the scheduler " + v1alpha1.SchedulerName)
	}
	return nil
}
