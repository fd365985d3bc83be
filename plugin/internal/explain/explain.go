// Package explain is `kubectl quotient explain`: why a pod is refused, waits or failed, and what to change.
//
// It answers five questions:
//
//   - About a pod: pod.go, with queue.go for one that is queued, and gang.go.
//   - About a workload: owner.go, with rollout.go.
//   - About a ResourceClaim, and a pod that waits for one: claimwait.go, with claims.go.
//   - About a file: file.go, forecast.go, replicas.go and claimfile.go. These and owner.go try a new pod in trial.go.
//   - About all that waits: all.go.
//
// What it can see is in cluster.go, and for those who may see nodes in fleet.go and fit.go.
// quota.go and trial.go call the code that the webhooks run, rollout.go that of the queue, and fleet.go that of the scheduler.
// denial.go, wait.go and state.go read the codes that the components leave.
// models.go and hours.go add what is particular to caps in GPUs and in hours, and holders.go finds who has the room.
// team.go, teamfile.go and borrowing.go add teams, whose room is in teamstate.go.
// What it says is in report.go, meanings.go, reasons.go and text.go.
package explain

import (
	"cmp"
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

// options holds the command's flags.
type options struct {
	source             manifest.Source
	output             cmdutil.Output
	all, allNamespaces bool
	ownNamespace       string
}

func newCommand(env *cmdutil.Env, connect func(*inspector) (client.Client, error)) *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "explain (POD | KIND/NAME ... | -f FILE | --all | -A)",
		Short: "Say why a pod is refused or waits, what it costs, and what to change",
		Long: `Say what a pod asks for, what it costs, and where it runs or what stands in its way.

For a Deployment, Job or other workload it also finds why pods were never created. With -f it
does all this before anything is applied, and exits with 1 if something would be denied.
With --all or -A it explains every GPU pod that waits, and every workload whose pods are denied.
It changes nothing: its only writes are dry runs.`,
		Example: `  kubectl quotient explain train-0
  kubectl quotient explain deployment/serve -n team-a
  kubectl quotient explain claim/shared-gpu
  kubectl quotient explain -A
  kubectl quotient explain -f job.yaml
  helm template . | kubectl quotient explain -f - -o json`,
		ValidArgsFunction: func(c *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return complete(c.Context(), env, args, typed)
		},
		RunE: func(c *cobra.Command, args []string) error { return o.run(c.Context(), env, connect, args) },
	}
	o.source.Bind(command)
	o.output.Bind(command)
	command.Flags().BoolVar(&o.all, "all", false, "explain all that waits or is denied in the namespace")
	command.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "explain all that waits or is denied in every namespace")
	command.Flags().StringVar(&o.ownNamespace, "quotient-namespace", v1alpha1.DefaultNamespace, "namespace that Quotient is installed in")
	return command
}

func (o *options) run(ctx context.Context, env *cmdutil.Env, connect func(*inspector) (client.Client, error), args []string) error {
	byName, byFile, all := len(args) > 0, len(o.source.Paths) > 0, o.all || o.allNamespaces
	if all && (byName || byFile) {
		return errors.New("--all and -A explain all that waits, and take no name or file; for one object in another namespace, pass -n NAMESPACE")
	}
	if !all && byName == byFile {
		return errors.New("name a pod or a workload, as in deployment/NAME, or else pass -f FILE, or --all or -A for all that waits")
	}
	targets, err := parseTargets(args)
	if err != nil {
		return err
	}
	var documents []manifest.Document
	if byFile {
		if documents, err = o.source.Read(env.In); err != nil {
			return err
		}
	}
	namespace, explicit, err := env.Namespace(o.allNamespaces)
	if err != nil {
		return err
	}
	in := newInspector(o.ownNamespace, time.Now())
	if in.client, err = connect(in); err != nil {
		return err
	}

	var items []*report
	ifEmpty := "There is no pod, workload, claim or GPU quota to explain."
	switch {
	case all:
		items, err = in.all(ctx, namespace)
		ifEmpty = "No GPU pod waits or is being denied in " + cmp.Or(namespace, "any namespace") + "."
	case byFile:
		items, err = in.documents(ctx, documents, namespace, explicit)
	default:
		items, err = in.targets(ctx, targets, namespace)
	}
	if err := cmp.Or(in.fatal, err); err != nil {
		return err
	}

	for _, item := range items {
		in.addHours(item)
	}
	found := result{Items: items, NotChecked: in.notChecked}
	err = o.output.Print(env.Out, found, func() error {
		_, err := io.WriteString(env.Out, found.text(o.output == cmdutil.Wide, ifEmpty))
		return err
	})
	if err == nil && byFile && slices.ContainsFunc(items, func(r *report) bool { return r.Verdict == verdictDenied }) {
		return cmdutil.ErrReported
	}
	return err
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
			reports[i], err = in.named(ctx, t.kind, namespace, t.name)
		}
		if err != nil {
			return nil, err
		}
	}
	return reports, nil
}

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
	ctx, cancel := context.WithTimeout(ctx, cmdutil.CompleteTimeout)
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
