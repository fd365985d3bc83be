package victims

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Unevictable stands in for the disruption budget of a pod that cannot be evicted. A real budget has a slash in its name.
const Unevictable = "none"

// LeavingFor is how long past its grace period a pod still counts as about to go. After that it counts as stuck.
const LeavingFor = 30 * time.Second

// LeavingUntil returns the time up to which a pod counts as about to go, so that nobody is evicted in its place.
// It takes when the pod's eviction was sent, if it was, and its deletion timestamp. It returns the zero time for a pod that stays.
func LeavingUntil(evicted time.Time, deletion *metav1.Time) time.Time {
	switch {
	case deletion != nil:
		return deletion.Add(LeavingFor)
	case !evicted.IsZero():
		return evicted.Add(LeavingFor)
	}
	return time.Time{}
}

// DisruptionsAllowed returns the number of evictions that a budget allows. That is none while its status is out of date.
func DisruptionsAllowed(budget *policyv1.PodDisruptionBudget) int {
	if budget.Status.ObservedGeneration < budget.Generation {
		return 0
	}
	return int(budget.Status.DisruptionsAllowed)
}

// BudgetOf returns which of a namespace's budgets a pod's eviction counts against, as the Eviction API decides that,
// and how many evictions that budget allows. The name is empty if there is none.
func BudgetOf(budgets []policyv1.PodDisruptionBudget, podLabels map[string]string, phase corev1.PodPhase) (name string, allowed int) {
	if phase == corev1.PodPending {
		return "", 0
	}
	for i := range budgets {
		budget := &budgets[i]
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil || !selector.Matches(labels.Set(podLabels)) {
			continue
		}
		if name != "" { // The Eviction API refuses a pod that has several.
			return Unevictable, 0
		}
		name, allowed = budget.Namespace+"/"+budget.Name, DisruptionsAllowed(budget)
	}
	return name, allowed
}
