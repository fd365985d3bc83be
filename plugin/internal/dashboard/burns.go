package dashboard

import (
	"context"
	"slices"
	"time"

	"quotient.dev/quotient/internal/gpu"
	stored "quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/plugin/internal/usage"
	"quotient.dev/quotient/plugin/view"
)

// burn is the use of one key of a budget in hours, day by day from the Start of its period.
type burn struct {
	// Owner is a team's name, or a quota's as NAMESPACE/NAME.
	Owner string    `json:"owner"`
	Key   string    `json:"key"`
	Start time.Time `json:"start"`
	Days  []float64 `json:"days"`
}

// holder is whose use counts against a budget: a namespace's, or a team's with that of the teams below it.
type holder struct{ namespace, team string }

// burner works out burns, and goes through each month's series only once to find each holder's.
type burner struct {
	history *history
	months  map[time.Time]map[holder][]series
	burns   []burn
}

// burns returns those of the budgets that the page shows.
func (h *history) burns(ctx context.Context) ([]burn, error) {
	model := h.model()
	if model == nil {
		return nil, nil
	}
	b := &burner{history: h, months: map[time.Time]map[holder][]series{}}
	for i := range model.Quotas {
		q := &model.Quotas[i]
		if err := b.add(ctx, q.Namespace+"/"+q.Name, holder{namespace: q.Namespace}, q.Hours); err != nil {
			return nil, err
		}
	}
	if h.namespace != "" { // One namespace's records are only a part of its team's.
		return b.burns, nil
	}
	for i := range model.Teams {
		t := &model.Teams[i]
		if err := b.add(ctx, t.Name, holder{team: t.Name}, t.Hours); err != nil {
			return nil, err
		}
	}
	return b.burns, nil
}

func (b *burner) add(ctx context.Context, owner string, of holder, budget []view.Hours) error {
	names := make([]string, len(budget))
	for i := range budget {
		names[i] = budget[i].Key
	}
	for i, key := range gpu.Keys(names) {
		start, end := stored.PeriodOf(budget[i].Period, budget[i].Start)
		days := make([]float64, end.Sub(start)/stored.Day)
		// A week can lie in two months.
		for month := stored.MonthOf(start); month.Before(end) && !month.After(b.history.now()); month = usage.Month(month).End {
			byHolder, err := b.seriesIn(ctx, month)
			if err != nil {
				return err
			}
			offset := int(month.Sub(start) / stored.Day)
			for _, s := range byHolder[of] {
				if !slices.ContainsFunc(gpu.ModelSet(s.key.Model).Names(), key.Matches) {
					continue
				}
				for day := max(-offset, 0); day < min(len(s.days), len(days)-offset); day++ {
					days[day+offset] = rounded(days[day+offset] + s.days[day].Hours(stored.GPUs))
				}
			}
		}
		b.burns = append(b.burns, burn{owner, key.Name, start, days})
	}
	return nil
}

func (b *burner) seriesIn(ctx context.Context, month time.Time) (map[holder][]series, error) {
	if b.months[month] != nil {
		return b.months[month], nil
	}
	use, err := b.history.read(ctx, month)
	if err != nil {
		return nil, err
	}
	byHolder := map[holder][]series{}
	for _, s := range use.series {
		byHolder[holder{namespace: s.namespace}] = append(byHolder[holder{namespace: s.namespace}], s)
		for _, team := range s.key.Teams() {
			byHolder[holder{team: team}] = append(byHolder[holder{team: team}], s)
		}
	}
	b.months[month] = byHolder
	return byHolder, nil
}
