package queue

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/plan"
)

const (
	// maxSizeReads bounds the gangs whose size one cycle reads for the first time, so that a new leader's first count is not late.
	maxSizeReads = 32
	// sizeRetry is the pause after which a size that could not be read is read again, for as long as the gang waits for it.
	sizeRetry = 3 * time.Second
)

// GangSizes reads the size of a gang from its PodGroup or its owner.
type GangSizes interface {
	Size(ctx context.Context, namespace string, id gang.ID) (int, error)
}

// gangState is what is remembered of a gang while members wait.
type gangState struct {
	// since is when they began to wait, and rejoining is true if other members were running then.
	since     time.Time
	rejoining bool
	// size or err is the last answer to reading its size, and members is how many members waited then.
	size    int
	err     error
	members int
	read    time.Time
}

// addGangs completes a snapshot with what the waiting pods and the holders do not tell of their gangs.
func (c *cycle) addGangs(ctx context.Context, s *plan.Snapshot) {
	waiting, unsized := map[gang.ID]int{}, map[gang.ID]bool{}
	for i := range s.Waiting {
		if mark := s.Waiting[i].Gang; mark != (gang.Mark{}) {
			waiting[mark.ID]++
			unsized[mark.ID] = unsized[mark.ID] || mark.Size == 0
		}
	}
	rejoining := map[gang.ID]bool{}
	for i := range s.Holders {
		if h := &s.Holders[i]; waiting[h.Gang.ID] > 0 && h.Deletion == nil {
			rejoining[h.Gang.ID] = true
		}
	}

	s.Gangs = map[gang.ID]plan.Gang{}
	states, reads := map[gang.ID]*gangState{}, 0
	for id, members := range waiting {
		state := c.state.gangs[id]
		if state == nil {
			state = &gangState{since: s.Now, rejoining: rejoining[id]}
		} else if state.rejoining != rejoining[id] && (id.Declared() || state.err == nil) {
			state.since, state.rejoining = s.Now, rejoining[id]
		}
		states[id] = state
		patient := s.Now.Before(state.since.Add(plan.GuessPatience))
		if unsized[id] && (state.members != members || state.err != nil && patient && !s.Now.Before(state.read.Add(sizeRetry))) {
			if reads++; reads <= maxSizeReads {
				state.size, state.err = c.options.GangSizes.Size(ctx, c.namespace.Name, id)
				state.members, state.read = members, s.Now
			} else {
				c.requeueAfter(time.Millisecond)
			}
		}
		if state.err != nil && patient {
			c.requeueAfter(sizeRetry)
		}
		s.Gangs[id] = plan.Gang{Size: state.size, Err: state.err, WaitingSince: state.since}
	}
	c.state.gangs = states
	c.countOthers(s)
}

// addRunningGangs adds the gangs that only have running members, which matter once victims are chosen.
func (c *cycle) addRunningGangs(ctx context.Context, s *plan.Snapshot) {
	for i := range s.Holders {
		mark := s.Holders[i].Gang
		if _, known := s.Gangs[mark.ID]; known || mark == (gang.Mark{}) {
			continue
		}
		var g plan.Gang
		if mark.Size == 0 {
			if g.Size, g.Err = c.options.GangSizes.Size(ctx, c.namespace.Name, mark.ID); g.Err != nil {
				g.Size = 1 // Nothing says that it is a gang.
			}
		}
		s.Gangs[mark.ID] = g
	}
	c.countOthers(s)
}

// countOthers counts the members of the snapshot's gangs that have succeeded, or that run or wait without a GPU.
func (c *cycle) countOthers(s *plan.Snapshot) {
	if len(s.Gangs) == 0 {
		return
	}
	members := map[gang.ID][]*Pod{}
	for pod := range c.namespace.Pods {
		if id := pod.Gang().ID; pod.DeletionTimestamp() == nil && id != (gang.ID{}) {
			members[id] = append(members[id], pod)
		}
	}
	for id, g := range s.Gangs {
		g.Others = othersAmong(members[id], g.Size)
		s.Gangs[id] = g
	}
}

// othersAmong is countOthers for one gang. A gang that is only a name may have run before, and the pods of whole earlier runs do not count.
func othersAmong(members []*Pod, size int) (others int) {
	activeOwners := sets.New[types.UID]()
	for _, pod := range members {
		if !pod.Finished {
			activeOwners.Insert(pod.Owner().UID)
			size = max(size, pod.Gang().Size)
		}
	}
	activeOwners.Delete("")
	mayBeEarlier := 0
	for _, pod := range members {
		switch {
		case pod.Succeeded && pod.Gang().UID == "" && !activeOwners.Has(pod.Owner().UID):
			mayBeEarlier++
		case pod.Succeeded, !pod.Finished && pod.Asked().Workers == 0 && !pod.Gated:
			others++
		}
	}
	return others + mayBeEarlier%max(size, 1)
}
