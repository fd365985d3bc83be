package view

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/team"
)

// Team is a GPUTeam, or what a namespace's quota reports of one. Its figures include those of the teams below it.
type Team struct {
	Name string `json:"name"`
	// Parent is the team above it in the tree, so it is empty if the parent in the spec is missing or cannot be used.
	Parent      string `json:"parent,omitempty"`
	Description string `json:"description,omitempty"`
	// State is QuotaNotReady, QuotaOver, QuotaSpent, QuotaFull, QuotaAlert or QuotaOK. Those in between compare use with the max, or with the hours.
	State string `json:"state"`
	// Fullest names the amount that is nearest its max.
	Fullest  string        `json:"fullest,omitempty"`
	Problems []TeamProblem `json:"problems,omitempty"`
	Amounts  []TeamAmount  `json:"amounts"`
	// Hours has the keys of its budget in hours, fullest first.
	Hours []Hours `json:"hours,omitempty"`
	// QueuedPods is the number of pods that wait, of which the guarantee has room for QueuedInGuarantee.
	QueuedPods        int32 `json:"queuedPods,omitempty"`
	QueuedInGuarantee int32 `json:"queuedInGuarantee,omitempty"`
	// Namespaces names those of the team itself whose quotas the user may list.
	Namespaces []string `json:"namespaces,omitempty"`

	// Reported is true if the team is known only from a quota. The fields below are then not set, and the state is never QuotaAlert.
	Reported bool  `json:"reported,omitempty"`
	Weight   int64 `json:"weight,omitempty"`
	// ThresholdPercent is the share of a max or of its hours at which its alert is raised. The JSON has the threshold of each of its Hours.
	ThresholdPercent int64 `json:"-"`
	// GPUs and BorrowedGPUs are those of all models together.
	GPUs         *Amount `json:"gpus,omitempty"`
	BorrowedGPUs *Amount `json:"borrowedGPUs,omitempty"`
	// Next is the first pod that waits, as NAMESPACE/POD.
	Next string `json:"next,omitempty"`
}

// The kinds of a team's problems.
const (
	TeamNotReady  = "NotReady"
	TeamNotBacked = "NotBacked"
	TeamOverlap   = "Overlap"
)

