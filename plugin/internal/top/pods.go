package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

func pods() subject[view.Pod] {
	var suggestAfter time.Duration
	s := subject[view.Pod]{
		help: &cobra.Command{
			Use: "pods [NAME]", Aliases: []string{"pod", "po"},
			Short: "Show what each GPU pod really uses against what it requests",
			Long: `Show what each GPU pod really uses against what it requests, on all its GPUs, largest first.

"-" is not known: the pod does not run yet, is on a node with no agent or a silent one, has a share that is too small for
the driver to measure, or shares a busy card under MPS. Idle(3h) has used under 5% of its TFlops for that long.

Queued pods come last, in the order of their queue; kubectl quotient queue shows them by workload.

A pod that is Borrowing is outside its team's guarantee, and may be evicted when another team needs its GPUs.`,
			Example: `  # The pods of one app, with their nodes and why they wait
  kubectl quotient top pods -l app=trainer -o wide

  # The pods that hold the most that they do not use
  kubectl quotient top pods -A --sort-by unused`,
		},
		noun: "GPU pod", namespaced: true, selectable: true, emptyHint: "Those that have finished are left out.",
		read: func(ctx context.Context, c client.Reader, s view.Scope) (view.Model, []view.Pod, error) {
			model, err := build(ctx, c, s, view.Pods, view.Quotas, view.Events, view.GPUNodes, view.Nodes, view.Leases, view.Claims, view.Slices, view.Classes)
			for i := range model.Pods {
				if p := &model.Pods[i]; p.Suggestion != nil && p.Suggestion.Watched(time.Now()) < suggestAfter {
					p.Suggestion = nil
				}
			}
			if len(model.Claims) > 0 {
				model.Notes = append(model.Notes, "Pods that get their GPUs from ResourceClaims are left out; kubectl quotient top claims lists them.")
			}
			return model, model.Pods, err
		},
		name: func(p *view.Pod) (string, string) { return p.Namespace, p.Name },
		orders: map[string]func(*view.Pod) int64{
			"tflops": func(p *view.Pod) int64 { return p.TFlops.Requested.Rank() },
			"vram":   func(p *view.Pod) int64 { return p.VRAM.Requested.Rank() },
			"unused": func(p *view.Pod) int64 { return unused(&p.Uses) },
		},
		print: printPods,
	}
	s.help.Flags().DurationVar(&suggestAfter, "suggest-after", 10*time.Minute, "how long a pod's use must have stayed at half of its request or less, for a smaller one to be suggested")
	return s
}

func printPods(out io.Writer, pods []view.Pod, o options) error {
	table := cmdutil.NewTable(out, o.row("NAMESPACE", []string{"NAME", "GPUS", "TFLOPS(MEASURED/REQUESTED)", "VRAM(MEASURED/REQUESTED)", "STATE"},
		"NODE", "MODELS", "REASON")...)
	useWithBar := func(u *view.Use) string { return bar(u.MeasuredPercent()) + " " + against(u.Measured, u.Requested) }
	for i := range pods {
		p := &pods[i]
		var fault string
		if p.Fault != nil {
			fault = p.Fault.Message
		}
		table.Row(o.row(p.Namespace, []string{p.Name, strconv.FormatInt(p.GPUs, 10), useWithBar(&p.TFlops), useWithBar(&p.VRAM), podState(p, o)},
			cmp.Or(p.Node, "-"), cmp.Or(strings.Join(p.Models, ","), "-"), cmp.Or(p.Reason, fault, p.Resizing, "-"))...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	printSuggestions(out, pods)
	return nil
}

// podState returns the STATE column.
func podState(p *view.Pod, o options) string {
	state := p.State
	if p.Place > 0 {
		state = "Queued"
		if o.selector == "" { // With a selector, the place is only that among the selected pods.
			state = fmt.Sprintf("Queued(#%d)", p.Place)
		}
	}
	if p.Borrowing {
		state += ",Borrowing"
	}
	if p.Fault != nil {
		state += "," + string(p.Fault.ReasonCode)
	}
	if p.Resizing != "" {
		state += ",Resizing"
	}
	if p.CountOnly {
		state += ",CountOnly"
	}
	if p.Idle {
		state += ",Idle"
	}
	if !p.IdleSince.IsZero() {
		state += "(" + duration.HumanDuration(max(time.Since(p.IdleSince), 0)) + ")" // The node's clock may be ahead.
	}
	return state
}

// maxSuggestions keeps the suggestions from pushing the table off the screen.
const maxSuggestions = 10

func printSuggestions(out io.Writer, pods []view.Pod) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(p view.Pod) bool { return p.Suggestion == nil })
	if len(pods) > 0 {
		fmt.Fprintln(out, "\nThese have never used more than half of their requests, and could give the rest back with no restart:")
	}
	for _, p := range pods[:min(len(pods), maxSuggestions)] {
		s := p.Suggestion
		command := "kubectl quotient resize -n " + p.Namespace + " " + p.Name
		var peaks []string
		if s.TFlops != "" {
			command += " --tflops-request " + s.TFlops
			peaks = append(peaks, gpu.TFlops.Describe(gpu.TFlops.Value(*s.Peak.TFlops))+" TFlops")
		}
		if s.VRAM != "" {
			command += " --vram-request " + s.VRAM
			peaks = append(peaks, gpu.VRAM.Describe(gpu.VRAM.Value(*s.Peak.VRAM)))
		}
		watched := duration.HumanDuration(s.Watched(time.Now()))
		fmt.Fprintf(out, "  %s   # at most %s in %s\n", cmdutil.Text(command), strings.Join(peaks, " and "), watched)
	}
	if more := len(pods) - maxSuggestions; more > 0 {
		fmt.Fprintf(out, "  # and %d more, which -o json lists\n", more)
	}
}
