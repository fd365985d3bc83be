package cache

import (
	"errors"
	"fmt"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/scheduler/internal/parking"
)

// Pod is what the scheduler keeps of a pod. It never changes. What the pods of a workload have in common is held once.
type Pod struct {
	Namespace, Name   string
	UID               types.UID
	ResourceVersion   string
	DeletionTimestamp *metav1.Time
	// created is in seconds.
	created int64
	labels  labelText

	Node     string
	Phase    corev1.PodPhase
	Priority int32
	// AllocationErr says why the cards of a bound pod are unknown.
	AllocationErr error
	// Gated is true while it has a scheduling gate, and Unschedulable is kube-scheduler's last reason for not placing it.
	Gated         bool
	Unschedulable string
	// ParkedFor is the label in the mark of a parked pod, and parked is what such a pod asks for.
	ParkedFor string
	parked    *Request

	// revision counts the resizes of a bound pod or a Request.
	revision int64
	// RequestsText is an unbound pod's claims annotation, plus any resource that kube-scheduler has DRA serve. It shows whether the
	// pod has changed. The revision cannot show that, since a restore of etcd sets it back.
	RequestsText unique.Handle[string]
	// resize is set while a bound pod's allocation has not caught up with a resize.
	resize *resize

	needs           *placement.Pod
	allocation      workload.Allocation
	allocationState placement.AllocationState
	// ours is true if it names Quotient's scheduler, and countOnly if a device plugin gives it GPUs.
	ours, countOnly bool
	// static is true for a mirror pod, which no eviction stops.
	static bool
	// repels is true if it has a required pod anti-affinity.
	repels bool
	gang   gangKey
}

func newPod(pod *corev1.Pod, gpuRequests []workload.GPURequest, paidOnly bool, keys ...gpu.Key) *Pod {
	p := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		DeletionTimestamp: pod.DeletionTimestamp, created: pod.CreationTimestamp.Unix(), labels: labelTextOf(pod.Labels),
		Node: pod.Spec.NodeName, Phase: pod.Status.Phase, Priority: schedulinghelpers.PodPriority(pod),
		needs: placement.NewPod(pod, gpuRequests, paidOnly, keys...), ours: pod.Spec.SchedulerName == v1alpha1.SchedulerName,
		static: routing.IsMirror(pod), repels: repels(pod), gang: gangKeyOf(pod),
	}
	if p.ours && p.Node == "" {
		p.RequestsText = unique.Make(pod.Annotations[v1alpha1.AnnotationClaims] + servedByDRA(pod))
	}
	if p.Node != "" {
		p.needs = boundNeeds.Share(p.needs.Key(), p.needs)
	}
	return p
}

// Meta returns the pod's identity and version.
func (p *Pod) Meta() *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion, DeletionTimestamp: p.DeletionTimestamp}
}

// GetObjectMeta lets an informer hold the Pod.
func (p *Pod) GetObjectMeta() metav1.Object { return p.Meta() }

// Labels returns a new copy of the pod's labels.
func (p *Pod) Labels() map[string]string { return p.labels.decode() }

// ReadPod reads a pod from the watch. One that was bound without an allocation holds no card, whatever it asked for.
func ReadPod(pod *corev1.Pod) *Pod {
	if pod.Spec.NodeName == "" {
		return readUnbound(pod)
	}
	parsed := workload.Parse(pod)
	if !parsed.Allocated {
		p := newPod(pod, nil, false)
		p.AllocationErr = parsed.AllocationErr
		p.allocationState = placement.AllocationStateOf(pod, &parsed)
		p.countOnly = placement.UsesDevicePlugin(pod)
		return p
	}
	p := newPod(pod, parsed.GPURequests, false)
	p.allocation = parsed.Allocation
	p.revision = parsed.Revision
	if parsed.Resizing() && len(parsed.GPURequests) == 1 && pod.DeletionTimestamp == nil {
		p.resize = &resize{parsed.GPURequests[0], workload.ResizePending(pod)}
	}
	return p
}

func readUnbound(pod *corev1.Pod) *Pod {
	p := newPod(pod, nil, false)
	if p.Waits() {
		p.Gated = len(pod.Spec.SchedulingGates) > 0
		p.Unschedulable = unschedulable(pod)
		p.ParkedFor, p.parked = readParked(pod)
	}
	return p
}

// readParked returns the label in a parked pod's mark, and its request. The request is nil for a pod that can go nowhere.
func readParked(pod *corev1.Pod) (label string, r *Request) {
	label, parked := parking.Parked(pod)
	if !parked {
		return "", nil
	}
	r, _ = NewRequest(pod, false)
	if r != nil {
		r.adopted = true
	}
	return label, r
}

