// Package release is `kubectl quotient release`. It needs nothing of Quotient to be installed.
package release

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// NewCommand returns `release`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var everywhere bool
	command := &cobra.Command{
		Use:   "release (POD... | -A)",
		Short: "Lift the quota's scheduling gate by hand",
		Long: `Lift the scheduling gate ` + workload.Gate.Name + ` by hand, and no other.

While Quotient is in force, a pod goes only if its quotas have room for it, ahead of those before it in the queue. Once Quotient
has been removed or suspended, nothing is checked.

In a team's namespace only a quota admin may release a pod, since its room may be another team's. A pod that the guarantee has no
room for then starts as a borrower, if it can borrow.

Each pod is released by itself, and without a look at the nodes. A member of a gang therefore starts without the others, and
holds its GPUs while they wait; name them all to release the gang.`,
		Example: `  # After removing Quotient, let every pod go that still waits for it
  kubectl quotient release -A`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(c *cobra.Command, args []string) error {
			if everywhere == (len(args) > 0) {
				return errors.New("name the pods to release, or pass -A for all that wait in any namespace")
			}
			return run(c.Context(), env, args)
		},
	}
	command.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "release every pod that has the gate")
	return command
}

func run(ctx context.Context, env *cmdutil.Env, args []string) error {
	api, err := env.Connect()
	if err != nil {
		return err
	}
	pods, err := find(ctx, env, api, args)
	if err != nil {
		return err
	}
	if len(pods) == 0 {
		fmt.Fprintln(env.ErrOut, "No pod has the gate "+workload.Gate.Name+".")
	}
	gangs := gangsOf(ctx, api, pods)
	released := map[types.UID]bool{}
	var refused error
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		if !workload.Gated(pod) {
			fmt.Fprintln(env.Out, cmdutil.Text(name+" does not wait for its quota"))
			continue
		}
		err := api.Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, workload.Lift{}.Patch()))
		switch {
		case apierrors.IsNotFound(err):
			fmt.Fprintln(env.Out, cmdutil.Text(name+" has gone"))
		case err != nil:
			refused = cmdutil.ErrReported
			fmt.Fprintln(env.ErrOut, cmdutil.Text(name+" stays in the queue: "+whyRefused(pod, err)))
		default:
			released[pod.UID] = true
			if name += " released"; borrow.Marked(pod) {
				name += " as a borrower, which may be evicted"
			}
			fmt.Fprintln(env.Out, cmdutil.Text(name))
		}
	}
	for _, queued := range gangs {
		if warning := splitWarning(queued, released); warning != "" {
			fmt.Fprintln(env.ErrOut, "warning:", cmdutil.Text(warning))
		}
	}
	return refused
}

// whyRefused words the error of a lift.
func whyRefused(pod *corev1.Pod, err error) string {
	if code, _ := cmdutil.Denial(err.Error()); code == reason.GateIsTeams {
		return fmt.Sprintf("its namespace belongs to a team, where only Quotient and a quota admin may release a pod. "+
			"See what it waits for with `kubectl quotient explain -n %s %s`, or ask an admin.", pod.Namespace, pod.Name)
	}
	return reason.Strip(err.Error())
}

// find returns the named pods, or else all that have the gate in the order of their queues.
func find(ctx context.Context, env *cmdutil.Env, api client.Reader, args []string) (pods []*corev1.Pod, err error) {
	if len(args) == 0 {
		var list corev1.PodList
		err = api.List(ctx, &list, client.MatchingFields{"spec.nodeName": ""})
		for i := range list.Items {
			if workload.Gated(&list.Items[i]) {
				pods = append(pods, &list.Items[i])
			}
		}
		slices.SortFunc(pods, workload.CompareQueued)
		return pods, err
	}
	namespace, _, err := env.Namespace(false)
	if err != nil {
		return nil, err
	}
	for _, arg := range args {
		name, err := cmdutil.PodName(arg)
		if err != nil {
			return nil, err
		}
		pod := &corev1.Pod{}
		if err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod); err != nil {
			return nil, fmt.Errorf("in the namespace %s: %w", namespace, err)
		}
		pods = append(pods, pod)
	}
	return pods, nil
}
