package livefit

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	resourcehelpers "k8s.io/component-helpers/resource"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/internal/routing"
)

// snapshot is what was read for one request.
type snapshot struct {
	members []*member
	// planned holds the members by node. Those without a planned node are under "".
	planned map[string][]*occupant
	// residents holds the bound pods that matter, by node: all on the planned nodes, and elsewhere those that a member selects or
	// whose claim it needs.
	residents map[string][]*occupant
	// nodes holds the planned nodes that exist. Of any others it holds only the name and labels.
	nodes      map[string]*corev1.Node
	namespaces map[string]labels.Set
	// partial is true if a limit cut the reads short. That a pod is not among the residents then proves nothing.
	partial bool

	// claims, volumes and classes hold nil for an object that does not exist.
	claims  map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes map[string]*corev1.PersistentVolume
	classes map[string]*storagev1.StorageClass
}

// occupant is what is kept of a pod that is on a node, or is planned to be.
type occupant struct {
	namespace, node string
	labels          labels.Set
	priority        int32
	// gone is true for a victim, and static for a pod that no preemption removes.
	gone, static bool
	requests     corev1.ResourceList
	ports        []corev1.ContainerPort
	claims       []string
	// repels holds the terms of its required anti-affinity.
	repels []term
}

func newOccupant(pod *corev1.Pod, node string) *occupant {
	o := &occupant{
		namespace: pod.Namespace, node: node, labels: pod.Labels, priority: schedulinghelpers.PodPriority(pod), static: routing.IsMirror(pod),
		requests: resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{UseStatusResources: true}),
		ports:    hostPorts(pod),
	}
	for name := range claimsOf(pod) {
		o.claims = append(o.claims, name)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		o.repels = parseTerms(pod.Namespace, a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return o
}

// member is one of the pods that are checked.
type member struct {
	*occupant
	pod      *corev1.Pod
	preempts bool
	// seeks holds the terms of its required affinity.
	seeks   []term
	spreads []spread
}

func newMember(pod *corev1.Pod, node string, preempts bool) *member {
	policy := pod.Spec.PreemptionPolicy
	m := &member{occupant: newOccupant(pod, node), pod: pod, preempts: preempts && (policy == nil || *policy != corev1.PreemptNever), spreads: parseSpreads(pod)}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		m.seeks = parseTerms(pod.Namespace, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return m
}

// outranks reports whether kube-scheduler would preempt a resident for m, were they on one node.
func (m *member) outranks(o *occupant) bool {
	return m.preempts && o.priority < m.priority && !o.static
}

// rivalsOn yields the pods on one node that m has to live with: the residents that stay, and the other members.
func (s *snapshot) rivalsOn(node string, m *member) iter.Seq[*occupant] {
	return func(yield func(*occupant) bool) {
		for _, o := range s.residents[node] {
			preempted := node == m.node && m.outranks(o)
			if !o.gone && !preempted && !yield(o) {
				return
			}
		}
		for _, other := range s.planned[node] {
			if other != m.occupant && !yield(other) {
				return
			}
		}
	}
}

// rivals is like rivalsOn, for all nodes that are known.
func (s *snapshot) rivals(m *member) iter.Seq[*occupant] {
	return func(yield func(*occupant) bool) {
		for node := range s.nodes {
			for o := range s.rivalsOn(node, m) {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// sameDomain reports whether two nodes are known to have the same value for a topology key.
func (s *snapshot) sameDomain(key, a, b string) bool {
	if s.nodes[a] == nil || s.nodes[b] == nil {
		return false
	}
	first, hasFirst := s.nodes[a].Labels[key]
	second, hasSecond := s.nodes[b].Labels[key]
	return hasFirst && hasSecond && first == second
}