// TeamProblem is something about a team that an admin should put right.
type TeamProblem struct {
	Kind string `json:"kind"`
	// Reason is that of the team's condition.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// TeamAmount is a team's state in one amount. Only Guaranteed and Max are set until its use has been counted.
type TeamAmount struct {
	// Resource is as in a quota, such as "gpus.H100" or "requests.vram". Name is its short form, such as "H100" or "vram".
	Resource string `json:"resource"`
	Name     string `json:"name"`
	// Guaranteed and Max are nil unless the team names the amount there.
	Guaranteed *Amount `json:"guaranteed,omitempty"`
	Max        *Amount `json:"max,omitempty"`
	// Used is the sum of Inside, which is inside the guarantee, and Borrowed.
	Used     *Amount `json:"used,omitempty"`
	Inside   *Amount `json:"inside,omitempty"`
	Borrowed *Amount `json:"borrowed,omitempty"`
	// Lent and Unused are the rest of the guarantee: what other teams' borrowers hold, and what nobody does.
	Lent   *Amount `json:"lent,omitempty"`
	Unused *Amount `json:"unused,omitempty"`
	Queued *Amount `json:"queued,omitempty"`
}

// buildTeams returns the teams in the order of their tree. For one namespace, those are its team and the ones above it.
func buildTeams(in *Objects) []Team {
	tree, rows := readTeams(in)
	var own *team.Team
	for _, quota := range teamQuotas(in) {
		name := teamOf(quota)
		if row := rows[name]; row != nil {
			row.Namespaces = append(row.Namespaces, quota.Namespace)
			own = tree.Team(name)
		}
	}
	teams := []Team{}
	for _, t := range tree.All {
		if in.Namespace != "" && !slices.Contains(own.Names(), t.Name) {
			continue
		}
		row := rows[t.Name]
		if t.Above != nil {
			row.Parent = t.Above.Name
		}
		teams = append(teams, *row)
	}
	return InTreeOrder(teams)
}

// InTreeOrder returns the teams with each one before those below it. Those of one parent keep their order,
// and a team whose parent is not in the list is at the top.
func InTreeOrder(teams []Team) []Team {
	listed := make(map[string]bool, len(teams))
	for i := range teams {
		listed[teams[i].Name] = true
	}
	children := map[string][]*Team{}
	for i := range teams {
		parent := teams[i].Parent
		if !listed[parent] {
			parent = ""
		}
		children[parent] = append(children[parent], &teams[i])
	}
	ordered := make([]Team, 0, len(teams))
	var addBelow func(parent string)
	addBelow = func(parent string) {
		for _, t := range children[parent] {
			ordered = append(ordered, *t)
			addBelow(t.Name)
		}
	}
	addBelow("")
	return ordered
}

// teamQuotas returns the quotas that Quotient keeps in the namespaces of teams, by namespace.
func teamQuotas(in *Objects) (quotas []*v1alpha1.GPUResourceQuota) {
	for i := range in.Quotas {
		if budget.IsTeamQuota(&in.Quotas[i]) {
			quotas = append(quotas, &in.Quotas[i])
		}
	}
	slices.SortFunc(quotas, func(a, b *v1alpha1.GPUResourceQuota) int { return strings.Compare(a.Namespace, b.Namespace) })
	return quotas
}

// teamOf returns the team that such a quota reports. It is empty until the quota has a status.
func teamOf(quota *v1alpha1.GPUResourceQuota) string {
	if len(quota.Status.Teams) == 0 {
		return ""
	}
	return quota.Status.Teams[0].Name
}

// readTeams returns the tree and a row for each of its teams, from the GPUTeams if the user may list those, and else from the quotas.
func readTeams(in *Objects) (*team.Tree, map[string]*Team) {
	rows := map[string]*Team{}
	if !in.hides(Teams) {
		tree := team.TreeOf(in.Teams)
		named := tree.Figures(nil, gpu.Usage{})
		for i := range in.Teams {
			t := tree.Team(in.Teams[i].Name)
			rows[t.Name] = newTeam(&in.Teams[i], named[t])
		}
		return tree, rows
	}
	var specs []team.Spec
	for _, quota := range teamQuotas(in) {
		reports := quota.Status.Teams
		for i := range reports {
			spec := team.Spec{Name: reports[i].Name}
			if rows[spec.Name] != nil || spec.Name == "" {
				continue
			}
			if i+1 < len(reports) {
				spec.Parent = reports[i+1].Name
			}
			specs = append(specs, spec)
			rows[spec.Name] = reportedTeam(&reports[i])
		}
	}
	return team.NewTree(specs), rows
}

// newTeam reads a GPUTeam. named holds the amounts of its spec, which are shown until its status has any.
func newTeam(object *v1alpha1.GPUTeam, named []team.Figure) *Team {
	status := &object.Status
	t := &Team{
		Name:              object.Name,
		Description:       truncate(object.Annotations[annotationDescription]),
		Problems:          problemsIn(status.Conditions),
		QueuedInGuarantee: status.QueuedInGuarantee,
		Weight:            int64(max(object.Spec.Weight, 1)),
		GPUs:              gpusIn(status.Used),
		BorrowedGPUs:      gpusIn(status.Borrowed),
	}
	if status.Queued != nil {
		t.QueuedPods, t.Next = status.Queued.Workers, status.Queued.Head
	}
	if figures := team.FiguresFromAPI(status.Amounts); len(figures) > 0 {
		t.Amounts = countedAmounts(figures)
	} else {
		for _, f := range named {
			t.Amounts = append(t.Amounts, namedAmount(f))
		}
	}
	alerts := budget.TeamAmount{Team: t.Name}.Calculator(v1alpha1.TotalQuota{AlertThresholdPercent: object.Spec.AlertThresholdPercent})
	t.Hours, t.ThresholdPercent = HoursIn(status.Hours, &alerts), alerts.ThresholdPercent()
	t.setState(meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionAlertThresholdReached))
	return t
}

