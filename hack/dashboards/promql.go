package main

import (
	"fmt"
	"strings"
)

// dimension is compute or memory, as metrics, quotas and Grafana name it.
type dimension struct{ name, suffix, resource, unit string }

var (
	tflops = dimension{"TFlops", "tflops", "requests.tflops", unitTFlops}
	vram   = dimension{"VRAM", "vram_bytes", "requests.vram", unitBytes}
)

// once counts a series once, however many instances export it while a leader changes or an agent restarts.
func once(labels, selector string) string { return fmt.Sprintf("max by (%s) (%s)", labels, selector) }

func sumBy(labels, expr string) string { return fmt.Sprintf("sum by (%s) (%s)", labels, expr) }

func sum(expr string) string { return "sum(" + expr + ")" }

// share returns a ratio. It leaves out 0 of 0, which is not a number.
func share(part, whole string) string { return fmt.Sprintf("%s / %s >= 0", part, whole) }

// reached is 1 where use is above 0 and at its alert threshold, and 0 elsewhere.
func reached(used, threshold string) string {
	return fmt.Sprintf("(%[1]s >= bool %[2]s) * (%[1]s > bool 0)", used, threshold)
}

// gained returns the increase of counters in the time range.
func gained(selector string) string { return "round(increase(" + selector + "[$__range]))" }

// highest keeps the same ten lines for a whole graph. A plain topk picks again at every step, and could draw hundreds.
func highest(expr string) string {
	return fmt.Sprintf("(%[1]s) and topk(10, max_over_time((%[1]s)[$__range:$__interval] @ end()))", expr)
}

// latency graphs the median and the 99th percentile of a histogram, for each value of a label.
func latency(title, help, histogram, label string) graph {
	quantile := func(q string) string {
		return fmt.Sprintf("histogram_quantile(%s, %s)", q, sumBy("le, "+label, "rate("+histogram+"_bucket[$__rate_interval])"))
	}
	return graph{title: title, help: help, unit: unitSeconds, width: 8, lines: []line{
		{"{{" + label + "}} p99", quantile("0.99")}, {"{{" + label + "}} median", quantile("0.5")},
	}}
}

// alerts lists Quotient's alerts that match, with these labels of theirs.
func alerts(width uint32, matchers string, labels ...string) list {
	labels = append([]string{"alertname", "alertstate"}, labels...)
	return list{
		title: "Alerts", help: "Empty unless this Prometheus has Quotient's rules. Their runbook is docs/tasks/alerts.md.", width: width, labels: labels,
		columns: []column{{expr: once(strings.Join(labels, ", "), `ALERTS{alertname=~"Quotient.+", `+matchers+"}")}},
	}
}
