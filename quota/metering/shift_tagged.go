//go:build shiftedcalendar

package metering

import (
	"os"
	"time"
)

// calendarShift is 0 unless the variable holds a duration.
var calendarShift, _ = time.ParseDuration(os.Getenv("QUOTIENT_CALENDAR_SHIFT"))
