package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

func teams() subject[view.Team] {
	s := subject[view.Team]{
		help: &cobra.Command{
			Use: "teams [NAME]", Aliases: []string{"team", "gputeam", "gputeams"},
			Short: "Show what each team is guaranteed, uses, borrows and lends",
			Long: `Show what each team is guaranteed, uses, borrows and lends, as a tree. A team's figures include those of the teams below it.
With a name, show that team and those below it.

A bar has the team's guarantee, and then what it borrows: # is used inside the guarantee, ~ is lent to other teams, . is unused,
and + is borrowed. Blanks are the rest of its max. "-" is an amount that the team does not name, or is not known.
A second table has each budget in GPU-hours, with when it runs out or opens again.

If you may not list GPUTeams, it shows the team of your namespace and those above it.`,
			Example: `  # Every team
  kubectl quotient top teams

  # One department, with those that borrow the most GPUs first
  kubectl quotient top team research --sort-by borrowed

  # Your own team, if you have rights only in a namespace
  kubectl quotient top teams -n vision`,
		},
		noun: "GPUTeam", defaultOrder: "name",
		read: readTeams,
		name: func(t *view.Team) (string, string) { return "", t.Name },
		orders: map[string]func(*view.Team) int64{
			"gpus":     func(t *view.Team) int64 { return t.GPUs.Rank() },
			"borrowed": func(t *view.Team) int64 { return t.BorrowedGPUs.Rank() },
			"queued":   func(t *view.Team) int64 { return int64(t.QueuedPods) },
		},
		pick: teamAndThoseBelow, arrange: view.InTreeOrder,
		print: printTeams,
	}
	s.help.Flags().BoolP("all-namespaces", "A", false, "changes nothing, since teams have no namespace")
	return s
}

// readTeams reads the GPUTeams, or else what the quotas of every namespace report of them, or else what the user's own does.
// If there is no team, its notes say why.
func readTeams(ctx context.Context, c client.Reader, s view.Scope) (view.Model, []view.Team, error) {
	in, err := view.Read(ctx, c, view.Scope{}, "", view.Teams, view.Quotas)
	if err == nil && slices.Contains(in.Hidden, view.Teams) && slices.Contains(in.Hidden, view.Quotas) {
		in, err = view.Read(ctx, c, s, "", view.Teams, view.Quotas)
	}
	if err != nil {
		return view.Model{}, nil, err
	}
	mayNotList := slices.Contains(in.Hidden, view.Teams)
	if mayNotList && slices.Contains(in.Hidden, view.Quotas) {
		return view.Model{}, nil, fmt.Errorf("you may list neither GPUTeams nor the quotas of namespace %s; name your namespace with -n", s.Namespace)
	}
	model := view.Build(in, time.Now())
	switch {
	case len(model.Teams) > 0:
	case slices.Contains(in.Unserved, view.Teams):
		model.Notes = []string{"The cluster lacks the CRD gputeams.quotient.dev. An admin adds it by upgrading Quotient and its CRDs."}
	case mayNotList && slices.ContainsFunc(model.Quotas, isMembership):
		model.Notes = []string{"Quotient has not reported the team in the namespace's quota yet. If that lasts, run kubectl quotient doctor."}
	case in.Namespace != "":
		model.Notes = []string{fmt.Sprintf("Namespace %s belongs to no team, and you may not list the teams of others. kubectl quotient top quota shows its budget.", in.Namespace)}
	case mayNotList:
		model.Notes = []string{"No namespace belongs to a team, and you may not list GPUTeams."}
	default:
		model.Notes = []string{"An admin lets namespaces lend each other their idle GPUs by applying one. kubectl quotient top quota -A shows their budgets."}
	}
	return model, model.Teams, nil
}

// teamAndThoseBelow picks from teams that are in the order of their tree.
func teamAndThoseBelow(all []view.Team, name string) (picked []view.Team) {
	isPicked := map[string]bool{}
	for i := range all {
		if t := &all[i]; t.Name == name || isPicked[t.Parent] {
			isPicked[t.Name] = true
			picked = append(picked, *t)
		}
	}
	return picked
}

