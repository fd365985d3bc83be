package queue

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
)

// teamResults returns a result for each team, with what the plan knows of it.
func (q *Queue) teamResults(members *team.Members, next *plan.TeamsPlan) map[*team.Team]*TeamResult {
	results, uses := make(map[*team.Team]*TeamResult, len(members.All)), next.Uses()
	since, now := map[types.UID]time.Time{}, q.options.Clock.Now()
	for _, t := range members.All {
		r := &TeamResult{Use: team.Use{Borrowed: uses[t].Borrowed}, Guaranteed: len(uses[t].Guaranteed)}
		for _, uid := range uses[t].Guaranteed {
			if since[uid] = q.teams.guaranteedSince[uid]; since[uid].IsZero() {
				since[uid] = now
			}
			if r.GuaranteedSince.IsZero() || since[uid].Before(r.GuaranteedSince) {
				r.GuaranteedSince = since[uid]
			}
		}
		results[t] = r
	}
	if next.Paused() { // The plan says nothing of some pods, which must not start their wait again.
		maps.Copy(since, q.teams.guaranteedSince)
	}
	q.teams.guaranteedSince = since

	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.reclaimed, func(name string, _ int64) bool { return members.Team(name) == nil })
	return results
}

// add counts a namespace in its team and in those above it. head is nil if none of its pods waits.
func (r *TeamsResult) add(t *team.Team, m *member, head *plan.Wait) {
	used := gpu.UsageFromAPI(m.namespace.Ledger.Spec.Used)
	for above := range t.AndAncestors() {
		sum := r.Teams[above]
		sum.Used, sum.Queued = sum.Used.Add(used), sum.Queued.Add(m.asked())
		if head != nil && (sum.head == nil || comesBefore(head, sum.head, above == t)) {
			status := &m.result.Status
			sum.head, sum.Head, sum.Reason, sum.Message = head, m.namespace.Name+"/"+status.Head, status.Reason, status.Message
		}
	}
}

// comesBefore orders the heads of two namespaces. Priority counts only inside a team without children.
func comesBefore(a, b *plan.Wait, byPriority bool) bool {
	if byPriority {
		return workload.CompareQueued(a.Pod, b.Pod) < 0
	}
	return workload.QueuedAt(a.Pod).Before(workload.QueuedAt(b.Pod))
}

func (r *TeamsResult) addUncounted(t *team.Team, namespace string) {
	for above := range t.AndAncestors() {
		if r.Teams[above].Uncounted == "" {
			r.Teams[above].Uncounted = namespace
		}
	}
}
