package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"

	"quotient.dev/quotient/api/v1alpha1"
)

const (
	inNamespace  = `namespace=~"$namespace"`
	perQuota     = "namespace, quota"
	perCap       = "namespace, quota, resource"
	perContainer = "namespace, pod, container, gpu"
	gpuResources = "gpus[.].+"

	denials = "quotient_admission_denials_total{" + inNamespace + "}"
	ready   = "quotient_quota_ready{" + inNamespace + "}"
	// ownReady leaves out the quota that Quotient keeps in each namespace of a team, which is no budget.
	ownReady = "quotient_quota_ready{" + inNamespace + `, quota!="` + v1alpha1.TeamQuotaName + `"}`
)

func quotas() board {
	return board{
		uid: "quotient-quotas", title: "Quotient / Quotas",
		description: "Who is near their GPU budget, who holds GPUs that they do not use, and whose pods are denied or wait.",
		label:       "namespace",
		offered:     `{__name__=~"quotient_quota_info|quotient_container_requested_vram_bytes|quotient_scheduler_waiting_pods"}`,
		summary: []panel{
			number{title: "Quotas", help: "GPUResourceQuotas in the chosen namespaces, besides " + v1alpha1.TeamQuotaName + ".", width: 4, none: "0", expr: "count(" + once(perQuota, ownReady) + ")"},
			number{title: "At threshold", help: "Quotas whose own alert is on.", width: 4, none: "0", alarm: "orange", expr: sum(atThreshold())},
			number{title: "Full", help: "Quotas with nothing left of some cap.", width: 4, none: "0", alarm: "red", expr: sum(full())},
			number{title: "Not in force", help: "Quotas that are not Ready.", width: 4, alarm: "red", expr: sum(once(perQuota, ready) + " == bool 0")},
			number{title: "Denials", help: "In the time range. A pod counts once for each cap that it would exceed.", width: 4, none: "0", expr: sum(gained(denials))},
			number{title: "Waiting pods", help: "Admitted, but with no GPU to go to.", width: 4, none: "0", alarm: "orange", expr: sum(waiting(inNamespace))},
		},
		rows: []row{
			{"Who is near their budget", budgets()}, {"Who holds which model", models()},
			{"Who holds GPUs that they do not use", idlers()}, {"Who is denied or waits", refusals()},
		},
	}
}

// amounts returns one type of amount for each resource of each quota.
func amounts(kind string) string {
	return once(perCap, fmt.Sprintf("quotient_quota{%s, type=%q}", inNamespace, kind))
}

// amount returns one type of amount of one resource.
func amount(labels, resource, kind string) string {
	return once(labels, fmt.Sprintf("quotient_quota{%s, resource=%q, type=%q}", inNamespace, resource, kind))
}

func fullest() string { return once(perQuota, share(amounts("used"), amounts("cap"))) }

// inGPUs returns one type of amount for each key of each quota's total.gpus.
func inGPUs(kind string) string {
	return once(perCap, fmt.Sprintf("quotient_quota{%s, resource=~%q, type=%q}", inNamespace, gpuResources, kind))
}

// full is 1 for a quota with nothing left of some cap. It allows for the rounding of shares as the alert QuotientQuotaExhausted does.
func full() string {
	ofGPUs := fmt.Sprintf("(%[1]s > bool 0.99 * %[2]s) * (%[1]s > bool %[2]s - 0.1)", inGPUs("used"), inGPUs("cap"))
	ofHours := reached(once(perCap, hoursSeries("used")), once(perCap, hoursSeries("cap")))
	return once(perQuota, fmt.Sprintf("%s or %s or (%s) > bool 0.9999", ofGPUs, ofHours, share(amounts("used"), amounts("cap"))))
}

func atThreshold() string {
	return once(perQuota, reached(amounts("used"), amounts("threshold")))
}

func waiting(matchers string) string {
	return once("namespace, reason", "quotient_scheduler_waiting_pods{"+matchers+"}")
}

func capColours() *dashboard.ThresholdsConfigBuilder {
	return colours("green", step(0.8, "orange"), step(0.9999, "red"))
}

func budgets() []panel {
	bar := capColours()
	columns := []column{
		{name: "Fullest cap", unit: unitShare, bar: bar, expr: fullest()},
		{name: "Alert", words: []dashboard.ValueMappingResult{word("Off", "text"), word("At threshold", "orange")}, expr: atThreshold()},
		{name: "Ready", words: []dashboard.ValueMappingResult{word("No", "red"), word("Yes", "text")}, expr: once(perQuota, ready)},
	}
	for _, d := range []dimension{tflops, vram, {name: "Workers", resource: "workers"}} {
		columns = append(columns,
			column{name: d.name, unit: d.unit, expr: amount(perQuota, d.resource, "used")},
			column{name: d.name + " cap", unit: d.unit, expr: amount(perQuota, d.resource, "cap")})
	}
	columns = append(columns, column{expr: once(perQuota+", enforcement", "quotient_quota_info{"+inNamespace+"}")})
	return []panel{
		list{
			title: "Quotas, fullest first", width: 24,
			help: "The amounts are requests, and each quota of a namespace counts the same pods. The fullest cap may also be one on limits, in GPUs or in hours. " +
				v1alpha1.TeamQuotaName + " has no caps: see its team's dashboard.",
			labels: []string{"namespace", "quota", "enforcement"}, columns: columns,
		},
		list{
			title: "Each cap", help: "As shares of the cap. Reserved is admitted, and not yet seen as a pod.", width: 12,
			labels: []string{"namespace", "quota", "resource"}, columns: []column{
				{name: "Used", unit: unitShare, bar: bar, expr: share(amounts("used"), amounts("cap"))},
				{name: "Reserved", unit: unitShare, expr: share(amounts("reserved"), amounts("cap"))},
				{name: "Threshold", unit: unitShare, expr: share(amounts("threshold"), "("+amounts("cap")+" > 0)")},
			},
		},
		graph{
			title: "The ten fullest quotas", help: "Each quota's use of its fullest cap.", unit: unitShare, width: 12,
			lines: []line{{"{{namespace}}/{{quota}}", highest(fullest())}},
		},
	}
}

