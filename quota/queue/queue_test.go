package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/livefit"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/quota/internal/nodestore"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/test/objects"
)

const preempts = "queue: {preemption: LowerPriority}"

var (
	urgent       = objects.Priority(9)
	errNoAnswer  = errors.New("connection reset by peer")
	errForbidden = denial("a policy denies it")
)

func denial(text string) error {
	return apierrors.NewForbidden(corev1.Resource("pods"), "a", errors.New(text))
}

// fixture is one namespace on a fake clock. Its pods change only when a test says so, as if the watch were behind.
type fixture struct {
	client.Client
	t            *testing.T
	clock        *clocktesting.FakeClock
	queue        *Queue
	quota        *v1alpha1.GPUResourceQuota
	pods         []*corev1.Pod
	added        int
	budgets      []policyv1.PodDisruptionBudget
	reservations []v1alpha1.Reservation
	nodes        *nodestore.Store
	packed       []*podstore.Pod
	// refusals is what the check on live data says of each node.
	refusals map[string]*livefit.Refusal

	mu sync.Mutex
	// fails holds the errors of calls such as "ungate a".
	fails         map[string]error
	calls, events []string
	// patches holds the last patch of each pod.
	patches map[string]string
}

func newFixture(t *testing.T, vram string, more ...string) *fixture {
	f := &fixture{t: t, clock: clocktesting.NewFakeClock(time.Unix(1e9, 0)), fails: map[string]error{}, patches: map[string]string{}}
	f.quota = objects.Quota("q", strings.Join(append(more, "enforcement: Queue", "total: {requests: {vram: "+vram+"}}"), "\n"))
	f.newTerm()
	return f
}

// newTerm starts a queue that remembers nothing.
func (f *fixture) newTerm() {
	f.nodes = nodestore.New(f, f.clock, func(string, time.Duration) {})
	f.queue = New(Options{
		Writer: f, Status: statusWriter{f: f}, Live: f, Pods: f, Nodes: f.nodes, GangSizes: f, LiveFit: f, Recorder: f, Clock: f.clock,
		ScaleUpPods: func(context.Context) int { return 0 }, TakeBackAfter: 15 * time.Minute,
	})
}

func (*fixture) Namespaces() []string        { return []string{"team"} }
func (f *fixture) In(string) []*podstore.Pod { return f.packed }
func (*fixture) NodeNames() []string         { return []string{"n1", "n2"} }
func (*fixture) InTeam(string) bool          { return false }
func (*fixture) Queues(string) bool          { return true }

func (*fixture) Node(name string) *occupancy.Node {
	node, gpuNode := objects.ManagedNode(name, 8, objects.Card)
	return occupancy.NewNode(node, gpuNode, false)
}

func (f *fixture) Size(_ context.Context, _ string, id gang.ID) (int, error) {
	return 2, f.call("size " + id.Name)
}

func (f *fixture) Check(_ context.Context, r livefit.Request) (*livefit.Refusal, error) {
	return f.refusals[r.Pods[0].Node], nil
}

type statusWriter struct {
	client.SubResourceWriter
	f *fixture
}

func (w statusWriter) Patch(_ context.Context, quota client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
	data, _ := patch.Data(quota)
	return errors.Join(w.f.call("keep places"), json.Unmarshal(data, w.f.quota))
}

func (f *fixture) add(name, vram string, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, append([]objects.PodOption{objects.VRAM(vram)}, options...)...)
	pod.Namespace, pod.UID, pod.ResourceVersion = "team", types.UID(name), strconv.Itoa(len(f.pods)+1)
	f.added++
	pod.CreationTimestamp = metav1.NewTime(f.clock.Now().Add(-time.Hour + time.Duration(f.added)*time.Second))
	f.pods = append(f.pods, pod)
	return pod
}

func (f *fixture) wait(name, vram string, options ...objects.PodOption) *corev1.Pod {
	return f.add(name, vram, append(options, objects.Queued)...)
}

func (f *fixture) run(name, vram string, options ...objects.PodOption) {
	f.add(name, vram, append(options, objects.Admitted, objects.OnNode("n1"))...).Status.Phase = corev1.PodRunning
}

func (f *fixture) remove(name string) {
	f.pods = slices.DeleteFunc(f.pods, func(pod *corev1.Pod) bool { return pod.Name == name })
}

func (f *fixture) call(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, name)
	return f.fails[name]
}

func (f *fixture) Patch(_ context.Context, pod client.Object, patch client.Patch, options ...client.PatchOption) error {
	data, _ := patch.Data(pod)
	f.mu.Lock()
	f.patches[pod.GetName()] = string(data)
	f.mu.Unlock()
	if patch.Type() == types.MergePatchType && strings.Contains(string(data), v1alpha1.AnnotationQueuedAt) {
		return f.call("place " + pod.GetName())
	}
	if patch.Type() == types.MergePatchType {
		return f.call("wake " + pod.GetName())
	}
	if len(new(client.PatchOptions).ApplyOptions(options).DryRun) > 0 {
		return f.call("dry-ungate " + pod.GetName())
	}
	return f.call("ungate " + pod.GetName())
}

