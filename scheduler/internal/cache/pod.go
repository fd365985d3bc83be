package cache

import (
	"errors"
	"fmt"
	"slices"
	"unique"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/parking"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// Pod is what the scheduler keeps of a pod. It never changes.
type Pod struct {
	// ObjectMeta holds only the pod's identity, version, labels and times of creation and deletion.
	metav1.ObjectMeta
	Node     string
	Phase    corev1.PodPhase
	Priority int32
	// Problem says why the GPUs that a bound pod holds cannot be told.
	Problem error
	// Gated is true while it has a scheduling gate, and Unschedulable is kube-scheduler's last reason for not placing it.
	Gated         bool
	Unschedulable string
	// ParkedFor is the reason in the mark of a parked pod, and parked is what such a pod asks for.
	ParkedFor string
	parked    *Request

	// revision is that of the claims of a bound pod or a Request, which each resize raises.
	revision int64
	// Asked is the text of an unbound pod's claims. The revision cannot tell two apart, since a restore of etcd sets it back.
	// It also changes if kube-scheduler has DRA serve one of them.
	Asked unique.Handle[string]
	// resize is set while the allocation of a bound pod has not followed.
	resize *resize

	shape      *placement.Pod
	allocation workload.Allocation
	// ours is true if it names Quotient's scheduler, and countOnly if a device plugin gives it GPUs.
	ours, countOnly bool
}

func newPod(pod *corev1.Pod, gpuRequests []workload.GPURequest, paidOnly bool) *Pod {
	p := &Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			Labels: pod.Labels, CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
		},
		Node: pod.Spec.NodeName, Phase: pod.Status.Phase, Priority: schedulinghelpers.PodPriority(pod),
		shape: placement.NewPod(pod, gpuRequests, paidOnly), ours: pod.Spec.SchedulerName == v1alpha1.SchedulerName,
	}
	if p.ours && p.Node == "" {
		p.Asked = unique.Make(pod.Annotations[v1alpha1.AnnotationClaims] + servedByDRA(pod))
	}
	return p
}

// ReadPod reads a pod from the watch. One that was bound without an allocation holds no card, whatever it asked for.
func ReadPod(pod *corev1.Pod) *Pod {
	text, allocated := pod.Annotations[v1alpha1.AnnotationAllocation]
	if !allocated || pod.Spec.NodeName == "" {
		p := newPod(pod, nil, false)
		p.countOnly = asksDevicePlugin(pod, workload.IsDeviceResource)
		if p.Waits() {
			p.Gated, p.Unschedulable = len(pod.Spec.SchedulingGates) > 0, unschedulable(pod)
			p.ParkedFor, p.parked = readParked(pod)
		}
		return p
	}
	key := v1alpha1.AnnotationClaims
	var allocation workload.Allocation
	set, err := workload.Decode(pod.Annotations[key], &pod.Spec)
	if err == nil {
		key = v1alpha1.AnnotationAllocation
		allocation, err = workload.DecodeAllocation(text, set.GPURequests)
	}
	if err != nil {
		p := newPod(pod, nil, false)
		p.Problem = fmt.Errorf("annotation %s cannot be read: %w", key, err)
		return p
	}
	p := newPod(pod, set.GPURequests, false)
	p.allocation, p.revision = allocation, set.Revision
	if allocation.Revision != set.Revision && len(set.GPURequests) == 1 && pod.DeletionTimestamp == nil {
		p.resize = &resize{set.GPURequests[0], workload.ResizePending(pod)}
	}
	return p
}

// readParked returns no request for a pod that can go nowhere.
func readParked(pod *corev1.Pod) (reason string, r *Request) {
	reason, parked := parking.Parked(pod)
	if !parked {
		return "", nil
	}
	if r, _ = NewRequest(pod, false); r != nil {
		r.adopted = true
	}
	return reason, r
}

// Waits reports whether it is for Quotient's scheduler to place.
func (p *Pod) Waits() bool { return p.ours && p.Node == "" && p.DeletionTimestamp == nil }

func unschedulable(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}

