// Package queue releases the pods that wait for their quotas and for nodes, and evicts pods for them.
//
// Each cycle takes a snapshot of one namespace, asks internal/plan what to do, and carries that out.
// The namespaces that belong to teams share one cycle.
package queue

import (
	"context"
	"iter"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/livefit"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/borrowers"
	"quotient.dev/quotient/quota/internal/nodestore"
	"quotient.dev/quotient/quota/internal/podstore"
)

// eventAction is the action of the queue's events.
const eventAction = "Queue"

// Options holds a Queue's dependencies.
type Options struct {
	// Writer lifts gates, Status writes to quotas, and Live reads disruption budgets from the API server.
	Writer    client.Writer
	Status    client.SubResourceWriter
	Live      client.Reader
	Pods      PodAPI
	Nodes     *nodestore.Store
	GangSizes GangSizes
	LiveFit   LiveFit
	Borrowers *borrowers.Reader
	// Recorder must cut notes that are too long for an event.
	Recorder events.EventRecorder
	Clock    clock.PassiveClock
	// ScaleUpPods and TakeBackAfter are as in plan.Snapshot.
	ScaleUpPods   func(context.Context) int
	TakeBackAfter time.Duration
}

// PodAPI is the calls of an eviction.API.
type PodAPI interface {
	GetPod(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error)
	EvictPod(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error
	EvictBorrower(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error
}

// LiveFit is the call of a livefit.Checker.
type LiveFit interface {
	Check(ctx context.Context, request livefit.Request) (*livefit.Refusal, error)
}

// Queue runs the queues of all namespaces, for one term as leader. Cycles of one namespace must not overlap.
type Queue struct {
	options Options
	evictor *eviction.Evictor

	mu     sync.Mutex
	states map[string]*queueState
	// counted holds the namespaces of teams, and reclaimed the number of victims by their team.
	counted   map[string]*Namespace
	reclaimed map[string]int64

	// teamsMu is held for a whole cycle for teams. It guards the states of their namespaces too.
	teamsMu sync.Mutex
	teams   teamsQueue
}

// New returns a Queue that knows nothing of earlier cycles.
func New(options Options) *Queue {
	evictor := &eviction.Evictor{
		GetPod: options.Pods.GetPod, EvictPod: options.Pods.EvictPod, EvictBorrower: options.Pods.EvictBorrower,
		Live: options.Live, Recorder: options.Recorder, Action: eventAction,
	}
	return &Queue{
		options: options, evictor: evictor, states: map[string]*queueState{},
		counted: map[string]*Namespace{}, reclaimed: map[string]int64{}, teams: teamsQueue{members: map[string]*member{}},
	}
}

// queueState is what one namespace's cycles remember. A new leader starts without it, at the cost of a few writes.
type queueState struct {
	pods  map[types.UID]*podState
	gangs map[gang.ID]*gangState
	// places is what the quotas' status.keptPlaces is to be. A new leader loads it from there.
	places       []v1alpha1.KeptPlace
	placesLoaded bool
	// takenBack is by the UID of a controller.
	takenBack map[types.UID]takeBackBackoff
	// announced holds the reason of the last event on each pod that stands for a waiting workload.
	announced map[types.UID]reason.Code
	// stalls holds why the last attempt to evict for a pod failed. barred is as in plan.Snapshot, and lasts until barredUntil.
	stalls      map[types.UID]stall
	barred      map[types.UID]sets.Set[string]
	barredUntil time.Time
	// usesNodes is true if the last plan was made on the nodes.
	usesNodes bool
	// evictions is read by the metrics, outside the namespace's cycles.
	evictions atomic.Int64
}

// podState is what the queue has done with one pod.
type podState struct {
	// releasedAt is the pod's resource version when its gate was lifted, until the watch shows a later one.
	releasedAt string
	backoff    *plan.UngateBackoff
	evicted    time.Time
	// unboundSince is as in plan.Holder.
	unboundSince time.Time
	// inherited is the place of the victim that the pod replaces, until the watch shows it on the pod.
	inherited time.Time
	mark      markState
}

func (s *queueState) pod(uid types.UID) *podState {
	if s.pods[uid] == nil {
		s.pods[uid] = &podState{}
	}
	return s.pods[uid]
}

// Pod is a GPU pod as the syncer has counted it.
type Pod struct {
	*podstore.Pod
	// Unpacked is set for as long as the pod has the quota's gate.
	Unpacked *corev1.Pod
	// cost is shared with the pods that cost the same.
	cost unique.Handle[podCost]
}

type podCost struct{ usage, asked gpu.Usage }

// NewPod returns a pod with its charge. It keeps unpacked only if the pod has the quota's gate.
func NewPod(packed *podstore.Pod, unpacked *corev1.Pod, charge pricing.Charge) Pod {
	p := Pod{Pod: packed, cost: unique.Make(podCost{charge.Current.Total, charge.Asked.Total})}
	if packed.Gated {
		p.Unpacked = unpacked
	}
	return p
}

// Usage returns what the pod costs.
func (p *Pod) Usage() gpu.Usage { return p.cost.Value().usage }

// Asked returns what the pod would cost if it were not queued.
func (p *Pod) Asked() gpu.Usage { return p.cost.Value().asked }

// Namespace is what a cycle starts from.
type Namespace struct {
	Name string
	// Ignored is true if Quotient leaves the namespace alone. Every waiting pod is then released.
	Ignored bool
	// InTeam is true if it belongs to a team, and Terminating if it is being deleted.
	InTeam, Terminating bool
	// Quotas and Ledger are nil if no quota is in force.
	Quotas    budget.Quotas
	Ledger    *v1alpha1.GPULedger
	Inventory *pricing.Inventory
	Pods      iter.Seq[*Pod]
	// Claims and Templates are nil unless ResourceClaims are charged. Templates is that of claimstore.API.
	Claims    iter.Seq[Claim]
	Templates func(ctx context.Context, namespace string) (map[string]*resourcev1.ResourceClaim, error)
}

// Result is the outcome of a cycle.
type Result struct {
	Status     v1alpha1.QueueStatus
	KeptPlaces []v1alpha1.KeptPlace
	// Moving is true while the watch has yet to show a pod that was released.
	Moving bool
	// RequeueAfter is the time after which another cycle is due even if nothing changes. It is 0 for never.
	RequeueAfter time.Duration
}

// ReportsTheSame reports whether two results would lead to the same status.
func (r *Result) ReportsTheSame(other *Result) bool {
	a, b := r.Status, other.Status
	if gpu.UsageFromAPI(a.Usage) != gpu.UsageFromAPI(b.Usage) || !slices.Equal(r.KeptPlaces, other.KeptPlaces) {
		return false
	}
	a.Usage, b.Usage = v1alpha1.Usage{}, v1alpha1.Usage{}
	return reflect.DeepEqual(a, b)
}

// cycle is one pass over a namespace's queue.
type cycle struct {
	options   *Options
	evictor   *eviction.Evictor
	namespace *Namespace
	state     *queueState
	result    Result
	// refused holds the pods that wait for their ResourceClaims, with what those cost.
	refused  map[types.UID]workload.Cost
	snapshot *plan.Snapshot
	// askedFor caches asked.
	askedFor *gpu.Usage
}

// Cycle releases the pods that fit, evicts pods for the next one if it may, and describes the pods that still wait.
func (q *Queue) Cycle(ctx context.Context, namespace Namespace) Result {
	c := q.newCycle(&namespace)

	// 1. Take a snapshot.
	c.prepare(ctx)

	// 2. Ask for a plan.
	next := c.plan(ctx)
	c.result.RequeueAfter = plan.Sooner(c.result.RequeueAfter, next.RequeueAfter)

	// 3. Carry it out.
	liftAll(ctx, c.liftsOf(ctx, next.Release))
	c.wake(ctx, next.Wake)
	c.storePlaces(ctx)
	c.dropMarks(ctx)
	if next.Eviction != nil {
		c.evictFor(ctx, next.Eviction.For, c.ownScope(ctx))
	}

	// 4. Report what still waits, and why.
	c.report(&next)
	return c.result
}

func (q *Queue) newCycle(namespace *Namespace) *cycle {
	return &cycle{options: &q.options, evictor: q.evictor, namespace: namespace, state: q.stateOf(namespace.Name)}
}

// prepare brings what is remembered up to date, and takes the snapshot.
func (c *cycle) prepare(ctx context.Context) {
	c.refused = c.findRefused(ctx, *c.namespace)
	c.state.forgetSettled(c.namespace.Pods, c.refused)
	c.forgetExpired()
	c.loadPlaces()
	c.assignPlaces()
	c.snapshot = c.takeSnapshot(ctx)
}

// requeueAfter asks for another cycle within this time.
func (c *cycle) requeueAfter(d time.Duration) {
	c.result.RequeueAfter = plan.Sooner(c.result.RequeueAfter, max(d, time.Millisecond))
}

func (q *Queue) stateOf(namespace string) *queueState {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.states[namespace] == nil {
		q.states[namespace] = &queueState{pods: map[types.UID]*podState{}, takenBack: map[types.UID]takeBackBackoff{}, stalls: map[types.UID]stall{}}
	}
	return q.states[namespace]
}

// Evictions returns the number of a namespace's pods that this Queue has evicted.
func (q *Queue) Evictions(namespace string) int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if state := q.states[namespace]; state != nil {
		return state.evictions.Load()
	}
	return 0
}

// Forget drops what is known of a namespace that has neither a quota, nor a waiting pod, nor a declared gang.
func (q *Queue) Forget(namespace string) {
	q.mu.Lock()
	state := q.states[namespace]
	delete(q.states, namespace)
	q.mu.Unlock()
	if state != nil && state.usesNodes {
		q.options.Nodes.Forget(namespace)
	}
}
