//go:build !shiftedcalendar

package metering

// calendarShift is 0 in every released program. A test builds another with the tag shiftedcalendar, to see a month end.
const calendarShift = 0
