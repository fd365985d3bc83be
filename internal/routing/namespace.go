package routing

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
)

// IgnoredNotice tells the owner of a quota in such a namespace why it has no effect.
const IgnoredNotice = "The quota has no effect: Quotient leaves alone kube-system, its own namespace, and namespaces labelled " +
	v1alpha1.LabelIgnore + "=true."

// Ignored reports whether Quotient, installed in the namespace own, leaves this one alone.
func Ignored(namespace *corev1.Namespace, own string) bool {
	return namespace.Name == metav1.NamespaceSystem || namespace.Name == own || namespace.Labels[v1alpha1.LabelIgnore] == "true"
}

// NamespaceSelector selects the namespaces that are not Ignored.
func NamespaceSelector(own string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{metav1.NamespaceSystem, own}},
		{Key: v1alpha1.LabelIgnore, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"}},
	}}
}
