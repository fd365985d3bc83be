package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
)

// Disk keeps a checkpoint. File is the real one.
type Disk interface {
	Save(*Checkpoint) error
	Settle() error
}

// Manager holds a node's checkpoint in memory, and keeps the disk in step with it. Only Reserve and Flush wait for the disk.
type Manager struct {
	disk Disk
	// writing is a lock that is held across a write, and is taken before mu.
	writing chan struct{}

	mu sync.Mutex
	// current's slices are replaced, never changed.
	current Checkpoint
	// dirty calls for a Save, and unsettled for a Settle.
	dirty, unsettled bool
	err              error
}

// NewManager starts from a checkpoint. The first Flush writes it back, which shows whether the disk can be written.
func NewManager(disk Disk, c Checkpoint) *Manager {
	return &Manager{disk: disk, writing: make(chan struct{}, 1), current: c, dirty: true}
}

// Current returns the checkpoint as it is in memory. Its slices must not be changed.
func (m *Manager) Current() Checkpoint {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

// Err returns the error of the last write.
func (m *Manager) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// Reserve records an entry if it fits, in place of any for the same pod and container. It returns nil only once the
// entry is on disk, and an error changes nothing. It waits for the disk no longer than ctx lasts.
func (m *Manager) Reserve(ctx context.Context, hardware Hardware, e Entry) error {
	stalled := errors.New("the checkpoint was not saved in time; see what keeps its disk busy")
	select {
	case m.writing <- struct{}{}:
	case <-ctx.Done():
		return stalled
	}
	next := m.Current()
	others := slices.DeleteFunc(slices.Clone(next.Entries), func(o Entry) bool { return compareKeys(o, e) == 0 })
	if err := fits(hardware, others, &e); err != nil {
		<-m.writing
		return fmt.Errorf("%w; it starts once they have stopped", err)
	}
	next.Entries = with(others, e)

	saved := make(chan error, 1)
	go func() { saved <- m.disk.Save(&next) }()
	select {
	case err := <-saved:
		if m.finish(&e, err); err != nil {
			return fmt.Errorf("the checkpoint cannot be saved: %w; free some space on that disk, or make it writable", err)
		}
		return nil
	case <-ctx.Done():
		go func() { m.finish(nil, <-saved) }()
		return stalled
	}
}

// finish ends a Reserve's write. Without an entry, the disk has one too many.
func (m *Manager) finish(e *Entry, err error) {
	defer func() { <-m.writing }()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err = err; err != nil || e == nil {
		m.dirty = true
		return
	}
	m.current.Entries, m.unsettled = with(m.current.Entries, *e), true
}

// with returns a copy of sorted entries that has e.
func with(entries []Entry, e Entry) []Entry {
	i, found := slices.BinarySearchFunc(entries, e, compareKeys)
	if found {
		return slices.Concat(entries[:i], []Entry{e}, entries[i+1:])
	}
	return slices.Concat(entries[:i], []Entry{e}, entries[i:])
}

// Release drops the entries that match. It cannot fail, since an entry that stays on disk goes when the runtime next lists its containers.
func (m *Manager) Release(match func(Entry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(m.current.Entries, match) {
		m.current.Entries, m.dirty = slices.DeleteFunc(slices.Clone(m.current.Entries), match), true
	}
}

// Resize gives a container's entry these GPUs, whether they fit or not: the scheduler has made room. One that has no entry gets none.
func (m *Manager) Resize(id string, gpus []GPU) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.IndexFunc(m.current.Entries, func(e Entry) bool { return e.ID == id }); i >= 0 && !reflect.DeepEqual(m.current.Entries[i].GPUs, gpus) {
		m.current.Entries, m.dirty = slices.Clone(m.current.Entries), true
		m.current.Entries[i].GPUs = gpus
	}
}

// Replace makes these the entries, whether they fit or not: their containers run already. Of two for one pod and container, the later stays.
func (m *Manager) Replace(entries []Entry) {
	var sorted []Entry
	for _, e := range entries {
		sorted = with(sorted, e)
	}
	set(m, &m.current.Entries, sorted)
}

// SetCards replaces the remembered cards.
func (m *Manager) SetCards(cards []Card) { set(m, &m.current.Cards, cards) }

// SetIgnored replaces the ignored namespaces.
func (m *Manager) SetIgnored(namespaces []string) { set(m, &m.current.Ignored, namespaces) }

func set[T any](m *Manager, field *[]T, value []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(*field)+len(value) > 0 && !reflect.DeepEqual(*field, value) {
		*field, m.dirty = value, true
	}
}

// Flush brings the disk up to date, if it is not. Err tells how that went.
func (m *Manager) Flush() {
	m.writing <- struct{}{}
	defer func() { <-m.writing }()
	m.mu.Lock()
	next, dirty, unsettled := m.current, m.dirty, m.unsettled
	m.dirty, m.unsettled = false, false
	m.mu.Unlock()
	if !dirty && !unsettled {
		return
	}

	var err error
	if dirty {
		err = m.disk.Save(&next)
	}
	if err == nil {
		err = m.disk.Settle()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err, m.dirty = err, m.dirty || err != nil
}
