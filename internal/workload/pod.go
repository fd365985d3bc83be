package workload

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
)

// Pod is what Quotient has stored on a pod: the GPU requests that admission wrote, and the cards that the scheduler chose.
// Every component reads those annotations through Parse, so that all agree on what a damaged or copied one means.
type Pod struct {
	// RequestSet is empty unless Admitted.
	RequestSet
	// Allocation is empty unless Allocated.
	Allocation Allocation
	// Admitted is true if the pod has a claims annotation that can be read.
	Admitted bool
	// Allocated is true if Quotient's scheduler has bound the pod and its allocation can be read.
	Allocated bool
	// RequestsErr says why the claims annotation cannot be read. It is nil if the pod has none.
	RequestsErr error
	// AllocationErr says why a bound pod's allocation annotation cannot be used. It is nil if the pod has none.
	AllocationErr error
}

// Parse reads a pod's annotations. An allocation on a pod that has no node is a copy from another pod, and is ignored.
func Parse(pod *corev1.Pod) Pod {
	return parse(pod.Annotations, pod.Spec.NodeName != "", func(text string) (RequestSet, error) { return Decode(text, &pod.Spec) })
}

// ParseAnnotations is Parse for a bound pod whose spec is not at hand, as on a node. It cannot check the containers' names.
func ParseAnnotations(annotations map[string]string) Pod {
	return parse(annotations, true, DecodeAlone)
}

func parse(annotations map[string]string, bound bool, decode func(string) (RequestSet, error)) Pod {
	var p Pod
	if text, stored := annotations[v1alpha1.AnnotationClaims]; stored {
		var err error
		p.RequestSet, err = decode(text)
		p.Admitted, p.RequestsErr = err == nil, unreadable(v1alpha1.AnnotationClaims, err)
	}
	text, stored := annotations[v1alpha1.AnnotationAllocation]
	switch {
	case !stored || !bound:
	case p.RequestsErr != nil:
		p.AllocationErr = p.RequestsErr
	case !p.Admitted:
		p.AllocationErr = fmt.Errorf("annotation %s cannot be read: the pod has an allocation, but no claims", v1alpha1.AnnotationClaims)
	case p.CountOnly:
		p.AllocationErr = fmt.Errorf("annotation %s cannot be used: the pod's claims are for a device plugin to serve", v1alpha1.AnnotationAllocation)
	default:
		var err error
		p.Allocation, err = DecodeAllocation(text, p.GPURequests)
		p.Allocated, p.AllocationErr = err == nil, unreadable(v1alpha1.AnnotationAllocation, err)
	}
	return p
}

func unreadable(annotation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("annotation %s cannot be read: %w", annotation, err)
}

// Resizing reports whether the pod's allocation has not caught up with a resize yet.
func (p *Pod) Resizing() bool { return p.Allocated && p.Allocation.Revision != p.Revision }
