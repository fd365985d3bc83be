// Package plugin puts the kubectl plugin's commands together.
package plugin

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/convert"
	"quotient.dev/quotient/plugin/internal/dashboard"
	"quotient.dev/quotient/plugin/internal/doctor"
	"quotient.dev/quotient/plugin/internal/explain"
	"quotient.dev/quotient/plugin/internal/queue"
	"quotient.dev/quotient/plugin/internal/release"
	"quotient.dev/quotient/plugin/internal/resize"
	"quotient.dev/quotient/plugin/internal/suspend"
	"quotient.dev/quotient/plugin/internal/top"
	"quotient.dev/quotient/plugin/internal/usage"
)

// PrintError writes the error that a command returned, unless the command's own output has reported it.
func PrintError(w io.Writer, err error) {
	if !errors.Is(err, cmdutil.ErrReported) {
		fmt.Fprintln(w, "error:", cmdutil.Line(err))
	}
}

// NewCommand returns `kubectl quotient`.
func NewCommand(streams genericiooptions.IOStreams, version string) *cobra.Command {
	env := cmdutil.NewEnv(streams)
	root := &cobra.Command{
		Use:           "kubectl-quotient",
		Short:         "See GPU use against budgets, and learn why a pod is refused or waits",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl quotient"},
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(env.In)
	root.SetOut(env.Out)
	root.SetErr(env.ErrOut)
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error { return fmt.Errorf("%w; see %s --help", err, c.CommandPath()) })
	env.Flags.AddFlags(root.PersistentFlags())
	env.CompleteFlags(root)
	root.AddCommand(top.NewCommand(env), explain.NewCommand(env), doctor.NewCommand(env), convert.NewCommand(env), dashboard.NewCommand(env))
	root.AddCommand(usage.NewCommand(env), queue.NewCommand(env), resize.NewCommand(env), release.NewCommand(env))
	root.AddCommand(suspend.NewCommands(env)...)
	return root
}
