package queue

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/waiting"
	"quotient.dev/quotient/plugin/view"
)

// item is a workload with what its team has to do with its wait.
type item struct {
	view.Workload
	Team string `json:"team,omitempty"`
	// Guarantor names the team whose guarantee has room for the workload.
	Guarantor string `json:"guarantor,omitempty"`

	// teams has the state of its team, and then of those above it.
	teams []v1alpha1.TeamReport
}

// withTeams joins the workloads with what the quotas of their teams say.
func withTeams(workloads []view.Workload, quotas []v1alpha1.GPUResourceQuota) []item {
	statuses := map[string]*v1alpha1.GPUResourceQuotaStatus{}
	for i := range quotas {
		if q := &quotas[i]; budget.IsTeamQuota(q) && len(q.Status.Teams) > 0 {
			statuses[q.Namespace] = &q.Status
		}
	}
	items := make([]item, len(workloads))
	for i := range workloads {
		w := &items[i]
		w.Workload = workloads[i]
		status := statuses[w.Namespace]
		if status == nil {
			continue
		}
		if w.Team, w.teams = status.Teams[0].Name, status.Teams; status.Queued == nil || w.Place == 0 {
			continue
		}
		if at := slices.IndexFunc(status.Queued.Waits, func(wait v1alpha1.QueueWait) bool { return slices.Contains(w.Pods, wait.Pod) }); at >= 0 {
			w.Guarantor = status.Queued.Waits[at].Guarantor
		}
	}
	return items
}

// teamsOf returns the teams of these workloads and those above them, each once, in the order of their names.
func teamsOf(items []item) []v1alpha1.TeamReport {
	byName := map[string]v1alpha1.TeamReport{}
	for i := range items {
		for _, report := range items[i].teams {
			byName[report.Name] = report
		}
	}
	var teams []v1alpha1.TeamReport
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		teams = append(teams, byName[name])
	}
	return teams
}

func (o *options) printTeams(out io.Writer, teams []v1alpha1.TeamReport) {
	if len(teams) == 0 {
		return
	}
	fmt.Fprintln(out, "\nPLACE counts inside a namespace. A team's namespaces share one queue, so pods of its others may come first.")
	shown := teams
	if o.output != cmdutil.Wide {
		shown = teams[:min(len(teams), maxMessages)]
	}
	for i := range shown {
		for _, line := range waiting.DescribeTeam(&shown[i]) {
			fmt.Fprintln(out, cmdutil.Text(line))
		}
	}
	if more := len(teams) - len(shown); more > 0 {
		fmt.Fprintf(out, "-o wide has the other %d teams.\n", more)
	}
}
