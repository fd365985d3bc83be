package queue

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/nodestore"
)

// maxTeamReleases bounds the gates that one cycle for teams lifts. A pod for which room has been reclaimed may have to wait for that many.
const maxTeamReleases = 256

// teamsQueue is what the cycles for teams remember. One of them plans for all namespaces that belong to teams, since those compete for the same GPUs.
type teamsQueue struct {
	members map[string]*member
	prices  plan.Prices
	// guaranteedSince is when each waiting pod first had room in its team's guarantee.
	guaranteedSince map[types.UID]time.Time
}

// member is a namespace of a team, as the last cycle has left it.
type member struct {
	*cycle
	// taken is its snapshot. That is taken again once stale is true, or the time due has come.
	taken plan.Snapshot
	stale bool
	due   time.Time
}

// TeamsResult is the outcome of a cycle for teams.
type TeamsResult struct {
	// Namespaces has an entry for each that has been counted.
	Namespaces map[string]MemberResult
	Teams      map[*team.Team]*TeamResult
	// Healthy is the cluster's healthy GPUs.
	Healthy gpu.Usage
	// RequeueAfter is as in Result.
	RequeueAfter time.Duration
	// Planned is the time that the snapshots and the plan took.
	Planned time.Duration
}

// MemberResult is the outcome for one namespace.
type MemberResult struct {
	Result
	// Fresh is true if the namespace's own pods, claims or quotas have changed since the last cycle.
	Fresh bool
}

// TeamResult is the outcome for one team with its children.
type TeamResult struct {
	team.Use
	// Head is the first pod that waits, as NAMESPACE/POD, with what it waits for.
	Head, Reason, Message string
	// Guaranteed counts the pods that wait although their team's guarantee has room for them. GuaranteedSince is when the first began to.
	Guaranteed      int
	GuaranteedSince time.Time
	// Uncounted names a namespace whose use is not known, or whose ledger is not open.
	Uncounted string

	head *plan.Wait
}

// SetMember hands over a namespace of a team, as it has just been counted, for the next TeamsCycle. Cycle must not be called for it until RemoveMember has been.
func (q *Queue) SetMember(ctx context.Context, namespace Namespace) {
	q.readJobs(ctx, namespace)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.counted[namespace.Name] = &namespace
}

// RemoveMember takes a namespace out of the cycles for teams, and reports whether it was in them. It waits for one that is running.
func (q *Queue) RemoveMember(name string) bool {
	q.mu.Lock()
	_, isMember := q.counted[name]
	delete(q.counted, name)
	q.mu.Unlock()
	if isMember {
		q.teamsMu.Lock()
		defer q.teamsMu.Unlock()
		delete(q.teams.members, name)
	}
	return isMember
}

// TeamsCycle is Cycle for all namespaces that belong to teams. It also marks the pods that borrow.
func (q *Queue) TeamsCycle(ctx context.Context, members *team.Members, inventory *pricing.Inventory) TeamsResult {
	q.teamsMu.Lock()
	defer q.teamsMu.Unlock()
	if len(members.All) == 0 {
		q.teams = teamsQueue{members: map[string]*member{}}
		q.options.Nodes.Forget(nodestore.Teams)
		return TeamsResult{}
	}

	// 1. Take a snapshot of each namespace that has changed.
	began := q.options.Clock.Now()
	fresh := q.takeSnapshots(ctx)
	all := q.gather(ctx, members, inventory)

	// 2. Ask for a plan.
	next, healthy := q.options.Nodes.PlanTeams(all.snapshot, inventory)
	planned := q.options.Clock.Since(began)

	// 3. Carry it out.
	all.carryOut(ctx, &next)

	// 4. Report what still waits, and what each team uses.
	result := TeamsResult{Namespaces: map[string]MemberResult{}, Teams: q.teamResults(members, &next), Healthy: healthy, Planned: planned}
	for i, name := range all.names {
		m, t := all.members[name], members.Of(name)
		if m == nil {
			result.addUncounted(t, name)
			continue
		}
		p := &next.Namespaces[i]
		m.result.RequeueAfter = plan.Sooner(m.result.RequeueAfter, p.RequeueAfter)
		m.report(p)
		if !all.snapshot.Namespaces[i].Counted || !m.takesReservations() && !m.namespace.Terminating {
			result.addUncounted(t, name)
		}
		if status := &m.result.Status; status.Workers > 0 && status.Reason == "" {
			status.Reason, status.Message = string(reason.BeingCounted), whatItWaitsFor(&plan.Wait{Code: reason.BeingCounted}, "")
		}
		result.add(t, m, p.Head)
		result.Namespaces[name] = MemberResult{m.result, fresh[name]}
		result.RequeueAfter = plan.Sooner(result.RequeueAfter, m.result.RequeueAfter)
	}
	return result
}

