package usage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	stored "quotient.dev/quotient/internal/usage"
)

// sum is what one row adds up.
type sum struct {
	amounts stored.Amounts
	// cost is that of pricedGPUs, which is the part of amounts[stored.GPUs] whose model has a price.
	cost       float64
	pricedGPUs int64
}

func (s *sum) add(amounts stored.Amounts, perHour *float64) {
	s.amounts = s.amounts.Add(amounts)
	if perHour != nil {
		s.cost += *perHour * amounts.Hours(stored.GPUs)
		s.pricedGPUs = stored.Amounts{s.pricedGPUs}.Add(amounts)[stored.GPUs]
	}
}

// report adds up records. Its memory grows with its rows, and not with the records.
type report struct {
	span      Span
	namespace string
	by        []column
	prices    prices
	Coverage

	rows  map[group]*sum
	total sum
	// priceOf has each model that was used, with nil for one that has no price.
	priceOf map[string]*float64
}

func newReport(span Span, namespace string, by []column, p prices) *report {
	return &report{span: span, namespace: namespace, by: by, prices: p, rows: map[group]*sum{}, priceOf: map[string]*float64{}}
}

func (r *report) add(record *stored.Record) {
	first := int(max(r.span.Start.Sub(record.Month), 0) / stored.Day)
	end := int(stored.Earliest(r.span.End, Month(record.Month).End).Sub(record.Month) / stored.Day)
	month := record.Month.Format(stored.MonthLayout)
	for key, days := range record.Series {
		g := group{byMonth: month, byNamespace: record.Namespace, byTeam: key.Team(), byModel: key.Model, byUser: key.User}
		if slices.Contains(r.by, byDay) {
			for i := first; i < end; i++ {
				g[byDay] = record.Month.AddDate(0, 0, i).Format(time.DateOnly)
				r.addTo(g, days[i])
			}
			continue
		}
		var all stored.Amounts
		for i := first; i < end; i++ {
			all = all.Add(days[i])
		}
		r.addTo(g, all)
	}
}

func (r *report) addTo(g group, amounts stored.Amounts) {
	if amounts == (stored.Amounts{}) {
		return
	}
	perHour, seen := r.priceOf[g[byModel]]
	if !seen {
		if value, known := r.prices.of(g[byModel]); known {
			perHour = &value
		}
		r.priceOf[g[byModel]] = perHour
	}
	g = g.only(r.by)
	if r.rows[g] == nil {
		r.rows[g] = &sum{}
	}
	r.rows[g].add(amounts, perHour)
	r.total.add(amounts, perHour)
}

// groups returns the rows' groups, sorted by the columns in the order of --by.
func (r *report) groups() []group {
	return slices.SortedFunc(maps.Keys(r.rows), func(a, b group) int {
		for _, c := range r.by {
			if order := cmp.Compare(a[c], b[c]); order != 0 {
				return order
			}
		}
		return 0
	})
}

func (r *report) models() []string { return slices.Sorted(maps.Keys(r.priceOf)) }

// unpriced returns the models that were used and have no price, if there are prices at all.
func (r *report) unpriced() []string {
	if r.prices == nil {
		return nil
	}
	return slices.DeleteFunc(r.models(), func(model string) bool { return r.priceOf[model] != nil })
}

// figure is one of the numbers in each row.
type figure struct {
	// name is the CSV's heading, field the JSON's and heading the table's.
	name, field, heading string
	// of reports false if the number is not known.
	of func(*sum) (float64, bool)
}

func always(m stored.Measure) func(*sum) (float64, bool) {
	return func(s *sum) (float64, bool) { return s.amounts.Hours(m), true }
}

// ifMeasured knows a number if any of the row's use was observed. A share's VRAM can be known while its compute is not.
func ifMeasured(m stored.Measure) func(*sum) (float64, bool) {
	return func(s *sum) (float64, bool) {
		return s.amounts.Hours(m), s.amounts[stored.ObservedGPUs] > 0 || s.amounts[m] > 0
	}
}

func (s *sum) unpricedHours() float64 {
	return stored.Amounts{s.amounts[stored.GPUs] - s.pricedGPUs}.Hours(stored.GPUs)
}

const costName = "cost"

// figures returns the numbers of a row, in the order of the CSV's columns. New ones go at the end.
func (r *report) figures() []figure {
	return []figure{
		{"gpu_hours", "gpuHours", "GPU-HOURS", always(stored.GPUs)},
		{"tflop_hours", "tflopHours", "TFLOP-HOURS", always(stored.TFlops)},
		{"gib_hours", "gibHours", "GIB-HOURS", always(stored.VRAM)},
		{"observed_gpu_hours", "observedGPUHours", "OBSERVED", always(stored.ObservedGPUs)},
		{"measured_gpu_hours", "measuredGPUHours", "MEASURED", ifMeasured(stored.MeasuredGPUs)},
		{"measured_tflop_hours", "measuredTFlopHours", "", ifMeasured(stored.MeasuredTFlops)},
		{"measured_gib_hours", "measuredGiBHours", "", ifMeasured(stored.MeasuredVRAM)},
		{"idle_gpu_hours", "idleGPUHours", "IDLE", ifMeasured(stored.IdleGPUs)},
		{costName, "cost", "COST", func(s *sum) (float64, bool) { return s.cost, s.pricedGPUs > 0 }},
		{"unpriced_gpu_hours", "unpricedGPUHours", "", func(s *sum) (float64, bool) { return s.unpricedHours(), r.prices != nil }},
	}
}
