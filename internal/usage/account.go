package usage

import (
	"iter"
	"maps"
	"slices"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// Account adds up what one namespace holds over time, from a start before which it counts nothing.
//
// It keeps the sum of what is held, so time costs the same for any number of pods. A change that is reported late corrects what
// has been added since, even if that has been stored.
type Account struct {
	teams []string
	// The sums go up to counted, and the Spans up to sealed. Totals go back to opened.
	start, opened, counted, sealed time.Time
	held                           map[Holding]Amounts
	// unsealed, totals and periods are amounts times milliseconds. The last two have no users, and periods has only GPUs.
	unsealed map[cell]Amounts
	totals   map[Key]Amounts
	periods  map[periodKey]int64
}

// Holding says who holds GPUs of which model.
type Holding struct {
	Model gpu.ModelSet
	User  string
}

type cell struct {
	Key
	day time.Time
}

type periodKey struct {
	Key
	period v1alpha1.Period
	start  time.Time
}

const millisPerSecond = 1000

// NewAccount returns one that counts from start. Its Totals leave out the time before opened.
func NewAccount(teams []string, start, opened time.Time) *Account {
	start = start.Truncate(time.Millisecond)
	return &Account{
		teams: teams, start: start, opened: opened, counted: start, sealed: start,
		held: map[Holding]Amounts{}, unsealed: map[cell]Amounts{}, totals: map[Key]Amounts{}, periods: map[periodKey]int64{},
	}
}

// Recall adds what a stored record holds to the Periods.
func (a *Account) Recall(r *Record) {
	for key, days := range r.Series {
		for i := range days {
			a.addToPeriods(key, r.Month.AddDate(0, 0, i), gpu.Scale(days[i][GPUs], millisPerSecond, 1))
		}
	}
}

// Hold adds to what has been held since a time, which must not be in the future. Negative amounts end what an earlier call has added.
func (a *Account) Hold(h Holding, amounts Amounts, since time.Time) {
	since = Latest(since.Truncate(time.Millisecond), a.start)
	a.Advance(since)
	a.accrue(h, amounts, since, a.counted)
	if a.held[h] = a.held[h].Add(amounts); a.held[h] == (Amounts{}) {
		delete(a.held, h)
	}
}

// Advance counts what is held up to a time. An earlier one than before changes nothing.
func (a *Account) Advance(to time.Time) {
	if to = to.Truncate(time.Millisecond); to.After(a.counted) {
		for h, amounts := range a.held {
			a.accrue(h, amounts, a.counted, to)
		}
		a.counted = to
	}
}

// MoveTo has the time from now on count for these teams. It reports whether they are others than before.
func (a *Account) MoveTo(teams []string) (moved bool) {
	moved = !slices.Equal(a.teams, teams)
	a.teams = teams
	return moved
}

func (a *Account) accrue(h Holding, amounts Amounts, from, to time.Time) {
	key, withoutUser := NewKey(a.teams, string(h.Model), h.User), NewKey(a.teams, string(h.Model), "")
	if since := Latest(from, a.opened); since.Before(to) {
		a.totals[withoutUser] = a.totals[withoutUser].Add(amounts.Times(to.Sub(since).Milliseconds()))
	}
	for day := DayOf(from); from.Before(to); day, from = day.Add(Day), day.Add(Day) {
		sum := amounts.Times(Earliest(to, day.Add(Day)).Sub(from).Milliseconds())
		// A record that is counted to its month's end could not tell whether it has had a correction, so that goes to the next.
		c := cell{key, Latest(day, MonthOf(a.sealed))}
		a.unsealed[c] = a.unsealed[c].Add(sum)
		a.addToPeriods(key, day, sum[GPUs])
	}
}

func (a *Account) addToPeriods(key Key, day time.Time, amount int64) {
	if key.User = ""; amount == 0 {
		return
	}
	for _, period := range []v1alpha1.Period{v1alpha1.PeriodMonth, v1alpha1.PeriodWeek} {
		start, _ := PeriodOf(period, day)
		a.periods[periodKey{key, period, start}] += amount
	}
}

// ForgetPeriods drops those that have ended. It reports whether the Account then has nothing left to report or to store.
func (a *Account) ForgetPeriods(now time.Time) (empty bool) {
	maps.DeleteFunc(a.periods, func(key periodKey, _ int64) bool {
		_, end := PeriodOf(key.period, key.start)
		return !end.After(now)
	})
	return len(a.periods)+len(a.held)+len(a.unsealed) == 0
}

// Periods yields the thousandths of a GPU times seconds of the period that a time is in, by teams and model.
func (a *Account) Periods(period v1alpha1.Period, in time.Time) iter.Seq2[Key, int64] {
	start, _ := PeriodOf(period, in)
	return func(yield func(Key, int64) bool) {
		for key, amount := range a.periods {
			if key.period == period && key.start.Equal(start) && !yield(key.Key, amount/millisPerSecond) {
				return
			}
		}
	}
}

// Held yields the thousandths of a GPU that are held now, by teams, model and user.
func (a *Account) Held(yield func(Key, int64) bool) {
	for h, amounts := range a.held {
		if !yield(NewKey(a.teams, string(h.Model), h.User), amounts[GPUs]) {
			return
		}
	}
}

// Totals yields the amounts times seconds since the Account was opened, by teams and model.
func (a *Account) Totals(yield func(Key, Amounts) bool) {
	for key, sum := range a.totals {
		if !yield(key, sum.inSeconds()) {
			return
		}
	}
}

// Unsealed reports whether Seal would return anything.
func (a *Account) Unsealed() bool { return len(a.held)+len(a.unsealed) > 0 }

// Span is what has been counted between two times in one month.
type Span struct {
	From, To time.Time
	// Versions is as in a Record, at To.
	Versions map[string]string
	cells    map[cell]Amounts
}

// Seal returns all that has been counted since the last call, oldest first. versions are those at now.
func (a *Account) Seal(now time.Time, versions map[string]string) (spans []*Span) {
	for a.Advance(now); a.sealed.Before(a.counted); {
		s := &Span{From: a.sealed, To: Earliest(a.counted, MonthOf(a.sealed).AddDate(0, 1, 0)), cells: map[cell]Amounts{}}
		for c, sum := range a.unsealed {
			if c.day.Before(s.To) {
				s.cells[c] = sum.inSeconds()
				delete(a.unsealed, c)
			}
		}
		if a.sealed = s.To; s.To.Equal(a.counted) {
			s.Versions = versions
		}
		if len(s.cells) > 0 {
			spans = append(spans, s)
		}
	}
	return spans
}

// AddTo adds the Span to the record of its month, unless that has already counted any of its time. So no hour counts twice,
// whether a write is repeated or two leaders overlap.
func (s *Span) AddTo(r *Record) (added bool) {
	if r.CountedUntil.After(s.From) {
		return false
	}
	for _, c := range slices.SortedFunc(maps.Keys(s.cells), func(a, b cell) int { return a.compare(b.Key) }) {
		r.Add(c.Key, c.day, s.cells[c])
	}
	r.CountedUntil, r.Versions = s.To, s.Versions
	return true
}
