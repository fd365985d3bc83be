// Package rewrite is what admission does to a new GPU pod: it reads the request, decides who places the pod, prices it,
// and writes all that into the pod. The mutating webhook calls it, and so does `kubectl quotient explain` where it cannot ask the server.
package rewrite

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

// Inputs is all that decides the rewrite, beside the pod.
type Inputs struct {
	Policy          routing.Policy
	Dialects        dialect.Options
	NamespaceLabels map[string]string
	Terms           budget.Terms
	Inventory       *pricing.Inventory
	// Now gives a pod that queues its place.
	Now time.Time
}

// Result is what became of a pod.
type Result struct {
	// Requests is empty if the pod asks for no GPU. With an error it holds what could be read, with no prices.
	Requests workload.RequestSet
	// RequestWarnings are about the keys that the pod's author wrote, and Warnings about what was changed and the nodes that there are.
	RequestWarnings, Warnings []string
}

// NewPod rewrites a new pod in place. Its error is the reason to deny the pod. A second pass changes nothing but the time
// at which the pod has joined the queue.
func NewPod(pod *corev1.Pod, in Inputs) (Result, error) {
	if err := CheckAnnotationCount(pod); err != nil {
		return Result{}, err
	}
	// A pod that was copied or restored brings these along. Its claims stay for now, since they tell whether it was resized.
	dropPlannedNode(pod)
	delete(pod.Annotations, v1alpha1.AnnotationAllocation)
	delete(pod.Annotations, v1alpha1.AnnotationRetry)
	delete(pod.Annotations, v1alpha1.AnnotationQueuedAt)
	delete(pod.Annotations, v1alpha1.AnnotationReleasedFor)
	delete(pod.Annotations, v1alpha1.AnnotationBorrowed)

	// 1. Read what the pod asks for, and decide who places it.
	route, err := in.route(pod)
	if err != nil || len(route.GPURequests) == 0 {
		delete(pod.Annotations, v1alpha1.AnnotationClaims)
		return Result{RequestWarnings: route.Warnings}, err
	}
	if err := gang.Check(pod); err != nil {
		return Result{}, err
	}
	if _, err := borrow.ChoiceOf(pod); err != nil {
		return Result{}, err
	}

	// 2. Prepare it for that scheduler, and for the queue.
	nodeName := pod.Spec.NodeName
	var warnings []string
	if route.CountOnly {
		warnings = prepareCountOnly(pod, in)
	} else if warnings, err = prepareManaged(pod); err != nil {
		return Result{}, err
	}
	warnings = append(warnings, setGate(pod, in.Terms.Queue != nil)...)
	if route.CountOnly && pod.Spec.NodeName != nodeName { // What a peer's share costs depends on whether a scheduler sees the pod.
		if route, err = in.route(pod); err != nil {
			return Result{}, err
		}
	}

	// 3. Price it, and keep it to the cards that it has paid for.
	quote, err := in.price(pod, route)
	if err != nil {
		return Result{Requests: route.RequestSet()}, err
	}

	// 4. Store the result.
	if err := quote.Set.StoreOn(pod); err != nil {
		return Result{}, err
	}
	if workload.Gated(pod) {
		pod.Annotations[v1alpha1.AnnotationQueuedAt] = workload.FormatQueuedAt(in.Now)
	}
	for key, text := range route.Annotations {
		if !metav1.HasAnnotation(pod.ObjectMeta, key) {
			pod.Annotations[key] = text
		}
	}
	switch {
	case !route.CountOnly:
		warnings = append(warnings, smallVRAMLimitWarnings(quote.Set.GPURequests)...)
	case !route.PeerShare:
		warnings = append(warnings, ignoredPlacementWarnings(route.GPURequests)...)
	}
	return Result{quote.Set, route.Warnings, append(warnings, quote.Warnings...)}, nil
}

func (in Inputs) route(pod *corev1.Pod) (routing.Decision, error) {
	return in.Policy.Route(pod, in.NamespaceLabels, in.Terms.WithDefaults(in.Dialects))
}

// price prices a pod, and adds the node affinity that its price needs.
func (in Inputs) price(pod *corev1.Pod, route routing.Decision) (pricing.Quote, error) {
	if route.CountOnly && metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationClaims) {
		in.Inventory.Unpin(pod, route.GPURequests)
	}
	quote, err := in.Inventory.Price(pod, route.RequestSet(), in.Terms.HeadroomFor(pod), in.Terms.Keys...)
	if err == nil && quote.Pin != nil {
		err = quote.Pin.Apply(&pod.Spec)
	}
	return quote, err
}

// setGate has a pod wait for its quotas or its declared gang, or removes the gate that came with a copy. It returns warnings.
func setGate(pod *corev1.Pod, queues bool) []string {
	mark := gang.Of(pod)
	if !queues && !mark.Declared() || routing.IsMirror(pod) {
		pod.Spec.SchedulingGates = workload.OtherGates(pod)
		if mark.StartedByScheduler() && pod.Spec.SchedulerName == v1alpha1.SchedulerName {
			return []string{fmt.Sprintf("Quotient places the pods of %.100s one by one, since no quota queues them; to start them together, add for example %s: \"4\"", mark, v1alpha1.AnnotationGangSize)}
		}
		return nil
	}
	if !workload.Gated(pod) {
		pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, workload.Gate)
	}
	if mark.Declared() {
		return nodeNameToAffinity(&pod.Spec, "the pod has to wait for its gang")
	}
	return nodeNameToAffinity(&pod.Spec, "the pod has to wait for its quota")
}