// takeSnapshots brings each member up to date, and returns those that have been counted again.
func (q *Queue) takeSnapshots(ctx context.Context) (fresh map[string]bool) {
	q.mu.Lock()
	counted := maps.Clone(q.counted)
	q.mu.Unlock()
	fresh = map[string]bool{}
	now := q.options.Clock.Now()
	for name, namespace := range counted {
		m := q.teams.members[name]
		fresh[name] = m == nil || m.namespace != namespace
		if !fresh[name] && !m.stale && (m.due.IsZero() || now.Before(m.due)) {
			if m.result = (Result{}); !m.due.IsZero() {
				m.requeueAfter(m.due.Sub(now))
			}
			continue
		}
		m = &member{cycle: q.newCycle(namespace)}
		m.leaveNodes()
		m.prepare(ctx)
		if m.taken = *m.snapshot; m.result.RequeueAfter > 0 {
			m.due = now.Add(m.result.RequeueAfter)
		}
		q.teams.members[name] = m
	}
	return fresh
}

// takesReservations reports whether a lift could be admitted.
func (m *member) takesReservations() bool {
	return m.namespace.Ledger.Spec.State == v1alpha1.LedgerOpen
}

// teamsCycle is one pass over the queues of all teams.
type teamsCycle struct {
	queue    *Queue
	snapshot *plan.TeamsSnapshot
	// names has that of each of the snapshot's namespaces, and members those that have been counted.
	names   []string
	members map[string]*member
	teams   *team.Members
}

// gather puts the members' snapshots together. A namespace that has not been counted under its present team holds up its tree.
func (q *Queue) gather(ctx context.Context, members *team.Members, inventory *pricing.Inventory) *teamsCycle {
	c := &teamsCycle{queue: q, members: map[string]*member{}, teams: members}
	for _, top := range members.Top {
		c.names = append(c.names, members.Namespaces(top)...)
	}
	slices.Sort(c.names)
	c.snapshot = &plan.TeamsSnapshot{
		Now: q.options.Clock.Now(), Tree: members.Tree, Namespaces: make([]plan.TeamNamespace, len(c.names)), MaxReleases: maxTeamReleases, Prices: &q.teams.prices,
	}
	scaleUpPods := q.options.ScaleUpPods(ctx)
	for i, name := range c.names {
		n, t := &c.snapshot.Namespaces[i], members.Of(name)
		n.Team = t.Name
		if m := q.teams.members[name]; m != nil {
			n.Snapshot, c.members[name], m.snapshot = m.taken, m, &n.Snapshot
			n.Counted, n.ScaleUpPods = ledger.Covers(m.namespace.Ledger, t.Path), scaleUpPods
			if !m.takesReservations() {
				n.Waiting = nil
			}
		}
		n.Inventory = inventory
	}
	return c
}

func (c *teamsCycle) carryOut(ctx context.Context, next *plan.TeamsPlan) {
	c.writeMarks(ctx, next.Marks)
	// The lifts of one namespace stay together, so that they share a write of its ledger.
	var lifts []lift
	for i, name := range c.names {
		if m, p := c.members[name], &next.Namespaces[i]; len(p.Release) > 0 {
			lifts = append(lifts, m.liftsOf(ctx, p.Release)...)
			m.changed()
		}
	}
	liftAll(ctx, lifts)
	for i, name := range c.names {
		m, p := c.members[name], &next.Namespaces[i]
		if m == nil {
			continue
		}
		if len(p.Wake) > 0 {
			m.wake(ctx, p.Wake)
			m.changed()
		}
		m.storePlaces(ctx)
		if p.Eviction != nil {
			m.evictFor(ctx, p.Eviction.For, c.evictionScope(i, p))
			m.changed()
			m.requeueAfter(0) // The plan has stopped at this eviction.
		}
	}
}

// changed records that the cycle has done something that the member's snapshot does not show.
func (m *member) changed() { m.stale, m.askedFor = true, nil }

// evictionScope returns that of an eviction for a pod of the snapshot's namespace with this index.
func (c *teamsCycle) evictionScope(index int, first *plan.Plan) scope {
	return scope{
		queue: nodestore.Teams,
		cycleOf: func(namespace string) *cycle {
			c.members[namespace].changed()
			return c.members[namespace].cycle
		},
		replan: func(spared sets.Set[types.UID]) plan.Plan {
			if p := first; p != nil {
				first = nil
				return *p
			}
			for i := range c.snapshot.Namespaces {
				c.snapshot.Namespaces[i].Spared = spared
			}
			return c.queue.options.Nodes.ReplanTeams(c.snapshot).Namespaces[index]
		},
		reclaimed: func(namespace string) { c.queue.countReclaimed(c.teams.Of(namespace).Name) },
	}
}

func (q *Queue) countReclaimed(name string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reclaimed[name]++
}

// Reclaimed returns the number of a team's pods that this Queue has evicted for guarantees.
func (q *Queue) Reclaimed(name string) int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.reclaimed[name]
}
