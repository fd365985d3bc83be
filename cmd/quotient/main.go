// Command quotient runs Quotient's cluster components.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"quotient.dev/quotient/internal/version"
)

func main() {
	root := &cobra.Command{
		Use:           "quotient",
		Short:         "Share the GPUs of a Kubernetes cluster under budgets in TFlops and VRAM",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error { return fmt.Errorf("%w; see %s --help", err, c.CommandPath()) })
	root.AddCommand(newControllerCommand(), newSimulateCommand(), newSchedulerCommand())
	if err := root.ExecuteContext(signals.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "quotient:", err)
		os.Exit(1)
	}
}
