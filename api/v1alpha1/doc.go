// Package v1alpha1 holds Quotient's custom resources and the keys it reads on pods, namespaces and nodes.
//
// +kubebuilder:object:generate=true
// +groupName=quotient.dev
package v1alpha1
