// Package scheduler is the kube-scheduler extender that assigns GPUs to pods.
//
// kube-scheduler checks everything that is not about GPUs. The extender picks the node and the cards, holds them, and binds the
// pod with one write that carries its allocation. One replica leads; the others answer that they do not.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/internal/teamwatch"
	"quotient.dev/quotient/scheduler/apiproxy"
	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/scheduler/internal/failedgpu"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=pods/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=pods/binding;pods/eviction,verbs=create
// +kubebuilder:rbac:groups="",resources=namespaces;nodes,verbs=list;watch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=list;watch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpunodes;gpuresourcequotas;gputeams,verbs=list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Options configures the scheduler.
type Options struct {
	// Namespace is Quotient's own, which holds the lease and those of the node agents.
	Namespace string
	// Address is where the extender listens, without authentication.
	Address string
	// APIProxyAddress, if set, is where kube-scheduler reaches the API server through this replica.
	APIProxyAddress string
	// HealthAddress is where /healthz and /readyz are served. A replica is ready only while it leads and its cache is current.
	// /readyz/standby also passes on one that could take over.
	HealthAddress string
	// KubeSchedulerLease, if set, names a Lease in Namespace. The replica then leads only while a kube-scheduler on its own host holds that.
	KubeSchedulerLease string
	// EvictFromFailedGPUsAfter is how long a card's fault must last before its pods are evicted. With 0 they never are.
	EvictFromFailedGPUsAfter time.Duration
	// Metrics is where /metrics is served, if anywhere.
	Metrics metrics.Endpoint
	// PprofAddress is where Go's profiles are served. If it is empty they are not.
	PprofAddress string
}

// DefaultEvictFromFailedGPUsAfter is the default of that option.
const DefaultEvictFromFailedGPUsAfter = failedgpu.DefaultDelay

// callTimeout bounds one call to the API server.
const callTimeout = 10 * time.Second

type extender struct {
	cache *cache.Cache
	pods  podAPI
	teams teamSource
	// namespace holds the agents' Leases.
	namespace string
	// cached reads quotas and disruption budgets, and live reads them from the API server.
	cached, live client.Reader
	recorder     events.EventRecorder
	clock        clock.Clock
	// leads reports whether this replica renewed the lease so recently that no other can hold it.
	leads func() bool
	// followsCluster returns an error unless the watches that every replica runs are current.
	followsCluster func() error
	// current is true once the cache has caught up with everything that earlier leaders did.
	current atomic.Bool
	// stopped is closed when the replica ends.
	stopped <-chan struct{}

	// failedGPUs is nil if no pod is evicted from a failed card.
	failedGPUs *failedgpu.Monitor

	waitlist  waitlist
	successes successLimiter
	durations *prometheus.HistogramVec
}

// apiProxy runs on every replica, since a kube-scheduler needs the API server for its leader election.
type apiProxy struct {
	listener  net.Listener
	apiServer *rest.Config
}

func (apiProxy) NeedLeaderElection() bool { return false }

func (p apiProxy) Start(ctx context.Context) error {
	return apiproxy.Serve(ctx, p.listener, p.apiServer)
}

// Run serves until ctx ends or this replica loses its lease.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	typed := rest.CopyConfig(config)
	typed.ContentType = runtime.ContentTypeProtobuf
	api, err := kubernetes.NewForConfig(typed)
	if err != nil {
		return err
	}
	ctx, resign := context.WithCancelCause(ctx)
	defer resign(nil)
	lease, err := newLease(typed, api, &options, resign)
	if err != nil {
		return err
	}
	var watches manager.Watches
	mgr, err := manager.New(config, &watches, ctrlmanager.Options{
		LeaderElectionResourceLockInterface: lease, PprofBindAddress: options.PprofAddress,
		Cache: ctrlcache.Options{ByObject: map[client.Object]ctrlcache.ByObject{&v1alpha1.GPUNode{}: {Transform: trimGPUNode}}},
	})
	if err != nil {
		return err
	}
	evictions := eviction.NewAPI(api)
	e := &extender{
		cache: cache.New(clock.RealClock{}), pods: clusterPods{api, evictions}, namespace: options.Namespace, cached: mgr.GetCache(), live: mgr.GetAPIReader(),
		recorder: mgr.GetEventRecorder("quotient-scheduler"), clock: clock.RealClock{}, leads: lease.held, stopped: ctx.Done(), durations: newDurations(),
	}
	if options.EvictFromFailedGPUsAfter > 0 {
		e.failedGPUs = failedgpu.NewMonitor(options.EvictFromFailedGPUsAfter, api, e.evictor())
	}
	synced, err := e.watchCluster(ctx, mgr.GetCache())
	if err != nil {
		return err
	}
	teams, err := teamwatch.New(ctx, mgr.GetCache(), options.Namespace)
	if err != nil {
		return err
	}
	e.teams.read = teams.Members
	e.followsCluster = func() error {
		if slices.ContainsFunc(synced, func(filled toolscache.InformerSynced) bool { return !filled() }) {
			return errors.New("the caches are not filled yet")
		}
		return watches.Check(nil)
	}
	server := func(name, address string, handler http.Handler) *ctrlmanager.Server {
		return &ctrlmanager.Server{Name: name, ShutdownTimeout: new(2 * time.Second), Server: &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: time.Minute}}
	}
	registry := prometheus.NewRegistry()
	if err := errors.Join(
		metrics.Register(registry, e.collectors()...),
		mgr.Add(server("extender", options.Address, e.routes())),
		mgr.Add(server("health probes", options.HealthAddress, e.probes())),
		mgr.Add(ctrlmanager.RunnableFunc(func(ctx context.Context) error { return e.lead(ctx, api, synced) })),
		mgr.Add(ctrlmanager.RunnableFunc(func(ctx context.Context) error {
			evictions.RestoreFinalizers(ctx)
			return nil
		})),
	); err != nil {
		return err
	}
	if options.APIProxyAddress != "" {
		listener, err := net.Listen("tcp", options.APIProxyAddress)
		if err != nil {
			return fmt.Errorf("serving the API proxy: %w", err)
		}
		if err := mgr.Add(apiProxy{listener, config}); err != nil {
			return err
		}
	}
	err = manager.Start(ctx, mgr, options.Metrics, registry)
	if cause := context.Cause(ctx); errors.Is(cause, errColocatedReplaced) {
		return cause
	}
	return err
}