func reportedTeam(report *v1alpha1.TeamReport) *Team {
	t := &Team{Name: report.Name, Reported: true, QueuedPods: report.QueuedPods, Amounts: countedAmounts(team.FiguresFromAPI(report.Amounts))}
	if report.NotReady != "" {
		message := fmt.Sprintf("The team is not ready. An admin sees why with kubectl describe gputeam %s.", report.Name)
		t.Problems = append(t.Problems, TeamProblem{TeamNotReady, report.NotReady, message})
	}
	if report.NotBacked {
		message := "The cluster has too few healthy GPUs for all guarantees, so a pod may wait although the guarantee has room for it."
		t.Problems = append(t.Problems, TeamProblem{TeamNotBacked, v1alpha1.ReasonTooFewGPUs, message})
	}
	t.Hours = HoursIn(report.Hours, nil)
	t.setState(false)
	return t
}

func problemsIn(conditions []metav1.Condition) (problems []TeamProblem) {
	switch ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); {
	case ready == nil:
		problems = append(problems, TeamProblem{TeamNotReady, v1alpha1.ReasonBeingCounted, notCountedYet})
	case ready.Status != metav1.ConditionTrue:
		problems = append(problems, TeamProblem{TeamNotReady, ready.Reason, readable(ready.Message)})
	case ready.Reason == v1alpha1.ReasonSelectorsOverlap:
		problems = append(problems, TeamProblem{TeamOverlap, ready.Reason, readable(ready.Message)})
	}
	if backed := meta.FindStatusCondition(conditions, v1alpha1.ConditionGuaranteeBacked); backed != nil && backed.Status == metav1.ConditionFalse {
		problems = append(problems, TeamProblem{TeamNotBacked, backed.Reason, readable(backed.Message)})
	}
	return problems
}

// setState needs the team's Problems, Amounts and Hours.
func (t *Team) setState(alert bool) {
	var fullest Gauge
	for _, a := range t.Amounts {
		g := Gauge{Cap: a.Max, Percent: percent(a.Used, a.Max), Over: a.Used.Rank() > a.Max.Rank()}
		if g.Percent != nil && compareFullness(g, fullest) > 0 {
			fullest, t.Fullest = g, a.Name
		}
	}
	switch {
	case slices.ContainsFunc(t.Problems, func(p TeamProblem) bool { return p.Kind == TeamNotReady }):
		t.State = QuotaNotReady
	case fullest.Over:
		t.State = QuotaOver
	case Rank(fullest.Percent) >= 100:
		t.State = QuotaFull
	case alert:
		t.State = QuotaAlert
	default:
		t.State = QuotaOK
	}
	t.State, t.Fullest, _ = withHours(t.State, t.Fullest, fullest.Percent, t.Hours)
}

func gpusIn(usage *v1alpha1.Usage) *Amount {
	if usage == nil {
		return nil
	}
	return &Amount{cards, gpu.CardsFromAPI(usage.GPUs).Total()}
}

// namedAmount returns what a spec says of an amount.
func namedAmount(f team.Figure) TeamAmount {
	a := TeamAmount{Resource: f.Cap.Resource(), Name: f.Name()}
	if f.Guaranteed != nil {
		a.Guaranteed = amountFor(f.Cap, *f.Guaranteed)
	}
	if f.Max != nil {
		a.Max = amountFor(f.Cap, *f.Max)
	}
	return a
}

func countedAmounts(figures []team.Figure) []TeamAmount {
	amounts := make([]TeamAmount, len(figures))
	for i, f := range figures {
		a := namedAmount(f)
		a.Used, a.Inside, a.Borrowed = amountFor(f.Cap, f.Used), amountFor(f.Cap, f.Inside()), amountFor(f.Cap, f.Borrowed)
		a.Lent, a.Unused, a.Queued = amountFor(f.Cap, f.Lent), amountFor(f.Cap, max(f.Idle()-f.Lent, 0)), amountFor(f.Cap, f.Queued)
		amounts[i] = a
	}
	return amounts
}