func asksDevicePlugin(pod *corev1.Pod, isResource func(string) bool) bool {
	for _, c := range workload.Containers(&pod.Spec) {
		for name, q := range c.Resources.Limits {
			if isResource(string(name)) && !q.IsZero() {
				return true
			}
		}
	}
	return false
}

// Reference returns the pod as events name it.
func (p *Pod) Reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion}
}

// Request is a pod that kube-scheduler wants placed.
type Request struct {
	*Pod
	// WantsGPU is true if it has claims that Quotient places.
	WantsGPU bool

	// adopted is true if it was read from the watch. It knows nothing of quotas then, so it serves only to wake the pod.
	adopted bool
	// preempts is true if Quotient may evict for it. For a pod without GPUs only kube-scheduler does.
	preempts bool
	// prefers is true if it has soft preferences, which only kube-scheduler can weigh.
	prefers       bool
	nominatedNode string
	affinity      nodeaffinity.RequiredNodeAffinity
	tolerations   []corev1.Toleration
	// named holds the resources that the pod names and a node must not list, each with the reason for refusing one that does.
	named map[corev1.ResourceName]string
}

// NewRequest reads a pod from kube-scheduler. With paidOnly, it goes only to cards that cost no more than it was charged.
// The error says why it can go nowhere.
func NewRequest(pod *corev1.Pod, paidOnly bool) (*Request, error) {
	gpuRequests, err := claimsToPlace(pod)
	if err != nil {
		return nil, err
	}
	if name := servedByDRA(pod); name != "" && len(gpuRequests) > 0 {
		return nil, fmt.Errorf("kube-scheduler has made a ResourceClaim for the pod's %s, which would add a whole GPU; "+
			"have an admin check that it uses the extender's API proxy, and create the pod again", name)
	}
	policy := pod.Spec.PreemptionPolicy
	p := newPod(pod, gpuRequests, paidOnly)
	p.revision = workload.Revision(pod.Annotations)
	return &Request{
		Pod: p, WantsGPU: len(gpuRequests) > 0,
		preempts: len(gpuRequests) > 0 && (policy == nil || *policy != corev1.PreemptNever),
		prefers:  hasPreferences(&pod.Spec), nominatedNode: pod.Status.NominatedNodeName,
		affinity: nodeaffinity.GetRequiredNodeAffinity(pod), tolerations: pod.Spec.Tolerations, named: namedBy(pod),
	}, nil
}

func claimsToPlace(pod *corev1.Pod) ([]workload.GPURequest, error) {
	text, admitted := pod.Annotations[v1alpha1.AnnotationClaims]
	if !admitted {
		// Admission leaves a peer's annotations alone where that dialect is switched off, so they prove nothing.
		asked, _ := dialect.Existing(pod, dialect.Options{Disabled: []dialect.Name{dialect.KAI, dialect.TensorFusion}}, false)
		if len(asked) > 0 {
			return nil, errors.New("the pod asks for a GPU but Quotient's webhooks did not admit it; create it again, in a namespace that Quotient does not ignore")
		}
		return nil, nil
	}
	set, err := workload.Decode(text, &pod.Spec)
	switch {
	case err != nil:
		return nil, fmt.Errorf("annotation %s cannot be read: %w; create the pod again", v1alpha1.AnnotationClaims, err)
	case !set.CountOnly:
		return set.GPURequests, nil
	case asksDevicePlugin(pod, func(name string) bool { return name == workload.ResourceGPU }):
		return nil, fmt.Errorf("the scheduler %s cannot get %s from a device plugin; create the pod again without spec.schedulerName", v1alpha1.SchedulerName, workload.ResourceGPU)
	}
	return nil, nil
}

func hasPreferences(spec *corev1.PodSpec) bool {
	if a := spec.Affinity; a != nil && (a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0) {
		return true
	}
	return slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.ScheduleAnyway })
}

// selects makes the part of kube-scheduler's own checks that needs only the node. It is for nodes that kube-scheduler has not offered.
func (r *Request) selects(node *corev1.Node) bool {
	_, barred := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, r.tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	matches, _ := r.affinity.Match(node) // The API server refuses an affinity that does not parse.
	return matches && !barred
}
