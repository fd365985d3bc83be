package main

import (
	"fmt"
	"strings"
)

const hoursResources = "hours[.].+"

func usage() board {
	const estimate = "In the time range. Prometheus estimates it from samples, so take a bill from kubectl quotient usage."
	total := func(title, kind, help string) number {
		return number{title: title, help: help + " " + estimate, width: 6, expr: sum(gpuHours(kind))}
	}
	return board{
		uid: "quotient-usage", title: "Quotient / Usage",
		description: "Who used how many GPU-hours, how many of those were idle, and how long the quotas' budgets in hours will last.",
		label:       "namespace",
		offered:     "quotient_usage_gpu_seconds_total",
		monthly:     true,
		summary: []panel{
			total("Reserved GPU-hours", "reserved", "What pods and claims held."),
			total("Observed GPU-hours", "observed", "The reserved hours whose use an agent measured."),
			total("Measured GPU-hours", "measured", "The work that was done in the observed hours."),
			total("Idle GPU-hours", "idle", "The observed hours in which no work was done."),
		},
		rows: []row{
			{"Who used which model", useOverTime()},
			{"How long the quotas' hours will last", burnDown([]string{"namespace", "quota", "resource"}, "{{namespace}}/{{quota}} {{resource}}", "cap", hoursSeries)},
		},
	}
}

// hoursSeries selects one type of amount for each key of each quota's total.hours.
func hoursSeries(kind string) string {
	return fmt.Sprintf("quotient_quota{%s, resource=~%q, type=%q}", inNamespace, hoursResources, kind)
}

// gpuSeconds selects one type of the counter. Only a leader exports it, each from 0, so the increases of all instances add up.
func gpuSeconds(kind string) string {
	return fmt.Sprintf("quotient_usage_gpu_seconds_total{%s, type=%q}", inNamespace, kind)
}

func gpuHours(kind string) string { return "increase(" + gpuSeconds(kind) + "[$__range]) / 3600" }

// namingNoTeam gives the namespaces outside any team a name in legends and tables. No GPUTeam can have that name.
func namingNoTeam(expr string) string {
	return fmt.Sprintf(`label_replace(%s, "team", "(no team)", "team", "")`, expr)
}

func useOverTime() []panel {
	const help = "Measured and idle hours are of the observed ones, and are left out where there are none. A team's line lacks the teams below it."
	table := func(title string, labels [2]string) list {
		by := labels[0] + ", " + labels[1]
		of := func(kind string) string { return sumBy(by, namingNoTeam(gpuHours(kind))) }
		ifObserved := func(kind string) string { return fmt.Sprintf("%s and %s > 0", of(kind), of("observed")) }
		return list{title: title, help: help, width: 12, labels: labels[:], columns: []column{
			{name: "Reserved", expr: of("reserved") + " > 0"}, {name: "Observed", expr: ifObserved("observed")},
			{name: "Measured", expr: ifObserved("measured")}, {name: "Idle", expr: ifObserved("idle")},
		}}
	}
	gpus := func(kind string) string { return "rate(" + gpuSeconds(kind) + "[$__rate_interval])" }
	const average = "In GPUs, so the area under a line is its GPU-hours."
	all := graph{title: "Reserved beside measured", help: average, unit: unitCount, width: 8}
	for _, kind := range []string{"reserved", "observed", "measured", "idle"} {
		all.lines = append(all.lines, line{heading(kind), sum(gpus(kind))})
	}
	return []panel{
		all,
		graph{title: "The ten teams that reserve most", help: average, unit: unitCount, width: 8, lines: []line{{"{{team}}", highest(sumBy("team", namingNoTeam(gpus("reserved"))))}}},
		graph{title: "By model", help: average, unit: unitCount, width: 8, lines: []line{
			{"{{model}} reserved", sumBy("model", gpus("reserved"))}, {"{{model}} measured", sumBy("model", gpus("measured"))},
		}},
		table("GPU-hours by team and model", [2]string{"team", "model"}),
		table("GPU-hours by namespace and model", [2]string{"namespace", "model"}),
	}
}

// burnDown shows budgets in hours. selector returns one type of their amounts, of which allowed is the budget itself.
func burnDown(labels []string, legend, allowed string, selector func(kind string) string) []panel {
	by := strings.Join(labels, ", ")
	of := func(kind string) string { return once(by, selector(kind)) }
	left := fmt.Sprintf("clamp_min(%s - %s, 0)", of(allowed), of("used"))
	usedShare := share(of("used"), "("+of(allowed)+" > 0)")
	// The same ten budgets have both lines.
	ofFullest := func(expr string) string { return fmt.Sprintf("(%s) and (%s)", expr, highest(usedShare)) }
	return []panel{
		list{
			title: "Budgets in hours, fullest first", width: 12, labels: labels,
			help: "In GPU-hours of the present week or month. The time left is at the pace of the last hour, and may reach past the period's end, when the budget starts again.",
			columns: []column{
				{name: "Share used", unit: unitShare, bar: capColours(), expr: usedShare},
				{name: "Left", expr: left},
				{name: "Allowed", expr: of(allowed)},
				{name: "Runs out in", unit: unitSeconds, expr: fmt.Sprintf("%s / (%s > 0)", left, once(by, "deriv("+selector("used")+"[1h])"))},
			},
		},
		graph{
			title: "Hours left of the ten fullest budgets", help: "A budget's alert is on once its hours left reach its second line.", unit: unitCount, width: 12,
			lines: []line{{legend, ofFullest(left)}, {legend + " alert", ofFullest(of(allowed) + " - " + of("threshold"))}},
		},
	}
}
