package syncer

import (
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// backlog holds, for each namespace, when the syncer heard of the oldest change that it has not counted.
type backlog struct {
	clock clock.PassiveClock

	mu    sync.Mutex
	marks map[string]mark
}

func newBacklog(clock clock.PassiveClock) *backlog {
	return &backlog{clock: clock, marks: map[string]mark{}}
}

// mark has the time of the oldest change of all, and of the oldest since the last sync began.
type mark struct{ oldest, unread time.Time }

// note records that a namespace has changed.
func (b *backlog) note(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	m := b.marks[namespace]
	now := b.clock.Now()
	if m.oldest.IsZero() {
		m.oldest = now
	}
	if m.unread.IsZero() {
		m.unread = now
	}
	b.marks[namespace] = m
}

// begin records that a sync starts to read the namespace.
func (b *backlog) begin(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m, ok := b.marks[namespace]; ok {
		b.marks[namespace] = mark{oldest: m.oldest}
	}
}

// counted records that the sync has succeeded. What changed while it ran is left for the next.
func (b *backlog) counted(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m := b.marks[namespace]; m.unread.IsZero() {
		delete(b.marks, namespace)
	} else {
		b.marks[namespace] = mark{m.unread, m.unread}
	}
}

// lag returns the age of the oldest change that is not counted, in any namespace.
func (b *backlog) lag() (longest time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.marks {
		longest = max(longest, b.clock.Since(m.oldest))
	}
	return longest
}
