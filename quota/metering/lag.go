package metering

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"quotient.dev/quotient/internal/usage"
)

const (
	// A process that has missed its checks for longer than maxPause has stood still.
	checkInterval, maxPause = time.Second, 2 * time.Second
	// catchUp is the time that a watch gets to deliver what it has missed.
	catchUp = 2 * time.Second
)

// lag tells when the caches may be behind the cluster: while a watch is down, and for a moment after that or after the process has stood still.
// What they hold may have ended by then.
type lag struct {
	watching func() bool

	mu sync.Mutex
	// current is when the caches were last up to date, and interrupted when they were last found to get no changes.
	checked, current, interrupted time.Time
}

// followLag starts with caches that are up to date, and checks on them until ctx ends.
func followLag(ctx context.Context, watching func() bool) *lag {
	l := &lag{watching: watching, checked: now(), current: now()}
	go wait.UntilWithContext(ctx, func(context.Context) { l.check() }, checkInterval)
	return l
}

// check returns the last time at which the caches were up to date, and reports whether they still are.
func (l *lag) check() (current time.Time, upToDate bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := now()
	if !l.watching() || at.Sub(l.checked) > maxPause {
		l.interrupted = at
	}
	l.checked = at
	if upToDate = at.Sub(l.interrupted) >= catchUp; upToDate {
		l.current = at
	}
	return l.current, upToDate
}

func (l *lag) isBehind() bool {
	_, upToDate := l.check()
	return !upToDate
}

// interval holds the times between which a change has happened.
type interval struct {
	from, seen time.Time
	// listed is true if a list has shown the change, so that others may have come and gone.
	listed bool
}

// date returns the interval of a change that a cache reports now. lastHeard is zero unless a list has shown it.
func (l *lag) date(lastHeard time.Time) interval {
	current, _ := l.check()
	when := interval{from: wholeSecond(current), seen: now(), listed: !lastHeard.IsZero()}
	if when.listed {
		when.from = usage.Earliest(when.from, onCalendar(lastHeard))
	}
	return when
}
