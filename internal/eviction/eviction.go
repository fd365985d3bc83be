// Package eviction evicts pods, and reads their disruption budgets as the Eviction API does.
package eviction

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
)

const (
	// Never stands for the budget of a pod that cannot be evicted. A real one has a slash in its name.
	Never = "none"
	// LeavingFor is how long past its grace period a pod still counts as about to go. After that it is taken to be stuck.
	LeavingFor = 30 * time.Second
	// PlanAttempts bounds the plans for one pod, where the API server turns victims down.
	PlanAttempts = 4

	timeout = 10 * time.Second
)

// Allowed returns the evictions that a budget allows.
func Allowed(budget *policyv1.PodDisruptionBudget) int {
	if budget.Status.ObservedGeneration < budget.Generation {
		return 0
	}
	return int(budget.Status.DisruptionsAllowed)
}

// Budget names the one of a namespace's budgets that evicting a pod draws on, if any, and says how many evictions that allows.
func Budget(budgets []policyv1.PodDisruptionBudget, podLabels map[string]string, phase corev1.PodPhase) (name string, allowed int) {
	for i := range budgets {
		budget := &budgets[i]
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if phase == corev1.PodPending || err != nil || !selector.Matches(labels.Set(podLabels)) {
			continue
		}
		if name != "" { // The Eviction API refuses a pod that has several.
			return Never, 0
		}
		name, allowed = budget.Namespace+"/"+budget.Name, Allowed(budget)
	}
	return name, allowed
}

// Evict evicts the pod with that very UID. It asks once, where the typed call would wait out a budget's Retry-After.
func Evict(ctx context.Context, api kubernetes.Interface, pod *metav1.ObjectMeta, dryRun bool) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	}
	if dryRun {
		eviction.DeleteOptions.DryRun = []string{metav1.DryRunAll}
	}
	return api.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(timeout).Do(ctx).Error()
}