func printTeams(out io.Writer, teams []view.Team, o options) error {
	table := cmdutil.NewTable(out, o.row("", []string{"NAME", "AMOUNT", "USED", "GUARANTEED", "BORROWED", "LENT", "MAX", "QUEUED", "STATE"},
		"WEIGHT", "NAMESPACES", "NEXT")...)
	for i, branch := range branches(teams) {
		t := &teams[i]
		amounts := t.Amounts
		if len(amounts) == 0 {
			amounts = []view.TeamAmount{{Name: "-"}}
		}
		cells := func(name string, a view.TeamAmount) []string {
			return []string{name, a.Name, teamBar(a) + " " + a.Used.String(), a.Guaranteed.String(), a.Borrowed.String(), a.Lent.String(), a.Max.String(), a.Queued.String()}
		}
		weight := "-"
		if t.Weight > 0 {
			weight = strconv.FormatInt(t.Weight, 10)
		}
		table.Row(o.row("", append(cells(branch.first+t.Name, amounts[0]), teamState(t)), weight, o.list(t.Namespaces), cmp.Or(t.Next, "-"))...)
		for _, a := range amounts[1:] {
			table.Row(o.row("", append(cells(branch.further, a), ""), "", "", "")...)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if err := printTeamHours(out, teams); err != nil {
		return err
	}
	printProblems(out, teams, o)
	return nil
}

// branch is what the tree draws before a team's name, and in its place on the team's further lines.
type branch struct{ first, further string }

// branches returns that of each of these teams, which are in the order of their tree.
func branches(teams []view.Team) []branch {
	lastChild := map[string]string{}
	for i := range teams {
		lastChild[teams[i].Parent] = teams[i].Name
	}
	all := make([]branch, len(teams))
	indentBelow := map[string]string{}
	for i := range teams {
		t, b := &teams[i], &all[i]
		switch indent, isChild := indentBelow[t.Parent]; {
		case isChild && lastChild[t.Parent] == t.Name:
			*b = branch{indent + "└─ ", indent + "   "}
		case isChild:
			*b = branch{indent + "├─ ", indent + "│  "}
		}
		indentBelow[t.Name] = b.further
		if lastChild[t.Name] != "" {
			b.further += "│"
		}
	}
	return all
}

// teamBar draws the parts of a guarantee and then what is borrowed, such as "[###~~.++  ]". Its length is the max,
// or else the sum of the parts. Every part that is not 0 has a cell.
func teamBar(a view.TeamAmount) string {
	if a.Used == nil {
		return strings.Repeat(" ", barCells+len("[]"))
	}
	const signs = "#~.+ "
	inside, lent, unused, borrowed := float64(a.Inside.Rank()), float64(a.Lent.Rank()), float64(a.Unused.Rank()), float64(a.Borrowed.Rank())
	parts := [len(signs)]float64{inside, lent, unused, borrowed, max(float64(a.Max.Rank())-inside-lent-unused-borrowed, 0)}
	var counts [len(signs)]int
	drawn, whole := 0, 0.0
	for i, part := range parts {
		if part > 0 {
			counts[i] = 1
			drawn++
			whole += part
		}
	}
	// Each further cell goes to the part that lacks the most of its share.
	lacks := func(i int) float64 { return parts[i]*barCells/whole - float64(counts[i]) }
	for ; whole > 0 && drawn < barCells; drawn++ {
		neediest := 0
		for i := range parts {
			if lacks(i) > lacks(neediest) {
				neediest = i
			}
		}
		counts[neediest]++
	}
	var cells strings.Builder
	for i, count := range counts {
		cells.WriteString(strings.Repeat(signs[i:i+1], count))
	}
	return fmt.Sprintf("[%-*s]", barCells, cells.String())
}

// teamState returns the STATE column.
func teamState(t *view.Team) string {
	var words []string
	switch {
	case t.State == view.QuotaOK && len(t.Problems) == 0:
		words = append(words, t.State)
	case t.State != view.QuotaOK && t.State != view.QuotaNotReady:
		words = append(words, fmt.Sprintf("%s(%s)", t.State, cmp.Or(t.Fullest, "max")))
	}
	for _, p := range t.Problems {
		if p.Kind == view.TeamNotReady {
			words = append(words, fmt.Sprintf("%s(%s)", p.Kind, p.Reason))
		} else {
			words = append(words, p.Kind)
		}
	}
	if t.QueuedPods > 0 {
		words = append(words, fmt.Sprintf("Queued(%d)", t.QueuedPods))
	}
	return strings.Join(words, ",")
}

// maxProblems keeps the problems from pushing the table off the screen.
const maxProblems = 10

// printProblems prints each problem once, with the teams that have it.
func printProblems(out io.Writer, teams []view.Team, o options) {
	var problems []view.TeamProblem
	names := map[view.TeamProblem][]string{}
	for i := range teams {
		for _, p := range teams[i].Problems {
			if names[p] == nil {
				problems = append(problems, p)
			}
			names[p] = append(names[p], teams[i].Name)
		}
	}
	if len(problems) > 0 {
		fmt.Fprintln(out, "\nProblems:")
	}
	for i, p := range problems {
		if i == maxProblems && !o.wide() {
			fmt.Fprintf(out, "  and %d more, which -o wide lists\n", len(problems)-i)
			break
		}
		fmt.Fprintln(out, " ", cmdutil.Text(fmt.Sprintf("%s (%s): %s", cmdutil.Some(names[p]), p.Kind, p.Message)))
	}
}
