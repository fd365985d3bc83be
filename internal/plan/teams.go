package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
)

// TeamsSnapshot is the state of all teams' queues at one moment.
type TeamsSnapshot struct {
	Now  time.Time
	Tree *team.Tree
	// Namespaces holds those that belong to teams.
	Namespaces []TeamNamespace
	// Nodes has, in OtherClaims, the claims of the other namespaces. Only borrowers leave them room.
	Nodes
	// Unbound holds what each of the Unplaced pods asks of a node.
	Unbound map[types.UID]*occupancy.Needs
	// Capacity is that of the cluster's healthy cards.
	Capacity gpu.Amounts
	// MaxReleases bounds the pods that one plan releases, over all namespaces.
	MaxReleases int
	// Prices should be the same for each snapshot. The plan changes it.
	Prices *Prices
}

// TeamNamespace is a namespace of a team. If the tree lacks that team, or gives it children, it is treated as not counted yet.
type TeamNamespace struct {
	Team string
	// Snapshot needs no Now, Nodes or MaxReleases. Its quotas act as they do without a team.
	Snapshot
}

// TeamsPlan is what to do with all teams' queues.
type TeamsPlan struct {
	// Namespaces has a plan for each namespace of the snapshot, in the same order. At most one has an Eviction,
	// whose victims may be in any of the namespaces. Unlike a plan of Next, it may release pods too.
	Namespaces []Plan
	// Marks holds the released pods whose mark is to change.
	Marks []Mark

	cycle *teamsCycle
}

// Paused reports whether the plan has left out a tree, because one of its namespaces is not counted.
func (p *TeamsPlan) Paused() bool {
	return slices.ContainsFunc(p.cycle.root.children, func(top *teamState) bool { return top.uncounted })
}

// Mark says that a pod has become a borrower, or has stopped being one.
type Mark struct {
	// Namespace is an index into the snapshot's Namespaces.
	Namespace int
	Holder    *Holder
	Borrowed  bool
}

// teamsCycle is the state of one call to ForTeams.
type teamsCycle struct {
	snapshot *TeamsSnapshot
	// root stands for the cluster. It is the guarantor of the pods that no team's guarantee holds.
	root       *teamState
	leaves     []*teamState
	namespaces []*teamNamespace
	// cluster is the snapshot's, with what this cycle has set aside. The cycles of all namespaces share it.
	cluster *occupancy.Cluster
	// releases counts those of the plan, and evicts is true once it has victims.
	releases int
	evicts   bool
	// claims counts those that the cluster has, and claimsTried the entries that have tried to add one.
	claims, claimsTried int
	// borrowers holds the running pods outside their own team's guarantee, once they are needed. leaving caches leavingPods.
	borrowers, leaving sets.Set[types.UID]
}

// ForTeams returns the plan for a snapshot. A pod is evicted only if it borrows, and only for a pod that then runs inside a guarantee.
// Each eviction therefore raises the use of guarantees, which rules out loops.
//
// Nodes are cleared only for a pod whose GPUs the plan can follow. Any other gets room under each max, but no node.
func ForTeams(s *TeamsSnapshot) TeamsPlan {
	c := newTeamsCycle(s)

	// 1. Decide which running and waiting pods each guarantee holds, from the lowest teams upwards.
	for _, top := range c.root.children {
		if !top.uncounted {
			c.assignGuarantees(top)
		}
	}

	// 2. Release the waiting pods that a guarantee holds, and evict borrowers for the first that lacks room, released or not.
	c.reclaimForUnbound()
	c.startGuaranteed()

	// 3. Lend the GPUs that are still idle.
	c.lend()

	// 4. Say why the other pods stay, and let the namespaces' own quotas evict.
	for _, n := range c.namespaces {
		c.listWaits(n)
	}
	c.preemptForQuotas()

	plan := TeamsPlan{Namespaces: make([]Plan, len(c.namespaces)), cycle: c}
	for i, n := range c.namespaces {
		plan.Namespaces[i] = n.plan
	}
	for _, t := range c.leaves {
		plan.Marks = t.appendMarks(plan.Marks)
	}
	return plan
}

func newTeamsCycle(s *TeamsSnapshot) *teamsCycle {
	c := &teamsCycle{snapshot: s, root: &teamState{}, cluster: s.Cluster.Clone(), namespaces: make([]*teamNamespace, len(s.Namespaces))}
	states := map[string]*teamState{}
	var add func(parent *teamState, teams []*team.Team)
	add = func(parent *teamState, teams []*team.Team) {
		for _, spec := range teams {
			t := &teamState{Team: spec, parent: parent, depth: parent.depth + 1}
			parent.children, states[spec.Name] = append(parent.children, t), t
			if add(t, spec.Children); len(spec.Children) == 0 {
				c.leaves = append(c.leaves, t)
			}
		}
	}
	add(c.root, s.Tree.Top)

	waiting := 0
	for i := range s.Namespaces {
		t := states[s.Namespaces[i].Team]
		if t == nil {
			t = &teamState{Team: team.NewTree([]team.Spec{{Name: s.Namespaces[i].Team}}).Top[0], parent: c.root, depth: 1, uncounted: true}
		}
		c.namespaces[i] = c.newNamespace(i, t)
		t.namespaces = append(t.namespaces, c.namespaces[i])
		t.top().uncounted = t.top().uncounted || !s.Namespaces[i].Counted || len(t.children) > 0
		waiting += len(s.Namespaces[i].Waiting)
	}
	s.Prices.keepAtMost(waiting)
	for _, t := range c.leaves {
		if !t.top().uncounted {
			t.countPods(c.root)
		}
	}
	return c
}

// stopped reports whether the plan releases no more pods. After an eviction the next cycle goes on, once it knows who is leaving.
func (c *teamsCycle) stopped() bool { return c.evicts || c.releases >= c.snapshot.MaxReleases }

// listWaits says why a namespace's pods stay.
func (c *teamsCycle) listWaits(n *teamNamespace) {
	code := reason.Queued
	if n.team.top().uncounted || n.team.demoting {
		code = reason.BeingCounted
	} else if c.stopped() {
		code = reason.BeingReleased
	}
	for i := range n.queue {
		e := &n.queue[i]
		// An entry that blocks the queue or has pods evicted for it is always listed.
		important := e.wait != nil && (e.wait.BlocksQueue || e.wait.Preemption != NotTried)
		if e.released || !important && len(n.plan.Waits) >= maxJudged {
			continue
		}
		if e.wait == nil {
			if e.wait = e.newWait(code); code == reason.Queued && !e.canBorrow {
				e.wait.Behind, e.wait.Exceeded = n.team.head.Behind, n.team.head.Exceeded
			}
		}
		if e.guarantor != nil {
			e.wait.Guarantor = e.guarantor.Name
		}
		e.wait.Team, e.wait.CanBorrow = n.team.Name, e.canBorrow
		if important || !n.listed[e.wait.Workload()] {
			n.addWait(e.wait)
		}
	}
	if n.plan.WatchesNodes = len(n.plan.Waits) > 0; n.plan.WatchesNodes && c.stopped() {
		n.requeueAt(c.snapshot.Now)
	}
	n.plan.nameHead(nil)
}
