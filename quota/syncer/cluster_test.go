package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clientfake "k8s.io/client-go/kubernetes/fake"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/config"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/teamwatch"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/quota/inventory"
	"quotient.dev/quotient/test/objects"
)

const testNamespace = "team"

// fakeCluster is a manager with real informers over controller-runtime's fake client, on synctest's clock.
type fakeCluster struct {
	ctrlmanager.Manager
	t *testing.T
	// objects is the fake API server, which cached reads and tests use without being counted.
	objects  client.WithWatch
	pods     *podServer
	leases   *clientfake.Clientset
	cache    *fakeCache
	recorder *events.FakeRecorder
	store    *quota.Store
	teams    *teamwatch.Watcher
	metrics  *prometheus.Registry
	// followsPods is the term in which the Store was last given the pods.
	followsPods atomic.Pointer[context.Context]
	added       ctrlmanager.Runnable
	running     sync.WaitGroup
	watches     manager.Watches

	uids, calls, statusWrites atomic.Int64
	// down fails every call that would reach the API server.
	down atomic.Bool
	// watchesFail fails each new watch of pods.
	watchesFail atomic.Bool
	// listsFrom is the Unix time until which the list before a watch of pods is held up.
	listsFrom atomic.Int64
}

var errDown = errors.New("connection refused")

// inCluster runs a test with a Store and testNamespace. No syncer runs until the test starts one.
func inCluster(t *testing.T, test func(*testing.T, *fakeCluster)) {
	synctest.Test(t, func(t *testing.T) {
		scheme := runtime.NewScheme()
		must(t, errors.Join(corev1.AddToScheme(scheme), policyv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
		c := &fakeCluster{t: t, pods: &podServer{version: 1}, leases: clientfake.NewSimpleClientset(), recorder: events.NewFakeRecorder(100)}
		c.objects = fake.NewClientBuilder().WithScheme(scheme).WithGlobalResourceVersionCounter().
			WithStatusSubresource(&v1alpha1.GPUResourceQuota{}).WithIndex(&v1alpha1.GPUNode{}, measuredIndex, measuredNamespaces).Build()
		c.cache = &fakeCache{reader: c.objects, informers: map[string]toolscache.SharedIndexInformer{}}
		for kind, list := range map[client.Object]client.ObjectList{
			&corev1.Namespace{}: &corev1.NamespaceList{}, &corev1.Node{}: &corev1.NodeList{}, &v1alpha1.GPUNode{}: &v1alpha1.GPUNodeList{},
			&v1alpha1.GPULedger{}: &v1alpha1.GPULedgerList{}, &v1alpha1.GPUResourceQuota{}: &v1alpha1.GPUResourceQuotaList{},
			&v1alpha1.GPUTeam{}: &v1alpha1.GPUTeamList{}, &policyv1.PodDisruptionBudget{}: &policyv1.PodDisruptionBudgetList{},
		} {
			c.inform(kind, list.DeepCopyObject, func() (watch.Interface, error) { return c.objects.Watch(t.Context(), list) })
		}
		t.Cleanup(func() {
			c.running.Wait()
			pass(time.Minute) // The Store's goroutines end once they have been idle.
		})
		synctest.Wait()

		var err error
		c.teams, err = teamwatch.New(t.Context(), c.cache, "quotient-system")
		must(t, err)
		c.store, err = quota.NewStore(t.Context(), c, c.teams)
		must(t, err)
		c.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: testNamespace}})
		test(t, c)
	})
}

