package podstore

import (
	"maps"
	"slices"
	"time"
)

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

// Observe returns the pods that the Cache has, by namespace, and sets the one function that is told of each later change.
// That must be quick, and not use the Cache.
func (s *Cache) Observe(observer func(Change)) (present []*Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observer = observer
	for _, named := range s.pods {
		present = slices.AppendSeq(present, maps.Values(named))
	}
	return present
}

func (s *Cache) tell(c Change) {
	if c.Source == Listed {
		c.LastHeard = s.heard
	}
	if s.observer != nil {
		s.observer(c)
	}
}
