package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const (
	inTeam    = `team=~"$team"`
	perAmount = "team, resource"

	reclaims = "quotient_team_reclaimed_pods_total{" + inTeam + "}"
)

// teams adds up nothing across teams, since a parent's figures include its children's.
func teams() board {
	return board{
		uid: "quotient-teams", title: "Quotient / Teams",
		description: "What each team is guaranteed, what it borrows and lends, and whose pods wait or are reclaimed.",
		label:       "team",
		offered:     "quotient_team_info",
		summary: []panel{
			number{title: "Teams", help: "The chosen GPUTeams, with the parents among them.", width: 4, expr: "count(" + ofTeam("ready") + ")"},
			number{title: "Not Ready", help: "They do not borrow.", width: 5, alarm: "red", expr: sum(ofTeam("ready") + " == bool 0")},
			number{title: "Not backed", help: "The healthy GPUs are too few for their guarantees.", width: 5, alarm: "red", expr: sum(ofTeam("guarantee_backed") + " == bool 0")},
			number{
				title: "At threshold", help: "Teams whose own alert is on.", width: 5, none: "0", alarm: "orange",
				expr: sum(once("team", reached(teamAmounts(".+", "used"), teamAmounts(".+", "threshold")))),
			},
			number{
				title: "Longest wait for a guarantee", help: "Of a pod that its team's guarantee has room for.", width: 5, unit: unitSeconds,
				expr: "max(" + ofTeam("guarantee_wait_seconds") + ")",
			},
		},
		rows: []row{
			{"Who borrows and who lends", lending()}, {"Who waits or is reclaimed", teamQueues()},
			{"How long the teams' hours will last", burnDown([]string{"team", "resource"}, "{{team}} {{resource}}", "max", func(kind string) string { return teamSeries(hoursResources, kind) })},
		},
	}
}

// ofTeam returns a gauge that has one series for each team.
func ofTeam(name string) string { return once("team", "quotient_team_"+name+"{"+inTeam+"}") }

// teamAmounts returns one type of amount for each team's resources that match a pattern.
func teamAmounts(resources, kind string) string { return once(perAmount, teamSeries(resources, kind)) }

func teamSeries(resources, kind string) string {
	return fmt.Sprintf("quotient_team{%s, resource=~%q, type=%q}", inTeam, resources, kind)
}

func lending() []panel {
	const help = "Each amount that a team's guarantee or max names. A parent includes its children."
	table := func(title, resources, unit string, width uint32) list {
		l := list{title: title, help: help, width: width, labels: []string{"team", "resource"}}
		for _, kind := range []string{"borrowed", "used", "guaranteed", "lent", "queued", "max"} {
			l.columns = append(l.columns, column{name: heading(kind), unit: unit, expr: teamAmounts(resources, kind)})
		}
		return l
	}
	history := func(title, kind string) graph {
		return graph{title: title, help: help, unit: unitCount, width: 8, lines: []line{{"{{team}} {{resource}}", highest(teamAmounts(gpuResources, kind))}}}
	}
	return []panel{
		table("GPUs, most borrowed first", gpuResources, unitCount, 24),
		table(tflops.name, "requests[.]tflops", tflops.unit, 12),
		table(vram.name, "requests[.]vram", vram.unit, 12),
		graph{
			title: "The ten highest uses of a guarantee", help: "Above 100% a team borrows.", unit: unitShare, width: 8,
			lines: []line{{"{{team}} {{resource}}", highest(share(teamAmounts(".+", "used"), "("+teamAmounts(".+", "guaranteed")+" > 0)"))}},
		},
		history("The ten largest borrowers of GPUs", "borrowed"),
		history("The ten largest lenders of GPUs", "lent"),
	}
}

func teamQueues() []panel {
	yesOrNo := []dashboard.ValueMappingResult{word("No", "red"), word("Yes", "text")}
	const reclaimed = "Borrowers that were evicted for a guarantee, by their own team."
	return []panel{
		list{
			title: "Teams, longest queue first", help: "The reclaimed pods are the team's own, in the time range.", width: 24, labels: []string{"team", "parent"},
			columns: []column{
				{name: "Queued pods", expr: ofTeam("queued_pods")},
				{name: "Wait for the guarantee", unit: unitSeconds, expr: ofTeam("guarantee_wait_seconds")},
				{name: "Reclaimed pods", expr: sumBy("team", gained(reclaims))},
				{name: "Ready", words: yesOrNo, expr: ofTeam("ready")},
				{name: "Backed", words: yesOrNo, expr: ofTeam("guarantee_backed")},
				{expr: once("team, parent", "quotient_team_info{"+inTeam+"}")},
			},
		},
		graph{
			title: "The ten longest queues", help: "In pods. kubectl quotient explain tells what each waits for.", unit: unitCount, width: 12,
			lines: []line{{"{{team}}", highest(ofTeam("queued_pods"))}},
		},
		graph{
			title: "The ten most reclaimed teams", help: reclaimed, unit: unitRate, width: 12,
			lines: []line{{"{{team}}", highest(sumBy("team", "rate("+reclaims+"[$__rate_interval])"))}},
		},
		alerts(24, `team!="", `+inTeam, "team", "resource"),
	}
}
