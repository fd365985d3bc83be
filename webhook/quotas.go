package webhook

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/routing"
)

// maxTotal bounds a total cap, far enough below the largest int64 that use can always be told from overflow: 10^12 TFlops and 1Ei.
var maxTotal = gpu.Amounts{1e12 * gpu.TFlop, 1 << 60}

// validateQuota checks what the schema cannot afford to: comparing quantities in CEL is over the API server's cost budget.
func (h *handlers) validateQuota(ctx context.Context, request admission.Request) admission.Response {
	var quota, old v1alpha1.GPUResourceQuota
	if err := decode(request.Object.Raw, &quota); err != nil {
		return deny(fmt.Errorf("the quota cannot be decoded: %w", err))
	}
	// A quota that got in unchecked must still be able to lose a label or a finalizer.
	if decode(request.OldObject.Raw, &old) == nil && equality.Semantic.DeepEqual(old.Spec, quota.Spec) {
		return admission.Allowed("")
	}
	if err := checkTeamQuota(&quota); err != nil {
		return deny(err)
	}
	var models []string
	if len(quota.Spec.Total.GPUs) > 0 || quota.Spec.Total.Hours != nil {
		inventory, err := h.inventory(ctx)
		if err != nil {
			return deny(unavailable(err))
		}
		models = inventory.ModelNames()
	}
	warnings, err := checkQuota(&quota.Spec, models)
	if err != nil {
		return deny(err)
	}
	namespace, err := h.namespace(ctx, request.Namespace)
	if err != nil {
		return deny(unavailable(fmt.Errorf("reading the namespace: %w", err)))
	}
	if routing.Ignored(namespace, h.options.Namespace) {
		warnings = append(warnings, routing.IgnoredNotice)
	}
	return admission.Allowed("").WithWarnings(warnings...)
}

// quotaField is one amount of a quota.
type quotaField struct {
	path, text string
	value      int64
	isSet      bool
}

func (f quotaField) String() string { return fmt.Sprintf("%s: %q", f.path, f.text) }

// checkAmount reads one amount under a path, and returns warnings and problems as checkGPUCaps does.
func checkAmount(path string, d gpu.Dimension, resources v1alpha1.Resources, most int64) (f quotaField, warnings, problems []string) {
	q := d.Of(resources)
	if q == nil {
		return quotaField{}, nil, nil
	}
	f = quotaField{path + "." + d.String(), q.String(), d.Value(*q), true}
	if f.value > most {
		problems = append(problems, fmt.Sprintf("%s is above the largest allowed, %s; lower it or leave it out", f, d.Format(most)))
	} else if d == gpu.VRAM && f.value > 0 && f.value < gpu.MiB {
		problems = append(problems, fmt.Sprintf(`%s is under 1Mi (a number without a unit is bytes); a valid example is "80Gi"`, f))
	}
	if d == gpu.TFlops && q.Format == resource.BinarySI {
		warnings = append(warnings, fmt.Sprintf(`%s has a unit of memory, and means %s TFlops; a usual value is "500"`, f, d.Format(f.value)))
	}
	return f, warnings, problems
}

// checkTeamQuota refuses what would make the quota of a namespace's team more than its queue.
func checkTeamQuota(quota *v1alpha1.GPUResourceQuota) error {
	plain := budget.NewTeamQuota(quota.Namespace).Spec
	plain.Queue.MaxPods, plain.Total.AlertThresholdPercent = quota.Spec.Queue.MaxPods, quota.Spec.Total.AlertThresholdPercent
	if budget.IsTeamQuota(quota) && !equality.Semantic.DeepEqual(quota.Spec, plain) {
		return fmt.Errorf("invalid quota: %s is the queue that Quotient keeps in each namespace of a team, and only its spec.queue.maxPods can be set. "+
			"Edit the GPUTeam, or add a quota with another name", quota.Name)
	}
	return nil
}

// checkQuota returns warnings for a quota that is valid but may not mean what its author thinks, and all that is wrong with one that is not.
// The models are those that its caps in GPUs could match.
func checkQuota(spec *v1alpha1.GPUResourceQuotaSpec, models []string) ([]string, error) {
	warnings, problems := checkGPUCaps("spec.total.gpus", spec.Total.GPUs, models)
	doubts, faults := checkHours("spec.total.hours", spec.Total.Hours, models)
	warnings, problems = append(warnings, doubts...), append(problems, faults...)
	for _, d := range gpu.Dimensions {
		read := func(path string, resources v1alpha1.Resources, most int64) quotaField {
			f, doubts, faults := checkAmount("spec."+path, d, resources, most)
			warnings, problems = append(warnings, doubts...), append(problems, faults...)
			return f
		}
		notAbove := func(low quotaField, highs ...quotaField) {
			for _, high := range highs {
				// A cap of 0 is how an admin closes a namespace, and that must not take a second edit.
				if low.isSet && high.value > 0 && low.value > high.value {
					problems = append(problems, fmt.Sprintf("%s is above %s; lower the first or raise the second", low, high))
				}
			}
		}

		requests, limits := read("total.requests", spec.Total.Requests, maxTotal[d]), read("total.limits", spec.Total.Limits, maxTotal[d])
		maxRequest, maxLimit := read("single.maxRequests", spec.Single.MaxRequests, maxTotal[d]), read("single.maxLimits", spec.Single.MaxLimits, maxTotal[d])
		defaultRequest := read("single.defaultRequests", spec.Single.DefaultRequests, gpu.MaxPerGPU[d])
		defaultLimit := read("single.defaultLimits", spec.Single.DefaultLimits, gpu.MaxPerGPU[d])
		notAbove(requests, limits)
		notAbove(maxRequest, maxLimit)
		notAbove(defaultRequest, defaultLimit, maxRequest, maxLimit)
		notAbove(defaultLimit, maxLimit)

		for _, f := range []quotaField{maxRequest, maxLimit} {
			if f.isSet && f.value == 0 {
				warnings = append(warnings, fmt.Sprintf("%s forbids every pod that asks for any; TensorFusion reads 0 as no cap, so leave it out if that was meant", f))
			}
		}
		for _, f := range []quotaField{defaultRequest, defaultLimit} {
			if f.isSet && f.value == 0 && (d == gpu.VRAM || f == defaultLimit) {
				problems = append(problems, fmt.Sprintf("%s would leave a pod nothing to work with; leave it out for no default", f))
			}
		}
	}
	if n := spec.Single.MaxGPUCount; n != nil && *n == 0 {
		warnings = append(warnings, "spec.single.maxGPUCount: 0 forbids every GPU pod; leave it out for no cap")
	}
	if spec.Queue != (v1alpha1.QueueSpec{}) && spec.Enforcement != v1alpha1.EnforcementQueue {
		warnings = append(warnings, "spec.queue has no effect without spec.enforcement: Queue")
	}
	if len(problems) > 0 {
		return nil, errors.New("invalid quota: " + strings.Join(problems, ". "))
	}
	return warnings, nil
}
