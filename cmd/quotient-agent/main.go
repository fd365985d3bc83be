//go:build linux && cgo

// Command quotient-agent hands a node's GPUs to its containers. It needs cgo, for NVIDIA's management library.
//
// Build it with -tags grpcnotrace. gRPC's tracing pages use templates, which make the linker keep every exported method,
// and that costs each node about 10 MiB of memory.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/cmd/internal/cli"
	"quotient.dev/quotient/nodeagent"
	"quotient.dev/quotient/nodeagent/nvml"
)

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // The heap is small, and the garbage of scrapes would double it on every node.
	}
	var f flags
	root := &cobra.Command{
		Use:   "quotient-agent",
		Short: "Find this node's GPUs, inject them into the containers that they are allocated to, and report their use",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			options, err := f.parse()
			if err != nil {
				return err
			}
			driver := nvml.New(f.driver)
			options.Driver = driver
			return f.cluster.Run(c.Context(), func(ctx context.Context, config *rest.Config) error {
				stopProfiles, err := serveProfiles(ctx, f.cluster.PprofAddress())
				if err != nil {
					return err
				}
				defer stopProfiles()
				if f.observe {
					return nodeagent.Observe(ctx, config, options, driver.Release)
				}
				return nodeagent.Run(ctx, config, options)
			})
		},
	}
	f.bindMachine(root.PersistentFlags())
	f.bindService(root.Flags())
	root.AddCommand(newInspectCommand(&f), newMPSCommand(&f), newClientCommand())
	cli.Execute(root)
}

func newInspectCommand(f *flags) *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "inspect",
		Short: "Print what the agent sees on this machine, and change nothing",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if err := choose("--output", &output, "table", "json"); err != nil {
				return err
			}
			options, err := f.parse()
			if err != nil {
				return err
			}
			options.Driver = nvml.New(f.driver)
			if err := nodeagent.Inspect(c.Context(), options, c.OutOrStdout(), output == "json"); err != nil {
				return fmt.Errorf("printing: %w", err)
			}
			return nil
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "table", "table or json")
	return command
}
