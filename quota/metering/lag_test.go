package metering

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheCachesAreBehindAfterAnInterruptionUntilTheyHaveHadTimeToCatchUp(t *testing.T) {
	for name, interrupt := range map[string]func(l *lag, watching *bool){
		"the process stands still": func(*lag, *bool) { time.Sleep(20 * time.Second) },
		"a watch is down": func(l *lag, watching *bool) {
			*watching = false
			for range 20 {
				time.Sleep(checkInterval)
				l.check()
			}
			*watching = true
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, watching := now(), true
				l := &lag{watching: func() bool { return watching }, checked: began, current: began}
				interrupt(l, &watching)
				for range catchUp / checkInterval {
					if when := l.date(time.Time{}); !l.isBehind() || !when.from.Equal(began) {
						t.Fatalf("a change that is seen at %s counts from %s, want %s", when.seen, when.from, began)
					}
					time.Sleep(checkInterval)
				}
				if when := l.date(time.Time{}); l.isBehind() || !when.from.Equal(when.seen) {
					t.Fatalf("once they have caught up, a change that is seen at %s counts from %s", when.seen, when.from)
				}
			})
		})
	}
}
