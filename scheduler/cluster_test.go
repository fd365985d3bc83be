package scheduler

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/test/objects"
)

const namespace, home = "ml", "quotient-system"

// cluster plays kube-scheduler and the watches around one extender.
type cluster struct {
	*extender
	t      testing.TB
	api    *apiServer
	time   *clocktesting.FakeClock
	others client.Client
	events *recorder

	members  *team.Members
	nodes    []string
	hardware map[string]hardware
	handler  http.Handler
	// depose takes the lease from the extender, and stop ends its process.
	depose, stop func()
	// watched counts the changes that the watch has delivered.
	watched int
}

type hardware struct {
	node *corev1.Node
	gpus *v1alpha1.GPUNode
}

// newCluster has one card of 24Gi and 100 TFlops on each node.
func newCluster(t testing.TB, nodes ...string) *cluster {
	scheme := runtime.NewScheme()
	must(t, v1alpha1.AddToScheme(scheme))
	must(t, policyv1.AddToScheme(scheme))
	c := &cluster{t: t, time: clocktesting.NewFakeClock(time.Unix(1e9, 0)), events: &recorder{}, hardware: map[string]hardware{}}
	c.others = fake.NewClientBuilder().WithScheme(scheme).WithObjectTracker(clienttesting.NewObjectTracker(scheme, nil)).Build()
	c.api = &apiServer{clock: c.time, pods: map[string]*corev1.Pod{}}
	c.members = team.NewMembers(team.NewTree(nil), nil, home)
	c.start()
	c.current.Store(true)
	for _, name := range nodes {
		c.publish(objects.ManagedNode(name, 1, objects.Card))
	}
	return c
}

// hurriedClock ends each pause at once by moving time on, until its replica stops.
type hurriedClock struct {
	*clocktesting.FakeClock
	stopped <-chan struct{}
}

func (c hurriedClock) After(d time.Duration) <-chan time.Time {
	select {
	case <-c.stopped:
		return nil
	default:
		over := c.FakeClock.After(d)
		c.Step(d)
		return over
	}
}

// start replaces the extender with one that has the lease and the nodes, and no pods yet.
func (c *cluster) start() {
	leads, stopped := true, make(chan struct{})
	c.depose, c.stop = func() { leads = false }, sync.OnceFunc(func() { close(stopped) })
	c.extender = &extender{
		cache: cache.New(c.time), pods: c.api, namespace: home, cached: c.others, live: c.others, recorder: c.events, clock: hurriedClock{c.time, stopped},
		leads: func() bool { return leads }, stopped: stopped, durations: newDurations(),
	}
	c.teams.read = func(context.Context) (*team.Members, error) { return c.members, nil }
	c.handler = c.routes()
	for _, h := range c.hardware {
		c.publish(h.node, h.gpus)
	}
}

// takeOver kills the extender and starts its successor.
func (c *cluster) takeOver(fence bool) {
	c.depose()
	c.stop()
	c.start()
	if fence {
		must(c.t, c.fence(c.t.Context()))
	}
	_, err := c.followTeams(c.t.Context())
	must(c.t, err)
	c.watched = len(c.api.changes)
	for _, pod := range c.api.unfinished() {
		c.podChanged(nil, cache.ReadPod(pod))
	}
	c.cache.SeedPolicy()
	c.current.Store(true)
}

func (c *cluster) publish(node *corev1.Node, gpus *v1alpha1.GPUNode) {
	if !slices.Contains(c.nodes, node.Name) {
		c.nodes = append(c.nodes, node.Name)
	}
	c.hardware[node.Name] = hardware{node, gpus}
	c.nodeChanged(nil, node)
	if gpus != nil {
		c.gpuNodeChanged(nil, gpus)
	}
}

func (c *cluster) republish(name string, edit func(*corev1.Node, *v1alpha1.GPUNode)) {
	node, gpus := c.hardware[name].node.DeepCopy(), c.hardware[name].gpus.DeepCopy()
	edit(node, gpus)
	c.publish(node, gpus)
}

func (c *cluster) deliverOne() {
	read := func(pod *corev1.Pod) *cache.Pod {
		if pod == nil || workload.Finished(pod) {
			return nil
		}
		return cache.ReadPod(pod)
	}
	next := c.api.changes[c.watched]
	c.watched++
	c.podChanged(read(next.before), read(next.after))
}

// sync has the watch catch up.
func (c *cluster) sync() {
	for c.watched < len(c.api.changes) {
		c.deliverOne()
	}
}

func priority(p int32) objects.PodOption { return func(pod *corev1.Pod) { pod.Spec.Priority = &p } }

func cpus(n string) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = objects.ResourceList("cpu", n) }
}

// unadmitted returns a pod for Quotient's scheduler as its author wrote it.
func unadmitted(name string, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, append(options, objects.Scheduler(v1alpha1.SchedulerName))...)
	pod.Namespace, pod.Status.Phase = namespace, corev1.PodPending
	return pod
}

// create stores a pod that asks for VRAM by annotation. It wants no GPU if vram is empty.
func (c *cluster) create(name, vram string, options ...objects.PodOption) {
	if vram == "" {
		c.api.create(unadmitted(name, options...))
		return
	}
	c.admit(name, append(slices.Clip(options), objects.VRAM(vram))...)
}

