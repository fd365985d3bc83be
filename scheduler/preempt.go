package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/scheduler/internal/cache"
)

// evictAgainAfter is the pause after an eviction has failed for a reason that may pass.
const evictAgainAfter = 15 * time.Second

// victimsByNode holds nodes, each with the pods that kube-scheduler needs gone from it.
type victimsByNode = map[string][]types.UID

// preemptFor is called when kube-scheduler would evict pods for a shortage that it sees, such as CPUs. It cannot tell
// whether that frees a GPU too, so for a GPU pod the extender evicts by itself and returns no victims.
func (e *extender) preemptFor(ctx context.Context, args *extenderv1.ExtenderPreemptionArgs) (*extenderv1.ExtenderPreemptionResult, error) {
	if err := checkPod(args.Pod); err != nil {
		return nil, err
	}
	candidates := victimsByNode{}
	for name, proposed := range args.NodeNameToMetaVictims {
		if proposed == nil || slices.Contains(proposed.Pods, nil) {
			return nil, badRequestError("a victim is null")
		}
		for _, victim := range proposed.Pods {
			candidates[name] = append(candidates[name], types.UID(victim.UID))
		}
	}
	result := &extenderv1.ExtenderPreemptionResult{}
	// A pod that can go nowhere gets nobody evicted, and Filter says why.
	if r, _, err := e.request(ctx, args.Pod); err == nil {
		result.NodeNameToMetaVictims = e.preemptWithinTeam(ctx, r, args, candidates)
	}
	return result, nil
}

// preempt evicts pods of r's team and of lower priority, if that makes room for r. It returns a tagged sentence that says what the pod
// now waits for, or "" if no eviction would help.
func (e *extender) preempt(ctx context.Context, r *cache.Request, candidates victimsByNode) (outlook string) {
	ctx = context.WithoutCancel(ctx) // Half a plan would evict for nothing.
	var node string
	plan, err := e.evictor().MakeRoom(ctx, eviction.Request{
		Pod: eviction.Pod{ObjectMeta: r.Meta(), Priority: r.Priority},
		Choose: func(spared sets.Set[types.UID]) *eviction.Plan {
			budgetOf := budgets(ctx, e.cached, spared)
			chosen := e.cache.Preempt(r, candidates, budgetOf)
			if chosen == nil {
				return nil
			}
			node = chosen.Node
			return evictionPlan(chosen, budgetOf)
		},
		Waits: func(live *corev1.Pod) bool { return live.Spec.NodeName == "" },
		Await: func(victim types.UID, outcome eviction.Outcome) {
			if outcome == eviction.AlreadyGone {
				e.cache.RemovePod(victim) // That wakes the pod.
			}
			e.cache.Evicted(victim, r.UID)
		},
		Abandon: func(err error) {
			e.cache.CancelNomination(r.UID)
			if !isPermanent(err) {
				e.cache.RetryAfter(r.UID, evictAgainAfter)
			}
		},
	})
	switch {
	case plan == nil:
		return ""
	case err != nil:
		return reason.PreemptionBlocked.Tag(fmt.Sprintf("Pods of lower priority could not be evicted from node %s; the log of Quotient's scheduler says why.", node))
	}
	return reason.Preempting.Tag(fmt.Sprintf("Room on node %s is held for the pod, which waits for others to leave.", node))
}

func evictionPlan(chosen *cache.Plan, budgetOf cache.Budgets) *eviction.Plan {
	plan := &eviction.Plan{Where: "from node " + chosen.Node}
	for _, victim := range chosen.Victims {
		budget, _ := budgetOf(victim)
		meta := victim.Meta()
		meta.Labels = victim.Labels()
		plan.Victims = append(plan.Victims, eviction.Pod{ObjectMeta: meta, Priority: victim.Priority, Phase: victim.Phase, Budget: budget, Gang: victim.Gang()})
		if victim.Node != chosen.Node {
			plan.Where = "to make room on node " + chosen.Node
		}
	}
	return plan
}

// blockedByBudget returns a tagged sentence about the disruption budget that prevents the evictions which r needs, or "" if none does.
func (e *extender) blockedByBudget(ctx context.Context, r *cache.Request, candidates victimsByNode) string {
	plan := e.cache.PlanIgnoringBudgets(r, candidates)
	if plan == nil {
		return ""
	}
	budgetOf := budgets(ctx, e.cached, nil)
	evictions := map[string]int{}
	for _, victim := range plan.Victims {
		name, allowed := budgetOf(victim)
		evictions[name]++
		if name == "" || evictions[name] <= allowed {
			continue
		}
		which := "a disruption budget" // The pod's readers must not learn names in other namespaces.
		if own, ok := strings.CutPrefix(name, r.Namespace+"/"); ok {
			which = "the disruption budget " + own
		}
		return reason.PreemptionBlocked.Tag(fmt.Sprintf("Evicting %s of lower priority from node %s would make room, but %s allows %s. The pod is tried again when that changes.",
			english.Plural(len(plan.Victims), "pod", ""), plan.Node, which, english.Plural(allowed, "eviction", "")))
	}
	return ""
}

// budgets reads the disruption budgets for one plan. The spared pods cannot be evicted at all.
func budgets(ctx context.Context, reader client.Reader, spared sets.Set[types.UID]) cache.Budgets {
	return func(pod *cache.Pod) (string, int) {
		var all policyv1.PodDisruptionBudgetList
		if spared.Has(pod.UID) || reader.List(ctx, &all, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy) != nil {
			return victims.Unevictable, 0
		}
		if len(all.Items) == 0 {
			return "", 0
		}
		return victims.BudgetOf(all.Items, pod.Labels(), pod.Phase)
	}
}

func (e *extender) evictor() *eviction.Evictor {
	return &eviction.Evictor{GetPod: e.pods.get, EvictPod: e.pods.evict, Live: e.live, Recorder: e.recorder, Action: "Scheduling", Leads: e.leads}
}
