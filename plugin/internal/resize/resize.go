// Package resize implements `kubectl quotient resize`.
package resize

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// awaitTimeout is how long the command waits for the scheduler to act on a bound pod's resize.
const awaitTimeout = 5 * time.Second

// NewCommand returns `resize`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "resize POD",
		Short: "Change what a pod requests of each of its GPUs, with no restart",
		Long: `Change what a pod with one GPU request asks of each of its GPUs, with no restart.

An amount is a quantity, or a share of the card such as 25%. A request can grow up to its limit, if the quota has room, and
then waits for room on the pod's cards. Limits can change only until the pod is bound to a node.

In a team's namespace, a pod that grows beyond the guarantee becomes a borrower, and may then be evicted. One that cannot borrow
grows only inside the guarantee.`,
		Example: `  # Give back what a pod does not use; kubectl quotient top pods suggests how much
  kubectl quotient resize trainer --vram-request 4Gi`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("resize takes one pod, as in: kubectl quotient resize trainer --vram-request 4Gi")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flagOf := func(key string) string { return strings.TrimPrefix(key, v1alpha1.KeyPrefix) }
	for _, key := range dialect.AmountKeys() {
		command.Flags().String(flagOf(key), "", "the new value of the annotation "+key)
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only ask whether it would be admitted")
	command.RunE = func(c *cobra.Command, args []string) error {
		amounts := map[string]string{}
		for _, key := range dialect.AmountKeys() {
			if flag := c.Flags().Lookup(flagOf(key)); flag.Changed {
				amounts[key] = flag.Value.String()
			}
		}
		if len(amounts) == 0 {
			return errors.New("say what to change, with --vram-request, --tflops-request, --vram-limit or --tflops-limit")
		}
		return run(c.Context(), env, args[0], amounts, dryRun)
	}
	return command
}

func run(ctx context.Context, env *cmdutil.Env, arg string, amounts map[string]string, dryRun bool) error {
	name, err := cmdutil.PodName(arg)
	if err != nil {
		return err
	}
	namespace, _, err := env.Namespace(false)
	if err != nil {
		return err
	}
	api, err := env.Connect()
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": amounts}})
	if err != nil {
		return err
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	options := &client.PatchOptions{FieldManager: "kubectl-quotient"}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	err = api.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch), options)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no pod %.253q in the namespace %s; kubectl quotient top pods -A lists those that have GPUs", name, namespace)
	}
	if err != nil {
		return err
	}
	outcome := "would be admitted (dry run)"
	if !dryRun {
		outcome = await(ctx, api, pod)
	}
	if borrow.Marked(pod) {
		fmt.Fprintln(env.ErrOut, "warning: at this size the pod is outside its team's guarantee, so it borrows and may be evicted")
	}
	_, err = fmt.Fprintln(env.Out, cmdutil.Text("pod/"+name+" "+outcome))
	return err
}

// await waits for the scheduler to act on an admitted resize, and returns the outcome as the rest of a sentence about the pod.
// After a timeout or an error it returns the last outcome that it saw.
func await(ctx context.Context, api client.Reader, pod *corev1.Pod) string {
	outcome, settled := outcomeOf(pod)
	if settled {
		return outcome
	}
	// A message that the pod has already is about the resize before this one.
	earlier := workload.ResizePending(pod)
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, awaitTimeout, true, func(ctx context.Context) (bool, error) {
		var current corev1.Pod
		if err := api.Get(ctx, client.ObjectKeyFromObject(pod), &current); err != nil {
			return false, err
		}
		outcome, settled = outcomeOf(&current)
		pending := workload.ResizePending(&current)
		return settled || pending != "" && pending != earlier, nil
	})
	return outcome
}

// outcomeOf describes the state of a pod's resize, and reports whether that state is final.
func outcomeOf(pod *corev1.Pod) (outcome string, settled bool) {
	parsed := workload.Parse(pod)
	switch {
	case !parsed.Admitted:
		return "is annotated, but Quotient's webhooks did not admit it, so that changes nothing", true
	case !parsed.Allocated:
		return "resized; it has no node yet", true
	case !parsed.Resizing():
		has := parsed.Allocation.Assignments[0].GPUs[0].Requests
		return fmt.Sprintf("resized to %s TFlops and %s on each GPU", gpu.TFlops.Describe(has[gpu.TFlops]), gpu.VRAM.Describe(has[gpu.VRAM])), true
	case workload.ResizePending(pod) != "":
		return "is charged for its new size, and waits for room. " + reason.Strip(workload.ResizePending(pod)), false
	}
	return "is charged for its new size, but the scheduler has not followed yet; if that lasts, run kubectl quotient doctor", false
}
