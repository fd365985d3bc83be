package syncer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=list

// planAgainAfter is the pause after a budget or an error has prevented an eviction.
const planAgainAfter = 5 * time.Second

// shortage is what keeps the head of a queue out.
type shortage struct {
	quotas budget.Quotas
	cost   workload.Cost
	// staying is the use of the pods that are not leaving, of which the candidates may be evicted.
	staying    gpu.Usage
	candidates []candidate
}

type candidate struct {
	pod   *corev1.Pod
	usage gpu.Usage
}

func (s *shortage) enough(gone []int) bool {
	used := s.staying
	for _, i := range gone {
		used = used.Subtract(s.candidates[i].usage)
	}
	return s.quotas.Exceeded(s.cost, budget.Balance{Used: used}) == nil
}

// shortfalls returns what must be freed of each total cap, and how much of that each of the pool would free.
func (s *shortage) shortfalls(pool []int) (all []victims.Shortfall) {
	for _, e := range s.quotas.Exceeded(s.cost, budget.Balance{Used: s.staying}) {
		for _, b := range e.Breaches {
			short := victims.Shortfall{Missing: gpu.Sum(b.Used, b.Asked) - b.Allowed, Frees: make([]int64, len(s.candidates))}
			for _, i := range pool {
				short.Frees[i] = b.Cap.Used(s.candidates[i].usage)
			}
			all = append(all, short)
		}
	}
	return all
}

// plan returns the pods to evict, under these budgets and sparing some.
func (s *shortage) plan(budgets []policyv1.PodDisruptionBudget, spared sets.Set[types.UID]) (chosen []*corev1.Pod, ok bool) {
	choice := victims.Choice{Allowed: map[string]int{}}
	for _, p := range s.candidates {
		name, allowed := victims.BudgetOf(budgets, p.pod.Labels, p.pod.Status.Phase)
		if spared.Has(p.pod.UID) {
			name, allowed = victims.Unevictable, 0
		}
		choice.Candidates, choice.Allowed[name] = append(choice.Candidates, victims.Candidate{Priority: schedulinghelpers.PodPriority(p.pod), Budget: name}), allowed
	}
	indices, ok := choice.Choose(func(pool []int) ([]int, bool) {
		cover := victims.Cover{Choice: choice}
		cover.Improve(s.shortfalls(pool), victims.MaxSteps)
		return cover.Best()
	}, s.enough)
	for _, i := range indices {
		chosen = append(chosen, s.candidates[i].pod)
	}
	return chosen, ok
}

// mayPreempt reports whether the pod, and every quota that it exceeds, allow evictions.
func (r *round) mayPreempt(head *corev1.Pod, exceeded budget.ExceededErrors) bool {
	return ptr.Deref(head.Spec.PreemptionPolicy, "") != corev1.PreemptNever && !slices.ContainsFunc(r.quotas, func(q v1alpha1.GPUResourceQuota) bool {
		return slices.ContainsFunc(exceeded, func(e *budget.ExceededError) bool { return e.Quota == q.Name }) &&
			(!budget.Queues(&q) || q.Spec.Queue.Preemption != v1alpha1.PreemptionLowerPriority)
	})
}

// preempt evicts pods of lower priority if that lets the head of the queue in, and says how that stands. The room is kept
// for the head because nothing passes it: the victims' replacements queue behind.
func (r *round) preempt(ctx context.Context, head *corev1.Pod, cost workload.Cost, homeless bool) (reason.Code, string) {
	const nobody = "Nobody is evicted for it, since "
	switch {
	case len(head.Spec.SchedulingGates) > 1:
		return reason.QuotaExceeded, nobody + "another controller's gate would still hold it."
	case homeless:
		return reason.QuotaExceeded, nobody + "no node that it may use could hold it."
	case time.Now().Before(r.setbacks[head.UID].until):
		return reason.QuotaExceeded, nobody + "its gate could not be lifted the last time."
	}
	s, used, leaving := &shortage{quotas: r.quotas, cost: cost}, gpu.Usage{}, 0
	for _, p := range r.pods {
		used = used.Add(p.usage)
		if p.usage.Workers == 0 {
			continue
		}
		switch pod := p.Unpack(); {
		case r.leaves(pod):
			leaving++
			continue
		case pod.DeletionTimestamp == nil && schedulinghelpers.PodPriority(pod) < schedulinghelpers.PodPriority(head):
			s.candidates = append(s.candidates, candidate{pod, p.usage})
		}
		s.staying = s.staying.Add(p.usage)
	}
	// Of equal ones, those go first that lose the least: pods that have no node yet, and then the youngest.
	slices.SortFunc(s.candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(min(len(a.pod.Spec.NodeName), 1), min(len(b.pod.Spec.NodeName), 1)), workload.CompareQueued(b.pod, a.pod))
	})
	switch _, possible := s.plan(nil, nil); {
	case leaving > 0 && s.enough(nil):
		return reason.Preempting, fmt.Sprintf("The room is kept for it while %s stopping.", english.Plural(leaving, "pod", "")+map[bool]string{true: " is", false: " are"}[leaving == 1])
	case !possible:
		return reason.QuotaExceeded, nobody + "the pods of lower priority hold too little."
	case r.balance != budget.Balance{Used: used}: // A reservation may come to nothing, and nobody must be evicted for that.
		return reason.BeingCounted, "Evictions wait until what is reserved has been counted."
	case time.Now().Before(r.planAt):
	default:
		if r.stalledBy, r.stalled = r.evictFor(ctx, head, s); r.stalled == "" {
			return reason.Preempting, "Pods of lower priority are being evicted for it."
		}
		r.planAt = time.Now().Add(planAgainAfter)
	}
	r.due(time.Until(r.planAt))
	return r.stalledBy, r.stalled
}

