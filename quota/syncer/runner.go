package syncer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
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
	"quotient.dev/quotient/internal/livefit"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/internal/teamwatch"
	"quotient.dev/quotient/quota/gangsize"
	"quotient.dev/quotient/quota/internal/borrowers"
	"quotient.dev/quotient/quota/internal/claimstore"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/nodestore"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/quota/inventory"
	"quotient.dev/quotient/quota/podstream"
	"quotient.dev/quotient/quota/queue"
)

const (
	syncWorkers = 8
	// syncTimeout keeps a request that hangs from holding up a namespace.
	syncTimeout = 30 * time.Second
	// maxRetryDelay keeps retries close together, since a namespace admits nothing new while its count is stuck.
	maxRetryDelay = 2 * time.Second
)

// The kinds that the syncer watches outside the manager's cache.
const podKind, claimKind = "Pod", "ResourceClaim"

// PodFollower is the part of quota.Store that the syncer uses.
type PodFollower interface {
	FollowPods(term context.Context, pods *podstore.Cache)
}

// Options configures the syncer.
type Options struct {
	// Namespace is Quotient's own, which holds the agents' Leases and whose pods it leaves alone.
	Namespace string
	// Inventory prices pods.
	Inventory *inventory.Watcher
	// Teams says which team each namespace has.
	Teams *teamwatch.Watcher
	// Dialects reads pods that admission never saw.
	Dialects dialect.Options
	// UserKeys names the annotations and labels that a pod's user is read from.
	UserKeys []string
	// Metrics, if set, registers the metrics of the quotas and of the syncer.
	Metrics prometheus.Registerer
	// Store, if set, is this replica's. It then keeps its ledgers short with what the syncer sees of pods.
	Store PodFollower
	// Watches is told whether the watches of pods and claims work.
	Watches *manager.Watches
	// ScaleUpPods returns how many pods of a namespace that lack only a node are released anyway, so that an autoscaler sees them.
	// It never blocks, and its answer can change at any time.
	ScaleUpPods func(context.Context) int
	// TakeBackAfter is how long a released pod may stay unbound in the way of one that could run. Zero means for ever.
	TakeBackAfter time.Duration
}

func (o Options) podKeys() podstore.Keys {
	return podstore.Keys{WholeGPUResources: o.Dialects.WholeGPUResources, Users: o.UserKeys}
}

// syncerRunner holds the dependencies that leadership terms share. Each term has a new syncer, which knows nothing of the last.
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
	podAPI    *eviction.API
	claimAPI  claimstore.API
	clock     clock.PassiveClock
	// controllerOptions configures each term's controller.
	controllerOptions controller.Options
	// current is nil while this replica does not lead.
	current atomic.Pointer[syncer]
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
	r := &syncerRunner{
		options: options, leases: api, podAPI: eviction.NewAPI(api), clock: clock.RealClock{},
		listPods: pods.List, podSource: podstore.Source(pods.List, pods.Watch, options.podKeys()),
		claimAPI: claimstore.API{Client: api.ResourceV1(), IsGPUClaim: options.Inventory.Config().IsGPUClaim},
	}
	return r.addTo(ctx, mgr)
}

func (r *syncerRunner) addTo(ctx context.Context, mgr ctrlmanager.Manager) error {
	r.client = mgr.GetClient()
	r.live = mgr.GetAPIReader()
	r.informers = mgr.GetCache()
	r.ledgers = ledger.NewAPI(mgr)
	r.recorder = boundedRecorder{mgr.GetEventRecorder("quotient-syncer")}
	r.controllerOptions = controller.Options{
		MaxConcurrentReconciles: syncWorkers, ReconciliationTimeout: syncTimeout, SkipNameValidation: new(true),
	}
	r.controllerOptions.DefaultFromConfig(mgr.GetControllerOptions())
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.GPUNode{}, measuredIndex, measuredNamespaces); err != nil {
		return fmt.Errorf("indexing GPUNodes: %w", err)
	}
	if err := mgr.Add(r); err != nil {
		return err
	}
	return metrics.Register(r.options.Metrics, collector{r}, metrics.Leader("controller", func() bool { return r.current.Load() != nil }))
}

// Start runs a syncer for one term.
func (r *syncerRunner) Start(term context.Context) error {
	s := &syncer{runner: r, podWatch: r.options.Watches.Follow(podKind, r.podSource), pacer: newPacer(r.clock), backlog: newBacklog(r.clock)}
	s.behind = workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](settleDelay, maxRetryDelay)
	s.teams, s.hours = newTeamSyncer(term, s), newHoursSyncer(s)
	s.pods, s.gangPods = r.newPodCounter(), r.newPodCounter()
	s.settler = ledger.NewSettler(r.ledgers, s.pods, s.inForce, r.clock)
	s.claims = &claimCounter{api: r.claimAPI, inventory: r.options.Inventory.Inventory, recorder: r.recorder, newest: map[string]claimView{}}
	if r.options.Inventory.ServesDRA() {
		s.claimWatch = r.options.Watches.Follow(claimKind, r.claimAPI.Source())
		s.settler.WithClaims(s.claims)
	}
	s.nodes = nodestore.New(nodeSource{term, s}, r.clock, func(namespace string, after time.Duration) { s.wake(namespace, after) })
	s.queue = queue.New(queue.Options{
		Writer: r.client, Status: r.client.Status(), Live: r.live, Pods: r.podAPI, Nodes: s.nodes, GangSizes: gangsize.New(r.live, r.clock),
		Borrowers: borrowers.New(r.live, r.client), LiveFit: livefit.Checker{Live: r.live}, Recorder: r.recorder, Clock: r.clock, ScaleUpPods: r.options.ScaleUpPods, TakeBackAfter: r.options.TakeBackAfter,
	})

	// A standby needs no watch, and the fault that ended the term may have broken it.
	defer r.options.Watches.Forget(podKind)
	defer r.options.Watches.Forget(claimKind)

	options := r.controllerOptions
	options.Reconciler = s
	options.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, maxRetryDelay)
	c, err := controller.NewUnmanaged("quota-syncer", options)
	if err != nil {
		return err
	}
	for _, source := range s.sources(termCache{r.informers}) {
		if err := c.Watch(source); err != nil {
			return err
		}
	}
	go r.podAPI.RestoreFinalizers(term)
	r.current.Store(s)
	defer r.current.Store(nil)
	return c.Start(term)
}

func (r *syncerRunner) newPodCounter() *podCounter {
	return &podCounter{
		live: r.listPods, inventory: r.options.Inventory.Inventory, dialects: r.options.Dialects, keys: r.options.podKeys(), recorder: r.recorder, clock: r.clock,
		newest: map[string]podView{},
	}
}

// termCache returns informers that remove a term's event handlers when that term ends.
// A handler that stayed would keep its syncer's pods in memory.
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
		i.atEnd(func() { _ = i.RemoveEventHandler(registration) }) // That fails only for another informer's handler.
	}
	return registration, err
}
