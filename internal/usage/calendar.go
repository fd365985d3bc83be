package usage

import (
	"time"

	"quotient.dev/quotient/api/v1alpha1"
)

// KeptMonths is the number of months for which a record is kept after its own.
const KeptMonths = 13

// Day is the length of one in UTC.
const Day = 24 * time.Hour

// MonthLayout is how a month is written in a record and its label.
const MonthLayout = "2006-01"

// DayOf returns the start of a time's day in UTC.
func DayOf(t time.Time) time.Time { return t.UTC().Truncate(Day) }

// MonthOf returns the start of a time's month in UTC.
func MonthOf(t time.Time) time.Time {
	year, month, _ := t.UTC().Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
}

// PeriodOf returns the start and the end of the period that a time is in. One that this release does not know is a month.
func PeriodOf(period v1alpha1.Period, t time.Time) (start, end time.Time) {
	if period == v1alpha1.PeriodWeek {
		const week = 7
		start = DayOf(t).AddDate(0, 0, -(int(t.UTC().Weekday())+week-1)%week)
		return start, start.AddDate(0, 0, week)
	}
	start = MonthOf(t)
	return start, start.AddDate(0, 1, 0)
}

// Earliest returns the earlier of two times.
func Earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