// leaves reports whether a pod is on its way out, and not stuck.
func (r *round) leaves(pod *corev1.Pod) bool {
	since := r.evicted[pod.UID]
	if pod.DeletionTimestamp != nil {
		since = pod.DeletionTimestamp.Time
	}
	left := time.Until(since.Add(victims.LeavingFor))
	if left > 0 {
		r.due(left)
	}
	return left > 0
}

// evictFor carries out a plan, once a dry run has shown that each victim can go. It says what prevents that, if anything does.
func (r *round) evictFor(ctx context.Context, head *corev1.Pod, s *shortage) (code reason.Code, stalled string) {
	const failed = "Pods of lower priority could not be evicted: %v."
	var live corev1.Pod
	var budgets policyv1.PodDisruptionBudgetList
	if err := cmp.Or(r.live.Get(ctx, client.ObjectKeyFromObject(head), &live), r.live.List(ctx, &budgets, client.InNamespace(head.Namespace))); err != nil {
		return reason.PreemptionBlocked, fmt.Sprintf(failed, err)
	} else if live.UID != head.UID || !workload.Queued(&live) {
		return reason.PreemptionBlocked, fmt.Sprintf(failed, "the pod no longer waits")
	}
	if err := r.sendLift(ctx, head, client.DryRunAll, client.FieldOwner(workload.UngateDryRunManager)); apierrors.IsConflict(err) {
		return reason.PreemptionBlocked, fmt.Sprintf(failed, err)
	} else if err != nil {
		r.setBack(head, err)
		return r.setbacks[head.UID].code(), r.setbacks[head.UID].String() + "."
	}
	code, stalled = reason.DisruptionBudget, "Evicting pods of lower priority would make room, but their disruption budgets do not allow that; see kubectl get pdb."
	spared := sets.New[types.UID]()
	for range 4 {
		chosen, ok := s.plan(budgets.Items, spared)
		if !ok {
			break
		}
		if refused := slices.IndexFunc(chosen, func(victim *corev1.Pod) bool {
			err := r.evict(ctx, &victim.ObjectMeta, true)
			if err != nil {
				code, stalled = reason.PreemptionBlocked, fmt.Sprintf(failed, err)
			}
			return err != nil
		}); refused >= 0 {
			spared.Insert(chosen[refused].UID)
			continue
		}
		if err := r.evictAll(ctx, head, chosen); err != nil {
			return reason.PreemptionBlocked, fmt.Sprintf(failed, err)
		}
		return "", ""
	}
	return code, stalled
}

func (r *round) evictAll(ctx context.Context, head *corev1.Pod, chosen []*corev1.Pod) error {
	var names []string
	for _, victim := range chosen {
		if err := r.evict(ctx, &victim.ObjectMeta, false); err != nil {
			return err // If it has landed after all, the watch shows that before the next plan.
		}
		r.evicted[victim.UID], names = time.Now(), append(names, victim.Name)
		r.lines.mu.Lock()
		r.evictions++
		r.lines.mu.Unlock()
		r.recorder.Eventf(victim, nil, corev1.EventTypeNormal, reason.EventPreempted, "Queue", "Evicted to make room in the namespace's quota for pod %s of priority %d; this pod has priority %d",
			head.Name, schedulinghelpers.PodPriority(head), schedulinghelpers.PodPriority(victim))
	}
	r.due(victims.LeavingFor)
	r.recorder.Eventf(head, nil, corev1.EventTypeNormal, reason.EventPreempting, "Queue", "Evicted %s of lower priority to make room in the namespace's quota: %.800s",
		english.Plural(len(chosen), "pod", ""), strings.Join(names, ", "))
	return nil
}
