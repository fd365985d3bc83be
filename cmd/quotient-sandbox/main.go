// Command quotient-sandbox runs Quotient on a real Kubernetes control plane with simulated GPU nodes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/cmd/internal/version"
	"quotient.dev/quotient/test/sandbox"
)

func main() {
	// The libraries would report every watch that breaks while the API server restarts.
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	// A reader such as `head` may close the output long before the sandbox is done.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := newCommand().ExecuteContext(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "quotient-sandbox:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	options := sandbox.Options{Progress: os.Stderr}
	var prepare bool
	command := &cobra.Command{
		Use:   "quotient-sandbox --dir DIR",
		Short: "Run Quotient on a real Kubernetes control plane with simulated GPU nodes, until Ctrl-C",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%q is not a flag; name the directory with --dir, and see --help", args[0])
			}
			return nil
		},
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(c *cobra.Command, _ []string) error {
			switch {
			case prepare:
				return sandbox.Prepare(c.Context(), os.Stderr)
			case options.Dir == "":
				return errors.New("--dir is required, for example --dir .sandbox")
			case c.Flags().Changed("replicas") && options.Replicas == 0:
				return errors.New("--replicas must be 1 or more")
			case c.Flags().Changed("nodes") && strings.Trim(options.Nodes, ", ") == "":
				return errors.New("--nodes is empty; an example is 2:8:H100, and 0:8:H100 gives no nodes")
			}
			return run(c.Context(), options)
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; see --help", err) })
	flags := command.Flags()
	flags.StringVar(&options.Dir, "dir", "", "directory for the cluster's data, kubeconfig and logs; an old one is resumed")
	flags.StringVar(&options.Nodes, "nodes", "", "simulated nodes, as NODES:GPUS:MODEL,...; MODEL is a catalogue name or NAME=TFLOPS/VRAM (default: as last time, else "+sandbox.DefaultNodes+")")
	flags.IntVar(&options.Replicas, "replicas", 0, "replicas of each of Quotient's components (default: as last time, else 1)")
	flags.BoolVar(&prepare, "prepare", false, "only build the control-plane programs that are missing, and exit")
	return command
}

func run(ctx context.Context, options sandbox.Options) error {
	began := time.Now()
	s, err := sandbox.Start(ctx, options)
	if err != nil {
		return err
	}
	defer s.Stop()
	fmt.Printf("ready in %.1f s; press Ctrl-C to stop. In another terminal:\n  export KUBECONFIG=%s PATH=%s:\"$PATH\"\n  kubectl get gpunodes\n",
		time.Since(began).Seconds(), shellWord(s.Kubeconfig()), shellWord(filepath.Dir(s.Kubeconfig())))
	<-ctx.Done()
	fmt.Fprintln(os.Stderr, "stopping")
	return nil
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
