package pricing

import (
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"quotient.dev/quotient/internal/claim"
	"quotient.dev/quotient/internal/gpu"
)

// search finds the candidates of one pod.
type search struct {
	inv      *Inventory
	pod      *corev1.Pod
	claims   []claim.Claim
	affinity nodeaffinity.RequiredNodeAffinity
	// products is the part of that affinity that is about the product label, which is all there is to know of a node that does not exist yet.
	products nodeaffinity.RequiredNodeAffinity
	// namesModel is true if the pod says which models it wants, as opposed to which it does not.
	namesModel bool
}

func (inv *Inventory) search(pod *corev1.Pod, claims []claim.Claim) *search {
	s := &search{inv: inv, pod: pod, claims: claims, affinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	s.products, s.namesModel = productAffinity(&pod.Spec)
	s.namesModel = s.namesModel || slices.ContainsFunc(claims, func(c claim.Claim) bool { return len(c.Models) > 0 })
	return s
}

// productAffinity also reports whether the pod requires a product by name.
func productAffinity(spec *corev1.PodSpec) (nodeaffinity.RequiredNodeAffinity, bool) {
	var selector map[string]string
	product, named := spec.NodeSelector[LabelProduct]
	if named {
		selector = map[string]string{LabelProduct: product}
	}
	if requiredNodes(spec) == nil {
		return nodeaffinity.NewRequiredNodeAffinity(selector, nil), named
	}
	required, allNamed := &corev1.NodeSelector{}, true
	for _, term := range requiredNodes(spec).NodeSelectorTerms {
		if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
			continue // It matches no node.
		}
		kept := []corev1.NodeSelectorRequirement{{Key: LabelProduct, Operator: corev1.NodeSelectorOpExists}}
		for _, expression := range term.MatchExpressions {
			if expression.Key == LabelProduct {
				kept = append(kept, expression)
			}
		}
		allNamed = allNamed && slices.ContainsFunc(kept, func(e corev1.NodeSelectorRequirement) bool { return e.Operator == corev1.NodeSelectorOpIn })
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: kept})
	}
	affinity := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	return nodeaffinity.NewRequiredNodeAffinity(selector, affinity), named || allNamed
}

// selectsProduct reports whether the pod could go to a node of model m that does not exist yet.
func (s *search) selectsProduct(m gpu.Model) bool {
	future := &corev1.Node{}
	future.Labels = map[string]string{LabelProduct: m.ProductLabel()}
	ok, _ := s.products.Match(future) // The API server refuses an affinity that does not parse.
	return ok
}

// pools lists the models of the node pools that could still grow a node for the pod.
func (s *search) pools() []gpu.Model {
	if namesNodes(&s.pod.Spec) {
		return nil
	}
	return s.inv.config.Pools
}

// namesNodes reports whether the pod can only go to nodes that it names, as do a DaemonSet's pods and those whose nodeName became an affinity.
func namesNodes(spec *corev1.PodSpec) bool {
	if spec.NodeName != "" || spec.NodeSelector[corev1.LabelHostname] != "" {
		return true
	}
	lists := func(requirements []corev1.NodeSelectorRequirement, key string) bool {
		return slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == key && r.Operator == corev1.NodeSelectorOpIn
		})
	}
	required := requiredNodes(spec)
	return required != nil && !slices.ContainsFunc(required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !lists(term.MatchFields, metav1.ObjectNameField) && !lists(term.MatchExpressions, corev1.LabelHostname)
	})
}

func requiredNodes(spec *corev1.PodSpec) *corev1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// selects reports whether the pod's node name, selector, affinity and UUID lists allow n.
func (s *search) selects(n *node) bool {
	if name := s.pod.Spec.NodeName; name != "" && name != n.object.Name {
		return false
	}
	for i := range s.claims {
		if len(n.pool) > 0 && !n.plugin && !slices.ContainsFunc(n.pool, s.claims[i].AllowsUUID) {
			return false
		}
	}
	ok, _ := s.affinity.Match(n.object) // As above.
	return ok
}

// tolerates reports whether n's lasting taints let the pod on. Whoever lifts a pod's scheduling gate may add tolerations, as Kueue does.
func (s *search) tolerates(n *node) bool {
	if s.pod.Spec.NodeName != "" || len(s.pod.Spec.SchedulingGates) > 0 {
		return true
	}
	_, found := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), n.object.Spec.Taints, s.pod.Spec.Tolerations, lasting, true)
	return !found
}

// passingTaints start the keys of taints that mark a node as starting, cordoned or unwell. A pod waits those out.
var passingTaints = []string{"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "ToBeDeletedByClusterAutoscaler"}

func lasting(taint *corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
		!slices.ContainsFunc(passingTaints, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}
