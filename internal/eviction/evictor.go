// Package eviction evicts pods, for the queue and the scheduler alike: to make room for another, or because their card has failed.
//
// It does not choose the victims: internal/plan does that for a quota and internal/placement for a node, both through internal/victims.
package eviction

import (
	"cmp"
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
)

// maxPlans bounds the plans that are tried for one pod, where the API server refuses to evict some victims.
const maxPlans = 4

// maxConcurrent is how many members of a large gang are evicted at a time. A gang with fewer members goes one by one.
const maxConcurrent = 16

var (
	// ErrNoLongerWaits says that the pod which needed the room has gone or has moved on.
	ErrNoLongerWaits = errors.New("the pod no longer waits")
	// ErrNotLeading says that this replica has lost its lease.
	ErrNotLeading = errors.New("this replica no longer leads")
	// ErrOverBudget says that a disruption budget allows fewer evictions than a plan needs.
	ErrOverBudget = errors.New("a disruption budget does not allow for all victims")
	// ErrNotReplaced says that a pod is not taken back, since no controller would replace it.
	ErrNotReplaced = errors.New("no controller would replace the pod")
	// ErrBound says that a pod is not taken back, since it has found a node after all.
	ErrBound = errors.New("the pod has found a node")
	// ErrChooseAgain is for a Request's Check to wrap, if another plan may pass.
	ErrChooseAgain = errors.New("the pod could not use the room of this plan")
)

// Pod is a victim, or the pod that needs the room.
type Pod struct {
	*metav1.ObjectMeta
	Priority int32
	Phase    corev1.PodPhase
	// Budget names the disruption budget that the plan counted a victim against, as victims.BudgetOf does.
	Budget string
	// Gang, if set, is the same for the victims that go together or are spared together.
	Gang string
	// MustBorrow is true for a victim that may go only while it is marked as a borrower.
	MustBorrow bool
}

// Plan is one way to make room.
type Plan struct {
	// Victims is empty if the pods that have to go are leaving already.
	Victims []Pod
	// Where completes "Evicted ..." in events, as in "from node n1".
	Where string
	// TakeBack is true if the victims are released pods that found no node in time, with the members of their gangs.
	// Each of them must be one that a controller replaces.
	TakeBack bool
	// Team, if set, names the team whose guarantee the victims go for.
	Team string
}

// Outcome says what became of a victim.
type Outcome int

const (
	// Evicted is a victim whose eviction the API server has accepted.
	Evicted Outcome = iota
	// MaybeEvicted is a victim whose eviction got no clear answer.
	MaybeEvicted
	// AlreadyGone is a victim that no longer existed, or had ended.
	AlreadyGone
)

// Request asks for room for one pod.
type Request struct {
	Pod Pod
	// Choose returns the best plan that evicts none of the spared pods, or nil if there is none.
	Choose func(spared sets.Set[types.UID]) *Plan
	// Waits reports whether the pod, as the API server has it now, still needs the room.
	Waits func(live *corev1.Pod) bool
	// Check, if set, returns an error if the pod could not use the room. It is called before anyone is evicted.
	// After an error that wraps ErrChooseAgain, Choose is called again. It is up to the caller that it then returns another plan.
	Check func(ctx context.Context, plan *Plan) error
	// Await is called for each victim that the pod now waits for. Until victims.LeavingUntil, later plans must count it as leaving.
	Await func(victim types.UID, outcome Outcome)
	// Abandon, if set, is called when a plan fails, before the next is chosen.
	Abandon func(err error)
}

