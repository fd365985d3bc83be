package webhook

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
)

// update is a change that lifts a pod's last gate, resizes it, or both.
type update struct {
	old       *corev1.Pod
	inventory *pricing.Inventory
	// before is what the pod costs until then.
	before workload.Cost
	// set is its GPU requests afterwards, at their old price. It is empty if they cannot be read, or no longer matter.
	set workload.RequestSet
	// cards holds the models that a bound pod is on.
	cards []gpu.Model
}

func (h *handlers) readUpdate(ctx context.Context, request admission.Request, pod *corev1.Pod) (*update, error) {
	old, err := decodeOld(request)
	if err != nil {
		return nil, err
	}
	u := &update{old: old}
	if u.inventory, err = h.inventory(ctx); err != nil {
		return nil, unavailable(err)
	}
	u.before = u.inventory.Charge(old, h.options.Dialects).Current // The syncer reports what cannot be read.
	stored := workload.Parse(old)
	if dialect.Resized(old, pod) {
		return u, u.resize(pod, stored)
	}
	if !workload.Finished(old) {
		u.set = stored.RequestSet
	}
	if workload.Held(old) && !workload.Held(pod) { // The queue may have released it for only some models.
		u.set = u.inventory.OnlyOn(u.set, workload.ParseReleasedFor(pod.Annotations[v1alpha1.AnnotationReleasedFor]))
	}
	return u, nil
}

// resize applies the new amounts to the stored pod's one GPU request, or says why the pod cannot be resized.
func (u *update) resize(pod *corev1.Pod, stored workload.Pod) error {
	const remedy = "; create a new pod instead"
	var err error
	switch {
	case stored.RequestsErr != nil:
		return fmt.Errorf("the pod cannot be resized, since %w%s", stored.RequestsErr, remedy)
	case !stored.Admitted:
		return fmt.Errorf("the pod cannot be resized, since Quotient did not admit it and it has no %s%s", v1alpha1.AnnotationClaims, remedy)
	case workload.Finished(u.old):
		return errors.New("the pod cannot be resized, since it has ended" + remedy)
	case stored.CountOnly:
		return errors.New("the pod cannot be resized, since a device plugin hands out its GPUs and Quotient only counts them" + remedy)
	case len(stored.GPURequests) > 1:
		return fmt.Errorf("the pod cannot be resized, since it has %d GPU claims and the amounts cannot say which is meant%s", len(stored.GPURequests), remedy)
	case u.old.Spec.NodeName != "":
		if u.cards, err = u.inventory.Cards(u.old.Spec.NodeName, &stored); err != nil {
			return fmt.Errorf("the pod cannot be resized just now: %w", err)
		}
	}
	u.set = stored.RequestSet
	u.set.Revision++
	u.set.GPURequests[0], err = dialect.Resize(u.old, pod, stored.GPURequests[0], u.cards)
	return err
}

// mutateUpdate prices a pod anew, for the room that there is now.
func (h *handlers) mutateUpdate(ctx context.Context, request admission.Request) admission.Response {
	return patchPod(request, func(pod *corev1.Pod) ([]string, error) {
		u, err := h.readUpdate(ctx, request, pod)
		switch {
		case err != nil:
			return nil, err
		case pod.Annotations[v1alpha1.AnnotationClaims] != u.old.Annotations[v1alpha1.AnnotationClaims]:
			return nil, fmt.Errorf("%s cannot be changed, since Quotient derives it; change only the amounts, such as %s", v1alpha1.AnnotationClaims, v1alpha1.AnnotationVRAMRequest)
		case len(u.set.GPURequests) == 0:
			return nil, nil
		}
		warnings, err := h.markIfBorrowing(ctx, request, u, pod)
		if err != nil {
			return nil, err
		}
		quote, err := h.requote(ctx, u, pod)
		if err != nil {
			return nil, err
		}
		if quote.Pin != nil && !workload.Held(pod) {
			if err := quote.Pin.ApplyOnLift(&pod.Spec); err != nil {
				return nil, err
			}
		}
		return append(warnings, quote.Warnings...), quote.Set.StoreOn(pod)
	})
}

