package usage

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// exact writes a number for a program. Six decimals tell one second of a hundredth of a GPU from nothing.
func exact(value float64) string {
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(value, 'f', 6, 64), "0"), ".")
}

func (r *report) printTable(out io.Writer) error {
	if len(r.rows) == 0 {
		return nil
	}
	figures := slices.DeleteFunc(r.figures(), func(f figure) bool { return f.heading == "" || f.name == costName && r.prices == nil })
	var header []string
	for _, c := range r.by {
		header = append(header, strings.ToUpper(c.String()))
	}
	for _, f := range figures {
		header = append(header, f.heading)
	}
	table := cmdutil.NewTable(out, header...)
	row := func(cells []string, s *sum) {
		for _, f := range figures {
			cells = append(cells, tableCell(f, s))
		}
		table.Row(cells...)
	}
	for _, g := range r.groups() {
		var cells []string
		for _, c := range r.by {
			cells = append(cells, cmp.Or(g[c], "<none>"))
		}
		row(cells, r.rows[g])
	}
	if len(r.rows) > 1 {
		row(append([]string{"TOTAL"}, make([]string, len(r.by)-1)...), &r.total)
	}
	return table.Flush()
}

func tableCell(f figure, s *sum) string {
	value, known := f.of(s)
	text := strconv.FormatFloat(value, 'f', 2, 64)
	switch {
	case !known:
		return "-"
	case f.name == costName && s.unpricedHours() > 0:
		return ">=" + text
	case value > 0 && text == "0.00":
		return "<0.01"
	}
	return text
}

// formula matches where a spreadsheet would start to compute: at a cell's start, or after a semicolon where that separates cells.
var formula = regexp.MustCompile(`(^|;)([\s\pZ"]*[-=+@＝＋－＠])`)

// csvText keeps a name from being run by a spreadsheet or a terminal.
func csvText(text string) string { return formula.ReplaceAllString(cmdutil.Text(text), "$1'$2") }

func (r *report) printCSV(out io.Writer) error {
	w, figures := csv.NewWriter(out), r.figures()
	var cells []string
	for _, c := range r.by {
		cells = append(cells, c.String())
	}
	for _, f := range figures {
		cells = append(cells, f.name)
	}
	_ = w.Write(cells) // Error returns the first failure.
	for _, g := range r.groups() {
		cells = cells[:0]
		for _, c := range r.by {
			cells = append(cells, csvText(g[c]))
		}
		for _, f := range figures {
			text := ""
			if value, known := f.of(r.rows[g]); known {
				text = exact(value)
			}
			cells = append(cells, text)
		}
		_ = w.Write(cells)
	}
	w.Flush()
	return w.Error()
}

// jsonRow writes its fields in the order of the CSV's columns, and leaves out the numbers that are not known.
type jsonRow struct {
	by      []column
	group   group
	figures []figure
	sum     *sum
}

func (j jsonRow) MarshalJSON() ([]byte, error) {
	var fields [][]byte
	for _, c := range j.by {
		value, err := json.Marshal(j.group[c])
		if err != nil {
			return nil, err
		}
		fields = append(fields, fmt.Appendf(nil, "%q:%s", c, value))
	}
	for _, f := range j.figures {
		if value, known := f.of(j.sum); known {
			fields = append(fields, fmt.Appendf(nil, "%q:%s", f.field, exact(value)))
		}
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(fields, []byte(","))), nil
}

func (r *report) printJSON(out io.Writer, warnings []string) error {
	figures, items := r.figures(), []jsonRow{}
	for _, g := range r.groups() {
		items = append(items, jsonRow{r.by, g, figures, r.rows[g]})
	}
	return cmdutil.PrintJSON(out, struct {
		Since          string    `json:"since"`
		Until          string    `json:"until"`
		CountedUntil   time.Time `json:"countedUntil,omitzero"`
		Namespace      string    `json:"namespace,omitempty"`
		Items          []jsonRow `json:"items"`
		Total          jsonRow   `json:"total"`
		UnpricedModels []string  `json:"unpricedModels,omitempty"`
		Damaged        []string  `json:"damaged,omitempty"`
		Warnings       []string  `json:"warnings,omitempty"`
	}{
		r.span.Start.Format(time.DateOnly), r.span.lastDay().Format(time.DateOnly), r.CountedUntil, r.namespace,
		items, jsonRow{figures: figures, sum: &r.total}, r.unpriced(), r.Damaged, warnings,
	})
}
