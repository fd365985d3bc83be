package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/teamwatch"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/autoscaler"
	"quotient.dev/quotient/quota/inventory"
	"quotient.dev/quotient/quota/syncer"
	"quotient.dev/quotient/webhook"
	"quotient.dev/quotient/webhook/selfsigned"
)

func newControllerCommand() *cobra.Command {
	var flags controllerFlags
	command := &cobra.Command{
		Use:   "controller",
		Short: "Serve the admission webhooks and, on the leader, update quota status and release queued pods",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			config, err := flags.parse()
			if err != nil {
				return err
			}
			paceCollector()
			return flags.Run(c.Context(), config.run)
		},
	}
	flags.bind(command.Flags())
	return command
}

func (c controllerConfig) run(ctx context.Context, cluster *rest.Config) error {
	registry := prometheus.NewRegistry()
	options := c.webhooks
	options.Metrics = registry
	c.server.TLSOpts = append(c.server.TLSOpts, func(config *tls.Config) {
		config.GetCertificate = options.Certificate
		// With HTTP/2 the bodies of waiting requests would fill the shared connection. Through a Service the API server uses HTTP/1.1 anyway.
		config.NextProtos = []string{"http/1.1"}
	})
	server := &drainingServer{Server: ctrlwebhook.NewServer(c.server)}
	ctx, stop := server.drainAfter(ctx, c.shutdownDelay)
	defer stop()
	var watches manager.Watches
	mgr, err := manager.New(cluster, &watches, ctrlmanager.Options{
		WebhookServer: server, HealthProbeBindAddress: c.healthAddress, PprofBindAddress: c.pprofAddress,
		Cache: cache.Options{ByObject: map[client.Object]cache.ByObject{
			&v1alpha1.GPUNode{}: {Transform: pricing.TrimGPUNode}, &v1alpha1.GPUResourceQuota{}: {Transform: quota.TrimQuota},
		}},
	})
	if err != nil {
		return err
	}
	if options.Inventory, err = inventory.NewWatcher(ctx, mgr.GetCache(), c.pricing); err != nil {
		return err
	}
	if options.Teams, err = teamwatch.New(ctx, mgr.GetCache(), options.Namespace); err != nil {
		return err
	}
	if options.Quotas, err = quota.NewStore(ctx, mgr, options.Teams); err != nil {
		return err
	}
	if options.Certificate, err = c.certificate(ctx, mgr); err != nil {
		return err
	}
	leading, err := manager.WhileLeader(mgr, options.Namespace, v1alpha1.ControllerLease)
	if err != nil {
		return err
	}
	scaleUpPods, err := autoscaler.Add(ctx, mgr, c.scaleUp)
	if err != nil {
		return err
	}
	var filled cachesFilled
	if err := errors.Join(
		webhook.Add(ctx, mgr, options),
		options.Quotas.FollowTeamLedgers(mgr, &watches),
		syncer.Add(ctx, leading, syncer.Options{
			Namespace: options.Namespace, Inventory: options.Inventory, Teams: options.Teams, Dialects: options.Dialects, Metrics: registry, Store: options.Quotas, Watches: &watches,
			ScaleUpPods: scaleUpPods, TakeBackAfter: c.takeBackAfter, UserKeys: c.userKeys,
		}),
		metrics.Register(registry, options.Quotas.Collectors()...),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhooks", server.StartedChecker()), // It makes a TLS handshake, so it also checks the certificate.
		mgr.AddReadyzCheck("shutdown", server.check),
		mgr.AddReadyzCheck("watches", watches.Check),
		mgr.Add(&filled),
		mgr.AddReadyzCheck("caches", filled.check),
	); err != nil {
		return err
	}
	return manager.Start(ctx, mgr, c.metrics, registry)
}

func (c controllerConfig) certificate(ctx context.Context, mgr ctrlmanager.Manager) (func(*tls.ClientHelloInfo) (*tls.Certificate, error), error) {
	dir := c.server.CertDir
	if c.secret != "" {
		own, err := selfsigned.Add(ctx, mgr, client.ObjectKey{Namespace: c.webhooks.Namespace, Name: c.secret}, dir)
		return own.Get, err
	}
	files, err := certwatcher.New(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	if err != nil {
		return nil, fmt.Errorf("--cert-dir %q: %w; put the webhooks' tls.crt and tls.key there", dir, err)
	}
	return files.GetCertificate, mgr.Add(files)
}

// cachesFilled is a readiness check. The manager starts it once the caches that admission reads have synced.
type cachesFilled struct{ atomic.Bool }

func (*cachesFilled) NeedLeaderElection() bool { return false }

func (c *cachesFilled) Start(context.Context) error {
	c.Store(true)
	return nil
}

func (c *cachesFilled) check(*http.Request) error {
	if !c.Load() {
		return errors.New("the caches are not filled yet")
	}
	return nil
}
