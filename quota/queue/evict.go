package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/livefit"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/nodestore"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=list

const (
	// evictAgainAfter is the pause after a disruption budget, a check on live data or an error has prevented an eviction.
	evictAgainAfter = 5 * time.Second
	// barFor is how long a node that such a check has ruled out for a pod is not considered for it.
	barFor = 30 * time.Second
	// maxTakeBackDoublings bounds how often the backoff of a controller whose pods are taken back doubles.
	maxTakeBackDoublings = 4
)

// stall is why nobody could be evicted for a pod, and when that is tried again.
type stall struct {
	code     reason.Code
	sentence string
	until    time.Time
}

// takeBackBackoff is how long the pods of a controller are passed over, and how often in a row that has happened.
type takeBackBackoff struct {
	until time.Time
	times int
}

// forgetExpired drops the barred nodes and the backoffs whose time has passed.
func (c *cycle) forgetExpired() {
	now := c.options.Clock.Now()
	if c.state.barred != nil && !now.Before(c.state.barredUntil) {
		c.state.barred = nil
	}
	if c.state.barred != nil {
		c.requeueAfter(c.state.barredUntil.Sub(now))
	}
	maps.DeleteFunc(c.state.stalls, func(_ types.UID, s stall) bool { return now.After(s.until.Add(barFor)) })
	maps.DeleteFunc(c.state.takenBack, func(_ types.UID, b takeBackBackoff) bool { return now.After(b.until.Add(2 * c.options.TakeBackAfter)) })
}

// stalledUntil returns what plan.Snapshot's Stalled holds.
func (c *cycle) stalledUntil() map[types.UID]time.Time {
	until := make(map[types.UID]time.Time, len(c.state.stalls))
	for uid, s := range c.state.stalls {
		until[uid] = s.until
	}
	return until
}

// scope is the namespaces that an eviction's victims can be in.
type scope struct {
	// queue is the name that the nodestore has for their queue.
	queue   string
	cycleOf func(namespace string) *cycle
	// load, if set, completes the snapshots with what matters only once victims are chosen.
	load func() error
	// replan returns the plan of the waiting pod's namespace, with none of the spared pods as a victim.
	replan func(spared sets.Set[types.UID]) plan.Plan
	// reclaimed is called with the namespace of each borrower that is evicted.
	reclaimed func(namespace string)
}

// ownScope returns that of a namespace without a team.
func (c *cycle) ownScope(ctx context.Context) scope {
	return scope{
		queue: c.namespace.Name, cycleOf: func(string) *cycle { return c },
		load: func() error {
			var budgets policyv1.PodDisruptionBudgetList
			if err := c.options.Live.List(ctx, &budgets, client.InNamespace(c.namespace.Name)); err != nil {
				return err
			}
			c.snapshot.DisruptionBudgets = budgets.Items
			c.addRunningGangs(ctx, c.snapshot)
			return nil
		},
		replan: func(spared sets.Set[types.UID]) plan.Plan {
			c.snapshot.Spared = spared
			return c.options.Nodes.Replan(c.snapshot)
		},
	}
}

// evictFor carries out an eviction, unless that has just failed. If nobody is evicted, the pod's stall says why.
func (c *cycle) evictFor(ctx context.Context, waiting *plan.Wait, within scope) {
	uid := waiting.Pod.UID
	if !c.options.Clock.Now().Before(c.state.stalls[uid].until) {
		code, sentence := c.makeRoom(ctx, waiting.Pod, within)
		if code == reason.Preempting {
			delete(c.state.stalls, uid)
			c.state.barred = nil
			c.requeueAfter(victims.LeavingFor)
			return
		}
		c.state.stalls[uid] = stall{code, sentence, c.options.Clock.Now().Add(evictAgainAfter)}
	}
	c.requeueAfter(c.state.stalls[uid].until.Sub(c.options.Clock.Now()))
}