// admit stores a managed pod as admission would, priced on objects.Card.
func (c *cluster) admit(name string, options ...objects.PodOption) {
	pod := unadmitted(name, options...)
	parsed, err := dialect.Parse(pod, dialect.Options{})
	must(c.t, err)
	for i := range parsed.GPURequests {
		parsed.GPURequests[i].Price = parsed.GPURequests[i].On(objects.Card)
	}
	text, err := workload.RequestSet{GPURequests: parsed.GPURequests}.Encode()
	must(c.t, err)
	objects.Annotated(v1alpha1.AnnotationClaims, text)(pod)
	c.api.create(pod)
}

// run has a new pod run on a node.
func (c *cluster) run(name, vram, node string, options ...objects.PodOption) {
	c.t.Helper()
	c.create(name, vram, options...)
	equal(c.t, "the error of binding "+name, "", c.bindTo(name, node))
	c.api.update(name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
	c.sync()
}

// wait has a new pod refused.
func (c *cluster) wait(name, vram string, options ...objects.PodOption) {
	c.t.Helper()
	c.create(name, vram, options...)
	equal(c.t, "the nodes for "+name, nil, c.fits(name))
}

func (c *cluster) delete(names ...string) {
	for _, name := range names {
		c.api.remove(name)
	}
	c.sync()
}

func serve(handler http.Handler, method, path string, body []byte) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(method, path, bytes.NewReader(body)))
	return w
}

func encode(t testing.TB, value any) []byte {
	body, err := json.Marshal(value)
	must(t, err)
	return body
}

func ask[Result any](c *cluster, method, path string, args any) (result Result) {
	c.t.Helper()
	w := serve(c.handler, method, path, encode(c.t, args))
	if err := json.Unmarshal(w.Body.Bytes(), &result); err != nil || w.Code != http.StatusOK {
		c.t.Errorf("%s gave %d %s (%v)", path, w.Code, w.Body, err)
	}
	return result
}

// offer filters a pod on these nodes, or on all.
func (c *cluster) offer(pod *corev1.Pod, nodes ...string) extenderv1.ExtenderFilterResult {
	c.t.Helper()
	if nodes == nil {
		nodes = c.nodes
	}
	return ask[extenderv1.ExtenderFilterResult](c, http.MethodPost, "/filter", extenderv1.ExtenderArgs{Pod: pod, NodeNames: &nodes})
}

func (c *cluster) fits(name string, nodes ...string) []string {
	c.t.Helper()
	result := c.offer(c.api.pod(name), nodes...)
	if result.Error != "" || result.NodeNames == nil {
		c.t.Fatalf("filtering %s failed: %s", name, result.Error)
	}
	return *result.NodeNames
}

func (c *cluster) reason(name, node string) string {
	c.t.Helper()
	return c.offer(c.api.pod(name)).FailedAndUnresolvableNodes[node]
}

func bindingArgs(pod *corev1.Pod, node string) extenderv1.ExtenderBindingArgs {
	return extenderv1.ExtenderBindingArgs{PodNamespace: pod.Namespace, PodName: pod.Name, PodUID: pod.UID, Node: node}
}

// bindTo returns the reply's error.
func (c *cluster) bindTo(name, node string) string {
	c.t.Helper()
	return ask[extenderv1.ExtenderBindingResult](c, http.MethodPost, "/bind", bindingArgs(c.api.pod(name), node)).Error
}

// schedule runs one cycle, and returns the node that the stored pod has afterwards.
func (c *cluster) schedule(name string) string {
	c.t.Helper()
	if nodes := c.fits(name); len(nodes) > 0 {
		c.bindTo(name, nodes[0])
	}
	return c.api.pod(name).Spec.NodeName
}

// used returns the VRAM that /nodes shows as taken.
func (c *cluster) used(node string) string {
	c.t.Helper()
	return fmt.Sprintf("%gGi", float64(ask[cache.NodeUse](c, http.MethodGet, "/nodes/"+node, nil).Used[gpu.VRAM])/float64(gpu.GiB))
}

// woken returns the pods that one round of waking touches after some time has passed.
func (c *cluster) woken(after time.Duration) []string {
	c.time.Step(after)
	c.api.take("touch")
	c.wake(c.t.Context())
	return c.api.take("touch")
}

func (c *cluster) addQuota(spec string) *v1alpha1.GPUResourceQuota {
	quota := objects.Quota("quota", spec)
	quota.Namespace = namespace
	must(c.t, c.others.Create(c.t.Context(), quota))
	return quota
}

// addBudget covers the pods with the label app=NAME.
func (c *cluster) addBudget(name, app string, allowed int32) *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
	must(c.t, c.others.Create(c.t.Context(), budget))
	return budget
}

type recorder struct {
	mu    sync.Mutex
	lines []string
}

func (r *recorder) Eventf(about, _ runtime.Object, _, reason, _, note string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var name string
	switch about := about.(type) {
	case *corev1.ObjectReference:
		name = about.Name
	case *corev1.Pod:
		name = about.Name
	}
	r.lines = append(r.lines, reason+" "+name+": "+fmt.Sprintf(note, args...))
}

// about returns the names of the objects that got events of one reason, and the last note.
func (r *recorder) about(reason string) (names []string, last string) {
	for _, line := range r.lines {
		if rest, found := strings.CutPrefix(line, reason+" "); found {
			name, note, _ := strings.Cut(rest, ": ")
			names, last = append(names, name), note
		}
	}
	return names, last
}

// wantEvents checks whom the events of a reason were about, and what the last one says.
func (c *cluster) wantEvents(reason string, about []string, parts ...string) {
	c.t.Helper()
	names, note := c.events.about(reason)
	equal(c.t, "the objects with a "+reason+" event", about, names)
	contains(c.t, note, parts...)
}

func list(names ...string) []string { return names }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}
