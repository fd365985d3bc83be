// Command kubectl-quotient is the kubectl plugin: it shows use against budgets, and explains refusals and waits.
package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"quotient.dev/quotient/cmd/internal/version"
	"quotient.dev/quotient/plugin"
)

func main() {
	// The libraries would repeat at length what a command's error says in a line.
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	root := plugin.NewCommand(genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}, version.String())
	// kubectl completes a plugin's arguments by running a program of this name, which can be a link to this one.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	if err := root.ExecuteContext(signals.SetupSignalHandler()); err != nil {
		plugin.PrintError(os.Stderr, err)
		os.Exit(1)
	}
}
