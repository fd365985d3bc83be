package view

import (
	"cmp"
	"slices"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
)

// Hours is the state of one key of a budget in hours. Its amounts are GPU-hours.
type Hours struct {
	Key string `json:"key"`
	// Resource is its name in a state and in metrics, such as "hours.H100".
	Resource string          `json:"resource"`
	Period   v1alpha1.Period `json:"period"`
	// Start and End are those of the present period, so End is when a spent key opens again.
	Start     time.Time `json:"start"`
	End       time.Time `json:"end"`
	CountedAt time.Time `json:"countedAt"`
	Allowed   *Amount   `json:"allowed"`
	Used      *Amount   `json:"used"`
	// Threshold is the use that raises the alert. It is not known of a team that is only Reported.
	Threshold *Amount `json:"threshold,omitempty"`
	Percent   *int64  `json:"percent"`
	Alert     bool    `json:"alert,omitempty"`
	Spent     bool    `json:"spent,omitempty"`
	// RunsOutAt is set if the GPUs that are held now would spend it before End.
	RunsOutAt time.Time `json:"runsOutAt,omitzero"`
}

// HoursIn returns the keys of a budget in hours, fullest first. alerts is nil if the threshold is not known.
func HoursIn(status *v1alpha1.HoursStatus, alerts *budget.Calculator) (all []Hours) {
	for i, use := range budget.HoursIn(status) {
		h := Hours{
			Key: use.Key.Name, Resource: use.Cap().Resource(), Period: status.Period,
			Start: status.Start.UTC(), End: status.End.UTC(), CountedAt: status.CountedAt.UTC(),
			Allowed: &Amount{cards, use.Allowed}, Used: &Amount{cards, use.Used}, Spent: use.Spent(),
		}
		h.Percent = percent(h.Used, h.Allowed)
		if alerts != nil {
			h.Threshold, h.Alert = &Amount{cards, alerts.AlertsAt(use.Allowed)}, alerts.AlertsOnHours(use)
		}
		if at := status.GPUs[i].RunsOutAt; at != nil {
			h.RunsOutAt = at.UTC()
		}
		all = append(all, h)
	}
	slices.SortStableFunc(all, func(a, b Hours) int { return cmp.Compare(*b.Percent, *a.Percent) })
	return all
}

// Outlook says when the key opens again, or when it runs out.
func (h *Hours) Outlook() string {
	const layout = "2006-01-02 15:04 UTC"
	switch {
	case h.Allowed.value == 0:
		return "allows none"
	case h.Spent:
		return "spent; opens again " + h.End.Format(layout)
	case !h.RunsOutAt.IsZero():
		return "runs out " + h.RunsOutAt.Format(layout)
	}
	return "lasts until it starts again " + h.End.Format(layout)
}

// withHours returns a quota's or a team's state and the resource behind it, given those that follow from its other caps.
// A key that allows nothing and is not used only rules its models out, so it changes neither.
func withHours(state, fullest string, share *int64, all []Hours) (string, string, *int64) {
	if len(all) == 0 {
		return state, fullest, share
	}
	h := &all[0]
	switch {
	case state == QuotaNotReady || state == QuotaOver || h.Used.value == 0:
	case h.Spent:
		return QuotaSpent, h.Resource, h.Percent
	case h.Alert && (state == QuotaOK || state == QuotaClosed || state == QuotaAlert && *h.Percent > Rank(share)):
		return QuotaAlert, h.Resource, h.Percent
	case state == QuotaOK && *h.Percent > Rank(share):
		return state, h.Resource, h.Percent
	}
	return state, fullest, share
}
