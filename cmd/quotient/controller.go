package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/webhook"
)

// A successor takes over at most one lease and two jittered retries after a crash, which is under 20 s.
const (
	leaseDuration = 15 * time.Second
	leaseRetry    = time.Second
)

func newControllerCommand() *cobra.Command {
	var flags controllerFlags
	command := &cobra.Command{
		Use:   "controller",
		Short: "Serve the admission webhooks and, while this replica leads, keep quotas' status",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			err := runController(c.Context(), &flags)
			if meta.IsNoMatchError(err) {
				err = fmt.Errorf("%w; install Quotient's CRDs first, from config/crd", err)
			}
			return err
		},
	}
	flags.bind(command.Flags())
	return command
}

func runController(ctx context.Context, flags *controllerFlags) error {
	config, err := flags.parse()
	if err != nil {
		return err
	}
	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: -slog.Level(flags.verbosity)}))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	mgr, err := newManager(flags, config.server)
	if err != nil {
		return err
	}
	options := config.webhooks
	if options.Inventory, err = pricing.NewWatcher(ctx, mgr.GetCache(), config.pricing); err != nil {
		return err
	}
	if options.Quotas, err = quota.NewStore(ctx, mgr); err != nil {
		return err
	}
	var filled cachesFilled
	if err := errors.Join(
		webhook.Add(ctx, mgr, options),
		quota.AddSyncer(ctx, mgr, quota.SyncerOptions{Namespace: options.Namespace, Inventory: options.Inventory, Dialects: options.Dialects}),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhooks", mgr.GetWebhookServer().StartedChecker()),
		mgr.Add(&filled),
		mgr.AddReadyzCheck("caches", filled.check),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(flags *controllerFlags, server ctrlwebhook.Options) (manager.Manager, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = flags.kubeconfig
	rest, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("finding the cluster (pass --kubeconfig, or run in a pod): %w", err)
	}
	rest.QPS = -1 // Pod creation waits for these calls, and the API server has its own fair queuing.

	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return manager.New(rest, manager.Options{
		Scheme: scheme,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&corev1.Pod{}: {Transform: pricing.TrimPod}, &corev1.Node{}: {Transform: pricing.TrimNode}},
		},
		WebhookServer:          ctrlwebhook.NewServer(server),
		HealthProbeBindAddress: flags.healthAddress,
		Metrics:                metricsserver.Options{BindAddress: "0"},

		LeaderElection:                true,
		LeaderElectionID:              "quotient-controller",
		LeaderElectionNamespace:       flags.namespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 new(leaseDuration),
		RetryPeriod:                   new(leaseRetry),
	})
}

// cachesFilled is started by the manager once the caches that admission reads are filled. Asking the cache instead
// would also wait for the pods, which only a new leader loads, and take that replica out of service meanwhile.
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
