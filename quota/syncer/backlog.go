package syncer

import (
	"sync"
	"time"
)

// backlog holds, for each namespace, when the syncer heard of the oldest change that it has not counted. Its zero value is empty.
type backlog struct {
	mu    sync.Mutex
	marks map[string]mark
}

// mark has the time of the oldest change of all, and of the oldest since the last sync began.
type mark struct{ oldest, unread time.Time }

func (b *backlog) note(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.marks == nil {
		b.marks = map[string]mark{}
	}
	m, now := b.marks[namespace], time.Now()
	if m.oldest.IsZero() {
		m.oldest = now
	}
	if m.unread.IsZero() {
		m.unread = now
	}
	b.marks[namespace] = m
}

// begin says that a sync starts to read the namespace.
func (b *backlog) begin(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m, ok := b.marks[namespace]; ok {
		b.marks[namespace] = mark{oldest: m.oldest}
	}
}

// counted says that the sync has succeeded. What changed while it ran is left for the next.
func (b *backlog) counted(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m := b.marks[namespace]; m.unread.IsZero() {
		delete(b.marks, namespace)
	} else {
		b.marks[namespace] = mark{m.unread, m.unread}
	}
}

func (b *backlog) lag() (longest time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.marks {
		longest = max(longest, time.Since(m.oldest))
	}
	return longest
}