func models() []panel {
	used := once("namespace, model", "quotient_quota_used_gpus{"+inNamespace+"}")
	const help = "Under quotas, with or without a cap. A share is a fraction of a GPU, and undecided is what has no node yet and could get one of several models."
	return []panel{
		list{
			title: "Caps in GPUs", help: "Each key of a quota's total.gpus. A share is a fraction of a GPU.", width: 24,
			labels: []string{"namespace", "quota", "resource"}, columns: []column{
				{name: "Share of the cap", unit: unitShare, bar: capColours(), expr: share(inGPUs("used"), inGPUs("cap"))},
				{name: "Used", expr: inGPUs("used")},
				{name: "Cap", expr: inGPUs("cap")},
				{name: "Reserved", expr: inGPUs("reserved")},
			},
		},
		list{title: "GPUs by namespace and model", help: help, width: 12, labels: []string{"namespace", "model"}, columns: []column{{name: "GPUs", expr: used}}},
		graph{title: "GPUs by model", help: help, unit: unitCount, width: 12, lines: []line{{"{{model}}", sumBy("model", used)}}},
	}
}

// held returns what containers request and use, summed by labels. A card on which a pod's use is not known is left out of both.
func held(labels string, d dimension) (requested, measured string) {
	of := func(kind string) string {
		return once(perContainer, fmt.Sprintf("quotient_container_%s_%s{%s}", kind, d.suffix, inNamespace))
	}
	return sumBy(labels, of("requested")+" and on (namespace, pod, gpu) "+of("measured")), sumBy(labels, of("measured"))
}

func idlers() []panel {
	const known = "Only pods whose use an agent measures."
	namespaces := list{title: "Namespaces, most unused TFlops first", help: known, width: 24, labels: []string{"namespace"}}
	var pods, history []panel
	for _, d := range []dimension{tflops, vram} {
		requested, measured := held("namespace", d)
		namespaces.columns = append(namespaces.columns,
			column{name: "Unused " + d.name, unit: d.unit, expr: fmt.Sprintf("clamp_min(%s - %s, 0)", requested, measured)},
			column{name: "Requested " + d.name, unit: d.unit, expr: requested},
			column{name: d.name + " in use", unit: unitShare, bar: colours("orange", step(0.2, "green")), expr: fmt.Sprintf("%s / (%s > 0)", measured, requested)})

		requested, measured = held("namespace, pod", d)
		pods = append(pods, list{
			title: "The 25 pods with the most unused " + d.name, help: known, width: 12, labels: []string{"namespace", "pod"},
			columns: []column{{name: "Unused", unit: d.unit, expr: fmt.Sprintf("topk(25, %s - %s > 0)", requested, measured)}},
		})

		// Every quota of a namespace counts the same pods.
		history = append(history, graph{
			title: d.name + " under quotas", help: "Pods whose use no agent measures are in the first line only.", unit: d.unit, width: 12,
			lines: []line{{"Requested", sum(amount("namespace", d.resource, "used"))}, {"Measured", sum(amount("namespace", d.resource, "measured"))}},
		})
	}
	return append(append([]panel{namespaces}, pods...), history...)
}

func refusals() []panel {
	return []panel{
		list{
			title: "Denials in the time range", help: "kubectl quotient explain tells a workload's own.", width: 12, labels: []string{"namespace", "quota", "cap"},
			columns: []column{{name: "Denials", expr: sumBy(perQuota+", cap", gained(denials)) + " > 0"}},
		},
		graph{
			title: "Denials by cap", help: "A steady rate is usually a controller that keeps trying.", unit: unitRate, width: 12,
			lines: []line{{"{{cap}}", sumBy("cap", "rate("+denials+"[$__rate_interval])")}},
		},
		list{
			title: "Who waits", help: "kubectl quotient explain tells what would fit.", width: 12, labels: []string{"namespace", "reason"},
			columns: []column{{name: "Pods", expr: waiting(inNamespace) + " > 0"}},
		},
		graph{
			title: "Waiting pods by reason", help: "Admitted, but with no GPU to go to.", unit: unitCount, width: 12,
			lines: []line{{"{{reason}}", sumBy("reason", waiting(inNamespace))}},
		},
		graph{
			title: "Queued pods", help: "Uncharged until their quota and a node have room. kubectl quotient explain tells a pod's place.", unit: unitCount, width: 12,
			lines: []line{{"{{namespace}}", amount("namespace", "workers", "queued")}},
		},
		graph{
			title: "Evictions inside quotas", help: "For a queued pod of a higher priority, or of pods that stayed unbound in its way.", unit: unitRate, width: 12,
			lines: []line{{"{{namespace}}", sumBy("namespace", "rate(quotient_quota_preemptions_total{"+inNamespace+"}[$__rate_interval])")}},
		},
		alerts(24, `namespace!="", `+inNamespace, "namespace", "quota", "resource", "pod"),
	}
}