func (f *fixture) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*policyv1.PodDisruptionBudgetList).Items = f.budgets
	return f.call("list budgets")
}

func (f *fixture) GetPod(_ context.Context, meta *metav1.ObjectMeta) (*corev1.Pod, error) {
	return f.pods[slices.IndexFunc(f.pods, func(pod *corev1.Pod) bool { return pod.UID == meta.UID })], f.call("get " + meta.Name)
}

func (*fixture) EvictBorrower(context.Context, *metav1.ObjectMeta, bool) error {
	return errors.New("the namespace has no team")
}

func (f *fixture) EvictPod(_ context.Context, pod *metav1.ObjectMeta, dryRun bool) error {
	if dryRun {
		return f.call("dry-evict " + pod.Name)
	}
	return f.call("evict " + pod.Name)
}

func (f *fixture) Eventf(about, _ runtime.Object, kind, eventReason, _, format string, args ...any) {
	var name string
	switch about := about.(type) {
	case *corev1.Pod:
		name = about.Name
	case *corev1.ObjectReference:
		name = about.Name
	}
	f.events = append(f.events, fmt.Sprintf("%s %s %s: %s", kind, eventReason, name, fmt.Sprintf(format, args...)))
}

// cycle counts the pods as the syncer does, runs one cycle, and checks its calls in any order.
func (f *fixture) cycle(wantCalls ...string) Result {
	f.t.Helper()
	node, gpuNode := objects.ManagedNode("n1", 8, objects.Card)
	inventory := pricing.NewInventory(pricing.Config{Reference: objects.Card, DeviceClasses: []string{objects.GPUClass}}, []corev1.Node{*node}, []v1alpha1.GPUNode{*gpuNode})
	packed, _, _ := podstore.Live(f.t.Context(), func(_ context.Context, _, _ string, visit func(*corev1.Pod)) (string, error) {
		for _, pod := range f.pods {
			visit(pod.DeepCopy())
		}
		return "", nil
	}, "team", podstore.Keys{})
	f.packed = packed
	f.nodes.PodsChanged("team")
	var pods []*Pod
	var used gpu.Usage
	for _, p := range packed {
		pod := NewPod(p, p.Unpack(), inventory.Charge(p.Unpack(), dialect.Options{}))
		pods, used = append(pods, &pod), used.Add(pod.Usage())
	}
	ledger := &v1alpha1.GPULedger{Spec: v1alpha1.GPULedgerSpec{State: v1alpha1.LedgerOpen, Used: used.API(), Reservations: f.reservations}}

	f.calls = nil
	result := f.queue.Cycle(f.t.Context(), Namespace{
		Name: "team", Quotas: budget.Quotas{*f.quota}, Ledger: ledger, Inventory: inventory, Pods: slices.Values(pods),
		Claims: slices.Values([]Claim(nil)), Templates: f.templates,
	})
	f.quota.Status.KeptPlaces = result.KeptPlaces
	f.same("the calls", slices.Sorted(slices.Values(f.calls)), slices.Sorted(slices.Values(wantCalls)))
	return result
}

func (f *fixture) same(what string, got, want any) {
	f.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fixture) wantText(text string, parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func (f *fixture) wantHead(r Result, head string, code reason.Code, parts ...string) {
	f.t.Helper()
	f.same("the head and its reason", []string{r.Status.Head, r.Status.Reason}, []string{head, string(code)})
	f.wantText(r.Status.Message, parts...)
}

// wantEvents checks the type, reason and pod of each event since the last call, and returns their notes.
func (f *fixture) wantEvents(want ...string) (notes string) {
	f.t.Helper()
	var got []string
	for _, event := range f.events {
		what, note, _ := strings.Cut(event, ": ")
		got, notes = append(got, what), notes+note
	}
	f.events = nil
	f.same("the events", got, want)
	return notes
}

func TestAReleasedPodKeepsItsRoomAndIsNotReleasedAgainWhileTheWatchIsBehind(t *testing.T) {
	f := newFixture(t, "8Gi")
	first := f.wait("first", "6Gi")
	f.wait("second", "6Gi")
	for _, result := range []Result{f.cycle("ungate first"), f.cycle()} {
		f.wantHead(result, "second", reason.QuotaExceeded, "used 0, reserved 6Gi", "held by first (6Gi).")
		f.same("the queued pods, and whether the queue moves", []any{result.Status.Workers, result.Moving}, []any{int32(1), true})
	}
	first.Spec.SchedulingGates, first.Spec.NodeName, first.ResourceVersion = nil, "n1", "9"
	result := f.cycle()
	f.wantHead(result, "second", reason.QuotaExceeded, "used 6Gi, reserved 0")
	f.same("whether the queue moves, and the pods remembered", []any{result.Moving, len(f.queue.states["team"].pods)}, []any{false, 0})
}

func TestTheHeadIsToldOnceWhoHoldsTheRoom(t *testing.T) {
	f := newFixture(t, "20Gi")
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		f.run(name, fmt.Sprint(i+1, "Gi"))
	}
	f.wait("next", "8Gi", urgent)
	const holders = "The room is held by e (5Gi), d (4Gi), c (3Gi) and 2 other pods."
	result := f.cycle()
	f.wantHead(result, "next", reason.QuotaExceeded, holders)
	f.same("the priority that room is kept for", result.Status.Priority, new(int32(9)))
	f.wantText(f.wantEvents("Normal Queued next"), "next in the queue", reason.QuotaExceeded.Tag(holders))
	f.cycle()
	f.wantEvents()
}

