// Command quotient runs Quotient's cluster components.
package main

import (
	"github.com/spf13/cobra"

	"quotient.dev/quotient/cmd/internal/cli"
)

func main() {
	root := &cobra.Command{Use: "quotient", Short: "Share the GPUs of a Kubernetes cluster under budgets in TFlops and VRAM"}
	root.AddCommand(newControllerCommand(), newSimulateCommand(), newSchedulerCommand())
	cli.Execute(root)
}
