package queue

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/waiting"
	"quotient.dev/quotient/plugin/view"
)

const (
	// maxMessages keeps the messages from pushing the table off the screen.
	maxMessages = 10
	// maxHolders is the number of holders that a narrow table names.
	maxHolders = 2
)

func nameOf(kind, name string) string { return waiting.Name{Kind: kind, Name: name}.String() }

func (o *options) print(out io.Writer, workloads []item, now time.Time) error {
	wide := o.output == cmdutil.Wide
	inTeams := slices.ContainsFunc(workloads, func(w item) bool { return w.Team != "" })
	row := func(namespace string, always, ofTeam []string, more ...string) []string {
		if inTeams {
			always = append(always, ofTeam...)
		}
		if o.all {
			always = append([]string{namespace}, always...)
		}
		if wide {
			always = append(always, more...)
		}
		return always
	}
	table := cmdutil.NewTable(out, row("NAMESPACE", []string{"PLACE", "WORKLOAD", "PODS", "GANG", "GPUS", "VRAM", "WAITED", "REASON", "HELD BY"},
		[]string{"TEAM", "GUARANTOR"}, "PRIORITY", "TFLOPS", "MODELS", "MESSAGE")...)
	for i := range workloads {
		w := &workloads[i]
		gang := orDash(int64(w.GangSize))
		if w.Gang && w.GangSize == 0 {
			gang = "?"
		}
		table.Row(row(w.Namespace, []string{
			orDash(int64(w.Place)), nameOf(w.Kind, w.Name), strconv.Itoa(len(w.Pods)), gang, orDash(w.GPUs), w.VRAM.Requested.String(),
			duration.HumanDuration(max(now.Sub(w.Since), 0)), string(w.ReasonCode), heldBy(&w.Workload, wide),
		}, []string{cmp.Or(w.Team, "-"), cmp.Or(w.Guarantor, "-")},
			strconv.Itoa(int(w.Priority)), w.TFlops.Requested.String(), cmp.Or(strings.Join(w.Models, ","), "-"), w.Reason)...)
	}
	if err := table.Flush(); err != nil || wide {
		return err
	}
	o.printMessages(out, workloads)
	return nil
}

func orDash(n int64) string {
	if n == 0 {
		return "-"
	}
	return strconv.FormatInt(n, 10)
}

// heldBy returns the column HELD BY, which ends with the number of the pods and claims that it does not name.
func heldBy(w *view.Workload, wide bool) string {
	var names []string
	others := int(w.OtherHolders)
	for i, h := range w.HeldBy {
		if i < maxHolders || wide {
			names = append(names, nameOf(h.Kind, h.Name))
		} else {
			others += max(len(h.Pods), 1)
		}
	}
	if others > 0 {
		names = append(names, "+"+strconv.Itoa(others))
	}
	return cmp.Or(strings.Join(names, ","), "-")
}

// printMessages says in words what the workloads wait for. Those that only wait behind another are left out, unless all do.
func (o *options) printMessages(out io.Writer, workloads []item) {
	told := slices.DeleteFunc(slices.Clone(workloads), func(w item) bool { return w.ReasonCode == reason.Queued })
	if len(told) == 0 {
		told = workloads[:1]
	}
	fmt.Fprintln(out)
	for i := range told[:min(len(told), maxMessages)] {
		name := nameOf(told[i].Kind, told[i].Name)
		if o.all {
			name += " in " + told[i].Namespace
		}
		fmt.Fprintln(out, cmdutil.Text(name+": "+told[i].Reason))
	}
	if more := len(told) - maxMessages; more > 0 {
		fmt.Fprintf(out, "-o wide has the messages of the other %d.\n", more)
	}
}
