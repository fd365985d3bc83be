// Package plan decides which queued pods to release, and which pods to evict for those that wait.
//
// Next maps a Snapshot to a Plan, and quota/queue carries that out. The webhooks check each release against the ledger again,
// so a stale Snapshot can waste a write but cannot exceed a quota.
//
// The files follow the steps: gangs.go forms the queue's entries, options.go prices an entry and judges it against caps and nodes,
// walk.go releases entries in order, and preempt.go and victims.go choose whom to evict.
//
// ForTeams makes one plan for all namespaces that belong to teams, from the same parts. Its files start with "team".
package plan

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// scaleUpPatience is how long an autoscaler is given to add a node for a pod, where pods are never taken back.
const scaleUpPatience = 15 * time.Minute

// Plan is what to do with a queue.
type Plan struct {
	// Release holds the pods whose gates are to be lifted, in the queue's order.
	Release []Release
	// Wake holds the pods whose refused ResourceClaims now fit, and are to be tried again.
	Wake []*corev1.Pod
	// Eviction is nil unless pods are to be evicted. A plan that releases pods has none.
	Eviction *Eviction
	// Waits says why pods stay, in the queue's order. Of pods that wait alike it may have only the first.
	Waits []*Wait
	// Head is the first of those that waits for a cap, or else the first of all. It is nil if none stays.
	Head *Wait
	// NodeClaims is for the plans of other namespaces.
	NodeClaims []NodeClaim
	// WatchesNodes is true if the plan can change with the pods of other namespaces.
	WatchesNodes bool
	// RequeueAfter is the time after which the plan can change although no pod, quota or node has. It is 0 for never.
	RequeueAfter time.Duration
}

// Release is a pod whose gate is to be lifted.
type Release struct {
	Pod *corev1.Pod
	// Gang is set if the pod must be released only together with the others that have it.
	Gang gang.ID
	// Models is set if the pod must be kept to fewer models than it accepts.
	Models []string
	// Node is where the plan has found room for these Needs. It is empty for a pod that is released on its quota alone.
	Node  string
	Needs *occupancy.Needs
	// Prefer is true if the pod's scheduler should be told to prefer that node.
	Prefer bool
	// Borrowed is true for a pod that starts outside its team's guarantee.
	Borrowed bool
}

// Wait says why a pod, or the gang that it is the first of, stays in the queue. The fields after Code are set where they apply.
type Wait struct {
	Pod   *corev1.Pod
	Owner workload.Owner
	Code  reason.Code
	// BlocksQueue is true if the pod waits for caps, and no pod behind it that needs one of those is released before it.
	BlocksQueue bool
	// Behind names such a pod, if this one is held up by it.
	Behind string
	// Gang is set for a gang. Missing counts the members that do not exist yet.
	Gang              gang.ID
	GangSize, Missing int
	// OtherSize is a smaller size that some of the members give.
	OtherSize int
	// Exceeded holds the quotas that the pod does not fit, and Nodes the nodes that it claims. Holders says which pods hold the room.
	Exceeded budget.ExceededErrors
	Nodes    []string
	Holders  Holders
	// SuitableNodes is the number of nodes that could hold the pod alone, if they were empty.
	SuitableNodes int
	// Preemption says whether pods are evicted for it, and Leaving counts those that it waits for.
	Preemption Preemption
	Leaving    int
	// Deployment names the pod's own Deployment, if the pod waits only for the old pods of a rolling update.
	Deployment string
	// Err is why its gate could not be lifted, or why its gang's size is not known.
	Err error
	// Team names the pod's team, and Guarantor the one whose guarantee has room for it. CanBorrow is true if it may start outside the first's.
	Team, Guarantor string
	CanBorrow       bool
	// AwaitsClaims is true if the pod has no gate, and waits for its ResourceClaims.
	AwaitsClaims bool
	// BehindOwnedClaims is true if the pod's room is held by the ResourceClaims of waiting pods, which may include itself.
	BehindOwnedClaims bool
}

// Workload is equal for the pods of one gang, and for the other pods of one controller.
type Workload struct {
	gang gang.ID
	uid  types.UID
}

// Workload returns that of the pod that waits.
func (w *Wait) Workload() Workload {
	if w.Gang != (gang.ID{}) {
		return Workload{gang: w.Gang}
	}
	return Workload{uid: cmp.Or(w.Owner.UID, w.Pod.UID)}
}

