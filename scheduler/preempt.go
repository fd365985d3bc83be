package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/scheduler/internal/cache"
)

// evictAgainAfter is the pause after an eviction has failed for a reason that may pass.
const evictAgainAfter = 15 * time.Second

// preemptFor is called when kube-scheduler would evict pods for a shortage that it sees, such as CPUs. It cannot tell
// whether that frees a GPU too, so for a GPU pod the extender takes the matter over and leaves it no victims.
func (e *extender) preemptFor(ctx context.Context, args *extenderv1.ExtenderPreemptionArgs) (*extenderv1.ExtenderPreemptionResult, error) {
	if err := checkPod(args.Pod); err != nil {
		return nil, err
	}
	candidates := map[string][]types.UID{}
	for name, victims := range args.NodeNameToMetaVictims {
		if victims == nil || slices.Contains(victims.Pods, nil) {
			return nil, badRequestError("a victim is null")
		}
		for _, victim := range victims.Pods {
			candidates[name] = append(candidates[name], types.UID(victim.UID))
		}
	}
	result := &extenderv1.ExtenderPreemptionResult{}
	// A pod that can go nowhere gets nobody evicted, and Filter says why.
	if r, err := cache.NewRequest(args.Pod, e.underQuota(ctx, args.Pod.Namespace)); err == nil && r.WantsGPU {
		e.preempt(ctx, r, candidates)
	} else if err == nil {
		result.NodeNameToMetaVictims = args.NodeNameToMetaVictims
	}
	return result, nil
}

// preempt evicts pods of lower priority if that makes room for r, and says what it waits for. It gives "" if it found no way.
func (e *extender) preempt(ctx context.Context, r *cache.Request, candidates map[string][]types.UID) (outlook string) {
	ctx = context.WithoutCancel(ctx) // Half a plan would evict for nothing.
	spared := sets.New[types.UID]()
	for range eviction.PlanAttempts {
		plan := e.cache.Preempt(r, candidates, budgets(ctx, e.cached, spared))
		if plan == nil {
			break
		}
		victim, err := e.carryOut(ctx, r, plan)
		if err == nil {
			return reason.Preempting.Tag(fmt.Sprintf("Room on node %s is held for the pod, which waits for others to leave.", plan.Node))
		}
		log.FromContext(ctx).Info("Could not evict for a pod", "victim", klog.KObj(victim), "pod", klog.KObj(r), "error", err.Error())
		outlook = reason.PreemptionBlocked.Tag(fmt.Sprintf("Pods of lower priority could not be evicted from node %s; the log of Quotient's scheduler says why.", plan.Node))
		e.cache.Abandon(r.UID)
		if !willNotPass(err) {
			e.cache.RetryAfter(r.UID, evictAgainAfter)
		}
		if victim == nil {
			break
		}
		spared.Insert(victim.UID)
	}
	return outlook
}

// blockedByBudget says which disruption budget keeps r from evicting its way in, if one does.
func (e *extender) blockedByBudget(ctx context.Context, r *cache.Request, candidates map[string][]types.UID) string {
	plan := e.cache.Unbudgeted(r, candidates)
	if plan == nil {
		return ""
	}
	budgetOf, drawn := budgets(ctx, e.cached, nil), map[string]int{}
	for _, victim := range plan.Victims {
		name, allowed := budgetOf(victim)
		if drawn[name]++; name == "" || drawn[name] <= allowed {
			continue
		}
		which := "a disruption budget" // Its name is its own namespace's business.
		if own, ok := strings.CutPrefix(name, r.Namespace+"/"); ok {
			which = "the disruption budget " + own
		}
		return reason.PreemptionBlocked.Tag(fmt.Sprintf("Evicting %s of lower priority from node %s would make room, but %s allows %s. The pod is tried again when that changes.",
			english.Plural(len(plan.Victims), "pod", ""), plan.Node, which, english.Plural(allowed, "eviction", "")))
	}
	return ""
}

