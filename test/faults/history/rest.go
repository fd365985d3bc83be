package history

import (
	"fmt"
	"slices"
	"strings"
)

// Unsettled lists what a cluster must no longer have once all faults have healed and its tenants have stopped.
func (s *State) Unsettled() (problems []string) {
	problems = slices.Concat(s.checkQueues(), s.checkGangs(), s.checkTeamsAtRest(), s.checkUsage())
	for _, q := range s.quotas {
		problems = slices.Concat(problems, s.checkStatus(q), s.checkStatusByModel(q))
	}
	if len(s.ledgers) != len(s.quotas) {
		problems = append(problems, fmt.Sprintf("there are %d ledgers for %d quotas", len(s.ledgers), len(s.quotas)))
	}
	for _, l := range s.ledgers {
		if l.Spec.State != "Open" || len(l.Spec.Reservations) > 0 {
			problems = append(problems, fmt.Sprintf("the ledger of %s is %s, with reservations for %v", l.Metadata.Name, l.Spec.State, l.Spec.Reservations))
		}
	}
	healthy := 0
	for _, n := range s.nodes {
		for _, g := range n.Status.GPUs {
			if g.Healthy {
				healthy++
			}
		}
	}
	if healthy != len(s.cards) {
		problems = append(problems, fmt.Sprintf("%d of %d cards are healthy", healthy, len(s.cards)))
	}
	for _, p := range s.pods {
		switch {
		case p.ended() || p.gated() && p.DeletionTimestamp == nil:
		case p.DeletionTimestamp != nil:
			problems = append(problems, fmt.Sprintf("pod %s is still leaving", p.name()))
		case len(p.Spec.ResourceClaims) > 0: // Kubernetes' own backoff decides when a refused claim is tried again.
		case !p.bound() && (p.want == nil || s.fits(p)):
			problems = append(problems, fmt.Sprintf("pod %s fits, and is not bound", p.name()))
		case p.bound() && p.want != nil && s.couldResize(p):
			problems = append(problems, fmt.Sprintf("pod %s has room for its resize, and holds %v", p.name(), p.holds))
		}
	}
	slices.Sort(problems)
	return problems
}

// checkStatus allows for either card only where a pod or claim has none yet.
func (s *State) checkStatus(q *Quota) (problems []string) {
	namespace, stated := q.Metadata.Namespace, q.Status.Used.total()
	least, most := s.claimsCost(namespace, claim.possibleModels)
	least, most = least.plus(s.used(namespace, Small)), most.plus(s.used(namespace, Big))
	if !stated.holds(least) || !most.holds(stated) {
		problems = append(problems, fmt.Sprintf("the status of %s has %s in use, and the truth is from %s to %s", namespace, stated, least, most))
	}
	ready := slices.Contains(q.Status.Conditions, struct{ Type, Status string }{"Ready", "True"})
	if queued := len(s.queue(namespace)); !ready || q.Status.Reserved.total() != (total{}) || q.Status.Queued.Workers != int64(queued) {
		problems = append(problems, fmt.Sprintf("the status of %s has %v, %s reserved, and %d of %d pods queued",
			namespace, q.Status.Conditions, q.Status.Reserved.total(), q.Status.Queued.Workers, queued))
	}
	return problems
}

func (s *State) queue(namespace string) (gated []pod) {
	for _, p := range s.pods {
		if p.Namespace == namespace && p.gated() {
			gated = append(gated, p)
		}
	}
	return gated
}

// takes reports whether a card with this much taken has room. A request of 0 cannot join where that amount is all taken.
func (c card) takes(want, taken Size, shared bool) bool {
	free := c.plus(taken, -1)
	return free.holds(want) && (!shared || free.holds(Size{1, 1}) && c.holds(want.plus(Size{1, 1}, 1)))
}

// fits reports whether a pod has room on the cards that it must have paid for. Under caps in GPUs, those can be of either model alone.
func (s *State) fits(p pod) bool {
	if inTeam(p.Namespace) {
		return s.hasCard(p, func(pod) bool { return false })
	}
	small, big := s.roomFor(p.want, Small, 0) > 0, s.roomFor(p.want, Big, 0) > 0
	if models := p.Annotations["quotient.dev/released-for"]; models != "" && p.gang() != "" { // A gang stays on one model.
		small, big = small && strings.Contains(models, "Small"), big && strings.Contains(models, "Big")
	}
	if s.quotaOf(p.Namespace).Spec.Total.GPUs != nil {
		return small && big
	}
	return small || big && p.want.AnyCard
}

func (s *State) couldResize(p pod) (differs bool) {
	for uuid, held := range p.holds {
		c := s.cards[uuid]
		if taken, _ := s.taken(uuid); !c.holds(taken.plus(held, -1).plus(p.want.on(c.Size), 1)) {
			return false
		}
		differs = differs || held != p.want.on(c.Size)
	}
	return differs
}