func TestAStuckRollingUpdateIsToldOnceOfMaxUnavailable(t *testing.T) {
	f := newFixture(t, "50Gi")
	f.run("web-1", "20Gi", objects.OfDeployment("web", "old"))
	f.run("web-2", "20Gi", objects.OfDeployment("web", "old"))
	f.wait("surge-1", "20Gi", objects.OfDeployment("web", "new"))
	f.wait("surge-2", "20Gi", objects.OfDeployment("web", "new"))
	f.wait("small", "2Gi")
	result := f.cycle("ungate small")
	f.wantHead(result, "surge-1", reason.RolloutStuck, "Deployment web", "maxUnavailable", "asked 20Gi")
	f.same("the priority that room is kept for", result.Status.Priority, (*int32)(nil))
	f.wantText(f.wantEvents("Warning Queued surge-1"), "maxUnavailable", reason.RolloutStuck.Tag(""))
	f.cycle()
	f.wantEvents()
}

func TestAFailingReleaseBacksOffUpTo30sAndIsReportedOnce(t *testing.T) {
	f := newFixture(t, "8Gi")
	f.wait("a", "8Gi")
	f.fails["ungate a"] = errNoAnswer
	for _, ms := range []int{250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000} {
		backoff := time.Duration(ms) * time.Millisecond
		f.cycle("ungate a")
		f.same("the backoff", f.cycle().RequeueAfter, backoff)
		f.clock.Step(backoff - 1)
		f.cycle()
		f.clock.Step(1)
	}
	f.wantText(f.wantEvents("Warning NotReleased a"), errNoAnswer.Error(), "keeps its room")
	f.wantHead(f.cycle("ungate a"), "a", reason.ReleaseFailing, errNoAnswer.Error())
	clear(f.fails)
	f.clock.Step(longestBackoff)
	f.cycle("ungate a")
	f.wantHead(f.cycle(), "", "")
}

func TestOnlyADenialByAnotherHasAPodPassedOverForFiveMinutes(t *testing.T) {
	for name, tc := range map[string]struct {
		err  error
		want time.Duration
	}{
		"a policy":                   {errForbidden, 5 * time.Minute},
		"Kubernetes' ResourceQuota":  {denial("exceeded quota: compute, requested: pods=1"), 5 * time.Minute},
		"Quotient, for another code": {denial(reason.MalformedRequest.Tag("it has no price")), 5 * time.Minute},
		"a full GPU quota":           {denial(reason.QuotaExceeded.Tag("no room")), firstBackoff},
		"a lowered GPU quota":        {denial(reason.QuotaUnresolvable.Tag("no room")), firstBackoff},
		"an internal error":          {apierrors.NewInternalError(errNoAnswer), firstBackoff},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "8Gi")
			f.wait("a", "8Gi")
			f.fails["ungate a"] = tc.err
			f.cycle("ungate a")
			f.same("the backoff", f.cycle().RequeueAfter, tc.want)
		})
	}
}

func TestAConflictIsNoFailure(t *testing.T) {
	f := newFixture(t, "8Gi")
	f.wait("a", "8Gi")
	f.fails["ungate a"] = apierrors.NewConflict(corev1.Resource("pods"), "a", errNoAnswer)
	for range 4 {
		f.same("the time to the next cycle", f.cycle("ungate a").RequeueAfter, firstBackoff)
	}
	f.wantEvents()
}

func TestALongDenialInAnyScriptIsCutAndTheAdviceKept(t *testing.T) {
	f := newFixture(t, "8Gi")
	f.wait("a", "8Gi")
	f.fails["ungate a"] = denial(strings.Repeat("配额", 2000))
	f.cycle("ungate a")
	result := f.cycle()
	f.wantHead(result, "a", reason.ReleaseRefused, "The pods behind it go ahead.")
	note := f.wantEvents("Warning NotReleased a")
	f.wantText(note, "配额", "it is tried again in 5m0s.")
	for _, text := range []string{note, result.Status.Message} {
		if len(text) > 1024 || !utf8.ValidString(text) {
			t.Errorf("a text has %d bytes, or half a character: %q", len(text), text)
		}
	}
}

