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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

func nodes() subject[view.Node] {
	return subject[view.Node]{
		help: &cobra.Command{
			Use: "nodes [NODE]", Aliases: []string{"node", "no", "gpunode", "gpunodes"},
			Short: "Show what is requested and measured of each node's GPUs",
			Long: `Show what is requested of each node's GPUs against its capacity, fullest first. With a name, show its cards too.

GPUS is those that pods and claims hold against all. MEASURED is the TFlops and VRAM that are really used. "-" is not known.`,
			Example: `  # Every node that has GPUs
  kubectl quotient top nodes

  # Who holds each card of one node
  kubectl quotient top node h100-0`,
		},
		noun: "GPU node", emptyHint: "Quotient's agent publishes those labelled quotient.dev/managed=true.",
		read: readNodes,
		name: func(n *view.Node) (string, string) { return "", n.Name },
		orders: map[string]func(*view.Node) int64{
			"tflops": func(n *view.Node) int64 { return view.Rank(n.TFlops.Percent) },
			"vram":   func(n *view.Node) int64 { return view.Rank(n.VRAM.Percent) },
			"unused": func(n *view.Node) int64 { return unused(&n.Uses) },
		},
		print: printNodes,
	}
}

// readNodes counts the pods of every namespace, or else those of the user's own.
func readNodes(ctx context.Context, c client.Reader, s view.Scope) (view.Model, []view.Node, error) {
	everywhere := view.Scope{QuotientNamespace: s.QuotientNamespace}
	model, err := build(ctx, c, everywhere, view.Pods, view.GPUNodes, view.Nodes, view.Leases, view.Claims, view.Slices, view.Classes)
	if !apierrors.IsForbidden(err) {
		return model, model.Nodes, err
	}
	in, err := view.Read(ctx, c, s, "", view.Pods, view.GPUNodes, view.Nodes, view.Leases, view.Claims, view.Slices, view.Classes)
	if err != nil {
		return view.Model{}, nil, err
	}
	if slices.Contains(in.Hidden, view.Pods) && slices.Contains(in.Hidden, view.GPUNodes) {
		return view.Model{}, nil, fmt.Errorf("you may list neither GPUNodes nor the pods of namespace %s; "+
			"name your namespace with -n, or ask an admin to bind you to the ClusterRole quotient-node-viewer", s.Namespace)
	}
	model = view.Build(in, time.Now())
	model.Notes = append(model.Notes, fmt.Sprintf("You may not list every namespace's pods, so only those of %s are counted.", s.Namespace))
	return model, model.Nodes, nil
}

// atLeast marks what other namespaces' pods may add to.
func atLeast(n *view.Node) string {
	if n.Partial {
		return ">="
	}
	return ""
}

func nodeBar(n *view.Node, u *view.Use) string {
	if n.Partial && u.Requested == nil {
		return against(nil, u.Capacity)
	}
	if n.Partial {
		return atLeast(n) + against(u.Requested, u.Capacity)
	}
	return bar(u.Percent) + " " + against(u.Requested, u.Capacity)
}

func printNodes(out io.Writer, nodes []view.Node, o options) error {
	table := cmdutil.NewTable(out, o.row("", []string{"NAME", "GPUS", "TFLOPS", "VRAM", "MEASURED", "PODS", "STATE"}, "MODEL", "DEVICE-PLUGIN", "MESSAGE")...)
	for i := range nodes {
		n := &nodes[i]
		gpus := "-"
		if n.GPUs != nil {
			gpus = strconv.FormatInt(*n.GPUs, 10)
		}
		var devices []string
		for _, d := range n.Devices {
			devices = append(devices, fmt.Sprintf("%s %s%d/%d", d.Resource, atLeast(n), d.Requested, d.Allocatable))
		}
		table.Row(o.row("", []string{
			n.Name, fmt.Sprintf("%s%d/%s", atLeast(n), n.GPUsInUse, gpus), nodeBar(n, &n.TFlops), nodeBar(n, &n.VRAM),
			tflopsAndVRAM(n.TFlops.Measured, n.VRAM.Measured), atLeast(n) + strconv.Itoa(n.Pods), nodeState(n),
		}, cmp.Or(n.Model, "-"), cmp.Or(strings.Join(devices, ", "), "-"), cmp.Or(n.Message, "-"))...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if o.name == "" || len(nodes[0].Cards) == 0 {
		return nil
	}
	fmt.Fprintln(out)
	if err := printCards(out, &nodes[0], o); err != nil {
		return err
	}
	printUncharged(out, &nodes[0])
	return nil
}

// nodeState returns the STATE column.
func nodeState(n *view.Node) string {
	state := n.State
	if n.Observed {
		state += ",Observed"
	}
	if n.Claims > 0 {
		state += fmt.Sprintf(",Claims(%d)", n.Claims)
	}
	if len(n.Uncharged) > 0 {
		state += fmt.Sprintf(",Uncharged(%d)", len(n.Uncharged))
	}
	return state
}

// printUncharged lists the containers that use the node's cards without having been given them.
func printUncharged(out io.Writer, n *view.Node) {
	if len(n.Uncharged) > 0 {
		fmt.Fprintln(out, "\nThese containers use GPUs that they were not given, for which no quota is charged:")
	}
	for _, u := range n.Uncharged {
		fmt.Fprintln(out, " ", cmdutil.Text(fmt.Sprintf("%s/%s, container %s: %s", u.Namespace, u.Name, u.Container, strings.Join(u.GPUs, ", "))))
	}
}

// shortUUIDLength is enough of a UUID to tell a node's cards apart.
const shortUUIDLength = len("GPU-01234567")

// printCards prints a line for each holder of each card.
func printCards(out io.Writer, n *view.Node, o options) error {
	table := cmdutil.NewTable(out, o.row("", []string{"GPU", "TFLOPS", "VRAM", "MEASURED", "STATE", "HELD BY"}, "MESSAGE")...)
	for i := range n.Cards {
		c := &n.Cards[i]
		var holders []string
		for _, h := range c.Holders {
			holders = append(holders, fmt.Sprintf("%s/%s (%s)", h.Namespace, h.Name, tflopsAndVRAM(h.TFlops, h.VRAM)))
		}
		if holders == nil {
			holders = []string{"-"}
		}
		uuid := c.UUID
		if !o.wide() {
			uuid = fmt.Sprintf("%.*s", shortUUIDLength, uuid)
		}
		table.Row(o.row("", []string{uuid, nodeBar(n, &c.TFlops), nodeBar(n, &c.VRAM), tflopsAndVRAM(c.TFlops.Measured, c.VRAM.Measured), c.State, holders[0]},
			cmp.Or(c.Message, "-"))...)
		for _, holder := range holders[1:] {
			table.Row(o.row("", []string{"", "", "", "", "", holder}, "")...)
		}
	}
	return table.Flush()
}
