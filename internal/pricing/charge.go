package pricing

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Charge is what a stored pod costs.
type Charge struct {
	// Current is nothing while the pod has a scheduling gate or once it has finished, its real cards once it is bound, and else its price.
	Current workload.Cost
	// Asked is Current, but for a gated pod is its price.
	Asked workload.Cost
	// Guessed is true if Current rests on a card that is not known.
	Guessed bool
	// Problem is something to report about the pod. The costs hold either way.
	Problem error
}

// Charge prices a stored pod. One that admission never saw, or whose stored claims cannot be read, is charged from its spec.
// It is charged while gated too, since no webhook will charge it when its gates are lifted.
func (inv *Inventory) Charge(pod *corev1.Pod, opts dialect.Options) Charge {
	if workload.Finished(pod) {
		return Charge{}
	}
	set, admitted, problem := inv.claimsOf(pod, opts)
	gpuRequests := set.GPURequests
	if n := inv.byName[pod.Spec.NodeName]; n != nil && (set.CountOnly || n.labelled() || !n.guessed()) {
		for i := range gpuRequests {
			gpuRequests[i].Price = n.priceOf(&gpuRequests[i])
		}
		set.Guessed = set.CountOnly && len(gpuRequests) > 0 && n.guessed()
	}
	// On any other pod an allocation is not the scheduler's, but something that its author wrote or copied.
	if text, ok := pod.Annotations[v1alpha1.AnnotationAllocation]; ok && admitted && !set.CountOnly && pod.Spec.NodeName != "" {
		allocation, err := workload.DecodeAllocation(text, gpuRequests)
		if err != nil {
			problem = fmt.Errorf("annotation %s cannot be read, so the pod is charged for its node's dearest card: %w", v1alpha1.AnnotationAllocation, err)
		}
		for i, allocated := range allocation.Assignments {
			gpuRequests[i].Price = inv.allocatedPrice(pod.Spec.NodeName, &gpuRequests[i], allocated.GPUs)
		}
	}
	charge := Charge{Asked: workload.PodCost(&pod.Spec, gpuRequests), Problem: problem}
	if !admitted || !workload.Held(pod) {
		charge.Current, charge.Guessed = charge.Asked, set.Guessed
	}
	return charge
}

// claimsOf returns a stored pod's priced claims, and reports whether they are those that admission stored.
func (inv *Inventory) claimsOf(pod *corev1.Pod, opts dialect.Options) (workload.RequestSet, bool, error) {
	var problem error
	text, stored := pod.Annotations[v1alpha1.AnnotationClaims]
	if stored {
		set, err := workload.Decode(text, &pod.Spec)
		if err == nil {
			return set, true, nil
		}
		problem = fmt.Errorf("annotation %s cannot be read, so the pod is charged from its spec: %w", v1alpha1.AnnotationClaims, err)
	}
	gpuRequests, err := dialect.Existing(pod, opts, stored)
	if err != nil {
		problem = fmt.Errorf("the pod's GPU request cannot be read, so it is charged for whole GPUs: %w", err)
	}
	if len(gpuRequests) == 0 {
		return workload.RequestSet{}, false, problem
	}
	// Whoever else runs a pod, only Quotient can serve a share in Quotient's own keys.
	countOnly := pod.Spec.SchedulerName != v1alpha1.SchedulerName &&
		!slices.ContainsFunc(gpuRequests, func(c workload.GPURequest) bool { return c.Dialect == string(dialect.Quotient) })
	all, _ := inv.search(pod, gpuRequests).candidates(countOnly)
	likely := mergeAll(slices.DeleteFunc(all, func(c candidate) bool { return !c.likely() }))
	return workload.RequestSet{CountOnly: countOnly, GPURequests: priced(gpuRequests, likely.prices), Guessed: likely.guessed}, false, problem
}