// pass moves synctest's clock, and lets all that is due by then happen.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// follow passes the time within which status must follow a change.
func follow() { pass(2 * time.Second) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (c *fakeCluster) inform(kind client.Object, list func() runtime.Object, watchFrom func() (watch.Interface, error)) {
	informer := toolscache.NewSharedIndexInformer(manager.ListThenWatch(&toolscache.ListWatch{
		ListWithContextFunc:  func(context.Context, metav1.ListOptions) (runtime.Object, error) { return list(), nil },
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watchFrom() },
	}), kind, 0, toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
	c.cache.informers[fmt.Sprintf("%T", kind)] = informer
	c.running.Go(func() { informer.RunWithContext(c.t.Context()) })
}

func (c *fakeCluster) startSyncer() {
	c.addSyncer()
	c.lead(c.t.Context())
}

func (c *fakeCluster) addSyncer() {
	c.metrics = prometheus.NewRegistry()
	inventory, err := inventory.NewWatcher(c.t.Context(), c.cache, pricing.Config{Reference: objects.Card})
	must(c.t, err)
	dialects := dialect.Options{WholeGPUResources: []string{"example.com/gpu"}}
	o := &syncerRunner{clock: clock.RealClock{}, podAPI: eviction.NewAPI(clientfake.NewSimpleClientset()), leases: c.leases, listPods: c.listPods, podSource: podstore.Source(c.listAllPods, c.watchPods, podstore.Keys{WholeGPUResources: dialects.WholeGPUResources, Users: usage.DefaultUserKeys()}), options: Options{UserKeys: usage.DefaultUserKeys(), Namespace: "quotient-system", Dialects: dialects, Inventory: inventory, Teams: c.teams, Metrics: c.metrics, Store: c, Watches: &c.watches, ScaleUpPods: func(context.Context) int { return 0 }}}
	must(c.t, o.addTo(c.t.Context(), c))
}

func (c *fakeCluster) FollowPods(term context.Context, pods *podstore.Cache) {
	c.followsPods.Store(&term)
	c.store.FollowPods(term, pods)
}

func (c *fakeCluster) listPods(ctx context.Context, namespace, selector string, visit func(*corev1.Pod)) (string, error) {
	if err := c.call(func() error { return nil }); err != nil {
		return "", err
	}
	return c.pods.list(ctx, namespace, selector, visit)
}

func (c *fakeCluster) listAllPods(ctx context.Context, namespace, selector string, visit func(*corev1.Pod)) (string, error) {
	time.Sleep(time.Until(time.Unix(c.listsFrom.Load(), 0)))
	return c.pods.list(ctx, namespace, selector, visit)
}

// breakWatch ends the watch of pods, and has the next one start after a pause.
func (c *fakeCluster) breakWatch(pause time.Duration) {
	c.listsFrom.Store(time.Now().Add(pause).Unix())
	c.pods.expire()
}

func (c *fakeCluster) watchPods(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if c.watchesFail.Load() {
		return nil, apierrors.NewResourceExpired("too old") // For any other error client-go pauses until a time of the real clock.
	}
	return c.pods.watch(ctx, options)
}

func (c *fakeCluster) lead(ctx context.Context) {
	syncer := c.added
	c.running.Go(func() {
		if err := syncer.Start(ctx); err != nil {
			c.t.Error(err)
		}
	})
	follow()
}

// Add starts nothing, like a manager that is still being set up.
func (c *fakeCluster) Add(r ctrlmanager.Runnable) error {
	c.added = r
	return nil
}

func (c *fakeCluster) GetCache() cache.Cache                          { return c.cache }
func (c *fakeCluster) GetFieldIndexer() client.FieldIndexer           { return c.cache }
func (c *fakeCluster) GetEventRecorder(string) recorder.EventRecorder { return c.recorder }

func (c *fakeCluster) GetControllerOptions() config.Controller {
	return config.Controller{SkipNameValidation: new(true)}
}

// call counts a request to the API server, and makes it unless that is down.
func (c *fakeCluster) call(request func() error) error {
	c.calls.Add(1)
	if c.down.Load() {
		return errDown
	}
	return request()
}

func (c *fakeCluster) GetAPIReader() client.Reader {
	return interceptor.NewClient(c.objects, interceptor.Funcs{
		Get: func(ctx context.Context, next client.WithWatch, key client.ObjectKey, o client.Object, _ ...client.GetOption) error {
			return c.call(func() error { return next.Get(ctx, key, o) })
		},
		List: func(ctx context.Context, next client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			return c.call(func() error { return next.List(ctx, list, options...) })
		},
	})
}

func (c *fakeCluster) GetClient() client.Client {
	return interceptor.NewClient(c.objects, interceptor.Funcs{
		Create: func(ctx context.Context, next client.WithWatch, o client.Object, _ ...client.CreateOption) error {
			o.SetUID(c.newUID())
			o.SetGeneration(1)
			return c.call(func() error { return next.Create(ctx, o) })
		},
		Update: func(ctx context.Context, next client.WithWatch, o client.Object, _ ...client.UpdateOption) error {
			o.SetGeneration(o.GetGeneration() + 1)
			return c.call(func() error { return next.Update(ctx, o) })
		},
		SubResourceUpdate: func(ctx context.Context, next client.Client, _ string, o client.Object, _ ...client.SubResourceUpdateOption) error {
			c.statusWrites.Add(1)
			return c.call(func() error { return next.Status().Update(ctx, o) })
		},
	})
}

func (c *fakeCluster) newUID() types.UID { return types.UID(fmt.Sprint("uid-", c.uids.Add(1))) }

// create stores objects, and puts quotas in testNamespace unless they name another.
func (c *fakeCluster) create(all ...client.Object) {
	c.t.Helper()
	for _, o := range all {
		if _, ok := o.(*v1alpha1.GPUResourceQuota); ok && o.GetNamespace() == "" {
			o.SetNamespace(testNamespace)
		}
		o.SetUID(c.newUID())
		must(c.t, c.objects.Create(c.t.Context(), o))
	}
}

func (c *fakeCluster) delete(o client.Object) {
	c.t.Helper()
	must(c.t, c.objects.Delete(c.t.Context(), o))
}

func (c *fakeCluster) pod(name string, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, options...)
	pod.Namespace, pod.UID = testNamespace, c.newUID()
	return pod
}

