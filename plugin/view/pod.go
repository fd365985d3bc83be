package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// The states of a pod.
const (
	PodWaiting     = "Waiting"
	PodStarting    = "Starting"
	PodRunning     = "Running"
	PodTerminating = "Terminating"
)

// Pod is a GPU pod that has not finished. Its requested amounts are what it is charged on all its GPUs, or will be once it leaves the queue.
type Pod struct {
	Namespace   string    `json:"namespace"`
	Name        string    `json:"name"`
	Description string    `json:"description,omitempty"`
	Created     time.Time `json:"created,omitzero"`
	Node        string    `json:"node,omitempty"`
	State       string    `json:"state"`
	// Reason says why the pod has no node, why its containers cannot start, or why it is no longer charged.
	Reason string `json:"reason,omitempty"`
	// ReasonCode is the code of Reason. Where nodes refuse the pod for several reasons, it is the one that most nodes have.
	ReasonCode reason.Code `json:"reasonCode,omitempty"`
	// Fault is set if something is wrong with the pod's node or cards.
	Fault *Fault `json:"fault,omitempty"`
	// Place is the pod's number in its namespace's queue, from 1, if it waits there.
	Place int `json:"place,omitempty"`
	// Borrowing is true if the pod is outside its team's guarantee, and so may be evicted when another team needs its GPUs.
	Borrowing bool `json:"borrowing,omitempty"`
	// CountOnly is true if Quotient does not pick the pod's cards, and so does not know them.
	CountOnly bool  `json:"countOnly,omitempty"`
	GPUs      int64 `json:"gpus"`
	// Models are the GPU models that the pod asks for.
	Models []string `json:"models,omitempty"`
	Uses
	Activity
	// IdleSince is set if the pod is idle, and its node's agent says since when.
	IdleSince time.Time `json:"idleSince,omitzero"`
	// Resizing says what a larger request waits for.
	Resizing   string      `json:"resizing,omitempty"`
	Suggestion *Suggestion `json:"suggestion,omitempty"`

	meta      *metav1.ObjectMeta
	cost      gpu.Usage
	resizable bool
	// abandoned is true if the pod no longer counts against its quota, though it keeps its place on its node.
	abandoned bool
	// cards holds the most that the pod has of each card at a time.
	cards      map[string]gpu.Amounts
	allocation placement.AllocationState
	// devices is what a count-only pod asks of a device plugin.
	devices corev1.ResourceList
}

// Fault is a problem with a pod's node or cards. Kubernetes may still call the pod Running.
type Fault struct {
	ReasonCode reason.Code `json:"reasonCode"`
	Message    string      `json:"message"`
}

// hasUnknownTFlops reports whether an agent should measure the pod's TFlops and does not: the agent reports only VRAM, as it does
// for a share that is too small for the driver's whole percents, or the pod's node or card has failed.
func (p *Pod) hasUnknownTFlops() bool {
	return p.TFlops.Measured == nil && (p.VRAM.Measured != nil || p.Fault != nil)
}

// buildPods returns the largest pod first, and the queued ones last, in the order of their queues.
func buildPods(in *Objects, inventory *pricing.Inventory, queues queues, silent map[string]bool, now time.Time) []Pod {
	reports := agentReports(in.GPUNodes, silent)
	hasTeam := map[string]bool{}
	for _, quota := range teamQuotas(in) {
		hasTeam[quota.Namespace] = true
	}
	pods := []Pod{}
	for i := range in.Pods {
		object := &in.Pods[i]
		// A pod whose requests cannot be read is still charged, and its events say so.
		charge := inventory.Charge(object, cmdutil.DefaultDialects())
		if charge.Asked.GPUs == 0 {
			continue
		}
		p := newPod(object, charge, now)
		p.addPlace(queues[object.Namespace])
		// The mark means nothing on a pod whose namespace has left its team.
		p.Borrowing = borrow.Marked(object) && (hasTeam[object.Namespace] || in.hides(Quotas))
		if report := reports[object.UID]; report != nil {
			p.addReport(report, charge.Asked.PerGPU.Requests)
		}
		pods = append(pods, p)
	}
	slices.SortFunc(pods, func(a, b Pod) int { return comparePods(&a, &b) })
	return pods
}

func comparePods(a, b *Pod) int {
	if a.Place > 0 && b.Place > 0 {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Place, b.Place))
	}
	return cmp.Or(
		cmp.Compare(a.Place, b.Place),
		cmp.Compare(b.TFlops.Requested.Rank(), a.TFlops.Requested.Rank()),
		cmp.Compare(b.VRAM.Requested.Rank(), a.VRAM.Requested.Rank()),
		strings.Compare(a.Namespace, b.Namespace),
		strings.Compare(a.Name, b.Name),
	)
}

// agentReports returns the measured use of each pod whose node's agent is not silent.
func agentReports(gpuNodes []v1alpha1.GPUNode, silent map[string]bool) map[types.UID]*v1alpha1.PodUse {
	reports := map[types.UID]*v1alpha1.PodUse{}
	for i := range gpuNodes {
		if silent[gpuNodes[i].Name] {
			continue
		}
		for j := range gpuNodes[i].Status.Pods {
			report := &gpuNodes[i].Status.Pods[j]
			reports[report.UID] = report
		}
	}
	return reports
}

