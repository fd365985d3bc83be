package podstore

import (
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/internal/workload"
)

// Pod is one version of a pod in a few hundred bytes. What the pods of a workload have in common is held once.
type Pod struct {
	Name    string
	UID     types.UID
	Version string
	// Gated is true while it has the quota's gate, and Held while it has any.
	Gated, Held bool
	// Ready is true while its condition Ready is.
	Ready               bool
	Finished, Succeeded bool
	// Static is true for the mirror of a static pod.
	Static bool
	// AsksForGPU is false for a pod that is kept only for its gang or its ResourceClaims.
	AsksForGPU bool
	// Shrunk is true if the pod is so large that Unpack lacks what it demands of a node.
	Shrunk bool
	// Borrowed is true if it is marked as a borrower.
	Borrowed bool
	choice   borrow.Choice
	Priority int32

	namespace, node unique.Handle[string]
	// shared and labels are pods in Kubernetes' binary encoding. They are apart because each pod of an indexed Job has labels of its own.
	shared, labels unique.Handle[string]
	family         unique.Handle[family]
	allocation     allocationText
	// created, bound and ended are in seconds, and queuedAt in microseconds.
	created, bound, ended, queuedAt int64
	// deletion is nil unless the pod is being deleted.
	deletion *deletion
	// awaited is nil unless the pod waits for claims from templates.
	awaited *[]dra.TemplateUse
}

// family is what a pod belongs to.
type family struct {
	owner             workload.Owner
	revision          plan.Revision
	gang              gang.Mark
	releasedFor, user string
}

// Template is equal for pods that ask for the same, and are in the same phase.
type Template = unique.Handle[string]

// These bound the names and the UID that a tenant can have the leader keep for a pod. Real ones are far shorter.
const maxFamilyText, maxUID = 2048, 64

func familyOf(pod *corev1.Pod, keys Keys) family {
	f := family{owner: workload.OwnerOf(pod), revision: plan.RevisionOf(pod), gang: gang.Of(pod), releasedFor: pod.Annotations[v1alpha1.AnnotationReleasedFor]}
	f.user = usage.UserOf(pod, keys.Users)
	if o := f.owner; len(o.Group)+len(o.Kind)+len(o.Name) > maxFamilyText || len(o.UID) > maxUID {
		f.owner = workload.Owner{}
	}
	if len(f.releasedFor) > maxFamilyText {
		f.releasedFor = ""
	}
	return f
}

type deletion struct {
	timestamp    *metav1.Time
	chargedUntil time.Time
}

// maxAwaited bounds the missing claims that are kept for one pod. Room is set aside only for those.
const maxAwaited = 16

var pricedKeys = sync.OnceValue(func() sets.Set[string] { return sets.New(dialect.AnnotationKeys()...) })

// Keys is the settings that say what to keep of a pod.
type Keys struct {
	// WholeGPUResources is as in dialect.Options, and Users as for usage.UserOf.
	WholeGPUResources, Users []string
}

// pack keeps what pricing, the queue and metering read. It returns nil for a pod that asks for no GPU, unless that waits for a ResourceClaim,
// which a quota may have refused, or is a member of a gang.
func pack(pod *corev1.Pod, keys Keys) *Pod {
	wholeGPUResources := keys.WholeGPUResources
	mayAsk, awaited := dialect.MayAsk(pod, wholeGPUResources...), dra.AwaitedClaims(pod)
	if !mayAsk && awaited == nil && gang.Of(pod) == (gang.Mark{}) {
		return nil
	}
	p := &Pod{
		Name: pod.Name, UID: pod.UID, Version: pod.ResourceVersion, Gated: workload.Gated(pod), Held: workload.Held(pod),
		Ready: isReady(pod), Finished: workload.Finished(pod), Succeeded: pod.Status.Phase == corev1.PodSucceeded, Static: routing.IsMirror(pod), AsksForGPU: mayAsk,
		Priority: schedulinghelpers.PodPriority(pod), family: unique.Make(familyOf(pod, keys)), queuedAt: workload.QueuedAt(pod).UnixMicro(),
		namespace: unique.Make(pod.Namespace), node: unique.Make(pod.Spec.NodeName), created: pod.CreationTimestamp.Unix(), bound: boundAt(pod).Unix(),
		ended: workload.EndedAt(pod).Unix(),
	}
	p.Borrowed, p.choice = borrow.Marked(pod), borrow.PodOf(pod).Choice
	if pod.DeletionTimestamp != nil {
		p.deletion = &deletion{pod.DeletionTimestamp, workload.ChargedUntil(pod)}
	}
	if awaited != nil {
		p.awaited = new(slices.Clone(awaited[:min(len(awaited), maxAwaited)]))
	}
	if !mayAsk {
		p.labels = intern(&corev1.Pod{})
		p.shared = intern(&corev1.Pod{Spec: corev1.PodSpec{Priority: pod.Spec.Priority}})
		return p
	}
	trimmed := pricing.TrimPod(pod, wholeGPUResources...)
	if text, ok := trimmed.Annotations[v1alpha1.AnnotationAllocation]; ok {
		p.allocation = packAllocation(text)
		delete(trimmed.Annotations, v1alpha1.AnnotationAllocation)
	}
	if _, admitted := trimmed.Annotations[v1alpha1.AnnotationClaims]; admitted {
		// Network plugins give each pod annotations of its own.
		maps.DeleteFunc(trimmed.Annotations, func(key, _ string) bool { return !pricedKeys().Has(key) })
	}
	if !p.Gated {
		dropPreferences(&trimmed.Spec)
	}
	p.Shrunk = weight(trimmed) > maxWeight
	if !shrink(trimmed, wholeGPUResources) {
		return nil
	}
	p.labels = intern(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: trimmed.Labels}})
	trimmed.ObjectMeta = metav1.ObjectMeta{Annotations: trimmed.Annotations}
	trimmed.Spec.NodeName = ""
	p.shared = intern(trimmed)
	return p
}

