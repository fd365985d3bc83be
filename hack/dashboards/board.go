package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const tag = "quotient"

// board is one dashboard.
type board struct {
	uid, title, description string
	// label is what the viewer can filter by, and offered lists the metrics from which its values are taken.
	label, offered string
	// monthly boards open on the present month, in UTC as budgets in hours are.
	monthly bool
	// summary is shown above the rows.
	summary []panel
	rows    []row
}

// row is a titled group of panels, whose widths add up to 24 on each line.
type row struct {
	title  string
	panels []panel
}

func datasource() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

func (b board) build() (any, error) {
	//nolint:staticcheck // The replacement's format loads only in the newest Grafanas.
	builder := dashboard.NewDashboardBuilder(b.title).Uid(b.uid).Description(b.description).Tags([]string{tag}).
		Time("now-6h", "now").Refresh("1m").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Link(dashboard.NewDashboardLinkBuilder("Quotient").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{tag}).KeepTime(true).IncludeVars(true)).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(b.filter())
	if b.monthly {
		builder.Time("now/M", "now").Timezone("utc").Refresh("5m")
	}
	var id uint32
	add := func(panels []panel) {
		for _, p := range panels {
			id++
			builder.WithPanel(p.builder(id))
		}
	}
	add(b.summary)
	for _, r := range b.rows {
		id++
		builder.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		add(r.panels)
	}
	return builder.Build()
}

// filter returns the variable for the board's label. Queries must use it as label=~"$label": Grafana escapes the values of
// a multi-value variable for just that place, so a dot in a name is only a dot. All is a pattern, not a list of 1,000 names.
func (b board) filter() *dashboard.QueryVariableBuilder {
	query := fmt.Sprintf("label_values(%s, %s)", b.offered, b.label)
	all := dashboard.VariableOption{
		Text: dashboard.StringOrArrayOfString{ArrayOfString: []string{"All"}}, Value: dashboard.StringOrArrayOfString{ArrayOfString: []string{"$__all"}},
	}
	return dashboard.NewQueryVariableBuilder(b.label).Label(heading(b.label)).Datasource(datasource()).
		Query(dashboard.StringOrMap{String: &query}).Definition(query).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".*").AllowCustomValue(false).Current(all)
}
