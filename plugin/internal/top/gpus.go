package top

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

// maxListed is how many keys, models or pods a cell has without -o wide.
const maxListed = 3

// list joins the items of one cell.
func (o options) list(items []string) string {
	if more := len(items) - maxListed; more > 0 && !o.wide() {
		return fmt.Sprintf("%s,+%d", strings.Join(items[:maxListed], ","), more)
	}
	return cmp.Or(strings.Join(items, ","), "-")
}

// gpusCell returns use against each cap in GPUs, such as "H100=2/2,T4=0.5/4", or else the use of all models.
func gpusCell(q *view.Quota, o options) string {
	if len(q.GPUs.Keys) == 0 {
		return useCell(q, view.Gauge{Used: q.GPUs.Used})
	}
	var caps []string
	for _, key := range q.GPUs.Keys {
		caps = append(caps, key+"="+q.GPUGauge(key).String())
	}
	return o.list(caps)
}

// modelsCell returns the use of each model, such as "Tesla T4=0.5".
func modelsCell(models []view.ModelUse, o options) string {
	var uses []string
	for _, m := range models {
		uses = append(uses, m.Model+"="+m.Used.String())
	}
	return o.list(uses)
}

// fullestGPUCap ranks a quota by the share of its fullest cap in GPUs that is used.
func fullestGPUCap(q *view.Quota) int64 {
	if len(q.GPUs.Keys) == 0 {
		return view.Rank(nil)
	}
	return view.Rank(q.GPUGauge(q.GPUs.Keys[0]).Percent)
}

// printGPUs prints a line for each cap in GPUs, and for each model that is used and has none.
func printGPUs(out io.Writer, quotas []view.Quota, o options) error {
	var rows [][]string
	for i := range quotas {
		q := &quotas[i]
		name := cmp.Or(q.Name, "<none>")
		for _, key := range q.GPUs.Keys {
			g := q.GPUGauge(key)
			counted := slices.DeleteFunc(slices.Clone(q.GPUs.Models), func(m view.ModelUse) bool { return !slices.Contains(m.Keys, key) })
			rows = append(rows, o.row("", []string{name, key, markedBar(g, q.ThresholdPercent) + " " + g.String(), modelsCell(counted, o)}, g.Reserved.String()))
		}
		for _, m := range q.GPUs.Models {
			if len(m.Keys) == 0 {
				rows = append(rows, o.row("", []string{name, "-", markedBar(view.Gauge{}, 0) + " " + useCell(q, view.Gauge{Used: m.Used}), m.Model}, "-"))
			}
		}
	}
	if len(rows) == 0 {
		return nil
	}
	fmt.Fprintln(out)
	table := cmdutil.NewTable(out, o.row("", []string{"NAME", "KEY", "GPUS", "MODELS"}, "RESERVED")...)
	for _, row := range rows {
		table.Row(row...)
	}
	return table.Flush()
}