// Evictor carries out plans.
type Evictor struct {
	// GetPod, EvictPod and EvictBorrower are those of an API. Only a caller that reclaims needs the last.
	GetPod                  func(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error)
	EvictPod, EvictBorrower func(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error
	// Live reads disruption budgets and Jobs from the API server.
	Live     client.Reader
	Recorder events.EventRecorder
	// Action is the action of the events.
	Action string
	// Leads, if set, is asked before each eviction. A caller whose context ends with its lease needs none.
	Leads func() bool
}

// MakeRoom chooses a plan and carries it out. If a victim cannot be evicted, it spares that pod with its gang and chooses again.
// It returns the last plan that it tried and why that failed, or nil and no error if there was no plan at all.
func (e *Evictor) MakeRoom(ctx context.Context, r Request) (last *Plan, err error) {
	spared := sets.New[types.UID]()
	for range maxPlans {
		plan := r.Choose(spared)
		if plan == nil {
			break
		}
		last = plan
		var refused *Pod
		refused, err = e.carryOut(ctx, r, plan)
		if err == nil {
			break
		}
		if r.Abandon != nil {
			r.Abandon(err)
		}
		logger := log.FromContext(ctx).WithValues("pod", klog.KObj(r.Pod), "error", err.Error())
		if refused == nil {
			logger.Info("Could not evict for a pod")
			if errors.Is(err, ErrChooseAgain) {
				continue
			}
			break
		}
		logger.Info("Could not evict for a pod", "victim", klog.KObj(refused))
		for _, victim := range plan.Victims {
			if victim.UID == refused.UID || refused.Gang != "" && victim.Gang == refused.Gang {
				spared.Insert(victim.UID)
			}
		}
	}
	return last, err
}

// carryOut evicts a plan's victims. With an error it returns the victim that could not be evicted, or nil if any plan would fail.
func (e *Evictor) carryOut(ctx context.Context, r Request, plan *Plan) (refused *Pod, err error) {
	if len(plan.Victims) == 0 {
		return nil, nil
	}
	// 1. Check on live data that the pod still needs the room, and could use it.
	if err := e.checkPod(ctx, r, plan); err != nil {
		return nil, err
	}
	// 2. Check that the disruption budgets allow for all victims together.
	if victim, err := e.checkBudgets(ctx, plan.Victims); err != nil {
		return victim, err
	}
	// 3. Check that nothing is lost by taking pods back.
	if victim, err := e.checkTakeBack(ctx, plan); err != nil {
		return victim, err
	}
	// 4. Evict.
	all, refused, err := e.evictAll(ctx, plan.Victims, func(victim *Pod, outcome Outcome) {
		r.Await(victim.UID, outcome)
		if outcome == Evicted {
			e.recordPreempted(victim, &r.Pod, plan)
		}
	})
	if all {
		e.recordPreempting(&r.Pod, plan)
	}
	return refused, err
}

// evictAll sends every eviction as a dry run, so that nobody goes for a plan that cannot be completed. Then it sends them for real.
// It reports each outcome, and stops after the first gang or loose pod that was not evicted as planned. With an error it returns the
// victim that was the cause, if one was.
func (e *Evictor) evictAll(ctx context.Context, pods []Pod, report func(*Pod, Outcome)) (all bool, refused *Pod, err error) {
	groups := byGang(pods)
	for _, dryRun := range []bool{true, false} {
		for _, group := range groups {
			if all, refused, err := e.evictTogether(ctx, group, dryRun, report); !all {
				return false, refused, err
			}
		}
	}
	return true, nil, nil
}

// evictTogether evicts a gang or a loose pod. Once one member may have gone the gang's work is lost, so the others go whatever happens.
func (e *Evictor) evictTogether(ctx context.Context, group []*Pod, dryRun bool, report func(*Pod, Outcome)) (all bool, refused *Pod, refusal error) {
	all = true
	begun := false
	for len(group) > 0 && (all || begun) {
		if e.Leads != nil && !e.Leads() {
			return false, nil, ErrNotLeading
		}
		width := 1 // The first refusal must leave the gang whole.
		if dryRun || begun {
			width = min(1+len(group)/maxConcurrent, maxConcurrent)
		}
		batch := group[:width]
		group = group[width:]
		for i, err := range e.evictAtOnce(ctx, batch, dryRun) {
			victim := batch[i]
			switch {
			case e.hasGone(ctx, victim, err):
				report(victim, AlreadyGone) // The next plan may need fewer victims.
			case err != nil && (dryRun || manager.RefusedOutright(err) || errors.Is(err, errNotSent)):
				refused, refusal = victim, err
			case err != nil:
				// Nobody else goes in its place. If it stays, it stops counting as leaving and is evicted again.
				log.FromContext(ctx).Info("Could not tell whether a pod was evicted", "victim", klog.KObj(victim), "error", err.Error())
				report(victim, MaybeEvicted)
				begun = true
			case !dryRun:
				report(victim, Evicted)
				begun = true
			}
			all = all && err == nil
		}
	}
	return all, refused, refusal
}

func (e *Evictor) evictAtOnce(ctx context.Context, batch []*Pod, dryRun bool) []error {
	errs := make([]error, len(batch))
	var calls sync.WaitGroup
	for i, victim := range batch {
		evict := e.EvictPod
		if victim.MustBorrow {
			evict = e.EvictBorrower
		}
		calls.Go(func() { errs[i] = evict(ctx, victim.ObjectMeta, dryRun) })
	}
	calls.Wait()
	return errs
}

// byGang groups the members of each gang, where the first of them stands. A loose pod is a group of one.
func byGang(pods []Pod) [][]*Pod {
	var groups [][]*Pod
	index := map[string]int{}
	for i := range pods {
		pod := &pods[i]
		if at, known := index[pod.Gang]; known && pod.Gang != "" {
			groups[at] = append(groups[at], pod)
			continue
		}
		index[pod.Gang] = len(groups)
		groups = append(groups, []*Pod{pod})
	}
	return groups
}

func (e *Evictor) checkPod(ctx context.Context, r Request, plan *Plan) error {
	live, err := e.GetPod(ctx, r.Pod.ObjectMeta)
	switch {
	case err != nil:
		return err
	case live == nil || live.DeletionTimestamp != nil || !r.Waits(live):
		return ErrNoLongerWaits
	case r.Check != nil:
		return r.Check(ctx, plan)
	}
	return nil
}

// checkTakeBack returns an error, with a victim, if that victim must not be taken back.
func (e *Evictor) checkTakeBack(ctx context.Context, plan *Plan) (*Pod, error) {
	if !plan.TakeBack {
		return nil, nil
	}
	for i := range plan.Victims {
		victim := &plan.Victims[i]
		live, err := e.GetPod(ctx, victim.ObjectMeta)
		switch {
		case err != nil:
			return victim, err
		case live == nil:
			continue // Its dry run reports that.
		case victim.Gang == "" && live.Spec.NodeName != "":
			return victim, ErrBound
		}
		if fate, err := e.Fate(ctx, live); err != nil || fate != WouldBeReplaced {
			return victim, cmp.Or(err, ErrNotReplaced)
		}
	}
	return nil, nil
}

// checkBudgets returns an error, with a victim, if a live budget does not allow for that victim beside the others.
// A dry run checks each victim alone, and the plan's budgets may not show yet what was evicted for the last pod.
func (e *Evictor) checkBudgets(ctx context.Context, all []Pod) (*Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	evictions, listed := map[string]int{}, map[string]*policyv1.PodDisruptionBudgetList{}
	for i := range all {
		victim := &all[i]
		evictions[victim.Budget]++
		if victim.Budget == "" || evictions[victim.Budget] == 1 {
			continue
		}
		budgets := listed[victim.Namespace]
		if budgets == nil {
			budgets = &policyv1.PodDisruptionBudgetList{}
			if err := e.Live.List(ctx, budgets, client.InNamespace(victim.Namespace)); err != nil {
				return victim, err
			}
			listed[victim.Namespace] = budgets
		}
		name, allowed := victims.BudgetOf(budgets.Items, victim.Labels, victim.Phase)
		if name == victims.Unevictable || name != "" && evictions[name] > allowed {
			return victim, ErrOverBudget
		}
	}
	return nil, nil
}

// hasGone reports whether an eviction failed because its victim no longer exists or has ended. One that was replaced under its name causes a conflict.
func (e *Evictor) hasGone(ctx context.Context, victim *Pod, evictErr error) bool {
	if !apierrors.IsNotFound(evictErr) && !apierrors.IsConflict(evictErr) {
		return false
	}
	live, err := e.GetPod(ctx, victim.ObjectMeta)
	return err == nil && (live == nil || workload.Finished(live))
}