// requote prices a pod on its own cards if it is bound, and else as a new pod whose old cost is free again.
func (h *handlers) requote(ctx context.Context, u *update, pod *corev1.Pod) (pricing.Quote, error) {
	terms, err := h.quotas.Terms(ctx, pod.Namespace, pod)
	if err != nil {
		return pricing.Quote{}, unavailable(err)
	}
	return u.quote(pod, terms)
}

func (u *update) quote(pod *corev1.Pod, terms budget.Terms) (pricing.Quote, error) {
	if u.cards != nil {
		set := u.set
		set.GPURequests = pricing.PriceOn(&pod.Spec, slices.Clone(set.GPURequests), u.cards, nil)
		return pricing.Quote{Set: set}, nil
	}
	headroom := terms.Headroom
	if workload.Gated(pod) && terms.Queue != nil {
		headroom = terms.Queue
	} else if headroom != nil {
		headroom = func(cost workload.Cost) pricing.Fit { return terms.Headroom(cost.Above(u.before)) }
	}
	return u.inventory.Price(pod, u.set, headroom, terms.Keys...)
}

func (h *handlers) validateUpdate(ctx context.Context, request admission.Request) admission.Response {
	pod, err := decodePod(request)
	if err != nil {
		return deny(err)
	}
	warnings, err := h.admitUpdate(ctx, request, pod)
	if err != nil {
		return deny(err)
	}
	return admission.Allowed("").WithWarnings(warnings...)
}

// admitUpdate charges what an update adds to a pod's cost. Like admit, it trusts nothing that mutation stored.
func (h *handlers) admitUpdate(ctx context.Context, request admission.Request, pod *corev1.Pod) ([]string, error) {
	u, err := h.readUpdate(ctx, request, pod)
	if err != nil {
		return nil, err
	}
	terms, err := h.quotas.Terms(ctx, pod.Namespace, pod)
	if err != nil {
		return nil, unavailable(err)
	}
	if err := h.verifyMark(ctx, request, u.old, pod); err != nil {
		return nil, err
	}
	if err := u.verify(pod, terms); err != nil || skipsQuotas(request) {
		return nil, err
	}
	after := u.inventory.Charge(pod, h.options.Dialects).Asked
	if workload.Held(pod) {
		u.before = u.inventory.Charge(u.old, h.options.Dialects).Asked
	}
	warnings, err := h.quotas.AdmitUpdate(ctx, quota.Update{
		Pod: pod, Version: u.old.ResourceVersion, Attempt: request.UID, Before: u.before, After: after, DryRun: isDryRun(request),
	})
	if err != nil {
		return nil, describeExceeded(err, pod, workload.Parse(pod).RequestSet, !workload.Held(u.old))
	}
	return warnings, nil
}

// verify checks that the pod's annotation holds the requests that the update leads to, at a price that covers them.
func (u *update) verify(pod *corev1.Pod, terms budget.Terms) error {
	if len(u.set.GPURequests) == 0 && pod.Annotations[v1alpha1.AnnotationClaims] == u.old.Annotations[v1alpha1.AnnotationClaims] {
		return nil
	}
	stored := workload.Parse(pod)
	if !stored.Admitted || stored.CountOnly != u.set.CountOnly || stored.Revision != u.set.Revision ||
		!sameRequests(withoutExclusions(stored.GPURequests), withoutExclusions(u.set.GPURequests)) {
		return altered(v1alpha1.AnnotationClaims + " is not what it asks for")
	}
	if !sameRequests(stored.GPURequests, u.set.GPURequests) { // What a lift excludes depends on the nodes.
		return unavailable(errors.New("the cluster's GPU models have changed since the pod was priced"))
	}
	if u.cards != nil { // It costs its real cards, whatever its price says.
		return nil
	}
	return verifyPrice(u.inventory, pod, stored.RequestSet, terms)
}

func withoutExclusions(requests []workload.GPURequest) []workload.GPURequest {
	requests = slices.Clone(requests)
	for i := range requests {
		requests[i].ExcludedModels = nil
	}
	return requests
}
