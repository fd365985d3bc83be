package webhook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
)

// claimControllerUsers holds the names of Kubernetes' claim controller, with and without a service account of its own.
var claimControllerUsers = []string{"system:serviceaccount:kube-system:resource-claim-controller", "system:kube-controller-manager"}

func (h *handlers) validateClaim(ctx context.Context, request admission.Request) admission.Response {
	warnings, err := h.admitClaim(ctx, request)
	if err != nil {
		return deny(err)
	}
	return admission.Allowed("").WithWarnings(warnings...)
}

// admitClaim charges the creation or the allocation of a ResourceClaim to its quotas.
func (h *handlers) admitClaim(ctx context.Context, request admission.Request) ([]string, error) {
	write, err := readClaimWrite(request)
	if err != nil {
		return nil, err
	}
	inventory, err := h.inventory(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	charge := inventory.ChargeClaim(write.Claim)
	switch {
	case skipsQuotas(request):
		return nil, nil
	case charge.Current == (workload.Cost{}):
		return nil, h.checkPaidByPod(ctx, inventory, write.Claim)
	}
	write.Cost = charge.Current
	warnings, err := h.quotas.AdmitClaim(ctx, write)
	if errors.Is(err, quota.ErrUnavailable) && h.countsNoClaims {
		return nil, fmt.Errorf("the cluster has gained resource.k8s.io/v1 since Quotient's controller started, so have an admin restart the Deployment quotient-controller: %w", err)
	}
	exceeded, refused := errors.AsType[budget.ExceededErrors](err)
	if !refused {
		return warnings, err
	}
	denial := &claimDeniedError{ExceededErrors: exceeded, charge: charge, allocation: write.Version != ""}
	if terms, err := h.quotas.Terms(ctx, request.Namespace, nil); err == nil && terms.Enforced() {
		denial.selector = inventory.SelectorWithRoom(&write.Claim.Spec, headroomBeside(terms.Headroom, charge.Current, exceeded))
	}
	return nil, denial
}

// checkPaidByPod refuses devices for a pod's extended resource that the pod has not paid for under an enforcing quota.
func (h *handlers) checkPaidByPod(ctx context.Context, inventory *pricing.Inventory, claim *resourcev1.ResourceClaim) error {
	if !dra.ChargedToPod(claim) || claim.Status.Allocation == nil {
		return nil
	}
	terms, err := h.quotas.Terms(ctx, claim.Namespace, nil)
	if err != nil {
		return unavailable(err)
	}
	if !terms.Enforced() {
		return nil
	}
	pod := &corev1.Pod{}
	if err := h.live.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: dra.OwningPod(claim).Name}, pod); err != nil {
		return unavailable(err)
	}
	if model, unpaid := inventory.UnpaidDevice(claim, pod, terms.Keys); unpaid {
		return reason.Price.Errorf("the scheduler chose a device of %.200s, which the pod was not admitted for; create the pod again, or have an admin label that node with %s",
			model, v1alpha1.LabelGPUModel)
	}
	return nil
}

// headroomBeside returns a Headroom that never has room for the cost that was just refused, however far its balance is behind.
func headroomBeside(headroom pricing.Headroom, refused workload.Cost, exceeded budget.ExceededErrors) pricing.Headroom {
	return func(cost workload.Cost) pricing.Fit {
		if cost == refused {
			return exceeded.Fit()
		}
		return headroom(cost)
	}
}

func readClaimWrite(request admission.Request) (quota.ClaimWrite, error) {
	write := quota.ClaimWrite{Claim: &resourcev1.ResourceClaim{}, DryRun: isDryRun(request)}
	if err := decode(request.Object.Raw, write.Claim); err != nil {
		return write, fmt.Errorf("the claim cannot be decoded: %w", err)
	}
	write.Claim.Namespace = request.Namespace
	if request.Operation == admissionv1.Create {
		// A scheduler's own claim is not sent here, so on this one the annotation means nothing.
		delete(write.Claim.Annotations, resourcev1.ExtendedResourceClaimAnnotation)
		write.ByClaimController = slices.Contains(claimControllerUsers, request.UserInfo.Username)
		return write, nil
	}
	var old metav1.PartialObjectMetadata
	if err := decode(request.OldObject.Raw, &old); err != nil {
		return write, fmt.Errorf("the stored claim cannot be decoded: %w", err)
	}
	write.Version, write.Attempt = old.ResourceVersion, request.UID
	return write, nil
}

// claimDeniedError is a quota's refusal of a claim, with how the claim came by the amounts in it.
type claimDeniedError struct {
	budget.ExceededErrors
	charge pricing.ClaimCharge
	// allocation is true if the amounts are those of the devices that a scheduler has chosen.
	allocation bool
	// selector names a model that has room, if there is one.
	selector string
}

// Error returns the denial. Its first sentence has the whole cause, since many tools show no more.
func (d *claimDeniedError) Error() string {
	devices := english.Plural(int(d.charge.Current.GPUs), "device", "")
	models := fmt.Sprintf("%.200s", strings.Join(d.charge.PricedOn, ", "))
	text := d.Summary()
	switch {
	case d.charge.Problem != nil:
		text += fmt.Sprintf("; the claim's %.300s", d.charge.Problem)
	case d.allocation:
		text += fmt.Sprintf("; the scheduler chose %s of %s for the claim", devices, models)
	case len(d.charge.PricedOn) > 1:
		text += fmt.Sprintf("; the claim can get %s, priced as the most expensive of %s and counted on each", devices, models)
	default:
		text += fmt.Sprintf("; the claim can get %s, priced as %s", devices, aCard(models))
	}
	if d.selector != "" {
		text += ". There is room for a claim whose requests have the selector " + d.selector
	}
	if d.OfGuarantee() {
		text += ". A claim cannot be evicted, so it never borrows"
	}
	return text + ". " + d.RemedyFor("claim")
}

func (d *claimDeniedError) causes() []reason.Cause {
	causes := d.Causes()
	for i := range causes {
		causes[i].PricedOn = d.charge.PricedOn
	}
	return causes
}
