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

// Store holds a node's checkpoint in memory, and keeps the disk in step with it. Only Reserve and Flush wait for the disk.
type Store struct {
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

// NewStore starts from a checkpoint. The first Flush writes it back, which shows whether the disk can be written.
func NewStore(disk Disk, c Checkpoint) *Store {
	return &Store{disk: disk, writing: make(chan struct{}, 1), current: c, dirty: true}
}

// Current returns the checkpoint as it is in memory. Its slices must not be changed.
func (s *Store) Current() Checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// Err returns the error of the last write.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Reserve records an entry if it fits, in place of any for the same pod and container. It returns nil only once the
// entry is on disk, and an error changes nothing. It waits for the disk no longer than ctx lasts.
func (s *Store) Reserve(ctx context.Context, hardware Hardware, e Entry) error {
	stalled := errors.New("the checkpoint was not saved in time; see what keeps its disk busy")
	select {
	case s.writing <- struct{}{}:
	case <-ctx.Done():
		return stalled
	}
	next := s.Current()
	others := slices.DeleteFunc(slices.Clone(next.Entries), func(o Entry) bool { return compareKeys(o, e) == 0 })
	if err := fits(hardware, others, &e); err != nil {
		<-s.writing
		return fmt.Errorf("%w; it starts once they have stopped", err)
	}
	next.Entries = with(others, e)

	saved := make(chan error, 1)
	go func() { saved <- s.disk.Save(&next) }()
	select {
	case err := <-saved:
		if s.finish(&e, err); err != nil {
			return fmt.Errorf("the checkpoint cannot be saved: %w; free some space on that disk, or make it writable", err)
		}
		return nil
	case <-ctx.Done():
		go func() { s.finish(nil, <-saved) }()
		return stalled
	}
}

// finish ends a Reserve's write. Without an entry, the disk has one too many.
func (s *Store) finish(e *Entry, err error) {
	defer func() { <-s.writing }()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err = err; err != nil || e == nil {
		s.dirty = true
		return
	}
	s.current.Entries, s.unsettled = with(s.current.Entries, *e), true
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
func (s *Store) Release(match func(Entry) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.current.Entries, match) {
		s.current.Entries, s.dirty = slices.DeleteFunc(slices.Clone(s.current.Entries), match), true
	}
}

// Resize gives a container's entry these GPUs, whether they fit or not: the scheduler has made room. One that has no entry gets none.
func (s *Store) Resize(id string, gpus []GPU) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.current.Entries, func(e Entry) bool { return e.ID == id }); i >= 0 && !reflect.DeepEqual(s.current.Entries[i].GPUs, gpus) {
		s.current.Entries, s.dirty = slices.Clone(s.current.Entries), true
		s.current.Entries[i].GPUs = gpus
	}
}

// Replace makes these the entries, whether they fit or not: their containers run already. Of two for one pod and container, the later stays.
func (s *Store) Replace(entries []Entry) {
	var sorted []Entry
	for _, e := range entries {
		sorted = with(sorted, e)
	}
	set(s, &s.current.Entries, sorted)
}

// SetCards replaces the remembered cards.
func (s *Store) SetCards(cards []Card) { set(s, &s.current.Cards, cards) }

// SetIgnored replaces the ignored namespaces.
func (s *Store) SetIgnored(namespaces []string) { set(s, &s.current.Ignored, namespaces) }

func set[T any](s *Store, field *[]T, value []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(*field)+len(value) > 0 && !reflect.DeepEqual(*field, value) {
		*field, s.dirty = value, true
	}
}

// Flush brings the disk up to date, if it is not. Err tells how that went.
func (s *Store) Flush() {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	s.mu.Lock()
	next, dirty, unsettled := s.current, s.dirty, s.unsettled
	s.dirty, s.unsettled = false, false
	s.mu.Unlock()
	if !dirty && !unsettled {
		return
	}

	var err error
	if dirty {
		err = s.disk.Save(&next)
	}
	if err == nil {
		err = s.disk.Settle()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err, s.dirty = err, s.dirty || err != nil
}
