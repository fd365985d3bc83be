package budget

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
)

// Breach is one cap that a pod breaks.
type Breach struct {
	Cap Cap
	// Used and Reserved are 0 for a single cap, which other pods do not count against.
	Asked, Used, Reserved, Allowed int64
	// Unresolvable is true if waiting can never help, because the pod would break the cap even if the quota were empty.
	Unresolvable bool
	// Until is the end of the period, for a budget in hours. Nothing is asked or reserved of one.
	Until time.Time
}

// Taken returns what is used and reserved together.
func (b Breach) Taken() int64 { return gpu.Sum(b.Used, b.Reserved) }

// Left returns the most that a pod could ask for.
func (b Breach) Left() int64 { return max(b.Allowed-b.Taken(), 0) }

// String returns the cap's name and the four amounts.
func (b Breach) String() string { return b.named(string(b.Cap)) }

func (b Breach) named(name string) string {
	describe := b.Cap.Describe
	if !b.Until.IsZero() {
		return fmt.Sprintf("%s: used %s, allowed %s GPU-hours until %s", name, describe(b.Used), describe(b.Allowed), b.Until.Format("2006-01-02 15:04 MST"))
	}
	return fmt.Sprintf("%s: asked %s, used %s, reserved %s, allowed %s", name, describe(b.Asked), describe(b.Used), describe(b.Reserved), describe(b.Allowed))
}

// ExceededError says that a pod does not fit one quota.
type ExceededError struct {
	// Quota is the quota's name, or else TeamAmount in words.
	Quota string
	TeamAmount
	// Breaches holds each cap that the pod breaks: the single ones, and then the totals.
	Breaches []Breach
}

// Unresolvable reports whether the pod would not fit even if the quota were empty.
func (e *ExceededError) Unresolvable() bool {
	return slices.ContainsFunc(e.Breaches, func(b Breach) bool { return b.Unresolvable })
}

func (e *ExceededError) Error() string { return ExceededErrors{e}.Error() }

// Summary returns the quota's name and its breaches, with no remedy.
func (e *ExceededError) Summary() string { return "exceeded quota: " + e.describe() }

func (e *ExceededError) describe() string {
	described := make([]string, len(e.Breaches))
	for i, b := range e.Breaches {
		if e.Team != "" && b.Cap == TotalWorkers {
			return e.Quota + ", which is empty"
		}
		described[i] = b.named(e.nameOf(b.Cap))
	}
	return e.Quota + ", " + strings.Join(described, "; ")
}

// ExceededErrors lists the quotas of a namespace that a pod does not fit. It is nil if the pod fits them all.
type ExceededErrors []*ExceededError

func (all ExceededErrors) Error() string { return all.Summary() + ". " + all.Remedy() }

// Summary returns each quota's breaches.
func (all ExceededErrors) Summary() string {
	summaries := make([]string, len(all))
	for i, e := range all {
		summaries[i] = e.Summary()
	}
	return strings.Join(summaries, "; also ")
}

// Remedy says what to do. There is one remedy for all the quotas, since waiting helps only if it helps with each.
func (all ExceededErrors) Remedy() string { return all.RemedyFor("pod") }

// RemedyFor is Remedy for a "pod" or a "claim".
func (all ExceededErrors) RemedyFor(kind string) string {
	whose, raise := "namespace's", all.toRaise()
	if all.OfTeam() {
		whose = "team's"
	}
	if all.Unresolvable() {
		return "Unresolvable: waiting cannot help, since the " + kind + " alone is over a cap. Ask for less, or have an admin raise " + raise
	}
	if spent := all.Spent(); spent != nil {
		return "Waiting can help: the hours start again with the next period. Or ask for another model, or have an admin raise " + spent.toRaise()
	}
	freed := "GPU pods finish"
	if kind != "pod" {
		freed += ", or its unused claims are deleted"
	}
	remedy := "Waiting can help: the " + kind + " fits once enough of the " + whose + " " + freed + ". Or ask for less, or have an admin raise " + raise
	hasReservations := slices.ContainsFunc(all, func(e *ExceededError) bool {
		return slices.ContainsFunc(e.Breaches, func(b Breach) bool { return b.Reserved > 0 })
	})
	if hasReservations {
		remedy += ". What is reserved is for " + kind + "s that were admitted but are not counted yet; if something else then refused them, " +
			"such as a ResourceQuota or a name that is taken, it is freed within 90 s"
	}
	return remedy
}

