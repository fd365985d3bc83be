package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	stored "quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/usage"
	"quotient.dev/quotient/plugin/view"
)

const (
	// The records change every five minutes, so a month that was read is kept for a while, and is not watched.
	// This is less than the minute after which the page asks again.
	historyLifetime = 50 * time.Second
	historyTimeout  = time.Minute
)

// history reads the records of the months that the page asks for.
type history struct {
	client client.Reader
	// namespace is empty for all.
	namespace string
	// model returns the one that the page shows, or nil.
	model func() *view.Model
	now   func() time.Time

	mu     sync.Mutex
	months map[time.Time]*monthUse
}

// monthUse is a month's records, with the users of each namespace, team and model added up.
type monthUse struct {
	usage.Coverage
	readAt time.Time
	series []series
}

type series struct {
	namespace string
	key       stored.Key
	days      *stored.Days
}

// historyPage is the JSON of /usage. Only the embedded page reads it.
type historyPage struct {
	Month  string   `json:"month"`
	Months []string `json:"months"`
	// Unavailable says why the user gets no records, and Problem why they could not be read this time.
	Unavailable  string       `json:"unavailable,omitempty"`
	Problem      string       `json:"problem,omitempty"`
	Days         int          `json:"days"`
	CountedUntil time.Time    `json:"countedUntil,omitzero"`
	Warnings     []string     `json:"warnings,omitempty"`
	Rows         []historyRow `json:"rows"`
	// Burns has, for each key of each budget in hours, the GPU-hours of each day of its present period.
	Burns []burn `json:"burns,omitempty"`
}

type historyRow struct {
	Namespace string `json:"namespace"`
	// Teams has the namespace's team, and then those above it.
	Teams []string `json:"teams,omitempty"`
	Model string   `json:"model"`
	// Days has an entry for each day with any use: its number, and the GPU-hours that were reserved, observed, measured and idle.
	Days [][5]float64 `json:"days"`
}

func (h *history) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), historyTimeout)
	defer cancel()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(h.page(ctx, r.URL.Query().Get("month"))) // It fails only if the browser has left.
}

// page returns a month's use. For anything but one of the kept months, that is the present one.
func (h *history) page(ctx context.Context, asked string) historyPage {
	kept := usage.KeptMonths(h.now())
	page := historyPage{Rows: []historyRow{}}
	for _, month := range kept {
		page.Months = append(page.Months, month.Format(stored.MonthLayout))
	}
	chosen := max(slices.Index(page.Months, asked), 0)
	page.Month, page.Days = page.Months[chosen], usage.Month(kept[chosen]).End.Add(-stored.Day).Day()
	use, err := h.read(ctx, kept[chosen])
	if err == nil {
		page.CountedUntil, page.Warnings, page.Rows = use.CountedUntil, use.Warnings, use.rows()
		page.Burns, err = h.burns(ctx)
	}
	if errors.Is(err, usage.ErrForbidden) || errors.Is(err, usage.ErrUnserved) {
		page.Unavailable = err.Error()
	} else if err != nil {
		page.Problem = cmdutil.Line(err)
	}
	return page
}

// read returns a month. Pages that ask at the same time share one list.
func (h *history) read(ctx context.Context, month time.Time) (*monthUse, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.months, func(_ time.Time, use *monthUse) bool { return h.now().Sub(use.readAt) >= historyLifetime })
	if use := h.months[month]; use != nil {
		return use, nil
	}
	use := &monthUse{readAt: h.now()}
	var err error
	if use.Coverage, err = usage.Read(ctx, h.client, usage.Month(month), h.namespace, use.add); err != nil {
		return nil, err
	}
	slices.SortFunc(use.series, func(a, b series) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.key.Model, b.key.Model), cmp.Compare(a.key.Team(), b.key.Team()))
	})
	if h.months == nil {
		h.months = map[time.Time]*monthUse{}
	}
	h.months[month] = use
	return use, nil
}

func (m *monthUse) add(record *stored.Record) {
	sums := map[stored.Key]*stored.Days{}
	for key, days := range record.Series {
		key.User = ""
		if sums[key] == nil {
			sums[key] = &stored.Days{}
			m.series = append(m.series, series{record.Namespace, key, sums[key]})
		}
		for i := range days {
			sums[key][i] = sums[key][i].Add(days[i])
		}
	}
}

func (m *monthUse) rows() []historyRow {
	rows := []historyRow{}
	for _, s := range m.series {
		row := historyRow{Namespace: s.namespace, Teams: s.key.Teams(), Model: s.key.Model}
		for i, day := range s.days {
			if day != (stored.Amounts{}) {
				hours := func(m stored.Measure) float64 { return rounded(day.Hours(m)) }
				row.Days = append(row.Days, [5]float64{float64(i + 1), hours(stored.GPUs), hours(stored.ObservedGPUs), hours(stored.MeasuredGPUs), hours(stored.IdleGPUs)})
			}
		}
		if row.Days != nil {
			rows = append(rows, row)
		}
	}
	return rows
}

// rounded keeps the JSON short.
func rounded(hours float64) float64 { return math.Round(hours*1e4) / 1e4 }
