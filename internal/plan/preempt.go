package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// Preemption says whether pods are evicted for a pod that waits, and if not, why.
type Preemption int

const (
	// NotTried is for a pod or a quota that does not allow evictions, and for a plan that releases pods.
	NotTried Preemption = iota
	// HeldByOtherGate means that another controller's gate would still hold the pod.
	HeldByOtherGate
	// BackingOff means that the pod's gate could not be lifted the last time.
	BackingOff
	// Stalled means that evictions for the pod have just failed. Only a plan for teams passes it over, since others are waiting to evict.
	Stalled
	// NoRoomInTeam means that the pod would fit its quotas, but not its team's amounts.
	NoRoomInTeam
	// TooLittleToEvict means that the pod would not fit its quotas even without all pods of lower priority.
	TooLittleToEvict
	// NoNodeAfterwards means that it would then fit its quotas, but have no node.
	NoNodeAfterwards
	// AwaitingCount means that a reservation is open. It may come to nothing, and nobody must be evicted for that.
	AwaitingCount
	// BudgetsForbid means that the evictions which would help are not allowed.
	BudgetsForbid
	// AwaitingVictims means that the pods which are leaving will make enough room.
	AwaitingVictims
	// Evicting means that the plan has victims of lower priority.
	Evicting
	// TakingBack means that the plan has victims which were released, and have found no node in time.
	TakingBack
	// Reclaiming means that the plan has victims which borrow what the pod's team is guaranteed.
	Reclaiming
)

// Eviction is pods to evict, so that a pod or a gang can start.
type Eviction struct {
	For *Wait
	// Placed holds the pods that then start.
	Placed  []Placed
	Victims []Victim
	// Gone holds the victims and the pods that are leaving already.
	Gone sets.Set[types.UID]
	// SchedulerPreempts is true if the pods have their nodes only once a scheduler has preempted pods of other namespaces.
	SchedulerPreempts bool
	// Team is set if the victims are borrowers. It names the team whose guarantee holds the pods that then start.
	Team string
}

// Placed is a pod with the node that it would have, and the models that it would be released for.
type Placed struct {
	Pod    *corev1.Pod
	Node   string
	Models []string
}

// Victim is a pod to evict.
type Victim struct {
	Pod   *corev1.Pod
	Owner workload.Owner
	// Gang is set if it must go together with the other victims that have it.
	Gang gang.ID
	// Budget names the disruption budget that its eviction counts against, if any.
	Budget string
}

func allowsPreemption(q *v1alpha1.GPUResourceQuota) bool {
	return budget.Queues(q) && q.Spec.Queue.Preemption == v1alpha1.PreemptionLowerPriority
}

// mayPreempt reports whether the pod, and every quota that it exceeds, allow evictions.
func mayPreempt(quotas budget.Quotas, pod *corev1.Pod, exceeded budget.ExceededErrors) bool {
	if ptr.Deref(pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever {
		return false
	}
	for i := range quotas {
		q := &quotas[i]
		if !allowsPreemption(q) && slices.ContainsFunc(exceeded, func(e *budget.ExceededError) bool { return e.Quota == q.Name }) {
			return false
		}
	}
	return true
}

// chooseVictims goes through the entries that lack room until evictions help one. It takes pods back before it preempts any.
// Nobody is evicted for a ResourceClaim, since the plan cannot tell whether a device would be free for it.
func (c *cycle) chooseVictims() {
	var held *holdings
	for _, e := range c.short {
		w := e.wait
		preempts := w.BlocksQueue && mayPreempt(c.snapshot.Quotas, w.Pod, w.Exceeded)
		if w.AwaitsClaims || !preempts && !c.anyOverdue() {
			continue
		}
		if obstacle := c.obstacleTo(e); obstacle != NotTried {
			if preempts {
				w.Preemption = obstacle
			}
			continue
		}
		if held == nil {
			held, c.plan.WatchesNodes = c.holdings(), true
		}
		if overdue := held.candidates(e, func(u *unit) bool { return u.overdue }); len(overdue) > 0 {
			if outcome := c.evictFor(e, held, overdue, TakingBack); outcome > NoNodeAfterwards {
				w.Preemption = outcome
			}
		}
		if preempts && w.Preemption <= BudgetsForbid {
			w.Preemption = c.evictFor(e, held, held.candidates(e, func(u *unit) bool { return u.priority < e.place.Priority }), Evicting)
		}
		switch w.Preemption {
		case AwaitingCount:
			w.Code = reason.BeingCounted
		case BudgetsForbid:
			w.Code = reason.DisruptionBudget
		case AwaitingVictims, Evicting, TakingBack:
			w.Code = reason.Preempting
			return
		}
	}
}

func (c *cycle) anyOverdue() bool {
	s := c.snapshot
	for i := range s.Holders {
		if h := &s.Holders[i]; c.overdue(h) || c.halfReleased(h.Gang.ID) {
			return true
		}
	}
	return false
}

// halfReleased reports whether members of a running gang have been waiting in the queue for too long.
func (c *cycle) halfReleased(id gang.ID) bool {
	return c.rejoining[id] > 0 && c.isLate(c.snapshot.Gangs[id].WaitingSince)
}

// obstacleTo returns why an entry could not start even with room, or else NotTried.
func (c *cycle) obstacleTo(e *entry) Preemption {
	if !c.reached(c.snapshot.Stalled[e.first().Pod.UID]) {
		return Stalled
	}
	for _, w := range e.members {
		if len(w.Pod.Spec.SchedulingGates) > 1 {
			return HeldByOtherGate
		}
		if w.Backoff.active(c.snapshot.Now) {
			return BackingOff
		}
	}
	return NotTried
}

// evictFor adds to the plan the best of these candidates that let an entry start. It returns success if it did, and else why not.
func (c *cycle) evictFor(e *entry, held *holdings, candidates []*unit, success Preemption) Preemption {
	s := c.snapshot
	short := &shortage{cycle: c, entry: e, holdings: held, candidates: candidates, preempts: success == Evicting}
	options := short.options()
	found, outcome := short.solve(options, allowance{})
	if found == nil {
		return outcome
	}
	if len(found.victims) == 0 && held.leaving.Len() > 0 {
		e.wait.Leaving = held.leaving.Len()
		c.claimFreed(e, found.option)
		return AwaitingVictims
	}
	if len(s.Quotas) > 0 && c.balance != (budget.Balance{Used: held.counted}) {
		return AwaitingCount
	}
	if len(found.victims) == 0 { // Only a claim of another namespace is in its way.
		return NoNodeAfterwards
	}
	if len(s.DisruptionBudgets) > 0 || len(s.Spared) > 0 {
		if found, _ = short.solve(options, newAllowance(candidates)); found == nil {
			return BudgetsForbid
		}
	}
	c.plan.Eviction = found.eviction(e.wait, held.leaving, short.allowance)
	c.claimFreed(e, found.option)
	return success
}

// claimFreed has the queues of other namespaces leave an entry the room that is being made for it.
func (c *cycle) claimFreed(e *entry, o *option) {
	if e.wait.Nodes == nil && !o.opaque() {
		c.plan.NodeClaims = append(c.plan.NodeClaims, NodeClaim{e.rank, o.pods()})
	}
}