// OfTeam reports whether a team's amount is among those that the pod does not fit.
func (all ExceededErrors) OfTeam() bool {
	return slices.ContainsFunc(all, func(e *ExceededError) bool { return e.Team != "" })
}

// OfGuarantee reports whether a team's guarantee is among them.
func (all ExceededErrors) OfGuarantee() bool {
	return slices.ContainsFunc(all, func(e *ExceededError) bool { return e.Guarantee })
}

func (all ExceededErrors) toRaise() string {
	switch {
	case len(all.Spent()) == len(all) && all.OfTeam():
		return "the team's spec.hours"
	case len(all.Spent()) == len(all):
		return "the quota's spec.total.hours"
	case all.OfGuarantee():
		return "the team's guarantee"
	case all.OfTeam():
		return "the team's max"
	}
	return "the quota"
}

// Describe returns the quotas and their breaches for a pod that waits, to follow the words "waits for room in".
func (all ExceededErrors) Describe() string {
	described := make([]string, len(all))
	for i, e := range all {
		if described[i] = e.describe(); e.Team == "" {
			described[i] = "quota " + described[i]
		}
	}
	return strings.Join(described, ", and in ")
}

// Unresolvable reports whether the pod would not fit one of the quotas even if that were empty.
func (all ExceededErrors) Unresolvable() bool {
	return slices.ContainsFunc(all, (*ExceededError).Unresolvable)
}

// Code implements reason.Error.
func (all ExceededErrors) Code() reason.Code {
	if all.Unresolvable() {
		return reason.QuotaUnresolvable
	}
	return reason.QuotaExceeded
}

// Breaks reports whether the pod breaks this cap of this quota.
func (all ExceededErrors) Breaks(quota string, limit Cap) bool {
	return slices.ContainsFunc(all, func(e *ExceededError) bool {
		return e.Quota == quota && slices.ContainsFunc(e.Breaches, func(b Breach) bool { return b.Cap == limit })
	})
}

// BreaksCapInGPUs reports whether one of the caps that the pod breaks is a key of total.gpus.
func (all ExceededErrors) BreaksCapInGPUs() bool {
	return slices.ContainsFunc(all, func(e *ExceededError) bool {
		return slices.ContainsFunc(e.Breaches, func(b Breach) bool { _, inGPUs := b.Cap.Key(); return inGPUs })
	})
}

// Fit returns the verdict in the terms of pricing.
func (all ExceededErrors) Fit() pricing.Fit {
	switch {
	case all == nil:
		return pricing.FitsNow
	case all.Unresolvable():
		return pricing.FitsNever
	}
	return pricing.FitsLater
}

// OrNil returns the list as an error, or a nil error if it is empty.
func (all ExceededErrors) OrNil() error {
	if all == nil {
		return nil
	}
	return all
}

// Unwrap lets errors.As find each *ExceededError.
func (all ExceededErrors) Unwrap() []error {
	errs := make([]error, len(all))
	for i, e := range all {
		errs[i] = e
	}
	return errs
}

// Causes returns each breach as a value that a denial can carry.
func (all ExceededErrors) Causes() []reason.Cause {
	var causes []reason.Cause
	for _, e := range all {
		for _, b := range e.Breaches {
			code := reason.QuotaExceeded
			if b.Unresolvable {
				code = reason.QuotaUnresolvable
			}
			cause := reason.Cause{
				Code: code, Team: e.Team, Guarantee: e.Guarantee, Cap: string(b.Cap), Asked: b.Asked, Used: b.Used, Reserved: b.Reserved, Allowed: b.Allowed,
			}
			if e.Team == "" {
				cause.Quota = e.Quota
			}
			causes = append(causes, cause)
		}
	}
	return causes
}
