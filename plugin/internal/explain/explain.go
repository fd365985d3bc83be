// Package explain is `kubectl quotient explain`: why a pod is refused, waits or failed, and what to change.
//
// It reads best in this order:
//
//   - What it says: report.go, reasons.go and text.go.
//   - What words and states mean, with no client: kinds.go, events.go, denial.go, wait.go, state.go, request.go and caps.go.
//   - What it can see: cluster.go, and for those who may see nodes fleet.go and fit.go.
//   - The three questions: pod.go with queue.go, workload.go, and file.go with forecast.go. The last two try a new pod in trial.go.
package explain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/manifest"
)

// NewCommand returns `explain`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	return newCommand(env, func(in *inspector) (client.Client, error) { return env.NewClient(in) })
}

func newCommand(env *cmdutil.Env, connect func(*inspector) (client.Client, error)) *cobra.Command {
	var source manifest.Source
	var output cmdutil.Output
	var own string
	command := &cobra.Command{
		Use:   "explain (POD | KIND/NAME ... | -f FILE)",
		Short: "Say why a pod is refused or waits, what it costs, and what to change",
		Long: `Say what a pod asks for, what it costs, and where it runs or what stands in its way.

For a Deployment, Job or other workload it also finds why pods were never created. With -f it
does all this before anything is applied, and exits with 1 if something would be denied.
It changes nothing: its only writes are dry runs.`,
		Example: `  kubectl quotient explain train-0
  kubectl quotient explain deployment/serve -n team-a
  kubectl quotient explain -f job.yaml
  helm template . | kubectl quotient explain -f - -o json`,
		ValidArgsFunction: func(c *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return complete(c.Context(), env, args, typed)
		},
		RunE: func(c *cobra.Command, args []string) error {
			targets, err := parseTargets(args)
			var documents []manifest.Document
			switch {
			case len(args) > 0 == (len(source.Paths) > 0):
				return errors.New("name a pod or a workload, as in deployment/NAME, or else pass -f FILE")
			case len(args) == 0:
				documents, err = source.Read(env.In)
			}
			if err != nil {
				return err
			}
			namespace, explicit, err := env.Namespace(false)
			if err != nil {
				return err
			}
			in := newInspector(own, time.Now())
			if in.client, err = connect(in); err != nil {
				return err
			}
			var all result
			if documents != nil {
				all.Items, err = in.documents(c.Context(), documents, namespace, explicit)
			} else {
				all.Items, err = in.targets(c.Context(), targets, namespace)
			}
			if in.fatal != nil {
				return in.fatal
			} else if err != nil {
				return err
			}
			all.NotChecked = in.notChecked
			err = output.Print(env.Out, all, func() error {
				_, err := io.WriteString(env.Out, all.text(output == cmdutil.Wide))
				return err
			})
			if err == nil && documents != nil && slices.ContainsFunc(all.Items, func(r *report) bool { return r.Verdict == verdictDenied }) {
				return cmdutil.ErrReported
			}
			return err
		},
	}
	source.Bind(command)
	output.Bind(command)
	command.Flags().StringVar(&own, "quotient-namespace", v1alpha1.DefaultNamespace, "namespace that Quotient is installed in")
	return command
}

type target struct {
	kind *kind
	name string
}

// parseTargets reads POD, KIND/NAME and KIND NAME, each as often as it is given.
func parseTargets(args []string) ([]target, error) {
	common := &kinds[0]
	if len(args) > 1 {
		if k, err := kindNamed(args[0]); err == nil && !strings.Contains(args[0], "/") {
			common, args = k, args[1:]
		}
	}
	var targets []target
	for _, arg := range args {
		t := target{common, strings.TrimSpace(arg)}
		if kind, name, found := strings.Cut(t.name, "/"); found {
			k, err := kindNamed(kind)
			if err != nil {
				return nil, err
			}
			t = target{k, name}
		}
		if len(validation.IsDNS1123Subdomain(t.name)) > 0 {
			return nil, fmt.Errorf("%.80q is not the name of a %s; write one such as train-0 or deployment/serve, or pass a file with -f", t.name, t.kind.name())
		}
		targets = append(targets, t)
	}
	return targets, nil
}

func (in *inspector) targets(ctx context.Context, targets []target, namespace string) ([]*report, error) {
	reports := make([]*report, len(targets))
	for i, t := range targets {
		var err error
		if t.kind.Kind == "Pod" {
			reports[i], err = in.namedPod(ctx, namespace, t.name)
		} else {
			reports[i], err = in.namedWorkload(ctx, t.kind, namespace, t.name)
		}
		if err != nil {
			return nil, err
		}
	}
	return reports, nil
}

// completeWithin keeps a shell from hanging on a slow cluster.
const completeWithin = 5 * time.Second

// complete offers pods and kinds, or the names of the kind that was typed.
func complete(ctx context.Context, env *cmdutil.Env, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	k, prefix, directive := &kinds[0], "", cobra.ShellCompDirectiveNoFileComp
	var offers []string
	if name, _, found := strings.Cut(typed, "/"); found {
		k, _ = kindNamed(name)
		prefix = name + "/"
	} else if len(args) == 0 {
		for i := range kinds {
			offers = append(offers, kinds[i].name()+"/")
		}
	} else if named, err := kindNamed(args[0]); err == nil {
		k = named
	}
	ctx, cancel := context.WithTimeout(ctx, completeWithin)
	defer cancel()
	namespace, _, _ := env.Namespace(false) // Connect fails too, then.
	if c, err := env.Connect(); err == nil && k != nil {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(k.GroupVersion().WithKind(k.Kind + "List"))
		_ = c.List(ctx, list, client.InNamespace(namespace)) // A shell has no place for an error.
		for i := range list.Items {
			offers = append(offers, prefix+list.Items[i].Name)
		}
	}
	offers = slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, typed) })
	if len(offers) == 1 && strings.HasSuffix(offers[0], "/") {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return offers, directive
}
