package syncer

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
)

// backlog holds, for each namespace, when the syncer heard of the oldest change that it has not counted.
type backlog struct {
	clock clock.PassiveClock

	mu    sync.Mutex
	marks map[string]mark
	// inherited holds the namespaces that were there before the first sync began, until each has been counted.
	inherited sets.Set[string]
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
	if b.inherited == nil {
		b.inherited = sets.KeySet(b.marks)
	}
	if m, ok := b.marks[namespace]; ok {
		b.marks[namespace] = mark{oldest: m.oldest}
	}
}

// counted records that the sync has succeeded. What changed while it ran is left for the next.
// It reports whether this was the last of the namespaces that the leader started with.
func (b *backlog) counted(namespace string) (caughtUp bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m := b.marks[namespace]; m.unread.IsZero() {
		delete(b.marks, namespace)
	} else {
		b.marks[namespace] = mark{m.unread, m.unread}
	}
	return b.inherited.Has(namespace) && b.inherited.Delete(namespace).Len() == 0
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
