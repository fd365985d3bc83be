package cmdutil

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
)

// CompleteTimeout bounds how long a press of Tab waits for the cluster.
const CompleteTimeout = 5 * time.Second

// CompleteFlags adds shell completion for --namespace and --context, which must be among the command's flags.
// On an error it offers no values.
func (e *Env) CompleteFlags(command *cobra.Command) {
	offer := func(flag string, values func(context.Context) []string) {
		_ = command.RegisterFlagCompletionFunc(flag, func(c *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			ctx, cancel := context.WithTimeout(c.Context(), CompleteTimeout)
			defer cancel()
			return values(ctx), cobra.ShellCompDirectiveNoFileComp
		})
	}
	offer("context", func(context.Context) []string {
		config, _ := e.Flags.ToRawKubeConfigLoader().RawConfig()
		return slices.Sorted(maps.Keys(config.Contexts))
	})
	offer("namespace", func(ctx context.Context) (names []string) {
		var list corev1.NamespaceList
		if c, err := e.Connect(); err == nil && c.List(ctx, &list) == nil {
			for i := range list.Items {
				names = append(names, list.Items[i].Name)
			}
		}
		return names
	})
}
