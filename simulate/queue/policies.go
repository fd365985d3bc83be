package queue

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/workload"
)

// Policy says what a team's number of GPUs means.
type Policy string

const (
	// Static makes it a quota with a queue.
	Static Policy = "static"
	// Teams makes it a guarantee, beyond which the team borrows.
	Teams Policy = "teams"
)

// ParsePolicy reads the name of a policy, in any case.
func ParsePolicy(name string) (Policy, error) {
	if p := Policy(strings.ToLower(strings.TrimSpace(name))); p == Static || p == Teams {
		return p, nil
	}
	return "", fmt.Errorf("--policy is %.64q; write %s or %s", name, Static, Teams)
}

// staticQuotas plans one namespace at a time, and again whenever the controller would.
type staticQuotas struct {
	*replay
	// plans has the last plan of each namespace in which jobs wait. outdated holds those that are to be planned again, in that order.
	plans    map[*namespace]plan.Plan
	outdated []*namespace
}

func newStaticQuotas(r *replay) *staticQuotas {
	for _, n := range r.namespaces {
		n.snapshot.Quotas = budget.Quotas{{
			ObjectMeta: metav1.ObjectMeta{Name: n.team.Name},
			Spec:       v1alpha1.GPUResourceQuotaSpec{Enforcement: v1alpha1.EnforcementQueue, Total: v1alpha1.TotalQuota{GPUs: anyModel(n.guaranteed)}},
		}}
	}
	return &staticQuotas{replay: r, plans: map[*namespace]plan.Plan{}}
}

func (*staticQuotas) refusal(n *namespace, j *Job) Refusal {
	if j.totalGPUs() > n.guaranteed {
		return LargerThanQuota
	}
	return ""
}

func (s *staticQuotas) changed(n *namespace) {
	s.markOutdated(n)
	s.markOthers(n)
}

func (s *staticQuotas) markOutdated(n *namespace) {
	if !slices.Contains(s.outdated, n) {
		s.outdated = append(s.outdated, n)
	}
}

// markOthers marks the namespaces whose plans depend on other namespaces' pods and claims.
func (s *staticQuotas) markOthers(except *namespace) {
	for _, n := range s.namespaces {
		if n != except && s.plans[n].WatchesNodes {
			s.markOutdated(n)
		}
	}
}

func (s *staticQuotas) settle(ctx context.Context) error {
	for len(s.outdated) > 0 && ctx.Err() == nil {
		n := s.outdated[0]
		s.outdated = slices.Delete(s.outdated, 0, 1)
		s.showWaiting(n, min(n.guaranteed-n.usedGPUs(), s.cluster.gpus))
		n.snapshot.Now, n.snapshot.Nodes = s.time(), plan.Nodes{Cluster: s.cluster.Cluster, OtherClaims: s.claimsBeside(n)}
		before, next := s.plans[n], plan.Next(&n.snapshot)
		if err := s.release(next.Release); err != nil {
			return err
		}
		if s.plans[n] = next; len(n.queues) == 0 {
			delete(s.plans, n)
		}
		if len(next.Release) > 0 || !slices.EqualFunc(before.NodeClaims, next.NodeClaims, plan.NodeClaim.Same) {
			s.markOthers(n)
		}
	}
	return ctx.Err()
}

func (s *staticQuotas) claimsBeside(n *namespace) (claims []plan.NodeClaim) {
	for other, p := range s.plans {
		if other != n {
			claims = append(claims, p.NodeClaims...)
		}
	}
	return plan.FirstClaims(claims)
}

// lendingTeams plans all namespaces together.
type lendingTeams struct {
	*replay
	snapshot plan.TeamsSnapshot
	prices   plan.Prices
}

func (*lendingTeams) refusal(n *namespace, j *Job) Refusal {
	cost := workload.Cost{Total: gpu.Usage{Cards: gpu.CardsOf(gpu.SetOf(card.Name), j.totalGPUs()*gpu.WholeCard)}}
	if n.team.ExceededAlone(cost, true) != nil {
		return LargerThanMax
	}
	if j.StaysInside && j.totalGPUs() > n.guaranteed {
		return LargerThanGuarantee
	}
	return ""
}

func (*lendingTeams) changed(*namespace) {}

func (t *lendingTeams) settle(ctx context.Context) error {
	var freed []plan.FreedRoom
	for again := true; again && ctx.Err() == nil && slices.ContainsFunc(t.namespaces, func(n *namespace) bool { return len(n.queues)+n.borrowers > 0 }); {
		next := plan.ForTeams(t.takeSnapshot(freed))
		for _, mark := range next.Marks {
			t.namespaces[mark.Namespace].setBorrowed(mark.Holder.UID, mark.Borrowed)
		}
		again, freed = len(next.Marks) > 0, nil
		for _, p := range next.Namespaces {
			if err := t.release(p.Release); err != nil {
				return err
			}
			if again = again || len(p.Release) > 0; p.Eviction != nil {
				t.evict(p.Eviction.Victims)
				again, freed = true, []plan.FreedRoom{{For: sets.New(p.Eviction.For.Pod.UID), Team: p.Eviction.Team}}
			}
		}
		again = again && slices.ContainsFunc(t.namespaces, func(n *namespace) bool { return len(n.queues) > 0 })
	}
	return ctx.Err()
}

func (t *lendingTeams) takeSnapshot(freed []plan.FreedRoom) *plan.TeamsSnapshot {
	t.snapshot = plan.TeamsSnapshot{
		Now: t.time(), Tree: t.tree, Namespaces: t.snapshot.Namespaces[:0], Nodes: plan.Nodes{Cluster: t.cluster.Cluster, Freed: freed},
		Capacity: card.Capacity.Times(t.cluster.gpus), MaxReleases: math.MaxInt, Prices: &t.prices,
	}
	for _, n := range t.namespaces {
		t.showWaiting(n, n.topGuaranteed+t.cluster.free)
		t.snapshot.Namespaces = append(t.snapshot.Namespaces, plan.TeamNamespace{Team: n.team.Name, Snapshot: n.snapshot})
	}
	return &t.snapshot
}
