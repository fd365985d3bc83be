package metering

import (
	"cmp"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/usage"
)

// Owner is whose hours a budget caps: a namespace, or else a team with those below it.
type Owner struct{ Namespace, Team string }

// published is the state of all accounts at one time. It never changes.
type published struct {
	at time.Time
	// held has thousandths of a GPU, and used those times seconds.
	held map[Owner]gpu.Cards
	used map[v1alpha1.Period]map[Owner]gpu.Cards
	// totals never falls from one to the next, as a counter must not.
	totals map[series]usage.Amounts
}

func (m *Meter) publish(at time.Time) {
	p := &published{at: at, held: map[Owner]gpu.Cards{}, used: map[v1alpha1.Period]map[Owner]gpu.Cards{v1alpha1.PeriodMonth: {}, v1alpha1.PeriodWeek: {}}}
	for namespace, a := range m.accounts {
		for key, amount := range a.Held {
			addFor(p.held, namespace, key, amount)
		}
		for period, used := range p.used {
			for key, amount := range a.Periods(period, at) {
				addFor(used, namespace, key, amount)
			}
		}
	}
	p.totals = m.totals()
	m.published.Store(p)
}

// addFor adds an amount for a namespace, and for each team that the key names.
func addFor(sums map[Owner]gpu.Cards, namespace string, key usage.Key, amount int64) {
	cards := gpu.CardsOf(gpu.SetOf(gpu.ModelSet(key.Model).Names()...), amount)
	sums[Owner{Namespace: namespace}] = sums[Owner{Namespace: namespace}].Add(cards)
	for _, name := range key.Teams() {
		sums[Owner{Team: name}] = sums[Owner{Team: name}].Add(cards)
	}
}

// Hours returns the status of a budget as of a few seconds ago. It returns nil until the Meter has counted every pod.
func (m *Meter) Hours(owner Owner, hours *v1alpha1.HoursBudget, stored *v1alpha1.HoursStatus) *v1alpha1.HoursStatus {
	p := m.published.Load()
	if p == nil {
		return nil
	}
	return budget.CountHours(hours, stored, p.at, p.used[cmp.Or(hours.Period, v1alpha1.PeriodMonth)][owner], p.held[owner])
}
