package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// The states of a pod.
const (
	PodWaiting     = "Waiting"
	PodStarting    = "Starting"
	PodRunning     = "Running"
	PodTerminating = "Terminating"
)

// Pod is a GPU pod that has not finished. What it requests is what it is charged on all its GPUs, or will be once it leaves the queue.
type Pod struct {
	Namespace   string    `json:"namespace"`
	Name        string    `json:"name"`
	Description string    `json:"description,omitempty"`
	Created     time.Time `json:"created,omitzero"`
	Node        string    `json:"node,omitempty"`
	State       string    `json:"state"`
	// Reason says why it has no node, why its containers cannot start, or why it is no longer charged.
	Reason string `json:"reason,omitempty"`
	// Place is its number in its namespace's queue, from 1, if it waits there.
	Place int `json:"place,omitempty"`
	// CountOnly is true if Quotient does not pick its cards, and so does not know them.
	CountOnly bool  `json:"countOnly,omitempty"`
	GPUs      int64 `json:"gpus"`
	// Models are those that it asks for.
	Models []string `json:"models,omitempty"`
	Uses
	Idle bool `json:"idle,omitempty"`
	// Resizing says what a larger request waits for.
	Resizing   string      `json:"resizing,omitempty"`
	Suggestion *Suggestion `json:"suggestion,omitempty"`

	cost      gpu.Usage
	resizable bool
	// abandoned is true if it no longer counts against its quota, though it keeps its place on its node.
	abandoned bool
	// cards holds the most that it has of each card at a time, and devices what it asks of a device plugin.
	cards   map[string]gpu.Amounts
	devices corev1.ResourceList
}

func buildPods(in *Objects, inventory *pricing.Inventory, silent map[string]bool, now time.Time) []Pod {
	reported := map[types.UID]*v1alpha1.PodUse{}
	for i := range in.GPUNodes {
		if node := &in.GPUNodes[i]; !silent[node.Name] {
			for j := range node.Status.Pods {
				reported[node.Status.Pods[j].UID] = &node.Status.Pods[j]
			}
		}
	}

	pods, queues := []Pod{}, queuesOf(in.Pods)
	for i := range in.Pods {
		object := &in.Pods[i]
		// The cost holds whatever cannot be read, and the pod's events tell of that.
		charge := inventory.Charge(object, dialect.Options{})
		cost := charge.Asked
		if cost.GPUs == 0 {
			continue
		}
		p := Pod{
			Namespace: object.Namespace, Name: object.Name, Description: clip(object.Annotations[annotationDescription]),
			Created: object.CreationTimestamp.UTC(), Node: object.Spec.NodeName, GPUs: cost.GPUs, cost: charge.Current.Total,
		}
		p.State, p.Reason = podState(object)
		p.readClaims(object)
		if p.abandoned = workload.Abandoned(object, now); p.abandoned {
			p.Reason = "It is long past its grace period, and is no longer charged. Its node may be down."
			p.request(gpu.Amounts{})
		} else {
			p.request(cost.Total.Requests)
		}
		if workload.Queued(object) {
			p.wait(object, queues[object.Namespace])
		}
		if use := reported[object.UID]; use != nil {
			for _, d := range gpu.Dimensions {
				p.of(d).Measured = amountOf(d, &use.Measured)
			}
			if use.Peak != nil && p.resizable && p.State == PodRunning {
				p.Suggestion = suggest(cost.PerGPU.Requests, use.Peak)
			}
		}
		p.Idle = p.State == PodRunning && p.idle()
		pods = append(pods, p)
	}
	slices.SortFunc(pods, func(a, b Pod) int {
		return cmp.Or(cmp.Compare(b.TFlops.Requested.Rank(), a.TFlops.Requested.Rank()), cmp.Compare(b.VRAM.Requested.Rank(), a.VRAM.Requested.Rank()),
			strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}

// queuesOf gives each namespace's queue in its order.
func queuesOf(pods []corev1.Pod) map[string][]*corev1.Pod {
	queues := map[string][]*corev1.Pod{}
	for i := range pods {
		if pod := &pods[i]; workload.Queued(pod) {
			queues[pod.Namespace] = append(queues[pod.Namespace], pod)
		}
	}
	for _, waiting := range queues {
		slices.SortFunc(waiting, workload.CompareQueued)
	}
	return queues
}

// wait gives a queued pod its place. The reason is the same for all, so that they are shown together.
func (p *Pod) wait(object *corev1.Pod, waiting []*corev1.Pod) {
	before, _ := slices.BinarySearchFunc(waiting, object, workload.CompareQueued)
	p.Place, p.Reason = before+1, "It is queued, uncharged, until its quota has room."
}

func (p *Pod) readClaims(object *corev1.Pod) {
	set, err := workload.Decode(object.Annotations[v1alpha1.AnnotationClaims], &object.Spec)
	for i := range set.GPURequests {
		p.Models = append(p.Models, set.GPURequests[i].Models...)
	}
	slices.Sort(p.Models)
	p.Models = slices.Compact(p.Models)
	// An allocation on any other pod is something that its author wrote or copied.
	if p.CountOnly = set.CountOnly || err != nil && object.Spec.SchedulerName != v1alpha1.SchedulerName; p.CountOnly {
		p.devices = resourcehelper.PodLimits(object, resourcehelper.PodResourcesOptions{})
		return
	}
	allocation, err := workload.DecodeAllocation(object.Annotations[v1alpha1.AnnotationAllocation], set.GPURequests)
	if err != nil || p.Node == "" {
		return
	}
	p.cards, p.resizable, p.Resizing = map[string]gpu.Amounts{}, len(set.GPURequests) == 1, clip(workload.ResizePending(object))
	for _, phase := range workload.Phases(&object.Spec, set.GPURequests) {
		sums := map[string]gpu.Amounts{}
		for _, i := range phase {
			for _, g := range allocation.Assignments[i].GPUs {
				sums[g.UUID] = sums[g.UUID].Add(g.Requests)
				p.cards[g.UUID] = p.cards[g.UUID].Max(sums[g.UUID])
			}
		}
	}
}

func podState(pod *corev1.Pod) (state, reason string) {
	switch {
	case pod.DeletionTimestamp != nil:
		return PodTerminating, ""
	case pod.Spec.NodeName == "":
		return PodWaiting, clip(whyUnbound(pod))
	case pod.Status.Phase == corev1.PodRunning:
		return PodRunning, ""
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; cmdutil.HeldUp(w) {
			return PodStarting, clip(strings.TrimSuffix(fmt.Sprintf("Container %s: %s: %s", c.Name, w.Reason, w.Message), ": "))
		}
	}
	return PodStarting, ""
}

func whyUnbound(pod *corev1.Pod) string {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		return fmt.Sprintf("The scheduling gate %s holds it.", gates[0].Name)
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Message != "" {
			var reasons []string
			for _, refusal := range cmdutil.Refusals(c.Message) {
				reasons = append(reasons, refusal.String())
			}
			return strings.Join(reasons, ". ")
		}
	}
	return fmt.Sprintf("The scheduler %s has not answered yet.", cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName))
}
