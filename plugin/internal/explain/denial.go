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
		when(`resource claim template "[^"]*": .* not found`, reason.ClaimMissing),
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
	var causes []cause
	for _, named := range capsNamedIn(whole[0].Message, quotas) {
		c := whole[0]
		c.Quota, c.Cap = named.Quota, named.Cap
		if i := slices.IndexFunc(local, func(l cause) bool { return l.Quota == c.Quota && l.Cap == c.Cap }); i >= 0 {
			c = local[i]
		}
		causes = append(causes, c)
	}
	for _, c := range local {
		if c.Team != "" && c.Reason == whole[0].Reason {
			causes = append(causes, c)
		}
	}
	if causes == nil {
		return whole
	}
	return causes
}

// capsNamedIn returns the caps that a text names, each with the quota that it follows if that is one of these.
func capsNamedIn(text string, quotas budget.Quotas) []reason.Cause {
	var named []reason.Cause
	var quota, previous string
	for rest := text; rest != ""; {
		inQuota := quota
		if name := strings.TrimSuffix(previous, ","); name != previous && quotas.Has(name) {
			inQuota = name
		}
		if limit := leadingCap(rest, quotas.Calculator(inQuota)); limit != "" {
			quota = inQuota
			named = append(named, reason.Cause{Quota: quota, Cap: string(limit)})
			rest = rest[len(limit):]
		}
		previous, rest, _ = strings.Cut(rest, " ")
	}
	return named
}

// leadingCap returns the cap whose name starts a text, or "". A key of total.gpus can hold spaces and colons, so the longest name wins.
// One that the quota no longer has ends at its colon.
func leadingCap(text string, calculator budget.Calculator) (longest budget.Cap) {
	if name, _, found := strings.Cut(text, ": "); found && budget.Cap(name).Known() {
		longest = budget.Cap(name)
	}
	for _, limit := range calculator.Caps() {
		rest, found := strings.CutPrefix(text, string(limit))
		if found && len(limit) > len(longest) && (rest == "" || strings.ContainsAny(rest[:1], " ,:;")) {
			longest = limit
		}
	}
	return longest
}
