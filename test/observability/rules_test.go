package observability

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

type rule struct {
	Alert, Expr, For    string
	Labels, Annotations map[string]string
}

func rules(t *testing.T) []rule {
	t.Helper()
	var all []rule
	for _, group := range read[struct{ Groups []struct{ Rules []rule } }](t, rulesFile).Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatalf("%s has no rules", rulesFile)
	}
	return all
}

func unitTests(t *testing.T) []string {
	t.Helper()
	files, err := filepath.Glob(monitoring + "tests/*.yaml")
	must(t, err)
	return files
}

func promtool(t *testing.T, input []byte, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "promtool", args...)
	command.Stdin = bytes.NewReader(input)
	if out, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func TestRulesPassTheirUnitTests(t *testing.T) {
	t.Parallel()
	need(t, "promtool")
	promtool(t, nil, "check", "rules", "--lint-fatal", rulesFile)
	promtool(t, nil, append([]string{"test", "rules"}, unitTests(t)...)...)
}

func TestEveryRuleIsTestedFiringAndNot(t *testing.T) {
	type outcomes struct{ Firing, Quiet bool }
	type unitTestFile struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Expected  []any `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	want, got := map[string]outcomes{}, map[string]outcomes{}
	for _, r := range rules(t) {
		want[r.Alert] = outcomes{true, true}
	}
	for _, file := range unitTests(t) {
		for _, test := range read[unitTestFile](t, file).Tests {
			for _, check := range test.Checks {
				seen, fires := got[check.Alertname], len(check.Expected) > 0
				got[check.Alertname] = outcomes{seen.Firing || fires, seen.Quiet || !fires}
			}
		}
	}
	must(t, equal("the cases in config/monitoring/tests", want, got))
}

func TestEveryRuleHasItsRunbookEntry(t *testing.T) {
	const runbook = "docs/tasks/alerts.md"
	text, err := os.ReadFile(root + runbook)
	must(t, err)
	var want, got []string
	for _, r := range rules(t) {
		want = append(want, r.Alert)
		anchor := "#" + strings.ToLower(r.Alert)
		if link := r.Annotations["runbook"]; link != runbook+anchor {
			t.Errorf("the runbook annotation of %s is %q, want %q", r.Alert, link, runbook+anchor)
		}
		if row := "| [" + r.Alert + "](" + anchor + ") | " + r.Labels["severity"] + " | " + r.For + " |"; !bytes.Contains(text, []byte(row)) {
			t.Errorf("the table in %s has no row that starts %q", runbook, row)
		}
	}
	for _, heading := range regexp.MustCompile(`(?m)^### (Quotient\w+)\n\n[^#]`).FindAllSubmatch(text, -1) {
		got = append(got, string(heading[1]))
	}
	must(t, equal("the entries of "+runbook, want, got))
}

var selectorPattern = regexp.MustCompile(`\bquotient_\w+(\{[^}]*\})?`)

// selectors returns the series that the rules read.
func selectors(t *testing.T) []string {
	t.Helper()
	var all []string
	for _, r := range rules(t) {
		all = append(all, selectorPattern.FindAllString(r.Expr, -1)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