// cycle is the state of one call to Next.
type cycle struct {
	snapshot *Snapshot
	plan     Plan
	// inTeam is true if the namespace belongs to a team. No priority then lets its pods pass those that room was freed for.
	inTeam bool
	// teamHasRoom, if set, reports whether that team would let an option start without these victims.
	teamHasRoom func(e *entry, o *option, victims []*unit) bool
	// enforced and keys are as pricing needs them: whether any cap applies to the pods, and which caps in GPUs do.
	enforced bool
	keys     []gpu.Key
	// balance and cluster are the snapshot's, with what this cycle has set aside. The namespaces of teams share one cluster.
	balance budget.Balance
	cluster *occupancy.Cluster
	// released holds the pods of plan.Release as the holders that they are about to be.
	released []Holder
	// owned is what the ResourceClaims of waiting pods hold. Waiting does not free that.
	owned gpu.Usage
	// otherClaims holds those of other namespaces that the walk has not reached.
	otherClaims []NodeClaim
	// steers is true once the plan chooses nodes by something that Quotient's scheduler does not know, such as a claim.
	steers bool
	// claimed is what the pods that claim nodes would cost together.
	claimed gpu.Usage
	// unplaced counts the released pods that wait for an autoscaler.
	unplaced int
	// blocked holds the caps that an entry waits for, and short the entries that evictions might help.
	blocked []blockedCap
	short   []*entry
	// judged counts the entries that were priced and then had to stay. alike holds why, for the entries that ask for the same.
	judged int
	alike  map[alikeKey]*Wait
	listed map[Workload]bool
	needs  map[needsKey]*occupancy.Needs
	// rejoining holds how many members wait, for each gang that also has running ones.
	rejoining map[gang.ID]int
	// rollouts is nil until a Deployment's pod does not fit.
	rollouts *rollouts
}

// Next returns the plan for a snapshot, which it does not change.
func Next(s *Snapshot) Plan {
	if len(s.Waiting) == 0 {
		return Plan{}
	}
	c := newCycle(s, s.Cluster.Clone())

	// 1. Put the members of gangs together, and order the entries by priority and then by age.
	queue := c.entries()
	if !s.Counted {
		return Plan{Head: queue[0].newWait(reason.BeingCounted)}
	}

	// 2. In that order, release each entry that has room in its quotas and on nodes, and keep room for those that wait.
	var next *Wait
	for _, e := range queue {
		if len(c.plan.Release)+len(c.plan.Wake) >= s.MaxReleases {
			next = e.newWait(reason.BeingReleased)
			c.requeueAt(s.Now)
			break
		}
		c.consider(e)
	}

	// 3. Choose victims for the first entry that evictions help. If this cycle releases pods, the next one does that, once they are counted.
	if len(c.plan.Release) == 0 {
		c.chooseVictims()
	}

	// 4. Name the head.
	c.plan.nameHead(next)
	return c.plan
}

// nameHead sets the Head. next is the entry at which the plan has stopped, if it has.
func (p *Plan) nameHead(next *Wait) {
	if i := slices.IndexFunc(p.Waits, func(w *Wait) bool { return w.BlocksQueue }); i >= 0 {
		p.Head = p.Waits[i]
	} else if p.Head = next; next == nil && len(p.Waits) > 0 {
		p.Head = p.Waits[0]
	}
}

func newCycle(s *Snapshot, cluster *occupancy.Cluster) *cycle {
	c := &cycle{
		snapshot: s, balance: s.Balance, cluster: cluster, otherClaims: s.OtherClaims,
		enforced: s.Quotas.FirstEnforcing() != nil, keys: s.Quotas.Keys(),
		alike: map[alikeKey]*Wait{}, listed: map[Workload]bool{}, needs: map[needsKey]*occupancy.Needs{}, rejoining: map[gang.ID]int{},
	}
	for i := range s.Waiting {
		c.owned = c.owned.Add(s.Waiting[i].Owned)
	}
	for i := range s.Holders {
		// A pod for which no node has come in time must not keep others from asking for one.
		if h := &s.Holders[i]; s.Unplaced.Has(h.UID) && (h.UnboundSince.IsZero() || !c.reached(h.UnboundSince.Add(cmp.Or(s.TakeBackAfter, scaleUpPatience)))) {
			c.unplaced++
		}
	}
	return c
}

// overdue reports whether a released pod has been unbound for too long.
func (c *cycle) overdue(h *Holder) bool { return c.isLate(h.UnboundSince) }

func (c *cycle) isLate(since time.Time) bool {
	if since.IsZero() || c.snapshot.TakeBackAfter == 0 {
		return false
	}
	return c.reached(since.Add(c.snapshot.TakeBackAfter))
}

// reached reports whether a time has come. If not, it asks for a cycle at that time.
func (c *cycle) reached(at time.Time) bool {
	if c.snapshot.Now.Before(at) {
		c.requeueAt(at)
		return false
	}
	return true
}

// requeueAt asks for another cycle no later than at this time.
func (c *cycle) requeueAt(at time.Time) {
	c.plan.RequeueAfter = Sooner(c.plan.RequeueAfter, max(at.Sub(c.snapshot.Now), time.Millisecond))
}

// Sooner returns the shorter of two delays, where 0 means never.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
