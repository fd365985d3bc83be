package history

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// TeamPrefix starts the names of the namespaces that belong to teams, and of the nodes that only those use. All have Small cards.
const TeamPrefix = "team-"

// The namespace Outsider has the team of that name to itself. The others move between the children of Parent. No fault edits their amounts.
const (
	Outsider = TeamPrefix + "outsider"
	Parent   = "parent"
)

// AnnotationBorrow is "true" on the pods that can borrow.
const AnnotationBorrow = "quotient.dev/borrow"

// Team is a GPUTeam whose amounts are in VRAM.
type Team struct {
	Metadata metadata
	Spec     struct{ Guaranteed, Max amounts }
	Status   struct {
		Used, Queued use
		Conditions   []struct{ Type, Status string }
	}
}

func inTeam(name string) bool { return strings.HasPrefix(name, TeamPrefix) }

func (p pod) borrows() bool   { return p.Annotations["quotient.dev/borrowed"] == "true" }
func (p pod) canBorrow() bool { return p.Annotations[AnnotationBorrow] == "true" }

func (p pod) evicted() bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == "EvictionByEvictionAPI" })
}

// topOf returns the team at the top above a namespace.
func (s *State) topOf(namespace string) *Team {
	name := Parent
	if namespace == Outsider {
		name = Outsider
	}
	return s.teams["gputeams/"+name]
}

// vramBelow returns the MiB that the wanted pods below a team at the top cost.
func (s *State) vramBelow(top *Team, wanted func(pod) bool) (sum int64) {
	for _, p := range s.pods {
		if inTeam(p.Namespace) && s.topOf(p.Namespace) == top && wanted(p) {
			sum += s.cost(p, Small).Size[1]
		}
	}
	return sum
}

func anyPod(pod) bool { return true }

// checkTeam is checkQuota for the pod of a team. Nothing but a guarantee evicts there.
func (s *State) checkTeam(before, p pod) (violations []string) {
	top := s.topOf(p.Namespace)
	if p.borrows() && !p.canBorrow() {
		violations = append(violations, fmt.Sprintf("pod %s cannot borrow, and is marked as a borrower", p.name()))
	}
	if p.evicted() && !before.evicted() {
		if s.Counts.Reclaimed++; !p.borrows() {
			violations = append(violations, fmt.Sprintf("pod %s is reclaimed, and is not marked as a borrower", p.name()))
		}
	}
	if before.borrows() != p.borrows() && !before.gated() {
		s.Counts.Marked++
	}
	if s.cost(p, Small).Size[1] <= s.cost(before, Small).Size[1] {
		return violations
	}
	if used, most := s.vramBelow(top, anyPod), top.Spec.Max.size()[1]; used > most {
		violations = append(violations, fmt.Sprintf("max exceeded: pod %s takes team %s to %dMi, and it is allowed %dMi", p.name(), top.Metadata.Name, used, most))
	}
	// A pod that can borrow may lose its mark and get it again, so only the others are certain to be inside.
	inside, guaranteed := s.vramBelow(top, func(p pod) bool { return !p.canBorrow() }), top.Spec.Guaranteed.size()[1]
	if p.Namespace == Outsider && !p.canBorrow() && inside > guaranteed {
		violations = append(violations, fmt.Sprintf("guarantee exceeded: pod %s takes those that cannot borrow to %dMi of %dMi", p.name(), inside, guaranteed))
	}
	return violations
}

// checkTeamsAtRest compares the teams' status with the truth, and finds a guarantee that is not met although it could be.
func (s *State) checkTeamsAtRest() (problems []string) {
	for _, t := range s.teams {
		if !slices.Contains(t.Status.Conditions, struct{ Type, Status string }{"Ready", "True"}) {
			problems = append(problems, fmt.Sprintf("team %s has %v", t.Metadata.Name, t.Status.Conditions))
		}
		if name := t.Metadata.Name; name != Parent && name != Outsider {
			continue
		}
		if stated, truth := t.Status.Used.Requests.size()[1], s.vramBelow(t, anyPod); stated != truth {
			problems = append(problems, fmt.Sprintf("the status of team %s has %dMi in use, and the truth is %dMi", t.Metadata.Name, stated, truth))
		}
	}
	outsider := s.topOf(Outsider)
	if outsider == nil {
		return problems
	}
	left := outsider.Spec.Guaranteed.size()[1] - s.vramBelow(outsider, func(p pod) bool { return !p.borrows() })
	if left < 0 {
		problems = append(problems, fmt.Sprintf("team %s has %dMi too much without the mark", Outsider, -left))
	}
	// What is left goes to the first of the queue and of the running borrowers.
	var next []pod
	for _, p := range s.pods {
		if p.Namespace == Outsider && !p.ended() && p.DeletionTimestamp == nil && (p.gated() || p.borrows()) {
			next = append(next, p)
		}
	}
	if len(next) == 0 {
		return problems
	}
	ownBorrower := func(p pod) bool { return p.Namespace == Outsider && p.borrows() } // The others may be inside Parent's guarantee.
	if first := slices.MinFunc(next, inQueueOrder); first.want.Small[1] <= left && (!first.gated() || s.hasCard(first, ownBorrower)) {
		problems = append(problems, fmt.Sprintf("pod %s has room in its guarantee, and is still queued or borrowing", first.name()))
	}
	return problems
}

// hasCard reports whether a team's pod would have a card once some others had gone.
func (s *State) hasCard(waiting pod, gone func(pod) bool) bool {
	for uuid, c := range s.cards {
		var taken Size
		for _, p := range s.pods {
			if !gone(p) {
				taken = taken.plus(p.holds[uuid], 1)
			}
		}
		if inTeam(c.node) && c.takes(waiting.want.Small, taken, true) {
			return true
		}
	}
	return false
}
