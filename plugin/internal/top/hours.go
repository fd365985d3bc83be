package top

import (
	"fmt"
	"io"
	"slices"

	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

// hoursRows returns a row for each key of a budget in hours, which starts with the cells that name its owner.
func hoursRows(owner []string, all []view.Hours, thresholdPercent int64) (rows [][]string) {
	for i := range all {
		h := &all[i]
		use := bar(h.Percent)
		if h.Threshold != nil {
			use = markedBar(view.Gauge{Percent: h.Percent, Alert: h.Alert}, thresholdPercent)
		}
		rows = append(rows, append(slices.Clip(owner), h.Key, use+" "+against(h.Used, h.Allowed), string(h.Period), h.Outlook()))
	}
	return rows
}

// printHours prints the table of budgets in hours, if there are any.
func printHours(out io.Writer, owner []string, rows [][]string) error {
	if len(rows) == 0 {
		return nil
	}
	fmt.Fprintln(out)
	table := cmdutil.NewTable(out, append(owner, "KEY", "GPU-HOURS", "PERIOD", "OUTLOOK")...)
	for _, row := range rows {
		table.Row(row...)
	}
	return table.Flush()
}

func printQuotaHours(out io.Writer, quotas []view.Quota, o options) error {
	var rows [][]string
	for i := range quotas {
		q := &quotas[i]
		rows = append(rows, hoursRows(o.row(q.Namespace, []string{q.Name}), q.Hours, q.ThresholdPercent)...)
	}
	return printHours(out, o.row("NAMESPACE", []string{"NAME"}), rows)
}

func printTeamHours(out io.Writer, teams []view.Team) error {
	var rows [][]string
	for i := range teams {
		rows = append(rows, hoursRows([]string{teams[i].Name}, teams[i].Hours, teams[i].ThresholdPercent)...)
	}
	return printHours(out, []string{"NAME"}, rows)
}