// attempt is one try to evict for a pod.
type attempt struct {
	*cycle
	scope
	pod *corev1.Pod
	// chosen is the eviction that is being carried out, or else nil, and outcome is what the last plan has said.
	chosen  *plan.Eviction
	outcome plan.Preemption
	// backoff and refusal are set if a gate could not be lifted, and if a node would not take a pod.
	backoff *plan.UngateBackoff
	refusal *livefit.Refusal
	// undo gives up the places and the room that are kept for the chosen eviction. It is nil once a pod has been evicted.
	undo func()
}

// makeRoom plans again on live data, and hands the victims to the evictor.
// It returns reason.Preempting if that worked, and else a code and a sentence for what prevented it.
func (c *cycle) makeRoom(ctx context.Context, pod *corev1.Pod, within scope) (reason.Code, string) {
	if within.load != nil {
		if err := within.load(); err != nil {
			return reason.PreemptionBlocked, cannotEvict(err)
		}
	}
	waits := workload.Queued
	if !workload.Gated(pod) { // It is inside its team's guarantee, and has found no node.
		waits = func(live *corev1.Pod) bool { return live.Spec.NodeName == "" }
	}

	a := &attempt{cycle: c, scope: within, pod: pod}
	tried, err := c.evictor.MakeRoom(ctx, eviction.Request{
		Pod: evictionPod(plan.Victim{Pod: pod}), Choose: a.choose, Waits: waits, Check: a.check, Await: a.await, Abandon: a.abandon,
	})
	switch {
	case a.backoff != nil:
		return a.backoff.Code(), cannotUngate(a.backoff.Err)
	case err != nil && a.refusal != nil:
		return reason.PreemptionBlocked, nobodyIsEvicted + a.refusal.Text + "."
	case err != nil:
		return reason.PreemptionBlocked, cannotEvict(err)
	case tried == nil && a.outcome == plan.BudgetsForbid:
		return reason.DisruptionBudget, preemptionOutlook(&plan.Wait{Preemption: a.outcome})
	case tried == nil:
		return reason.PreemptionBlocked, preemptionOutlook(&plan.Wait{Preemption: a.outcome})
	}
	return reason.Preempting, ""
}

func (a *attempt) choose(spared sets.Set[types.UID]) *eviction.Plan {
	next := a.replan(spared)
	for _, w := range next.Waits {
		if w.Pod.UID == a.pod.UID {
			a.outcome = w.Preemption
		}
	}
	if a.chosen = next.Eviction; a.chosen == nil || a.chosen.For.Pod.UID != a.pod.UID {
		return nil
	}
	converted := &eviction.Plan{Where: "to make room in the namespace's quota", TakeBack: a.outcome == plan.TakingBack, Team: a.chosen.Team}
	for _, victim := range a.chosen.Victims {
		pod := evictionPod(victim)
		pod.MustBorrow = a.chosen.Team != ""
		converted.Victims = append(converted.Victims, pod)
	}
	return converted
}

// check returns an error unless the gates can be lifted and the nodes would take the pods. It then keeps their room and the victims' places.
func (a *attempt) check(ctx context.Context, evictions *eviction.Plan) error {
	a.refusal = nil
	var releases []plan.Release
	live := livefit.Request{Gone: a.chosen.Gone, Preempts: a.chosen.SchedulerPreempts}
	room := nodestore.Freed{
		FreedRoom: plan.FreedRoom{For: sets.New[types.UID](), Priority: schedulinghelpers.PodPriority(a.pod), Victims: a.chosen.Gone, Team: a.chosen.Team},
		Namespace: a.namespace.Name, VictimNamespaces: sets.New(a.namespace.Name),
	}
	for _, placed := range a.chosen.Placed {
		if workload.Gated(placed.Pod) {
			releases = append(releases, plan.Release{Pod: placed.Pod, Models: placed.Models})
		}
		live.Pods = append(live.Pods, livefit.Placed{Pod: &placed.Pod.ObjectMeta, Node: placed.Node})
		room.For.Insert(placed.Pod.UID)
		room.Nodes = append(room.Nodes, placed.Node)
	}
	for i, err := range a.rehearse(ctx, releases) {
		if err != nil && !apierrors.IsConflict(err) {
			a.backoff = a.backOff(releases[i].Pod, err)
		}
		if err != nil {
			return err
		}
	}
	refusal, err := a.options.LiveFit.Check(ctx, live)
	if err != nil {
		return err
	}
	if refusal != nil {
		return a.refuse(refusal)
	}

	return a.keepRoom(ctx, room, !evictions.TakeBack)
}

