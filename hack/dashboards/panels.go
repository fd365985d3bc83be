package main

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

// Grafana's names of units.
const (
	unitCount   = "locale"
	unitTFlops  = "tflops"
	unitBytes   = "bytes"
	unitShare   = "percentunit"
	unitSeconds = "s"
	unitRate    = "reqps"
)

const (
	numberHeight = 4
	panelHeight  = 9
)

type panel interface {
	builder(id uint32) cog.Builder[dashboard.Panel]
}

// colours is a base colour, and those that take over from a value up.
func colours(base string, from ...dashboard.Threshold) *dashboard.ThresholdsConfigBuilder {
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(append([]dashboard.Threshold{{Color: base}}, from...))
}

func step(from float64, colour string) dashboard.Threshold {
	return dashboard.Threshold{Value: &from, Color: colour}
}

func refID(i int) string { return string(rune('A' + i)) }

func query(i int, expr string) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().Datasource(datasource()).RefId(refID(i)).Expr(expr)
}

// number is one figure as of now.
type number struct {
	title, help, expr string
	width             uint32
	// unit is a count unless set.
	unit string
	// alarm, if set, is the colour of any value above 0.
	alarm string
	// none is shown when there is no series, where that is good news.
	none string
}

func (n number) builder(id uint32) cog.Builder[dashboard.Panel] {
	scale := colours("text")
	if n.alarm != "" {
		scale = colours("text", step(1, n.alarm))
	}
	return stat.NewPanelBuilder().Id(id).Title(n.title).Description(n.help).Span(n.width).Height(numberHeight).Datasource(datasource()).
		WithTarget(query(0, n.expr).Instant()).Unit(cmp.Or(n.unit, unitCount)).NoValue(cmp.Or(n.none, "No data")).Thresholds(scale).
		GraphMode(common.BigValueGraphModeNone).Orientation(common.VizOrientationAuto).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
}

// graph is lines over time.
type graph struct {
	title, help, unit string
	width             uint32
	lines             []line
}

type line struct{ legend, expr string }

func (g graph) builder(id uint32) cog.Builder[dashboard.Panel] {
	b := timeseries.NewPanelBuilder().Id(id).Title(g.title).Description(g.help).Span(g.width).Height(panelHeight).Datasource(datasource()).
		Unit(g.unit).Min(0).MaxDataPoints(300).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	for i, l := range g.lines {
		b.WithTarget(query(i, l.expr).Range().LegendFormat(l.legend))
	}
	return b
}

// list is a table as of now, with a line for each set of labels. It is sorted by its first column, largest first.
type list struct {
	title, help string
	width       uint32
	labels      []string
	columns     []column
}

type column struct {
	// name is empty for a query that only brings labels.
	name, unit, expr string
	// bar, if set, draws a share as a bar in these colours.
	bar *dashboard.ThresholdsConfigBuilder
	// words, if set, are shown in place of 0 and 1.
	words []dashboard.ValueMappingResult
}

func word(text, colour string) dashboard.ValueMappingResult {
	return dashboard.ValueMappingResult{Text: &text, Color: &colour}
}

func (l list) builder(id uint32) cog.Builder[dashboard.Panel] {
	b := table.NewPanelBuilder().Id(id).Title(l.title).Description(l.help).Span(l.width).Height(panelHeight).Datasource(datasource()).
		Filterable(true).MinWidth(90).NoValue("-").
		Footer(common.NewTableFooterOptionsBuilder().Reducer([]string{"sum"}))
	hidden, order, names := map[string]bool{"Time": true}, map[string]int{}, map[string]string{}
	for i, label := range l.labels {
		order[label], names[label] = i, heading(label)
	}
	for i, c := range l.columns {
		b.WithTarget(query(i, c.expr).Instant().Format(prometheus.PromQueryFormatTable))
		// Grafana names the values after their query only where there are several.
		field := "Value"
		if len(l.columns) > 1 {
			field += " #" + refID(i)
		}
		if c.name == "" {
			hidden[field] = true
			continue
		}
		order[field], names[field] = len(l.labels)+i, c.name
		b.OverrideByName(c.name, c.style())
	}
	if first := l.columns[0].name; first != "" {
		b.SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(first).Desc(true)})
	}
	return b.WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{"excludeByName": hidden, "indexByName": order, "renameByName": names}})
}

func (c column) style() []dashboard.DynamicConfigValue {
	style := []dashboard.DynamicConfigValue{{Id: "unit", Value: cmp.Or(c.unit, unitCount)}}
	set := func(id string, value any) { style = append(style, dashboard.DynamicConfigValue{Id: id, Value: value}) }
	if c.bar != nil {
		scale, _ := c.bar.Build() // It only hands back what it was given.
		set("min", 0)
		set("max", 1)
		set("thresholds", scale)
		set("color", dashboard.FieldColor{Mode: dashboard.FieldColorModeIdThresholds})
		set("custom.cellOptions", map[string]string{"type": "gauge", "mode": "basic", "valueDisplayMode": "text"})
		set("custom.minWidth", 160)
	}
	if c.words != nil {
		words := dashboard.ValueMap{Type: dashboard.MappingTypeValueToText, Options: map[string]dashboard.ValueMappingResult{}}
		for value, w := range c.words {
			words.Options[strconv.Itoa(value)] = w
		}
		set("mappings", []dashboard.ValueMap{words})
		set("custom.cellOptions", map[string]string{"type": "color-text"})
	}
	return style
}

// heading returns a label's name as people read it.
func heading(label string) string {
	special := map[string]string{"gpu": "GPU", "alertname": "Alert", "alertstate": "State"}
	return cmp.Or(special[label], strings.ToUpper(label[:1])+label[1:])
}