// addPlace adds a queued pod's place, and what its workload waits for.
func (p *Pod) addPlace(queue *waiting.Queue) {
	number, queued := queue.Find(p.Name)
	p.Place = number
	if queued != nil && queued.Wait != nil && p.ReasonCode == reason.Queued {
		p.Reason = truncate(p.Reason + " " + queued.Wait.Message)
	}
}

func newPod(object *corev1.Pod, charge pricing.Charge, now time.Time) Pod {
	p := Pod{
		Namespace:   object.Namespace,
		Name:        object.Name,
		Description: truncate(object.Annotations[annotationDescription]),
		Created:     object.CreationTimestamp.UTC(),
		Node:        object.Spec.NodeName,
		GPUs:        charge.Asked.GPUs,
		meta:        &object.ObjectMeta,
		cost:        charge.Current.Total,
		abandoned:   workload.Abandoned(object, now),
	}
	p.readAnnotations(object)
	if p.abandoned {
		p.addRequested(gpu.Amounts{})
	} else {
		p.addRequested(charge.Asked.Total.Requests)
	}

	switch {
	case p.abandoned:
		p.State = PodTerminating
		p.ReasonCode, p.Reason = reason.Abandoned, "It is long past its grace period, and is no longer charged. Its node may be down."
	case object.DeletionTimestamp != nil:
		p.State = PodTerminating
	case object.Spec.NodeName == "":
		p.State = PodWaiting
		p.ReasonCode, p.Reason = whyUnbound(object)
	case object.Status.Phase == corev1.PodRunning:
		p.State = PodRunning
	default:
		p.State = PodStarting
		p.ReasonCode, p.Reason = whyNotStarted(object)
	}
	p.Reason = readable(p.Reason)
	return p
}

func (p *Pod) readAnnotations(object *corev1.Pod) {
	parsed := workload.Parse(object)
	for i := range parsed.GPURequests {
		p.Models = append(p.Models, parsed.GPURequests[i].Models...)
	}
	slices.Sort(p.Models)
	p.Models = slices.Compact(p.Models)
	p.allocation = placement.AllocationStateOf(object, &parsed)

	// A pod that is older than Quotient has no stored requests, and gets its GPUs from a device plugin.
	p.CountOnly = parsed.CountOnly || !parsed.Admitted && object.Spec.SchedulerName != v1alpha1.SchedulerName
	if p.CountOnly {
		p.devices = resourcehelper.PodLimits(object, resourcehelper.PodResourcesOptions{})
	} else if parsed.Allocated {
		p.cards = placement.HeldByCard(object, &parsed)
		p.resizable = len(parsed.GPURequests) == 1
		p.Resizing = readable(workload.ResizePending(object))
	}
}

// addReport adds what the node's agent has measured of a pod that requests perGPU on each card.
func (p *Pod) addReport(report *v1alpha1.PodUse, perGPU gpu.Amounts) {
	for _, d := range gpu.Dimensions {
		p.of(d).Measured = amountOf(d, &report.Measured)
	}
	if p.State != PodRunning {
		return
	}
	p.Activity = p.activity()
	if p.Idle && report.IdleSince != nil {
		p.IdleSince = report.IdleSince.UTC()
	}
	if report.Peak != nil && p.resizable {
		p.Suggestion = suggest(perGPU, report.Peak)
	}
}

// setFault marks the pod. One whose hardware has failed is not idle by choice, and is not asked to give anything back.
func (p *Pod) setFault(code reason.Code, message string) {
	p.Fault = &Fault{code, message}
	p.Idle, p.IdleSince = false, time.Time{}
	p.Suggestion = nil
}

func whyUnbound(pod *corev1.Pod) (reason.Code, string) {
	if workload.Queued(pod) {
		return reason.Queued, "It is queued, and is not charged yet."
	}
	if gates := workload.OtherGates(pod); len(gates) > 0 {
		return reason.SchedulingGated, fmt.Sprintf("The scheduling gate %s holds it.", gates[0].Name)
	}
	if workload.Gated(pod) {
		return reason.SchedulingGated, fmt.Sprintf("The scheduling gate %s holds it.", workload.Gate.Name)
	}
	for _, c := range pod.Status.Conditions {
		if c.Type != corev1.PodScheduled || c.Status != corev1.ConditionFalse || c.Message == "" {
			continue
		}
		refusals := cmdutil.Refusals(c.Message)
		texts := make([]string, len(refusals))
		for i, refusal := range refusals {
			texts[i] = refusal.String()
		}
		mostCommon := slices.MaxFunc(refusals, func(a, b cmdutil.Refusal) int { return cmp.Compare(a.Nodes, b.Nodes) })
		return cmp.Or(mostCommon.Code, reason.OtherWait), strings.Join(texts, ". ")
	}
	return reason.NotTriedYet, fmt.Sprintf("The scheduler %s has not answered yet.", cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName))
}

// whyNotStarted returns nothing for a pod that is starting normally.
func whyNotStarted(pod *corev1.Pod) (reason.Code, string) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := c.State.Waiting
		if !cmdutil.HeldUp(waiting) {
			continue
		}
		code, message := reason.Read(waiting.Message)
		text := fmt.Sprintf("Container %s: %s", c.Name, waiting.Reason)
		if message != "" {
			text += ": " + message
		}
		return cmp.Or(code, reason.ContainerProblem), text
	}
	return "", ""
}
