package nodestore

import (
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/pricing"
)

// Teams stands in place of a namespace for the one queue of all teams. No namespace has such a name.
const Teams = "(teams)"

// healthyGPUs is the cluster's healthy GPUs, with what they were derived from.
type healthyGPUs struct {
	gpu.Usage
	cluster   *occupancy.Cluster
	inventory *pricing.Inventory
}

// PlanTeams is Plan for the namespaces that belong to teams. It also returns the cluster's healthy GPUs.
func (s *Store) PlanTeams(snapshot *plan.TeamsSnapshot, inventory *pricing.Inventory) (plan.TeamsPlan, gpu.Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	nodes, changesAt := s.begin(Teams, now)
	if s.healthy.inventory != inventory || !s.bound.SameNodes(s.healthy.cluster) {
		s.healthy = healthyGPUs{cluster: s.bound, inventory: inventory}
		for _, n := range s.nodes {
			s.healthy.Usage = s.healthy.Add(n.HealthyGPUs(inventory))
		}
	}
	snapshot.Nodes, snapshot.Capacity, snapshot.Unbound = nodes, s.healthy.Requests, map[types.UID]*occupancy.Needs{}
	for uid := range nodes.Unplaced {
		if p := s.pending[uid]; p.InTeam {
			snapshot.Unbound[uid] = p.Needs
		}
	}
	for i := range snapshot.Namespaces {
		s.addNeeds(&snapshot.Namespaces[i].Snapshot, func(*plan.Waiting) bool { return true })
	}

	next := plan.ForTeams(snapshot)
	all := plan.Plan{WatchesNodes: len(snapshot.Unbound) > 0}
	for i := range next.Namespaces {
		p := &next.Namespaces[i]
		p.WatchesNodes = p.WatchesNodes || len(p.Release) > 0
		requeueAt(p, changesAt, now)
		all.Release, all.NodeClaims = append(all.Release, p.Release...), append(all.NodeClaims, p.NodeClaims...)
		all.WatchesNodes = all.WatchesNodes || p.WatchesNodes
	}
	all.NodeClaims = plan.FirstClaims(all.NodeClaims)
	s.commit(Teams, &all, now)
	return next, s.healthy.Usage
}

// ReplanTeams is Replan for a snapshot that has been through PlanTeams.
func (s *Store) ReplanTeams(snapshot *plan.TeamsSnapshot) plan.TeamsPlan {
	s.mu.Lock()
	defer s.mu.Unlock()
	return plan.ForTeams(snapshot)
}