// keepRoom keeps the room for the pods, and if asked the victims' places for their replacements.
func (a *attempt) keepRoom(ctx context.Context, room nodestore.Freed, keepsPlaces bool) error {
	byNamespace := map[string][]plan.Victim{}
	for _, v := range a.chosen.Victims {
		byNamespace[v.Pod.Namespace] = append(byNamespace[v.Pod.Namespace], v)
		room.VictimNamespaces.Insert(v.Pod.Namespace)
	}
	freeRoom, before := a.options.Nodes.KeepFreed(a.queue, room), map[*queueState][]v1alpha1.KeptPlace{}
	a.undo = func() {
		for state, places := range before {
			state.places = places
		}
		freeRoom()
	}
	for namespace, victims := range byNamespace {
		if c := a.cycleOf(namespace); keepsPlaces {
			before[c.state] = c.state.places
			if err := c.keepPlaces(ctx, victims); err != nil {
				return err // The evictor abandons the plan, which undoes this.
			}
		}
	}
	return nil
}

// refuse returns the error for a pod that its node would not take. Another node is tried, if one could help.
func (a *attempt) refuse(refusal *livefit.Refusal) error {
	a.refusal = refusal
	if refusal.AnyNode {
		return errors.New(refusal.Text)
	}
	barred := a.state.barred[a.pod.UID].Union(sets.New(refusal.Node))
	a.state.barred = map[types.UID]sets.Set[string]{a.pod.UID: barred}
	a.snapshot.Barred, a.state.barredUntil = a.state.barred, a.options.Clock.Now().Add(barFor)
	return fmt.Errorf("%s: %w", refusal.Text, eviction.ErrChooseAgain)
}

func (a *attempt) abandon(error) {
	if a.undo != nil {
		a.undo()
		a.undo = nil
	}
}

// await counts a victim as leaving, in the next plan of this cycle and in later cycles.
func (a *attempt) await(victim types.UID, outcome eviction.Outcome) {
	now := a.options.Clock.Now()
	a.undo = nil
	namespace := a.chosen.Victims[slices.IndexFunc(a.chosen.Victims, func(v plan.Victim) bool { return v.Pod.UID == victim })].Pod.Namespace
	c := a.cycleOf(namespace)
	c.state.pod(victim).evicted = now
	for i := range c.snapshot.Holders {
		if h := &c.snapshot.Holders[i]; h.UID == victim {
			h.Evicted = now
			if a.outcome == plan.TakingBack {
				a.backOffOwner(h.Owner.UID, now)
			}
		}
	}
	switch {
	case outcome != eviction.Evicted:
		a.requeueAfter(firstBackoff) // The evictor may have stopped at this victim, and the pod may need more.
	case a.chosen.Team != "":
		a.reclaimed(namespace)
	default:
		a.state.evictions.Add(1)
	}
}

// backOffOwner has a controller's pods passed over for a third of the time that its pod was given, and for twice as long each time in a row.
func (c *cycle) backOffOwner(owner types.UID, now time.Time) {
	b := c.state.takenBack[owner]
	if now.Before(b.until) { // Another of its pods has just been taken back.
		return
	}
	c.state.takenBack[owner] = takeBackBackoff{now.Add(c.options.TakeBackAfter / 3 << min(b.times, maxTakeBackDoublings)), b.times + 1}
}

func evictionPod(v plan.Victim) eviction.Pod {
	converted := eviction.Pod{ObjectMeta: &v.Pod.ObjectMeta, Priority: schedulinghelpers.PodPriority(v.Pod), Phase: v.Pod.Status.Phase, Budget: v.Budget}
	if v.Gang != (gang.ID{}) {
		converted.Gang = fmt.Sprint(v.Pod.Namespace, v.Gang.Source, v.Gang, v.Gang.UID)
	}
	return converted
}