// holdsAlike reports whether two versions of a pod with one allocation leave the same of its node. Its priority cannot change.
func (p *Pod) holdsAlike(other *Pod) bool {
	return p.needs.Key() == other.needs.Key() && p.allocationState == other.allocationState
}

// Waits reports whether the pod waits for Quotient's scheduler.
func (p *Pod) Waits() bool { return p.ours && p.Node == "" && p.DeletionTimestamp == nil }

func unschedulable(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}

// servedByDRA returns a resource of Quotient's for which the kubelet would prepare a ResourceClaim, or "".
func servedByDRA(pod *corev1.Pod) string {
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		for _, mapping := range status.RequestMappings {
			if slices.Contains(dialect.ManagedResources(), mapping.ResourceName) {
				return mapping.ResourceName
			}
		}
	}
	return ""
}

// Reference returns the pod as events name it.
func (p *Pod) Reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion}
}

// Request is a pod that kube-scheduler wants placed.
type Request struct {
	*Pod
	// WantsGPU is true if it has requests that Quotient places.
	WantsGPU bool

	// adopted is true if the request was read from the watch. It then ignores quotas, so it is only good for deciding when to wake the
	// pod.
	adopted bool
	// preempts is true if Quotient may evict for it. For a pod without GPUs only kube-scheduler does.
	preempts bool
	// needsOnlyRoom is true if a victim that kube-scheduler proposes for it can be replaced by one that frees as much.
	needsOnlyRoom bool
	// prefers is true if it has soft preferences, which only kube-scheduler can weigh.
	prefers       bool
	nominatedNode string
	constraints   *placement.Constraints
}

// NewRequest reads a pod from kube-scheduler. With paidOnly, it goes only to cards that cost no more than it was charged,
// also against these keys of caps in GPUs. The error says why it can go nowhere.
func NewRequest(pod *corev1.Pod, paidOnly bool, keys ...gpu.Key) (*Request, error) {
	parsed := workload.Parse(pod)
	gpuRequests, err := requestsToPlace(pod, &parsed)
	if err != nil {
		return nil, err
	}
	if name := servedByDRA(pod); name != "" && len(gpuRequests) > 0 {
		return nil, fmt.Errorf("kube-scheduler has made a ResourceClaim for the pod's %s, which would add a whole GPU; "+
			"have an admin check that it uses the extender's API proxy, and create the pod again", name)
	}
	policy := pod.Spec.PreemptionPolicy
	p := newPod(pod, gpuRequests, paidOnly, keys...)
	p.revision = parsed.Revision
	return &Request{
		Pod: p, WantsGPU: len(gpuRequests) > 0,
		preempts: len(gpuRequests) > 0 && (policy == nil || *policy != corev1.PreemptNever),
		prefers:  placement.HasPreferences(&pod.Spec), nominatedNode: pod.Status.NominatedNodeName,
		constraints: placement.NewConstraints(pod), needsOnlyRoom: needsOnlyRoom(pod),
	}, nil
}

// requestsToPlace returns the GPU requests for which Quotient picks cards. The error says why the pod can go nowhere.
func requestsToPlace(pod *corev1.Pod, parsed *workload.Pod) ([]workload.GPURequest, error) {
	switch {
	case parsed.RequestsErr != nil:
		return nil, fmt.Errorf("%w; create the pod again", parsed.RequestsErr)
	case !parsed.Admitted:
		// Admission leaves a peer's annotations alone where that dialect is switched off, so they prove nothing.
		asked, _ := dialect.Existing(pod, dialect.Options{Disabled: []dialect.Name{dialect.KAI, dialect.TensorFusion}}, false)
		if len(asked) > 0 {
			return nil, errors.New("the pod asks for a GPU but Quotient's webhooks did not admit it; create it again, in a namespace that Quotient does not ignore")
		}
		return nil, nil
	case !parsed.CountOnly:
		return parsed.GPURequests, nil
	case slices.Contains(slices.Collect(placement.ResourcesNamedBy(pod)), workload.ResourceGPU):
		return nil, fmt.Errorf("the scheduler %s cannot get %s from a device plugin; create the pod again without spec.schedulerName", v1alpha1.SchedulerName, workload.ResourceGPU)
	}
	return nil, nil
}

// selects makes those of kube-scheduler's checks that need only the Node. It is for nodes that kube-scheduler has not offered.
func (r *Request) selects(node *corev1.Node) bool { return r.constraints.CheckNode(node) == nil }
