package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// clusterTeams is the GPUTeams, for a user who may read them. tree is nil for any other.
type clusterTeams struct {
	tree     *team.Tree
	statuses map[string]*v1alpha1.GPUTeamStatus
}

func (in *inspector) allTeams(ctx context.Context) *clusterTeams {
	if in.teams != nil {
		return in.teams
	}
	in.teams = &clusterTeams{statuses: map[string]*v1alpha1.GPUTeamStatus{}}
	var list v1alpha1.GPUTeamList
	if err := in.client.List(ctx, &list); meta.IsNoMatchError(err) || in.saw(err, "GPUTeams", "whether the file gives a namespace a team") {
		in.teams.tree = team.TreeOf(list.Items)
	}
	for i := range list.Items {
		in.teams.statuses[list.Items[i].Name] = &list.Items[i].Status
	}
	return in.teams
}

// joinTeam puts a namespace that a document creates or labels into the team that would take it. Its present pods are not moved.
func (p *manifestCheck) joinTeam(ctx context.Context, namespace *corev1.Namespace) {
	all := p.allTeams(ctx)
	if all.tree == nil || len(all.tree.All) == 0 {
		return
	}
	state, joined := p.quotasOf(ctx, namespace.Name), all.tree.TeamOf(namespace, p.own)
	if slices.Equal(joined.Names(), state.team.own.Names()) {
		return
	}
	var reports []v1alpha1.TeamReport
	for t := range joined.AndAncestors() {
		report := v1alpha1.TeamReport{Name: t.Name, Amounts: all.statuses[t.Name].Amounts, Hours: all.statuses[t.Name].Hours}
		if t.Problem != nil {
			report.NotReady = string(t.Problem.Kind)
		}
		reports = append(reports, report)
	}
	state.quotas = slices.DeleteFunc(state.quotas, func(q v1alpha1.GPUResourceQuota) bool { return budget.IsTeamQuota(&q) })
	if joined != nil {
		quota := budget.NewTeamQuota(namespace.Name)
		quota.Status.Teams = reports
		state.quotas = budget.Sorted(append(state.quotas, *quota))
	}
	state.team, state.edited = newTeamState(reports), true
	if !p.created[namespace.Name] {
		p.couldNotCheck("what the pods that exist in %s would take of its new team", namespace.Name)
	}
}

// releaseFromTeam completes quotaState.release for the pods that a document replaces: some may be borrowers, or queued.
func (p *manifestCheck) releaseFromTeam(ctx context.Context, state *quotaState, replaced []corev1.Pod) {
	for i := range replaced {
		if pod := &replaced[i]; borrow.Marked(pod) {
			state.team.remove(team.Use{Borrowed: p.usage(ctx, replaced[i:i+1])})
		} else if state.inTeam() && workload.Queued(pod) {
			state.team.remove(team.Use{Queued: p.nodes(ctx).inventory.Charge(pod, cmdutil.DefaultDialects()).Asked.Total})
		}
	}
}

// addTeamShares says how many of a document's pods its team's guarantee has room for, how many would borrow, and what the rest would wait for.
func (p *manifestCheck) addTeamShares(r *report, t *trial, state *quotaState, result outcome) {
	if !t.charged() || !state.inTeam() || workload.Held(t.pod) && !workload.Queued(t.pod) {
		return
	}
	if r.Team == nil || t.guessed && len(state.team.keys()) > 0 {
		p.couldNotCheck("whether the team of %s has room: its amounts, or the pod's models, are not known", r.Namespace)
		r.Verdict = verdictUnverified
		return
	}
	guaranteed := result.admitted - result.borrowing
	r.Replicas.Guaranteed, r.Replicas.Borrowing = &guaranteed, &result.borrowing
	var shares []string
	share := func(pods int64, text string) {
		if pods > 0 {
			shares = append(shares, english.Plural(int(pods), "pod", "")+" would "+text)
		}
	}
	share(guaranteed, "be inside the guarantee")
	idle := "there are any"
	if state.team.reports[0].QueuedPods > 0 {
		idle = "the team's queued pods leave any"
	}
	share(result.borrowing, "borrow idle GPUs if "+idle+", and could then be evicted")
	if result.teamLacks != nil {
		share(result.queued, "wait for room in "+result.teamLacks.Describe())
	}
	if shares == nil {
		return
	}
	r.Team.Message = strings.Join(shares, "; ")
	if result.queued > 0 && result.teamLacks != nil && cannotBorrow(t.borrow) {
		r.Team.Message += fmt.Sprintf(". It cannot borrow, since %s.%s", t.borrow.Describe(), borrowRemedy(t.borrow))
	}
	switch {
	case r.Kind != "Pod":
		if result.borrowing > 0 {
			r.Summary += fmt.Sprintf(", %d of them only by borrowing", result.borrowing)
		}
	case result.borrowing > 0:
		r.Summary = "it would borrow"
	case result.queued > 0:
		r.Summary = "it would wait in the queue"
	}
}
