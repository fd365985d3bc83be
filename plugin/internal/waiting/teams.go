package waiting

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/team"
)

// DescribeTeam returns what a namespace is told of a team: a line for each amount, and one for each thing that is amiss.
func DescribeTeam(report *v1alpha1.TeamReport) (lines []string) {
	for _, f := range team.FiguresFromAPI(report.Amounts) {
		var parts []string
		add := func(name string, amount int64) { parts = append(parts, name+" "+f.Cap.Describe(amount)) }
		add("used", f.Used)
		if f.Borrowed > 0 {
			add("of that borrowed", f.Borrowed)
		}
		if f.Guaranteed != nil {
			add("guaranteed", *f.Guaranteed)
		}
		if f.Lent > 0 {
			add("of that lent", f.Lent)
		}
		if f.Max != nil {
			add("max", *f.Max)
		}
		if f.Queued > 0 {
			add("queued", f.Queued)
		}
		lines = append(lines, fmt.Sprintf("team %s, %s: %s", report.Name, f.Cap.TeamField(), strings.Join(parts, ", ")))
	}
	if report.QueuedPods > 0 {
		lines = append(lines, fmt.Sprintf("team %s has %s in all its namespaces", report.Name, english.Plural(int(report.QueuedPods), "queued pod", "")))
	}
	switch report.NotReady {
	case "":
	case v1alpha1.ReasonBeingCounted:
		lines = append(lines, fmt.Sprintf("team %s is being counted, and its pods wait until that is done", report.Name))
	default:
		lines = append(lines, fmt.Sprintf("team %s is not Ready (%s), so its pods do not borrow; have an admin run `kubectl quotient doctor`", report.Name, report.NotReady))
	}
	if report.NotBacked {
		lines = append(lines, fmt.Sprintf("the cluster has too few healthy GPUs for all guarantees, so team %s may not get all of its own", report.Name))
	}
	return lines
}
