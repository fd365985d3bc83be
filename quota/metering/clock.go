package metering

import "time"

// now returns the time on the Meter's calendar.
func now() time.Time { return onCalendar(time.Now()) }

// onCalendar converts a time of the cluster's. The zero time stays as it is.
func onCalendar(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.UTC().Add(calendarShift).Round(0)
}

// wholeSecond is for an end that was only observed. The watch has delivered it a little late, and that time must not count.
func wholeSecond(t time.Time) time.Time { return t.Truncate(time.Second) }
