package explain

import (
	"regexp"
	"slices"
	"strings"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// These are the API server's and its controllers' words, which come without a code.
var (
	kubernetesDenials = []pattern{
		when(`failed calling webhook "[a-z-]+\.quotient\.dev"`, reason.WebhookDown),
		when(`is forbidden: (exceeded|failed|insufficient) quota|status unknown for quota`, reason.ResourceQuota),
		when(`^namespaces "[^"]*" not found`, reason.NamespaceMissing),
		when(` is invalid|cannot be handled as|strict decoding error|field not declared in schema`, reason.InvalidObject),
	}
	// controllerPrefix is what a controller puts before the denial in its event.
	controllerPrefix = regexp.MustCompile(`^(\(combined from similar events\): )?Error creating: `)
)

// refusal is a denial, as a dry run returns it or as an event or a condition has recorded it.
type refusal struct {
	message string
	// causes is set if one of Quotient's webhooks refused a dry run.
	causes []reason.Cause
}

// byQuota reports whether a quota refused for lack of room, in itself or in its queue.
func (r *refusal) byQuota() bool {
	code, _ := reason.Read(r.message)
	return code == reason.QuotaExceeded || code == reason.QuotaUnresolvable || code == reason.QueueFull
}

// byAnotherWebhook reports whether a webhook or a policy refused that is not Quotient's.
func (r *refusal) byAnotherWebhook() bool {
	code, _ := cmdutil.Denial(r.message)
	return code == reason.OtherDenial
}

// pricedOn returns the models on which the server priced the pod, if it has named them.
func (r *refusal) pricedOn() []string {
	if r == nil || len(r.causes) == 0 {
		return nil
	}
	return r.causes[0].PricedOn
}

// explain returns the causes of the refusal of this change.
func (r *refusal) explain(asked change) []cause {
	hasNumbers := len(r.causes) > 0 && !slices.ContainsFunc(r.causes, func(c reason.Cause) bool { return !budget.Cap(c.Cap).Known() })
	if hasNumbers {
		return quotaCauses(r.causes, asked)
	}
	code, text := cmdutil.Denial(controllerPrefix.ReplaceAllString(r.message, ""))
	if code == "" {
		return []cause{classify(kubernetesDenials, text, reason.OtherDenial)}
	}
	return []cause{because(code, text)}
}

// explainRecorded is explain for a refusal of which only the text is left. A quota's refusal then has the names of its caps but no
// numbers that a program can read, so those come from the causes that were worked out locally, where there is one for the cap.
func (r *refusal) explainRecorded(quotas budget.Quotas, local []cause) []cause {
	whole := r.explain(change{})
	if !hasReason(whole, reason.QuotaExceeded, reason.QuotaUnresolvable) {
		return whole
	}
	names := strings.FieldsFunc(whole[0].Message, func(r rune) bool { return strings.ContainsRune(" ,:;", r) })
	var causes []cause
	var quota string
	for at, name := range names { // Each cap follows its quota.
		if budget.Cap(name).Known() {
			c := whole[0]
			c.Quota, c.Cap = quota, name
			if i := slices.IndexFunc(local, func(l cause) bool { return l.Quota == quota && l.Cap == name }); i >= 0 {
				c = local[i]
			}
			causes = append(causes, c)
		} else if at+1 < len(names) && budget.Cap(names[at+1]).Known() && quotas.Has(name) {
			quota = name
		}
	}
	if causes == nil {
		return whole
	}
	return causes
}
