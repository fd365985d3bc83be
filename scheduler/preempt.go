package scheduler

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/scheduler/internal/cache"
)

const (
	reasonPreempted  = "Preempted"
	reasonPreempting = "Preempting"
	// planAttempts bounds the plans for one refusal, where the API server turns victims down.
	planAttempts = 4
)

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
func (e *extender) preempt(ctx context.Context, r *cache.Request, candidates map[string][]types.UID) string {
	ctx = context.WithoutCancel(ctx) // Half a plan would evict for nothing.
	spared := sets.New[types.UID]()
	for range planAttempts {
		plan := e.cache.Preempt(r, candidates, e.budgets(ctx, spared))
		if plan == nil {
			return ""
		}
		victim, err := e.carryOut(ctx, r, plan)
		if err == nil {
			return fmt.Sprintf("Room on node %s is held for the pod, which waits for others to leave.", plan.Node)
		}
		log.FromContext(ctx).Info("Could not evict a pod", "victim", klog.KObj(victim), "pod", klog.KObj(r), "error", err.Error())
		e.cache.Abandon(r.UID)
		spared.Insert(victim.UID)
	}
	return ""
}

// carryOut evicts a plan's victims, once a dry run has shown that each can be. With an error it gives the one who could not.
func (e *extender) carryOut(ctx context.Context, r *cache.Request, plan *cache.Plan) (*cache.Pod, error) {
	for _, dryRun := range []bool{true, false} {
		for _, victim := range plan.Victims {
			if !e.leads() {
				return victim, errNotLeading
			}
			err := e.pods.evict(ctx, &victim.ObjectMeta, dryRun)
			if err != nil && !apierrors.IsNotFound(err) {
				return victim, err
			}
			if !dryRun {
				e.cache.Evicted(victim.UID)
				// The other pod's name is its own namespace's business.
				e.event(victim.Reference(), corev1.EventTypeNormal, reasonPreempted,
					"Evicted from node %s for a GPU pod of priority %d (UID %s); this pod has priority %d", plan.Node, r.Priority, r.UID, victim.Priority)
			}
		}
	}
	if n := len(plan.Victims); n > 0 {
		e.event(r.Reference(), corev1.EventTypeNormal, reasonPreempting, "Evicted %s of lower priority from node %s", count(n, "pod"), plan.Node)
	}
	return nil, nil
}

// allowedBy gives the evictions that a budget allows, as the Eviction API counts them.
func allowedBy(budget *policyv1.PodDisruptionBudget) int {
	if budget.Status.ObservedGeneration < budget.Generation {
		return 0
	}
	return int(budget.Status.DisruptionsAllowed)
}

// budgets reads the disruption budgets for one plan. The spared pods cannot be evicted at all.
func (e *extender) budgets(ctx context.Context, spared sets.Set[types.UID]) cache.Budgets {
	const none = "none"
	return func(pod *cache.Pod) (string, int) {
		var all policyv1.PodDisruptionBudgetList
		if spared.Has(pod.UID) || e.cached.List(ctx, &all, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy) != nil {
			return none, 0
		}
		name, allowed := "", 0
		for i := range all.Items {
			budget := &all.Items[i]
			selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
			if pod.Phase == corev1.PodPending || err != nil || !selector.Matches(labels.Set(pod.Labels)) {
				continue
			}
			if name != "" { // The Eviction API refuses a pod that has several.
				return none, 0
			}
			name, allowed = budget.Namespace+"/"+budget.Name, allowedBy(budget)
		}
		return name, allowed
	}
}