// dropPreferences keeps only the required node affinity. A released pod may prefer the node that was planned for it, and would then share nothing.
func dropPreferences(spec *corev1.PodSpec) {
	required := affinity.Required(spec)
	spec.Affinity, spec.TopologySpreadConstraints = nil, nil
	if required != nil {
		affinity.SetRequired(spec, required)
	}
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func boundAt(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

func intern(pod *corev1.Pod) unique.Handle[string] {
	data, err := pod.Marshal()
	if err != nil {
		panic(err) // No field that is kept can fail to encode.
	}
	return unique.Make(string(data))
}

// decode undoes intern. Each part adds to those before it.
func decode(parts ...unique.Handle[string]) *corev1.Pod {
	pod := &corev1.Pod{}
	for _, part := range parts {
		if err := pod.Unmarshal([]byte(part.Value())); err != nil {
			panic(err) // It is what intern encoded.
		}
	}
	return pod
}

// Unpack returns a new copy of what was kept.
func (p *Pod) Unpack() *corev1.Pod {
	pod := decode(p.labels, p.shared)
	pod.Namespace, pod.Name = p.namespace.Value(), p.Name
	pod.UID, pod.ResourceVersion = p.UID, p.Version
	pod.Spec.NodeName = p.node.Value()
	pod.CreationTimestamp = metav1.Unix(p.created, 0)
	pod.DeletionTimestamp = p.DeletionTimestamp()
	if p.allocation != (allocationText{}) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationAllocation, p.Allocation())
	}
	if p.queuedAt != pod.CreationTimestamp.UnixMicro() {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationQueuedAt, workload.FormatQueuedAt(time.UnixMicro(p.queuedAt)))
	}
	return pod
}

// Template returns what the pod has in common with the others of its workload.
func (p *Pod) Template() Template { return p.shared }

// Node returns the name of the pod's node, or "".
func (p *Pod) Node() string { return p.node.Value() }

// Allocation returns the text of the pod's allocation, or "".
func (p *Pod) Allocation() string { return p.allocation.String() }

// AllocatedAlike reports whether two pods have the same node and allocation. Unlike Allocation it builds no text.
func (p *Pod) AllocatedAlike(other *Pod) bool {
	return p.node == other.node && p.allocation == other.allocation
}

// Place returns the pod's place in the queue.
func (p *Pod) Place() workload.Place {
	return workload.Place{Priority: p.Priority, QueuedAt: time.UnixMicro(p.queuedAt), Name: p.Name}
}

// Owner returns the pod's controller.
func (p *Pod) Owner() workload.Owner { return p.family.Value().owner }

// AsBorrower returns what decides whether the pod can borrow.
func (p *Pod) AsBorrower() borrow.Pod {
	inside := !p.Held && !p.Borrowed && !p.Finished && p.deletion == nil
	return borrow.Pod{Choice: p.choice, Owner: p.Owner(), Static: p.Static, Inside: inside, Labels: func() map[string]string { return decode(p.labels).Labels }}
}

// Gang returns the pod's mark.
func (p *Pod) Gang() gang.Mark { return p.family.Value().gang }

// ReleasedFor returns the models that the queue has kept the pod to, if any.
func (p *Pod) ReleasedFor() []string { return workload.ParseReleasedFor(p.family.Value().releasedFor) }

// Revision returns the pod's Deployment and template hash. Unpack leaves out the owner that they come from.
func (p *Pod) Revision() plan.Revision { return p.family.Value().revision }

// Created returns the pod's creation time, to the second.
func (p *Pod) Created() time.Time { return time.Unix(p.created, 0) }

// BoundAt returns when the pod was bound, to the second. It is empty if its status does not say.
func (p *Pod) BoundAt() time.Time { return time.Unix(p.bound, 0) }

// EndedAt returns what workload.EndedAt did for the whole pod.
func (p *Pod) EndedAt() time.Time { return time.Unix(p.ended, 0) }

// Namespace returns the pod's.
func (p *Pod) Namespace() string { return p.namespace.Value() }

// User returns the one that the pod's hours are reported under, or "".
func (p *Pod) User() string { return p.family.Value().user }

// AwaitedClaims returns what dra.AwaitedClaims did for the whole pod. It must not be changed.
func (p *Pod) AwaitedClaims() []dra.TemplateUse { return ptr.Deref(p.awaited, nil) }

// DeletionTimestamp returns nil unless the pod is being deleted.
func (p *Pod) DeletionTimestamp() *metav1.Time {
	if p.deletion == nil {
		return nil
	}
	return p.deletion.timestamp
}

// ChargedUntil returns what workload.ChargedUntil did for the whole pod. Unpack leaves out fields that it reads.
func (p *Pod) ChargedUntil() time.Time {
	if p.deletion == nil {
		return time.Time{}
	}
	return p.deletion.chargedUntil
}

// GetObjectKind lets a list hold the Pod.
func (*Pod) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject need not copy, since a Pod never changes.
func (p *Pod) DeepCopyObject() runtime.Object { return p }
