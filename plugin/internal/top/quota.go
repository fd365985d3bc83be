package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

func quotas() subject[view.Quota] {
	byShareOf := func(resource string) func(*view.Quota) int64 {
		return func(q *view.Quota) int64 { return view.Rank(q.Resources[resource].Percent) }
	}
	return subject[view.Quota]{
		help: &cobra.Command{
			Use: "quota [NAME]", Aliases: []string{"quotas", "gpuquota", "gpuquotas"},
			Short: "Show each quota's use against its caps",
			Long: `Show each quota's use against its caps, fullest first.

In a bar, # is what is used and | is the alert threshold. MEASURED is the TFlops and VRAM that the pods really use, and
BUSY is the share of their TFlops that the running pods use. "-" is no cap, or not known.

GPUS is use against the caps in GPUs, fullest first. Without -A, a second table has each of those caps and the use of each model.
A last table has each budget in GPU-hours, with when it runs out or opens again.

The quota team.quotient.dev is no budget. It shows which team a namespace is a member of, and what the namespace uses.`,
			Example: `  # Every namespace, fullest first
  kubectl quotient top quota -A

  # Those who hold the most that they do not use
  kubectl quotient top quota -A --sort-by unused`,
		},
		noun: "GPUResourceQuota", namespaced: true, emptyHint: "An admin sets a budget by applying one.",
		read: func(ctx context.Context, c client.Reader, s view.Scope) (view.Model, []view.Quota, error) {
			model, err := build(ctx, c, s, view.Quotas, view.Pods, view.GPUNodes, view.Nodes, view.Leases, view.Claims, view.Slices, view.Classes)
			if slices.ContainsFunc(model.Quotas, isMembership) {
				model.Notes = append(model.Notes, "A namespace with the quota "+v1alpha1.TeamQuotaName+" shares its team's guarantee and max; kubectl quotient top teams shows those.")
			}
			return model, model.Quotas, err
		},
		name: func(q *view.Quota) (string, string) { return q.Namespace, q.Name },
		orders: map[string]func(*view.Quota) int64{
			"tflops": byShareOf(view.RequestsTFlops), "vram": byShareOf(view.RequestsVRAM), "workers": byShareOf(view.Workers),
			"gpus": fullestGPUCap, "unused": func(q *view.Quota) int64 { return unused(&q.Running) },
		},
		print: printQuotas,
	}
}

func isMembership(q view.Quota) bool { return q.Membership }

// useCell returns use against a cap. A membership shows only the use, since "no cap" would be untrue of the namespace.
func useCell(q *view.Quota, g view.Gauge) string {
	if q.Membership {
		return g.Used.String()
	}
	return g.String()
}

func printQuotas(out io.Writer, quotas []view.Quota, o options) error {
	table := cmdutil.NewTable(out, o.row("NAMESPACE", []string{"NAME", "TFLOPS", "VRAM", "WORKERS", "MEASURED", "BUSY", "STATE", "GPUS"},
		"TFLOPS-LIMITS", "VRAM-LIMITS", "RESERVED", "THRESHOLD", "MODELS", "MESSAGE")...)
	for i := range quotas {
		q := &quotas[i]
		use := func(resource string) string { return useCell(q, q.Resources[resource]) }
		useWithBar := func(resource string) string {
			return markedBar(q.Resources[resource], q.ThresholdPercent) + " " + use(resource)
		}
		tflops, vram := q.Resources[view.RequestsTFlops], q.Resources[view.RequestsVRAM]
		threshold := &q.ThresholdPercent
		if q.State == view.QuotaNone || q.Membership {
			threshold = nil
		}
		table.Row(o.row(q.Namespace, []string{
			cmp.Or(q.Name, "<none>"), useWithBar(view.RequestsTFlops), useWithBar(view.RequestsVRAM), use(view.Workers),
			tflopsAndVRAM(tflops.Measured, vram.Measured), percentCell(q.BusyPercent), quotaState(q), gpusCell(q, o),
		}, use(view.LimitsTFlops), use(view.LimitsVRAM), tflopsAndVRAM(tflops.Reserved, vram.Reserved), percentCell(threshold),
			modelsCell(q.GPUs.Models, o), cmp.Or(q.Message, "-"))...)
	}
	err := table.Flush()
	if err == nil && !o.all {
		err = printGPUs(out, quotas, o)
	}
	if err != nil {
		return err
	}
	return printQuotaHours(out, quotas, o)
}

// quotaState returns the STATE column. It names the cap behind an alert, since that may be one without a bar.
func quotaState(q *view.Quota) string {
	atRisk := 0
	for _, pods := range q.Faults {
		atRisk += pods
	}
	var words []string
	switch {
	case q.State == view.QuotaMember && q.Team != "":
		words = append(words, fmt.Sprintf("%s(%s)", q.State, q.Team))
	case q.Alert && q.State != view.QuotaNotReady:
		words = append(words, fmt.Sprintf("%s(%s)", q.State, q.Fullest))
	case q.State != view.QuotaOK || atRisk == 0:
		words = append(words, q.State)
	}
	if atRisk > 0 {
		words = append(words, fmt.Sprintf("AtRisk(%d)", atRisk))
	}
	if q.Enforcement == v1alpha1.EnforcementWarn {
		words = append(words, "WarnOnly")
	}
	if q.Queued != nil {
		words = append(words, fmt.Sprintf("Queued(%d)", q.Queued.Workers))
	}
	if q.Idle {
		words = append(words, "Idle")
	}
	return strings.Join(words, ",")
}