func (c *fakeCluster) quota(name string) *v1alpha1.GPUResourceQuota {
	c.t.Helper()
	quota := &v1alpha1.GPUResourceQuota{}
	must(c.t, c.objects.Get(c.t.Context(), client.ObjectKey{Namespace: testNamespace, Name: name}, quota))
	return quota
}

func (c *fakeCluster) hasLedger() bool {
	return c.objects.Get(c.t.Context(), client.ObjectKey{Name: testNamespace}, &v1alpha1.GPULedger{}) == nil
}

// fakeCache hands out informers by type. Its reads are never behind.
type fakeCache struct {
	cache.Cache
	reader    client.Reader
	informers map[string]toolscache.SharedIndexInformer
}

func (c *fakeCache) Get(ctx context.Context, key client.ObjectKey, o client.Object, options ...client.GetOption) error {
	return c.reader.Get(ctx, key, o, options...)
}

// List reverses the fake client's order, since a real cache has none.
func (c *fakeCache) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := c.reader.List(ctx, list, options...)
	if quotas, ok := list.(*v1alpha1.GPUResourceQuotaList); ok {
		slices.Reverse(quotas.Items)
	}
	return err
}

func (c *fakeCache) GetInformer(_ context.Context, kind client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	return c.informers[fmt.Sprintf("%T", kind)], nil
}

func (*fakeCache) WaitForCacheSync(context.Context) bool { return true }

func (*fakeCache) IndexField(context.Context, client.Object, string, client.IndexerFunc) error {
	return nil
}

// podServer serves pods apart from the fake client, whose lists and deletions carry no resource version, and whose watch cannot break.
type podServer struct {
	mu      sync.Mutex
	version int
	pods    []corev1.Pod
	watcher *watch.RaceFreeFakeWatcher
	silent  bool
}

func (s *podServer) list(_ context.Context, namespace, _ string, visit func(*corev1.Pod)) (string, error) {
	pods := s.in(namespace)
	for i := range pods.Items {
		visit(&pods.Items[i])
	}
	return pods.ResourceVersion, nil
}

func (s *podServer) in(namespace string) *corev1.PodList {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := (&corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}, Items: s.pods}).DeepCopy()
	list.Items = slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return namespace != metav1.NamespaceAll && p.Namespace != namespace })
	return list
}

func (s *podServer) watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watcher, s.silent = watch.NewRaceFreeFake(), false
	return s.watcher, nil
}

func (s *podServer) change(kind watch.EventType, pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	pod.ResourceVersion = strconv.Itoa(s.version)
	s.pods = slices.DeleteFunc(s.pods, func(p corev1.Pod) bool { return p.UID == pod.UID })
	if kind != watch.Deleted {
		s.pods = append(s.pods, *pod.DeepCopy())
	}
	if s.watcher != nil && !s.silent {
		s.watcher.Action(kind, pod.DeepCopy())
	}
}

func (s *podServer) add(pod *corev1.Pod)    { s.change(watch.Added, pod) }
func (s *podServer) update(pod *corev1.Pod) { s.change(watch.Modified, pod) }
func (s *podServer) delete(pod *corev1.Pod) { s.change(watch.Deleted, pod) }

// silence has the watch deliver nothing more.
func (s *podServer) silence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silent = true
}

// expire makes the store list again, and so find the pods that it missed going.
func (s *podServer) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watcher.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
}
