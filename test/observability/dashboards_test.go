package observability

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// dashboard is what the tests read of Grafana's format.
type dashboard struct {
	UID        string
	Panels     []panel
	Templating struct{ List []variable }
}

type panel struct {
	Title, Type string
	Datasource  struct{ UID string }
	GridPos     struct{ X, W int }
	Targets     []target
}

type target struct {
	RefID, Expr, LegendFormat string
	Instant                   bool
}

type variable struct {
	Name, Type, Query, AllValue string
	Multi                       bool
}

func dashboards(t *testing.T) []dashboard {
	t.Helper()
	files, err := filepath.Glob(monitoring + "*.json")
	must(t, err)
	var all []dashboard
	for _, file := range files {
		all = append(all, read[dashboard](t, file))
	}
	if len(all) == 0 {
		t.Fatalf("%s has no dashboards; run make generate", monitoring)
	}
	return all
}

// queries gives each query under a name such as "quotient-fleet/Nodes/A".
func (d dashboard) queries() map[string]target {
	all := map[string]target{}
	for _, p := range d.Panels {
		for _, q := range p.Targets {
			all[fmt.Sprintf("%s/%s/%s", d.UID, p.Title, q.RefID)] = q
		}
	}
	return all
}

// filter returns the variable that the viewer filters by. The other one is the data source.
func (d dashboard) filter() variable { return d.Templating.List[1] }

// expand fills in the variables as Grafana's Prometheus data source does, for these choices or else for All.
func (d dashboard) expand(expr string, chosen ...string) string {
	value := d.filter().AllValue
	if len(chosen) > 0 {
		var escaped []string
		for _, name := range chosen {
			escaped = append(escaped, strings.ReplaceAll(regexp.QuoteMeta(name), `\`, `\\`))
		}
		value = "(" + strings.Join(escaped, "|") + ")"
	}
	return strings.NewReplacer("$"+d.filter().Name, value, "$__range", timeRange.String(), "$__interval", step.String(), "$__rate_interval", "1m").Replace(expr)
}

// Grafana escapes a value for a quoted pattern only if its variable can have several and is used without a format.
func TestChosenNamesStayTextInQueries(t *testing.T) {
	for _, d := range dashboards(t) {
		v := d.filter()
		if len(d.Templating.List) != 2 || d.Templating.List[0].Type != "datasource" || !v.Multi {
			t.Errorf("%s must have a data source and one multi-value variable, but has %+v", d.UID, d.Templating.List)
		}
		matcher := fmt.Sprintf(`%s=~"$%[1]s"`, v.Name)
		for name, q := range d.queries() {
			if strings.Contains(d.expand(strings.ReplaceAll(q.Expr, matcher, "")), "$") || strings.Count(q.Expr, "$"+v.Name) != strings.Count(q.Expr, matcher) {
				t.Errorf("%s uses a variable other than as %s: %s", name, matcher, q.Expr)
			}
		}
	}
}

func TestPanelsFitThePageAndFollowTheDataSource(t *testing.T) {
	for _, d := range dashboards(t) {
		titles := map[string]bool{}
		for _, p := range d.Panels {
			if p.GridPos.X+p.GridPos.W > 24 {
				t.Errorf("%s/%s ends at column %d of 24", d.UID, p.Title, p.GridPos.X+p.GridPos.W)
			}
			if p.Type != "row" && (p.Datasource.UID != "${datasource}" || len(p.Targets) == 0) {
				t.Errorf("%s/%s has %d queries of the data source %q", d.UID, p.Title, len(p.Targets), p.Datasource.UID)
			}
			if titles[p.Title] {
				t.Errorf("%s has two panels named %q", d.UID, p.Title)
			}
			titles[p.Title] = true
		}
	}
}
