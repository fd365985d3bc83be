package syncer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/quota/inventory"
	"quotient.dev/quotient/quota/podstream"
)

const (
	syncWorkers = 8
	// syncTimeout keeps a request that hangs from holding up a namespace.
	syncTimeout = 30 * time.Second
)

// PodFollower is the part of quota.Store that the syncer uses.
type PodFollower interface {
	FollowPods(term context.Context, pods *podstore.Store)
}

// Options configures the syncer.
type Options struct {
	// Namespace is Quotient's own, which holds the agents' Leases and whose pods it leaves alone.
	Namespace string
	// Inventory prices pods.
	Inventory *inventory.Watcher
	// Dialects reads pods that admission never saw.
	Dialects dialect.Options
	// Metrics, if set, gets the metrics of the quotas and of the syncer.
	Metrics prometheus.Registerer
	// Store, if set, is this replica's. It then keeps its ledgers short with what the syncer sees of pods.
	Store PodFollower
	// Watches, if set, is told whether the watch of pods works.
	Watches *manager.Watches
}

// syncerRunner is what outlasts a term as leader. Each term has a syncer of its own, which knows as little as one in a new process.
type syncerRunner struct {
	options   Options
	client    client.Client
	live      client.Reader
	informers cache.Cache
	ledgers   ledger.API
	recorder  events.EventRecorder
	leases    kubernetes.Interface
	listPods  podstore.Lister
	podSource *toolscache.ListWatch
	evict     func(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error
	running   controller.Options
	// holder is nil while this replica does not lead.
	holder atomic.Pointer[syncer]
}

// Add has the manager run the syncer while it is the leader.
func Add(ctx context.Context, mgr ctrlmanager.Manager, options Options) error {
	config := rest.CopyConfig(mgr.GetConfig())
	config.ContentType = runtime.ContentTypeProtobuf
	api, err := kubernetes.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	pods, err := podstream.New(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	o := &syncerRunner{options: options, leases: api, listPods: pods.List, podSource: podstore.Source(pods.List, pods.Watch, options.Dialects.WholeGPUResources...)}
	o.evict = func(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error {
		return eviction.API{Client: api}.EvictPod(ctx, pod, dryRun)
	}
	return o.addTo(ctx, mgr)
}

func (o *syncerRunner) addTo(ctx context.Context, mgr ctrlmanager.Manager) error {
	o.client, o.live, o.informers, o.ledgers, o.recorder = mgr.GetClient(), mgr.GetAPIReader(), mgr.GetCache(), ledger.NewAPI(mgr), mgr.GetEventRecorder("quotient-syncer")
	o.running = controller.Options{MaxConcurrentReconciles: syncWorkers, ReconciliationTimeout: syncTimeout, SkipNameValidation: new(true)}
	o.running.DefaultFromConfig(mgr.GetControllerOptions())
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.GPUNode{}, measuredIndex, measuredNamespaces); err != nil {
		return fmt.Errorf("indexing GPUNodes: %w", err)
	}
	if err := mgr.Add(o); err != nil {
		return err
	}
	return metrics.Register(o.options.Metrics, collector{o}, metrics.Leader("controller", func() bool { return o.holder.Load() != nil }))
}

// Start runs a syncer for one term.
func (o *syncerRunner) Start(term context.Context) error {
	s := &syncer{syncerRunner: o, podWatch: o.podSource, lines: lines{all: map[string]*line{}}, pacer: pacer{last: map[string]pace{}}}
	s.pods = &podCounter{live: o.listPods, inventory: o.options.Inventory.Inventory, dialects: o.options.Dialects, recorder: o.recorder, newest: map[string]podView{}}
	s.settler = ledger.NewSettler(o.ledgers, s.pods, s.inForce, clock.RealClock{})

	if watches := o.options.Watches; watches != nil {
		s.podWatch = watches.Follow("Pod", o.podSource)
		defer watches.Forget("Pod") // What has cost the lease may have broken the watch too, and a standby needs none.
	}

	options := o.running
	// A namespace admits nothing new while its count is stuck, so retries stay close together.
	options.Reconciler, options.RateLimiter = s, workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, 2*time.Second)
	c, err := controller.NewUnmanaged("quota-syncer", options)
	if err != nil {
		return err
	}
	for _, source := range s.sources(termCache{o.informers}) {
		if err := c.Watch(source); err != nil {
			return err
		}
	}
	o.holder.Store(s)
	defer o.holder.Store(nil)
	return c.Start(term)
}

// termCache gives informers that drop a handler once the context that they were asked for in ends. It would keep its syncer's pods in memory.
type termCache struct{ cache.Cache }

func (c termCache) GetInformer(term context.Context, kind client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := c.Cache.GetInformer(term, kind, options...)
	return termInformer{informer, func(drop func()) { context.AfterFunc(term, drop) }}, err
}

type termInformer struct {
	cache.Informer
	atEnd func(func())
}

func (i termInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	registration, err := i.Informer.AddEventHandlerWithOptions(h, options)
	if err == nil {
		i.atEnd(func() { _ = i.RemoveEventHandler(registration) }) // It fails only for another informer's.
	}
	return registration, err
}
