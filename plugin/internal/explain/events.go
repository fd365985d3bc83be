package explain

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// timeOf returns when an event last happened, whichever API wrote it.
func timeOf(e *corev1.Event) time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Time
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	}
	return e.EventTime.Time
}

// sortByTime puts the oldest event first.
func sortByTime(events []corev1.Event) {
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return timeOf(&a).Compare(timeOf(&b)) })
}

// latest returns the last event with one of these reasons, or an empty one.
func latest(events []corev1.Event, reasons ...string) corev1.Event {
	for _, e := range slices.Backward(events) {
		if slices.Contains(reasons, e.Reason) {
			return e
		}
	}
	return corev1.Event{}
}
