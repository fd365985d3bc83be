package main

import "fmt"

const (
	onNode = `node=~"$node"`
	perGPU = "node, gpu"
)

func fleet() board {
	return board{
		uid: "quotient-fleet", title: "Quotient / Fleet",
		description: "The GPUs of managed and observed nodes: their capacity, allocation, measured use and health, and how Quotient's components fare.",
		label:       "node",
		offered:     `{__name__=~"quotient_agent_ready|quotient_agent_silent|quotient_agent_observing"}`,
		summary: []panel{
			number{title: "Nodes", help: "Nodes whose agent is scraped.", width: 3, expr: "count(" + agents("ready") + " or " + agents("observing") + ")"},
			number{title: "GPUs", help: "On those nodes, healthy or not.", width: 3, expr: sum(cards("info"))},
			number{title: "TFlops allocated", help: "Of the capacity of all cards.", width: 3, unit: unitShare, expr: ofCapacity(sum, "allocated", tflops)},
			number{title: "VRAM allocated", help: "Of the capacity of all cards.", width: 3, unit: unitShare, expr: ofCapacity(sum, "allocated", vram)},
			number{title: "Faulty GPUs", help: "Not counting those in MIG mode or with another owner.", width: 3, alarm: "red", expr: sum(faulty())},
			number{title: "Not ready", help: "Agents that run but cannot hand out GPUs.", width: 3, alarm: "red", expr: sum(agents("ready") + " == bool 0")},
			number{title: "Silent", help: "Agents that have stopped renewing their Lease.", width: 3, alarm: "red", expr: sum(agents("silent"))},
			number{title: "Waiting pods", help: "In the whole cluster.", width: 3, none: "0", alarm: "orange", expr: sum(waiting(""))},
		},
		rows: []row{{"Capacity and use", capacity()}, {"Health", health()}, {"Components, for the whole cluster", components()}},
	}
}

func cards(metric string) string { return once(perGPU, "quotient_gpu_"+metric+"{"+onNode+"}") }

func agents(metric string) string { return once("node", "quotient_agent_"+metric+"{"+onNode+"}") }

func faulty() string {
	return once(perGPU, `quotient_gpu_healthy{reason!~"MIG|OtherOwner", `+onNode+"}") + " == bool 0"
}

// ofCapacity returns a kind of amount as a share of the capacity of the cards that report it.
func ofCapacity(add func(string) string, kind string, d dimension) string {
	part := cards(kind + "_" + d.suffix)
	return share(add(part), add("("+cards("capacity_"+d.suffix)+" and "+part+")"))
}

// inventory lists groups of cards, which add sums.
func inventory(title, label string, add func(string) string) list {
	l := list{title: title, help: "Measured use is a share of the cards that can be measured.", width: 24, labels: []string{label}}
	for _, d := range []dimension{tflops, vram} {
		l.columns = append(l.columns,
			column{name: d.name + " allocated", unit: unitShare, bar: colours("blue"), expr: ofCapacity(add, "allocated", d)},
			column{name: d.name + " measured", unit: unitShare, bar: colours("green"), expr: ofCapacity(add, "measured", d)},
			column{name: d.name, unit: d.unit, expr: add(cards("capacity_" + d.suffix))})
	}
	l.columns = append(l.columns, column{name: "GPUs", expr: add(cards("info"))}, column{name: "Faulty", expr: add("(" + faulty() + ")")})
	return l
}

func capacity() []panel {
	lines := func(d dimension) []line {
		return []line{
			{"Capacity", sum(cards("capacity_" + d.suffix))}, {"Allocated", sum(cards("allocated_" + d.suffix))}, {"Measured", sum(cards("measured_" + d.suffix))},
		}
	}
	models := once(perGPU+", model", "quotient_gpu_info{"+onNode+"}")
	return []panel{
		graph{title: "TFlops", help: "Measured is the part of the time that kernels ran, times the card's TFlops.", unit: unitTFlops, width: 12, lines: lines(tflops)},
		graph{
			title: "VRAM", help: "Unattributed is the part of the measured use that belongs to no GPU pod.", unit: unitBytes, width: 12,
			lines: append(lines(vram), line{"Unattributed", sum(cards("unattributed_vram_bytes"))}),
		},
		inventory("Models", "model", func(expr string) string {
			return sumBy("model", fmt.Sprintf("%s * on (%s) group_right () %s", expr, perGPU, models))
		}),
		inventory("Nodes, fullest first", "node", func(expr string) string { return sumBy("node", expr) }),
	}
}

func health() []panel {
	problem := func(expr, text string) string {
		return fmt.Sprintf(`label_replace(%s, "problem", %q, "", "")`, expr, text)
	}
	errors := func(counter string) string { return sumBy("node", gained(counter+"{"+onNode+"}")) }
	return []panel{
		list{
			title: "GPUs that take no pods", help: "The node's GPUNode has the cause in full, and the remedy.", width: 12, labels: []string{"node", "gpu", "reason"},
			columns: []column{{expr: once(perGPU+", reason", "quotient_gpu_healthy{"+onNode+"}") + " == 0"}},
		},
		list{
			title: "Agents in trouble", help: "Their nodes take no GPU pods. kubectl quotient doctor gives the remedy.", width: 12, labels: []string{"node", "problem"},
			columns: []column{{expr: problem(agents("silent")+" == 1", "Silent") + " or " + problem(agents("ready")+" == 0", "Not ready")}},
		},
		list{
			title: "Errors in the time range", help: "Containers that an agent refused to start, and Xid errors that were an application's fault.", width: 12,
			labels: []string{"node"}, columns: []column{
				{name: "Refusals", expr: errors("quotient_agent_refusals_total")}, {name: "Application Xids", expr: errors("quotient_gpu_application_xids_total")},
			},
		},
		alerts(12, `namespace="", `+onNode, "node", "gpu", "component", "webhook"),
	}
}

func components() []panel {
	leaders := func(component string) panel {
		return number{
			title: heading(component) + " leaders", help: "There should be one.", width: 8,
			expr: fmt.Sprintf("sum(quotient_leader{component=%q})", component),
		}
	}
	return []panel{
		leaders("controller"), leaders("scheduler"),
		number{
			title: "Certificate expires in", help: "The earliest of the replicas' webhook certificates.", width: 8, unit: unitSeconds,
			expr: "min(quotient_certificate_expiry_timestamp_seconds) - time()",
		},
		latency("Admission latency", "How long each webhook takes to answer.", "quotient_admission_duration_seconds", "webhook"),
		latency("Ledger write latency", "A pod under a quota is admitted only after such a write.", "quotient_ledger_write_duration_seconds", "result"),
		latency("Scheduling latency", "How long the extender takes for each of kube-scheduler's calls.", "quotient_scheduler_duration_seconds", "verb"),
		graph{
			title: "Admission requests", help: "A denial is the webhook's decision, and an error its failure to reach one.", unit: unitRate, width: 12,
			lines: []line{{"{{webhook}} {{result}}", sumBy("webhook, result", "rate(quotient_admission_requests_total[$__rate_interval])")}},
		},
		graph{
			title: "Syncer lag", help: "The age of the oldest change that is not counted yet.", unit: unitSeconds, width: 12,
			lines: []line{{"Lag", "max(quotient_syncer_lag_seconds)"}},
		},
	}
}
