package top

import (
	"cmp"
	"context"
	"fmt"
	"io"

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
BUSY is the share of their TFlops that the running pods use. "-" is no cap, or not known.`,
			Example: `  # Every team, fullest first
  kubectl quotient top quota -A

  # Those who hold the most that they do not use
  kubectl quotient top quota -A --sort-by unused`,
		},
		noun: "GPUResourceQuota", namespaced: true, none: "An admin sets a budget by applying one.",
		read: func(ctx context.Context, c client.Reader, s view.Scope) (view.Model, []view.Quota, error) {
			model, err := build(ctx, c, s, view.Quotas, view.Pods, view.GPUNodes, view.Nodes, view.Leases)
			return model, model.Quotas, err
		},
		name: func(q *view.Quota) (string, string) { return q.Namespace, q.Name },
		orders: map[string]func(*view.Quota) int64{
			"tflops": byShareOf(view.RequestsTFlops), "vram": byShareOf(view.RequestsVRAM), "workers": byShareOf(view.Workers),
			"unused": func(q *view.Quota) int64 { return unused(&q.Running) },
		},
		print: printQuotas,
	}
}

func printQuotas(out io.Writer, quotas []view.Quota, o options) error {
	table := cmdutil.NewTable(out, o.row("NAMESPACE", []string{"NAME", "TFLOPS", "VRAM", "WORKERS", "MEASURED", "BUSY", "STATE"},
		"TFLOPS-LIMITS", "VRAM-LIMITS", "RESERVED", "THRESHOLD", "MESSAGE")...)
	for i := range quotas {
		q := &quotas[i]
		use := func(resource string) string { return against(q.Resources[resource].Used, q.Resources[resource].Cap) }
		drawn := func(resource string) string {
			return markedBar(q.Resources[resource], q.ThresholdPercent) + " " + use(resource)
		}
		tflops, vram, threshold := q.Resources[view.RequestsTFlops], q.Resources[view.RequestsVRAM], &q.ThresholdPercent
		if q.State == view.QuotaNone {
			threshold = nil
		}
		table.Row(o.row(q.Namespace, []string{
			cmp.Or(q.Name, "<none>"), drawn(view.RequestsTFlops), drawn(view.RequestsVRAM), use(view.Workers),
			both(tflops.Measured, vram.Measured), percentCell(q.Running.Busy()), quotaState(q),
		}, use(view.LimitsTFlops), use(view.LimitsVRAM), both(tflops.Reserved, vram.Reserved), percentCell(threshold), cmp.Or(q.Message, "-"))...)
	}
	return table.Flush()
}

// quotaState names the cap behind an alert, since that may be one without a bar.
func quotaState(q *view.Quota) string {
	state := q.State
	if q.Resources[q.Fullest].Alert && state != view.QuotaNotReady {
		state = fmt.Sprintf("%s(%s)", state, q.Fullest)
	}
	if q.Enforcement == v1alpha1.EnforcementWarn {
		state += ",WarnOnly"
	}
	if q.Queued != nil {
		state += fmt.Sprintf(",Queued(%d)", q.Queued.Workers)
	}
	if q.Idle {
		state += ",Idle"
	}
	return state
}
