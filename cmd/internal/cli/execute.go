package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"quotient.dev/quotient/cmd/internal/version"
)

// Execute runs a program's command until it ends or is told to stop. An error ends the process, with one line that says why.
func Execute(root *cobra.Command) {
	root.Version, root.SilenceUsage, root.SilenceErrors = version.String(), true, true
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error { return fmt.Errorf("%w; see %s --help", err, c.CommandPath()) })
	if err := root.ExecuteContext(signals.SetupSignalHandler()); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
		os.Exit(1)
	}
}
