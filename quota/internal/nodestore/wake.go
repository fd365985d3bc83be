package nodestore

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/plan"
)

const (
	// Queues that can probably release nothing plan again only to move their claims and messages. They wait this long for each
	// such queue that there is, so that together they take a bounded part of a core.
	delayPerQueue, longestDelay = 100 * time.Millisecond, 30 * time.Second
	// maxWanted bounds the kinds of pod that are looked at to tell whether a queue can release one.
	maxWanted = 64
)

// markOthers notes that the plans of other namespaces may be out of date: those that depend on foreign pods, or else all.
func (s *Store) markOthers(except string, all bool) {
	for namespace, q := range s.queues {
		if namespace != except && !q.idle && (all || q.watchesNodes) {
			q.outdated = true
			s.changes.notify()
		}
	}
}

// WakeAll asks for a cycle of every queue in which pods wait.
func (s *Store) WakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markOthers("", true)
}

// wakeOutdated asks for a cycle of each queue whose plan may be out of date: at once if there seems to be room for one of its pods.
func (s *Store) wakeOutdated() {
	var outdated []string
	for namespace, q := range s.queues {
		if q.outdated && namespace == Teams { // Its cycles pace themselves.
			s.wake(Teams, 0)
		} else if q.outdated {
			outdated = append(outdated, namespace)
		}
		q.outdated = false
	}
	if len(outdated) == 0 {
		return
	}
	delay, hasRoom := min(time.Duration(len(s.queues))*delayPerQueue, longestDelay), s.queuesWithRoom(outdated)
	slices.Sort(outdated)
	for i, namespace := range outdated {
		if hasRoom.Has(namespace) {
			s.wake(namespace, 0)
		} else { // These come one by one, so that a queue with room never waits behind them all.
			s.wake(namespace, delay+time.Duration(i)*delayPerQueue)
		}
	}
}

// queuesWithRoom gives the free room to the claims of all namespaces in their order, and the rest to any pod of these queues.
// It returns the namespaces that get some. That costs about as much as one plan.
func (s *Store) queuesWithRoom(namespaces []string) sets.Set[string] {
	found, cluster := sets.New[string](), s.withPending(s.clock.Now()).cluster
	for _, claim := range s.claimsBeside("") {
		with, _ := cluster.PlaceAll(claim.Pods, (*occupancy.Cluster).PlaceOrPreempt)
		if with != nil {
			found.Insert(claim.Pods[0].Namespace)
		} else {
			with, _ = cluster.PlaceAll(claim.Pods, (*occupancy.Cluster).Claim)
		}
		if with != nil {
			cluster = with
		}
	}
	judged := map[*occupancy.Needs]bool{}
	mayStart := func(needs *occupancy.Needs) bool {
		if _, known := judged[needs]; !known {
			judged[needs] = cluster.MayStart(needs)
		}
		return judged[needs]
	}
	for _, namespace := range namespaces {
		if slices.ContainsFunc(s.queues[namespace].wanted, mayStart) {
			found.Insert(namespace)
		}
	}
	return found
}

// wantedBy returns what the waiting pods ask of a node, each kind once.
func wantedBy(waiting []plan.Waiting) (wanted []*occupancy.Needs) {
	for i := 0; i < len(waiting) && len(wanted) < maxWanted; i++ {
		if needs := waiting[i].Needs; needs != nil && !slices.Contains(wanted, needs) {
			wanted = append(wanted, needs)
		}
	}
	return wanted
}
