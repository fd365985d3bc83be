package scheduler

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quotient.dev/quotient/internal/reason"
)

// successesAMinute bounds the events of success in each namespace. In a large burst, two events for each pod would be a third of the
// API server's writes.
const successesAMinute = 200

// successLimiter limits the events that only say that all went well.
type successLimiter struct {
	mu     sync.Mutex
	since  time.Time
	counts map[string]int
}

func (s *successLimiter) allow(namespace string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil || now.Sub(s.since) >= time.Minute {
		s.since, s.counts = now, map[string]int{}
	}
	s.counts[namespace]++
	return s.counts[namespace] <= successesAMinute
}

// succeeded records an event of success, unless the namespace has had too many. The pod's allocation and kube-scheduler's own event
// say the same.
func (e *extender) succeeded(namespace string, pod runtime.Object, eventReason, format string, args ...any) {
	if e.successes.allow(namespace, e.clock.Now()) {
		e.event(pod, corev1.EventTypeNormal, eventReason, format, args...)
	}
}

// event records an event, and shortens a note that the API server would refuse.
func (e *extender) event(about runtime.Object, kind, eventReason, format string, args ...any) {
	e.recorder.Eventf(about, nil, kind, eventReason, "Scheduling", "%s", reason.EventNote(fmt.Sprintf(format, args...)))
}