func TestAMessageWithLongNamesFitsTheStatus(t *testing.T) {
	f := newFixture(t, "3Gi")
	f.quota.Name = strings.Repeat("q", 253)
	for _, letter := range []string{"a", "b", "c"} {
		f.run(strings.Repeat(letter, 253), "1Gi")
	}
	f.wait("next", "1Gi")
	f.same("the message's length", len(f.cycle().Status.Message), 1024)
}

// evictsA holds the calls that evict the pod "a" for the pod "urgent".
var evictsA = []string{"list budgets", "get urgent", "dry-ungate urgent", "dry-evict a", "evict a"}

func contested(t *testing.T) *fixture {
	f := newFixture(t, "8Gi", preempts)
	f.run("a", "8Gi", objects.Labelled("app", "a"))
	f.wait("urgent", "8Gi", urgent)
	return f
}

func TestAVictimIsEvictedOnceAndTheHeadReleasedWhenItHasGone(t *testing.T) {
	f := contested(t)
	f.wantHead(f.cycle(evictsA...), "urgent", reason.Preempting, "being evicted")
	f.wantText(f.wantEvents("Normal Preempted a", "Normal Preempting urgent", "Normal Queued urgent"), "quota for pod urgent of priority 9", "quota: a")
	f.clock.Step(29 * time.Second)
	result := f.cycle()
	f.wantHead(result, "urgent", reason.Preempting, "while 1 pod is stopping")
	f.same("the time to the next cycle", result.RequeueAfter, time.Second)
	f.remove("a")
	f.cycle("ungate urgent")
	f.same("the evictions", f.queue.Evictions("team"), int64(1))
}

func TestAnEvictionWithoutAnAnswerIsAwaitedAndThenRepeated(t *testing.T) {
	f := contested(t)
	f.fails["evict a"] = errNoAnswer
	f.cycle(evictsA...)
	f.cycle()
	f.same("the evictions", f.queue.Evictions("team"), int64(0))
	f.clock.Step(30 * time.Second)
	f.cycle(evictsA...)
}

func TestAPreventedEvictionIsTriedAgainAfterFiveSeconds(t *testing.T) {
	for name, tc := range map[string]struct {
		prevent func(*fixture)
		calls   []string
		code    reason.Code
		says    string
	}{
		"a disruption budget": {func(f *fixture) {
			f.budgets = []policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
		}, evictsA[:1], reason.DisruptionBudget, "kubectl get pdb"},
		"budgets that cannot be read": {func(f *fixture) { f.fails["list budgets"] = errNoAnswer }, evictsA[:1], reason.PreemptionBlocked, errNoAnswer.Error()},
		"a refused dry run":           {func(f *fixture) { f.fails["dry-evict a"] = errForbidden }, evictsA[:4], reason.PreemptionBlocked, "a policy denies it"},
	} {
		t.Run(name, func(t *testing.T) {
			f := contested(t)
			tc.prevent(f)
			f.wantHead(f.cycle(tc.calls...), "urgent", tc.code, tc.says)
			f.budgets = nil
			clear(f.fails)
			f.clock.Step(4 * time.Second)
			result := f.cycle()
			f.wantHead(result, "urgent", tc.code, tc.says)
			f.same("the time to the next cycle", result.RequeueAfter, time.Second)
			f.clock.Step(time.Second)
			f.cycle(evictsA...)
		})
	}
}

func TestNobodyIsEvictedForAPodWhoseReleaseWouldBeRefused(t *testing.T) {
	f := contested(t)
	f.fails["dry-ungate urgent"] = errForbidden
	f.wantHead(f.cycle(evictsA[:3]...), "urgent", reason.ReleaseRefused, "a policy denies it")
	f.wantEvents("Warning NotReleased urgent", "Normal Queued urgent")
	f.clock.Step(time.Minute)
	f.wantHead(f.cycle(), "urgent", reason.ReleaseRefused, "The pods behind it go ahead")
}

func TestASecondPlanCountsTheVictimsOfTheFirstAsLeaving(t *testing.T) {
	f := newFixture(t, "12Gi", preempts)
	f.run("b", "4Gi")
	f.run("a", "4Gi")
	f.run("higher", "4Gi", objects.Priority(5))
	f.wait("urgent", "8Gi", urgent)
	f.fails["evict b"] = errForbidden
	f.cycle(append(slices.Clone(evictsA), "dry-evict b", "evict b", "get urgent", "dry-ungate urgent", "dry-evict higher", "evict higher")...)
}
