package workload

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/api/v1alpha1"
)

// Gate holds a pod until its quotas have room.
var Gate = corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGateQuota}

// Gated reports whether a pod has the Gate.
func Gated(pod *corev1.Pod) bool { return slices.Contains(pod.Spec.SchedulingGates, Gate) }

// OtherGates returns a copy of a pod's scheduling gates without the Gate.
func OtherGates(pod *corev1.Pod) []corev1.PodSchedulingGate {
	return slices.DeleteFunc(slices.Clone(pod.Spec.SchedulingGates), func(g corev1.PodSchedulingGate) bool { return g == Gate })
}

// Held reports whether a pod has any scheduling gate. Such a pod cannot be scheduled, so it is charged only when the last is lifted.
func Held(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) > 0 }

// volcanoGate is lifted by Volcano only once it is a pod's last gate.
const volcanoGate = "scheduling.volcano.sh/queue-allocation-gate"

// Queued reports whether a pod has a place in its namespace's queue. One that has finished or is being deleted has none.
// Nor has one that another controller's gate holds, since it would keep room that it cannot use yet.
func Queued(pod *corev1.Pod) bool {
	_, admitted := pod.Annotations[v1alpha1.AnnotationClaims]
	heldByAnother := slices.ContainsFunc(pod.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) bool { return g != Gate && g.Name != volcanoGate })
	return admitted && Gated(pod) && !heldByAnother && pod.DeletionTimestamp == nil && !Finished(pod)
}

// CompareQueued orders pods by priority, and then by age. Creation times have whole seconds, so resource versions break a tie.
func CompareQueued(a, b *corev1.Pod) int {
	byPriority := cmp.Compare(schedulinghelpers.PodPriority(b), schedulinghelpers.PodPriority(a))
	if order := cmp.Or(byPriority, a.CreationTimestamp.Compare(b.CreationTimestamp.Time)); order != 0 {
		return order
	}
	order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion) // Without versions, the names decide.
	return cmp.Or(order, cmp.Compare(a.Name, b.Name))
}

// UngatePatch returns the strategic merge patch that removes the Gate and no other. Unless version is empty, the pod must still be at it.
func UngatePatch(version string) []byte {
	precondition := ""
	if version != "" {
		precondition = `"metadata":{"resourceVersion":"` + version + `"},`
	}
	return []byte(`{` + precondition + `"spec":{"schedulingGates":[{"$patch":"delete","name":"` + Gate.Name + `"}]}}`)
}

// SkipQuotasFieldManager is the field manager of a dry run that the webhooks do not check against quotas. It asks whether anything else
// would refuse a pod or the lift of its gate. The API server reports only the first denial, so a quota's would hide the others.
const SkipQuotasFieldManager = "quotient-rehearsal"
