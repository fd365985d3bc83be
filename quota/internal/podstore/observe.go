package podstore

import "time"

// Origin says how a Cache has learnt of a change.
type Origin int

// The origins.
const (
	// Replayed is for a pod that the Cache had when it got its observer.
	Replayed Origin = iota
	Watched
	// Listed is for the list that follows a broken watch.
	Listed
)

// Change is a new version of a pod, or its last one if it is Gone. Before is nil for a pod that the Cache did not have.
type Change struct {
	Pod, Before *Pod
	Gone        bool
	Source      Origin
	// LastHeard is set with Listed. The change came after it.
	LastHeard time.Time
}

// Observe sets the one function that is told of each pod that the Cache has, and then of each change. It must be quick, and not use the Cache.
func (s *Cache) Observe(observer func(Change)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observer = observer
	for _, named := range s.pods {
		for _, p := range named {
			observer(Change{Pod: p, Source: Replayed})
		}
	}
}

func (s *Cache) tell(c Change) {
	if c.Source == Listed {
		c.LastHeard = s.heard
	}
	if s.observer != nil {
		s.observer(c)
	}
}
