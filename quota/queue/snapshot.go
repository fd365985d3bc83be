package queue

import (
	"context"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/ledger"
)

// maxReleases bounds the gates that one cycle lifts, so that the count and other namespaces do not wait long. It never splits a gang.
const maxReleases = 128

// forgetSettled drops what is remembered of pods that have gone, and of writes that the watch has caught up with.
func (s *queueState) forgetSettled(pods iter.Seq[*Pod], refused map[types.UID]workload.Cost) {
	if len(s.pods) == 0 {
		return
	}
	kept := make(map[types.UID]*podState, len(s.pods))
	for pod := range pods {
		state := s.pods[pod.UID]
		if state == nil {
			continue
		}
		if state.releasedAt != pod.Version {
			state.releasedAt = ""
		}
		if _, awaitsClaims := refused[pod.UID]; !pod.Gated && !awaitsClaims {
			state.backoff = nil
		}
		if pod.Node() != "" {
			state.unboundSince = time.Time{}
		}
		if !pod.Gated || pod.Place().QueuedAt.Equal(state.inherited) {
			state.inherited = time.Time{}
		}
		if order, err := resourceversion.CompareResourceVersion(pod.Version, state.mark.version); state.releasedAt == "" && (err != nil || order >= 0) {
			state.mark = markState{failedAt: state.mark.failedAt}
		}
		if *state != (podState{}) {
			kept[pod.UID] = state
		}
	}
	s.pods = kept
}

// justReleased reports whether a pod's gate has been lifted, although the watch does not show that yet.
func (s *queueState) justReleased(pod *Pod) bool {
	state := s.pods[pod.UID]
	return state != nil && state.releasedAt != ""
}

// waits reports whether a pod is in the queue.
func (s *queueState) waits(pod *Pod) bool {
	return pod.Unpacked != nil && workload.Queued(pod.Unpacked) && !s.justReleased(pod)
}

// takeSnapshot takes time in proportion to the namespace's pods. It prices none, and unpacks only those whose claims were refused.
// The snapshot lacks the nodes.
func (c *cycle) takeSnapshot(ctx context.Context) *plan.Snapshot {
	namespace := c.namespace
	s := &plan.Snapshot{
		Now: c.options.Clock.Now(), Quotas: namespace.Quotas, Inventory: namespace.Inventory, MaxReleases: maxReleases, Counted: true,
		TakeBackAfter: c.options.TakeBackAfter, Barred: c.state.barred,
	}
	reservedFor := func(types.UID, string) gpu.Usage { return gpu.Usage{} }
	var reservedForClaims map[types.UID]gpu.Usage
	if l := namespace.Ledger; l != nil {
		s.Counted = l.Spec.State == v1alpha1.LedgerOpen && (!namespace.Quotas.CapsGPUs() || ledger.ByModel(l))
		s.Balance = ledger.BalanceOf(l)
		reservedFor = ledger.Updates(l)
		if len(c.refused) > 0 {
			reservedForClaims = ledger.ReservedForClaims(l)
		}
	}

	var waiting, others int
	queues := namespace.Quotas.AnyQueues()
	for pod := range namespace.Pods {
		if pod.Unpacked != nil {
			waiting++
			continue
		}
		others++
		if pod.Node() == "" && pod.Usage().Workers > 0 && (queues || pod.Gang().Declared()) && c.state.pod(pod.UID).unboundSince.IsZero() {
			c.state.pod(pod.UID).unboundSince = s.Now
		}
	}
	if waiting+len(c.refused) == 0 && !namespace.InTeam { // Most namespaces never queue.
		c.state.gangs = nil
		return s
	}
	canBorrow := c.borrowTest(ctx, s)
	s.Waiting, s.Holders = make([]plan.Waiting, 0, waiting), make([]plan.Holder, 0, others)

	for pod := range namespace.Pods {
		var state podState
		if known := c.state.pods[pod.UID]; known != nil {
			state = *known
		}
		var mark gang.Mark
		if queues || pod.Gang().Declared() && !namespace.Ignored {
			mark = pod.Gang()
		}
		if c.state.waits(pod) {
			s.Waiting = append(s.Waiting, plan.Waiting{
				Pod: withPlace(pod.Unpacked, state.inherited), Revision: pod.Revision(), Owner: pod.Owner(), Gang: mark, Template: pod.Template(),
				Reserved: reservedFor(pod.UID, pod.Version), Backoff: state.backoff, TakenBackUntil: c.state.takenBack[pod.Owner().UID].until,
				CanBorrow: canBorrow(pod),
			})
		}
		if cost, refused := c.refused[pod.UID]; refused {
			s.Waiting = append(s.Waiting, plan.Waiting{
				Pod: pod.Unpack(), Revision: pod.Revision(), Owner: pod.Owner(), Reserved: reservedForClaims[pod.UID], Backoff: state.backoff, Claims: &cost,
			})
		}
		holder := plan.Holder{
			Name: pod.Name, UID: pod.UID, Priority: pod.Priority, QueuedAt: pod.Place().QueuedAt, Usage: pod.Usage(), Ready: pod.Ready,
			Revision: pod.Revision(), Owner: pod.Owner(), Gang: mark, Models: pod.ReleasedFor(), Static: pod.Static,
			UnboundSince: state.unboundSince, BoundAt: pod.BoundAt(), Deletion: pod.DeletionTimestamp(), Evicted: state.evicted, Pod: pod.Pod,
		}
		if c.state.justReleased(pod) && pod.Usage().Workers == 0 {
			holder.Usage, holder.Uncounted = pod.Asked(), true
			if reservedFor(pod.UID, pod.Version) == (gpu.Usage{}) { // No webhook reserves for it while enforcement is suspended.
				s.Balance.Reserved = s.Balance.Reserved.Add(pod.Asked())
			}
		}
		if holder.Usage.Workers > 0 {
			holder.Borrowed, holder.CanBorrow = c.state.isBorrower(pod), canBorrow(pod)
			s.Holders = append(s.Holders, holder)
		}
	}
	if namespace.Claims != nil {
		addClaims(s, namespace.Claims)
	}
	c.addGangs(ctx, s)
	if namespace.InTeam { // Its running pods can become victims or borrowers in any plan.
		c.addRunningGangs(ctx, s)
		s.Stalled = c.stalledUntil()
	}
	return s
}

// plan asks for the plan of a snapshot. Unless a quota queues, only a declared gang waits for nodes. Any other pod with the gate is
// left over from a quota that did, and is released as soon as the remaining caps allow.
func (c *cycle) plan(ctx context.Context) plan.Plan {
	s, queues := c.snapshot, c.namespace.Quotas.AnyQueues()
	knowsNodes := func(w *plan.Waiting) bool { return queues || w.Gang.Declared() }
	for i := range s.Waiting {
		if knowsNodes(&s.Waiting[i]) {
			s.ScaleUpPods, c.state.usesNodes = c.options.ScaleUpPods(ctx), true
			return c.options.Nodes.Plan(c.namespace.Name, s, knowsNodes)
		}
	}
	c.leaveNodes()
	s.Cluster = occupancy.NewCluster(nil)
	return plan.Next(s)
}

// leaveNodes gives up what the namespace's own plans have claimed.
func (c *cycle) leaveNodes() {
	if c.state.usesNodes {
		c.options.Nodes.Forget(c.namespace.Name)
		c.state.usesNodes = false
	}
}
