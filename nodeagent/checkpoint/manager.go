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
	// dirty is true if a Save is needed, and unsettled if a Settle is.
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

// PodsOn returns the pods that hold a part of a card.
func (m *Manager) PodsOn(uuid string) []Pod {
	var pods []Pod
	for _, e := range m.Current().Entries {
		if e.Holds(uuid) {
			pods = append(pods, e.Pod)
		}
	}
	return slices.Compact(pods)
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
		m.finish(&e, err)
		if err != nil {
			return fmt.Errorf("the checkpoint cannot be saved: %w; free some space on that disk, or make it writable", err)
		}
		return nil
	case <-ctx.Done():
		go func() { m.finish(nil, <-saved) }()
		return stalled
	}
}

// finish ends a Reserve's write. The entry is nil if Reserve gave up waiting: the disk may then have it, and must be written again.
func (m *Manager) finish(e *Entry, err error) {
	defer func() { <-m.writing }()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err = err
	if err != nil || e == nil {
		m.dirty = true
		return
	}
	m.current.Entries = with(m.current.Entries, *e)
	m.unsettled = true
}

// with returns a copy of the sorted entries in which e is added, or replaces the entry with its key.
func with(entries []Entry, e Entry) []Entry {
	i, found := slices.BinarySearchFunc(entries, e, compareKeys)
	if found {
		return slices.Concat(entries[:i], []Entry{e}, entries[i+1:])
	}
	return slices.Concat(entries[:i], []Entry{e}, entries[i:])
}

// Release drops the entries that match. It cannot fail, because an entry that stays on disk is dropped when the runtime next lists its containers.
func (m *Manager) Release(match func(Entry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(m.current.Entries, match) {
		m.current.Entries = slices.DeleteFunc(slices.Clone(m.current.Entries), match)
		m.dirty = true
	}
}

// Resize replaces the GPUs of a container's entry, if it has one. It does not check that they fit, because the scheduler has made room.
func (m *Manager) Resize(id string, gpus []GPU) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.current.Entries, func(e Entry) bool { return e.ID == id })
	if i >= 0 && !reflect.DeepEqual(m.current.Entries[i].GPUs, gpus) {
		m.current.Entries = slices.Clone(m.current.Entries)
		m.current.Entries[i].GPUs = gpus
		m.dirty = true
	}
}

// Replace replaces all entries. It does not check that they fit, because their containers already run. Of two entries for one
// pod and container, the later one is kept.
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

// SetPauses replaces the paused containers.
func (m *Manager) SetPauses(pauses []Pause) { set(m, &m.current.Pauses, pauses) }

func set[T any](m *Manager, field *[]T, value []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(*field)+len(value) > 0 && !reflect.DeepEqual(*field, value) {
		*field = value
		m.dirty = true
	}
}

// Flush brings the disk up to date, if it is not. Err returns the result.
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
	m.err = err
	if err != nil {
		m.dirty = true
	}
}
