package usage

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// monthEnd is a Sunday, so its week reaches into both months.
var monthEnd = time.Date(2026, time.November, 1, 0, 0, 0, 0, time.UTC)

// store passes each record through its stored form.
type store map[time.Time]*v1alpha1.GPUUsage

func (s store) record(t *testing.T, in time.Time) *Record {
	t.Helper()
	if s[MonthOf(in)] == nil {
		return NewRecord("ml", in)
	}
	r, err := Decode(s[MonthOf(in)])
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (s store) write(t *testing.T, spans []*Span) {
	t.Helper()
	for _, span := range spans {
		if r := s.record(t, span.From); span.AddTo(r) {
			s[r.Month] = r.Encode()
		}
	}
}

func (s store) gpuSeconds(t *testing.T) map[string]int64 {
	t.Helper()
	sums := map[string]int64{}
	for month := range s {
		for key, days := range s.record(t, month).Series {
			for i, amounts := range days {
				if amounts[GPUs] != 0 {
					sums[fmt.Sprint(month.AddDate(0, 0, i).Format(time.DateOnly), key.Model, key.User)] += amounts[GPUs]
				}
			}
		}
	}
	return sums
}

func TestLateReportsAndRepeatedWritesGiveTheSumOfEverySecond(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		midnight := monthEnd.AddDate(0, 0, -random.IntN(2))
		at := func(second int) time.Time { return midnight.Add(time.Duration(second-100) * time.Second) }
		a, stored, want := NewAccount(nil, at(0), at(0)), store{}, map[string]int64{}
		reports := map[int][]func(){}
		for range 12 {
			h := Holding{[]gpu.ModelSet{"H100", "T4"}[random.IntN(2)], []string{"", "ada"}[random.IntN(2)]}
			from, gpus := random.IntN(150), 1+random.Int64N(2000)
			to := from + random.IntN(50)
			for second := from; second < to; second++ {
				want[fmt.Sprint(at(second).Format(time.DateOnly), string(h.Model), h.User)] += gpus
			}
			begun := from + random.IntN(5)
			ended := max(begun, to+random.IntN(5))
			reports[begun] = append(reports[begun], func() { a.Hold(h, Amounts{GPUs: gpus}, at(from)) })
			reports[ended] = append(reports[ended], func() { a.Hold(h, Amounts{GPUs: -gpus}, at(to)) })
		}
		for second := range 220 {
			for _, report := range reports[second] {
				report()
			}
			// A correction across a month's end has its own test.
			if nearMonthEnd := midnight.Equal(monthEnd) && second >= 100 && second <= 105; second == 219 || random.IntN(10) == 0 && !nearMonthEnd {
				spans := a.Seal(at(second), nil)
				for range 1 + random.IntN(2) {
					stored.write(t, spans)
				}
			} else if random.IntN(3) == 0 {
				a.Advance(at(second))
			}
		}
		if got := stored.gpuSeconds(t); !maps.Equal(got, want) {
			t.Fatalf("seed %d: stored %v, want %v", seed, got, want)
		}
	}
}

func TestALeaderThatOverlapsAnotherAddsNothingTwice(t *testing.T) {
	stored := store{}
	first, second := NewAccount(nil, monthEnd, monthEnd), NewAccount(nil, monthEnd, monthEnd)
	for _, a := range []*Account{first, second} {
		a.Hold(Holding{Model: "T4"}, Amounts{GPUs: 1}, time.Time{})
	}
	stored.write(t, first.Seal(monthEnd.Add(10*time.Second), nil))
	stored.write(t, second.Seal(monthEnd.Add(15*time.Second), nil))
	stored.write(t, second.Seal(monthEnd.Add(35*time.Second), nil))
	if got := stored.gpuSeconds(t)["2026-11-01T4"]; got != 30 {
		t.Errorf("got %d seconds, want the first leader's 10 and the 20 that only the second has", got)
	}
}

func TestACorrectionOfAClosedMonthGoesToTheNext(t *testing.T) {
	a, stored := NewAccount(nil, monthEnd.Add(-10*time.Second), monthEnd), store{}
	a.Hold(Holding{Model: "T4"}, Amounts{GPUs: 2}, time.Time{})
	stored.write(t, a.Seal(monthEnd.Add(time.Second), nil))
	a.Hold(Holding{Model: "T4"}, Amounts{GPUs: -1}, monthEnd.Add(-2*time.Second))
	stored.write(t, a.Seal(monthEnd.Add(10*time.Second), nil))
	if got, want := stored.gpuSeconds(t), (map[string]int64{"2026-10-31T4": 20, "2026-11-01T4": 8}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAWeekReachesIntoTheLastMonthAndHoursStayWithTheirTeam(t *testing.T) {
	october := NewRecord("ml", monthEnd.Add(-Day))
	october.Add(NewKey([]string{"old"}, "T4", "ada"), monthEnd.AddDate(0, 0, -6), Amounts{GPUs: 100})
	october.Add(NewKey([]string{"old"}, "T4", "ada"), monthEnd.AddDate(0, 0, -7), Amounts{GPUs: 5000})
	a := NewAccount([]string{"old"}, monthEnd, monthEnd)
	a.Recall(october)
	a.Hold(Holding{Model: "T4"}, Amounts{GPUs: 1}, monthEnd)
	a.Advance(monthEnd.Add(10 * time.Second))
	a.MoveTo([]string{"new"})
	a.Advance(monthEnd.Add(30 * time.Second))
	old, moved := NewKey([]string{"old"}, "T4", ""), NewKey([]string{"new"}, "T4", "")
	for period, want := range map[v1alpha1.Period]map[Key]int64{v1alpha1.PeriodWeek: {old: 110, moved: 20}, v1alpha1.PeriodMonth: {old: 10, moved: 20}} {
		if got := maps.Collect(a.Periods(period, monthEnd)); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", period, got, want)
		}
	}
}
