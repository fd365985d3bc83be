// Package dashboard is `kubectl quotient dashboard`: a live, read-only page on loopback, fed by watches.
package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

type options struct {
	address, quotientNamespace string
	port                       int
	all                        bool
}

// NewCommand returns `dashboard`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a live page of teams, quotas, GPUs, waiting pods and GPU-hours on this machine",
		Long: `Serve a live, read-only page of teams, quotas, GPUs, waiting pods and GPU-hours on this machine, until it is interrupted.

It reads the cluster with your own rights, and needs no Prometheus. It shows every namespace if you may see them all,
and else your own. Other users of this machine can open the page too.`,
		Example: `  # All that you may see
  kubectl quotient dashboard

  # One namespace, on any free port
  kubectl quotient dashboard -n team-a --port 0`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(c *cobra.Command, _ []string) error { return run(c.Context(), env, o) },
	}
	command.Flags().StringVar(&o.address, "address", "127.0.0.1", "the loopback address to listen on")
	command.Flags().IntVarP(&o.port, "port", "p", 8484, "the port to listen on; 0 picks a free one")
	command.Flags().BoolVarP(&o.all, "all-namespaces", "A", false, "show every namespace, and fail if you may not")
	command.Flags().StringVar(&o.quotientNamespace, "quotient-namespace", v1alpha1.DefaultNamespace, "the namespace that Quotient is installed in")
	return command
}

// loopback reads a loopback address or "localhost". It looks up no name, since a name can come to mean another machine.
func loopback(host string) (netip.Addr, bool) {
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]"))
	return address, err == nil && address.IsLoopback()
}

func (o options) endpoint() (netip.AddrPort, error) {
	address, ok := loopback(strings.TrimSpace(o.address))
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("--address %.64q is not a loopback address, and the page has no login; "+
			"use 127.0.0.1 or ::1, and ssh -L to see it from another machine", o.address)
	}
	if o.port < 0 || o.port > 65535 {
		return netip.AddrPort{}, fmt.Errorf("--port %d is not from 0 to 65535", o.port)
	}
	return netip.AddrPortFrom(address, uint16(o.port)), nil
}

func run(ctx context.Context, env *cmdutil.Env, o options) error {
	endpoint, err := o.endpoint()
	if err != nil {
		return err
	}
	namespace, explicit, err := env.Namespace(o.all)
	if err != nil {
		return err
	}
	c, err := env.Connect()
	if err != nil {
		return err
	}
	f, err := newFeed(ctx, c, view.Scope{Namespace: namespace, QuotientNamespace: o.quotientNamespace}, !explicit && !o.all)
	if err != nil {
		return err
	}
	if config, err := env.Flags.ToRawKubeConfigLoader().RawConfig(); err == nil {
		f.context = cmp.Or(*env.Flags.Context, config.CurrentContext)
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", endpoint.String())
	if err != nil {
		return fmt.Errorf("%w; pick another --port, or 0 for any free one", err)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go f.run(ctx)
	records := &history{client: c, namespace: f.scope.Namespace, model: f.model.Load, now: time.Now}
	server := &http.Server{Handler: newHandler(f.current, records), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	// There is nothing to drain: nothing is written, and the streams never end by themselves.
	context.AfterFunc(ctx, func() { server.Close() })
	fmt.Fprintf(env.Out, "The dashboard is at http://%s/ (Ctrl-C stops it)\n", listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
