// Package queue is `kubectl quotient queue`: what waits, by workload, in order, for how long, for what, and who holds the room.
package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

type options struct {
	output cmdutil.Output
	all    bool
}

// report is what -o json and -o yaml print.
type report struct {
	Items []item                `json:"items"`
	Teams []v1alpha1.TeamReport `json:"teams,omitempty"`
	Notes []string              `json:"notes,omitempty"`
}

// NewCommand returns `queue`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "queue [NAME | KIND/NAME]",
		Short: "Show what waits for GPUs: in which order, for how long, for what, and who holds the room",
		Long: `Show the workloads that wait for GPUs, in the order of their namespace's queue.

A workload is a gang, the other pods of one controller, or a pod that has neither. One that cannot start holds up only those
that need the same room, so a later one may start first. A workload with the place "-" is not in the queue: it waits for
its scheduler, or for another controller's gate. The namespaces of a team share one queue, and the place counts only inside each.`,
		Example: `  # What waits in every namespace
  kubectl quotient queue -A

  # The Job train, or the workload of one pod
  kubectl quotient queue job/train
  kubectl quotient queue train-0-x7k2p -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("queue takes one name at most, such as job/train, and got %d; leave them out to see all that waits", len(args))
			}
			return nil
		},
		ValidArgsFunction: func(c *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return o.complete(c.Context(), env, typed), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(c *cobra.Command, args []string) error {
			return o.run(c.Context(), env, strings.TrimSpace(strings.Join(args, "")))
		},
	}
	o.output.Bind(command)
	command.Flags().BoolVarP(&o.all, "all-namespaces", "A", false, "show every namespace")
	return command
}

// read returns all that waits, and the namespace that it has looked in, which is empty for all.
func (o *options) read(ctx context.Context, env *cmdutil.Env) (report, string, error) {
	namespace, _, err := env.Namespace(o.all)
	if err != nil {
		return report{}, "", err
	}
	c, err := env.Connect()
	if err != nil {
		return report{}, "", err
	}
	in, err := view.Read(ctx, c, view.Scope{Namespace: namespace}, view.Pods, view.Quotas, view.Events)
	if err != nil {
		return report{}, "", err
	}
	model := view.Build(in, time.Now())
	return report{Items: withTeams(model.Queue, in.Quotas), Notes: model.Notes}, namespace, nil
}

func (o *options) run(ctx context.Context, env *cmdutil.Env, name string) error {
	found, namespace, err := o.read(ctx, env)
	if err != nil {
		return err
	}
	where, elsewhere := "any namespace", ""
	if namespace != "" {
		where, elsewhere = "namespace "+namespace, " -A looks in every namespace."
	}
	if name != "" {
		found.Items = slices.DeleteFunc(found.Items, func(w item) bool { return !isNamed(&w.Workload, name) })
		if len(found.Items) == 0 {
			missing := fmt.Sprintf("nothing named %.253q waits in %s; leave the name out to see all that waits", name, where)
			return errors.New(strings.Join(append([]string{missing}, found.Notes...), ". "))
		}
	}
	found.Teams = teamsOf(found.Items)
	return o.output.Print(env.Out, found, func() error {
		if len(found.Items) > 0 {
			err = o.print(env.Out, found.Items, time.Now())
			o.printTeams(env.Out, found.Teams)
		} else {
			fmt.Fprintln(env.ErrOut, cmdutil.Text("No GPU pod waits in "+where+". Pods that were denied never exist, and kubectl quotient explain --all finds those."+elsewhere))
		}
		for _, note := range found.Notes {
			fmt.Fprintln(env.ErrOut, "note:", cmdutil.Text(note))
		}
		return err
	})
}

// isNamed reports whether NAME or KIND/NAME names a workload or one of its pods. A kind may be written as `kubectl get -o name` does.
func isNamed(w *view.Workload, text string) bool {
	kind, name, hasKind := strings.Cut(text, "/")
	if !hasKind {
		return w.Name == text || slices.Contains(w.Pods, text)
	}
	kind, _, _ = strings.Cut(kind, ".")
	spellings := []string{nameOf(kind, name), nameOf(strings.TrimSuffix(kind, "s"), name)}
	return slices.Contains(spellings, nameOf(w.Kind, w.Name)) || slices.Contains(spellings, nameOf("Pod", name)) && slices.Contains(w.Pods, name)
}

func (o *options) complete(ctx context.Context, env *cmdutil.Env, typed string) []string {
	ctx, cancel := context.WithTimeout(ctx, cmdutil.CompleteTimeout)
	defer cancel()
	found, _, _ := o.read(ctx, env) // A shell has nowhere to show an error.
	var offers []string
	for i := range found.Items {
		if offer := cmdutil.Text(nameOf(found.Items[i].Kind, found.Items[i].Name)); strings.HasPrefix(offer, typed) {
			offers = append(offers, offer)
		}
	}
	slices.Sort(offers)
	return slices.Compact(offers)
}
