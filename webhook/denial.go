package webhook

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
)

// unavailable marks an error as no fault of the request's.
func unavailable(err error) error { return fmt.Errorf("%w; %w", err, quota.ErrUnavailable) }

// deny turns an error into a denial: 503 where the same request may succeed in a moment, and else 403.
//
// The denial has the error's code twice. Its causes reach a client, and the tag in its message also reaches an event or a condition.
// An error without a code is about the request itself.
func deny(err error) admission.Response {
	code := reason.Of(err, reason.MalformedRequest)
	if errors.Is(err, quota.ErrUnavailable) {
		code = reason.TryAgain
	}
	causes := []reason.Cause{{Code: code}}
	if exceeded, ok := errors.AsType[quotaDenial](err); ok {
		causes = exceeded.causes()
	}
	response := admission.Denied(code.Tag(err.Error()))
	response.Result.Details = &metav1.StatusDetails{Causes: reason.StatusCauses(causes)}
	if code == reason.TryAgain {
		response.Result.Code, response.Result.Reason = http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable
	}
	return response
}

// quotaDenial is an error that has a cause for each cap that is broken.
type quotaDenial interface {
	error
	causes() []reason.Cause
}

// deniedByQuotaError is a quota's refusal, with how the pod came by the amounts in it.
type deniedByQuotaError struct {
	budget.ExceededErrors
	spec     *corev1.PodSpec
	requests workload.RequestSet
	// resize is true if the totals are what a resize adds.
	resize bool
	// gang is set if the totals are those of the pod's whole gang.
	gang *budget.GangTooLargeError
	// cannotBorrow is set if the pod would not have to fit its team's guarantee if it could borrow.
	cannotBorrow *quota.CannotBorrowError
}

// describeExceeded returns a quota's refusal of this pod as a *deniedByQuotaError, and any other error as it is.
func describeExceeded(err error, pod *corev1.Pod, requests workload.RequestSet, resize bool) error {
	if exceeded, ok := errors.AsType[budget.ExceededErrors](err); ok {
		gang, _ := errors.AsType[*budget.GangTooLargeError](err)
		cannotBorrow, _ := errors.AsType[*quota.CannotBorrowError](err)
		return &deniedByQuotaError{exceeded, &pod.Spec, requests, resize, gang, cannotBorrow}
	}
	return err
}

// Error returns the denial. Its first sentence has the whole cause, since many tools show no more.
func (d *deniedByQuotaError) Error() string {
	text, remedy := d.Summary(), d.Remedy()
	if d.gang != nil {
		text, remedy = d.gang.Summary(), d.gang.Remedy()
	}
	if d.resize {
		text += "; of a total, what is asked is what the resize adds"
	}
	pricedOnCards := len(d.requests.PricedOn) > 0 && (d.requests.DependsOnCard() || d.BreaksCapInGPUs() || d.Spent() != nil)
	if pricedOnCards {
		text += fmt.Sprintf("; the pod asks for %s, priced as %s", d.describeGPUs(), d.describeCards())
	}
	if d.cannotBorrow != nil {
		text += "; " + d.cannotBorrow.Why()
	}
	text += ". " + remedy
	if d.cannotBorrow != nil && d.cannotBorrow.Verdict.Remedy() != "" {
		text += ". " + d.cannotBorrow.Verdict.Remedy()
	}
	if pricedOnCards && d.requests.Guessed {
		text += ". The card is not known. " + pricing.GuessNotice
	}
	return text
}

func (d *deniedByQuotaError) causes() []reason.Cause {
	causes := d.Causes()
	for i := range causes {
		causes[i].PricedOn = d.requests.PricedOn
	}
	return causes
}

func (d *deniedByQuotaError) asksForWholeGPUs() bool {
	return !slices.ContainsFunc(d.requests.GPURequests, func(r workload.GPURequest) bool { return r.Requests != gpu.Sizes{gpu.Whole, gpu.Whole} })
}

// describeGPUs returns "2 GPUs" or "a share of 1 GPU".
func (d *deniedByQuotaError) describeGPUs() string {
	gpus := english.Plural(int(workload.PodCost(d.spec, d.requests.GPURequests).GPUs), "GPU", "")
	if d.asksForWholeGPUs() {
		return gpus
	}
	return "a share of " + gpus
}

// describeCards says which card the pod's price is that of. A pod that fits on no card is priced on the cheapest that it could use.
func (d *deniedByQuotaError) describeCards() string {
	models := d.requests.PricedOn
	choosesCards := slices.ContainsFunc(d.requests.GPURequests, func(r workload.GPURequest) bool { return r.ChoosesCards() })
	switch {
	case len(models) > 1:
		return fmt.Sprintf("the most expensive of %.200s", strings.Join(models, ", "))
	case d.requests.Guessed:
		return aCard(models[0])
	case choosesCards || pricing.ChoosesNodes(d.spec) || !d.asksForWholeGPUs():
		return "the cheapest card that suits it, " + aCard(models[0])
	}
	return "the cheapest card, " + aCard(models[0])
}

// aCard returns "a T4" for "Tesla T4", and "an H100 PCIe" for "NVIDIA H100 PCIe".
func aCard(model string) string {
	name := []rune(strings.TrimPrefix(strings.TrimPrefix(model, "NVIDIA "), "Tesla "))
	vowelSounds := "AEIO"
	if len(name) > 1 && !unicode.IsLower(name[1]) { // The name is spelt out.
		vowelSounds = "AEFHILMNORSX"
	}
	if len(name) > 0 && strings.ContainsRune(vowelSounds, name[0]) {
		return "an " + string(name)
	}
	return "a " + string(name)
}