// Current returns the Current and the Problem of a pod's Charge.
func (inv *Inventory) Current(pod *corev1.Pod, opts dialect.Options) (workload.Cost, error) {
	charge := inv.Charge(pod, opts)
	return charge.Current, charge.Problem
}

// Asked returns the Asked and the Problem of a pod's Charge.
func (inv *Inventory) Asked(pod *corev1.Pod, opts dialect.Options) (workload.Cost, error) {
	charge := inv.Charge(pod, opts)
	return charge.Asked, charge.Problem
}

// allocatedPrice returns what a claim costs on the dearest of the cards that it was given.
func (inv *Inventory) allocatedPrice(nodeName string, c *workload.GPURequest, gpus []workload.AllocatedGPU) workload.Price {
	var cards map[string]gpu.Model
	if n := inv.byName[nodeName]; n != nil {
		cards = n.cards
	}
	price := c.On(gpu.Model{}) // What it asks for on any card.
	for _, g := range gpus {
		price = price.Max(workload.Price{Requests: g.Requests, Limits: g.Requests})
		if m, ok := cards[g.UUID]; ok {
			price = price.Max(c.On(m))
			continue
		}
		// The card is no longer published. The allocation still tells the requests, and the limits that equal them.
		for _, d := range gpu.Dimensions {
			if c.Limits[d] != c.Requests[d] {
				price.Limits[d] = max(price.Limits[d], c.Price.Limits[d])
			}
		}
	}
	return price
}

// Cards returns the models of the cards that a bound pod's claims were given.
func (inv *Inventory) Cards(pod *corev1.Pod, gpuRequests []workload.GPURequest) ([]gpu.Model, error) {
	allocation, err := workload.DecodeAllocation(pod.Annotations[v1alpha1.AnnotationAllocation], gpuRequests)
	if err != nil {
		return nil, fmt.Errorf("annotation %s cannot be read: %w", v1alpha1.AnnotationAllocation, err)
	}
	var models []gpu.Model
	for _, given := range allocation.Assignments {
		for _, g := range given.GPUs {
			n := inv.byName[pod.Spec.NodeName]
			if n == nil || n.cards[g.UUID].Capacity == (gpu.Amounts{}) {
				return nil, fmt.Errorf("the GPUNode of %s does not list the pod's card %s", pod.Spec.NodeName, g.UUID)
			}
			models = append(models, n.cards[g.UUID])
		}
	}
	return models, nil
}

// TrimPod returns a copy without what neither Current nor the queue reads. Of a pod that asks for no GPU that is nearly all.
func TrimPod(pod *corev1.Pod, wholeGPUResources ...string) *corev1.Pod {
	trimmed := &corev1.Pod{}
	trimmed.Namespace, trimmed.Name, trimmed.UID, trimmed.ResourceVersion = pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion
	if !dialect.MayAsk(pod, wholeGPUResources...) {
		return trimmed
	}
	trimContainers := func(containers []corev1.Container) []corev1.Container {
		var out []corev1.Container
		for i := range containers {
			c := &containers[i]
			out = append(out, corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, Resources: corev1.ResourceRequirements{Limits: c.Resources.Limits}})
		}
		return out
	}
	trimmed.Labels, trimmed.Annotations, trimmed.Status.Phase = pod.Labels, maps.Clone(pod.Annotations), pod.Status.Phase
	trimmed.CreationTimestamp, trimmed.DeletionTimestamp = pod.CreationTimestamp, pod.DeletionTimestamp
	delete(trimmed.Annotations, corev1.LastAppliedConfigAnnotation)
	trimmed.Spec = corev1.PodSpec{
		InitContainers: trimContainers(pod.Spec.InitContainers), Containers: trimContainers(pod.Spec.Containers),
		SchedulerName: pod.Spec.SchedulerName, SchedulingGates: pod.Spec.SchedulingGates, NodeName: pod.Spec.NodeName,
		NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
		Priority: pod.Spec.Priority, PreemptionPolicy: pod.Spec.PreemptionPolicy,
	}
	return trimmed
}