// carryOut evicts a plan's victims, once a dry run has shown that each can be. With an error it returns the one who could
// not, or nil if no other plan would fare better.
func (e *extender) carryOut(ctx context.Context, r *cache.Request, plan *cache.Plan) (*cache.Pod, error) {
	if len(plan.Victims) == 0 {
		return nil, nil
	}
	switch pod, err := e.pods.get(ctx, &r.ObjectMeta); {
	case err != nil:
		return nil, err
	case pod == nil || pod.DeletionTimestamp != nil || pod.Spec.NodeName != "":
		return nil, errors.New("the pod no longer waits")
	}
	if victim := e.overBudget(ctx, plan.Victims); victim != nil {
		return victim, errors.New("its disruption budget does not allow for all victims")
	}
	for _, dryRun := range []bool{true, false} {
		for _, victim := range plan.Victims {
			if !e.leads() {
				return nil, errNotLeading
			}
			err := e.pods.evict(ctx, &victim.ObjectMeta, dryRun)
			switch {
			case e.hasGone(ctx, victim, err):
				e.cache.RemovePod(victim.UID)
				e.cache.Evicted(victim.UID, r.UID)
				return nil, nil // The pod is woken, and a new plan may need fewer.
			case err != nil && (dryRun || refusedOutright(err)):
				return victim, err
			case err != nil:
				// It may have been evicted, so nobody goes in its place. If it stays, it is found stuck and tried again.
				log.FromContext(ctx).Info("Could not tell whether a pod was evicted", "victim", klog.KObj(victim), "error", err.Error())
				e.cache.Evicted(victim.UID, r.UID)
				return nil, nil
			case !dryRun:
				e.cache.Evicted(victim.UID, r.UID)
				// The other pod's name is its own namespace's business.
				e.event(victim.Reference(), corev1.EventTypeNormal, reason.EventPreempted,
					"Evicted from node %s for a GPU pod of priority %d (UID %s); this pod has priority %d", plan.Node, r.Priority, r.UID, victim.Priority)
			}
		}
	}
	e.event(r.Reference(), corev1.EventTypeNormal, reason.EventPreempting, "Evicted %s of lower priority from node %s", english.Plural(len(plan.Victims), "pod", ""), plan.Node)
	return nil, nil
}

// overBudget returns a victim that the live state of its budget has no room for beside the others. A dry run checks each
// by itself, and the watch may not show yet what was evicted for the last pod.
func (e *extender) overBudget(ctx context.Context, victims []*cache.Pod) *cache.Pod {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cached, live, drawn := budgets(ctx, e.cached, nil), budgets(ctx, e.live, nil), map[string]int{}
	for _, victim := range victims {
		name, _ := cached(victim)
		if drawn[name]++; name != "" && drawn[name] > 1 {
			if name, allowed := live(victim); name != "" && drawn[name] > allowed || name == eviction.Never {
				return victim
			}
		}
	}
	return nil
}

// hasGone reports whether an eviction failed because its victim is no more. One that was replaced under its name gives a conflict.
func (e *extender) hasGone(ctx context.Context, victim *cache.Pod, evictErr error) bool {
	if !apierrors.IsNotFound(evictErr) && !apierrors.IsConflict(evictErr) {
		return false
	}
	pod, err := e.pods.get(ctx, &victim.ObjectMeta)
	return err == nil && pod == nil
}

// budgets reads the disruption budgets for one plan. The spared pods cannot be evicted at all.
func budgets(ctx context.Context, reader client.Reader, spared sets.Set[types.UID]) cache.Budgets {
	return func(pod *cache.Pod) (string, int) {
		var all policyv1.PodDisruptionBudgetList
		if spared.Has(pod.UID) || reader.List(ctx, &all, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy) != nil {
			return eviction.Never, 0
		}
		return eviction.Budget(all.Items, pod.Labels, pod.Phase)
	}
}
