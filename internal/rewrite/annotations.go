package rewrite

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
)

const (
	// maxAnnotations is the most that a GPU pod's author may give it. The API server's admission policies go through them on each update.
	maxAnnotations = 1000
	// addedAnnotations is more than mutation adds to that number.
	addedAnnotations = 16

	// Room that is kept for what schedulers, network plugins and resizes add to a pod's annotations: for the pod, and for each of its GPUs.
	roomForPod, roomForGPU = 8 << 10, 512
)

// CheckAnnotationCount refuses a pod with too many annotations, before anything goes through them.
func CheckAnnotationCount(pod *corev1.Pod) error {
	most := maxAnnotations
	if _, mutated := pod.Annotations[v1alpha1.AnnotationClaims]; mutated {
		most += addedAnnotations
	}
	if n := len(pod.Annotations); n > most {
		return fmt.Errorf("the pod has %d annotations, and a GPU pod may have at most %d; keep such data in a ConfigMap", n, maxAnnotations)
	}
	return nil
}

// CheckAnnotationSize refuses a pod that would pass the API server's limit on annotations once it is bound.
// The API server does not check a Binding against that limit, and would refuse every later update of the pod, its status too.
func CheckAnnotationSize(pod *corev1.Pod, set workload.RequestSet) error {
	// The allocation repeats the requests' lists of containers.
	room := roomForPod + len(pod.Annotations[v1alpha1.AnnotationClaims])
	for i := range set.GPURequests {
		room += roomForGPU * set.GPURequests[i].Count
	}
	size := 0
	for key, text := range pod.Annotations {
		size += len(key) + len(text)
	}
	if most := apivalidation.TotalAnnotationSizeLimitB - room; size > most {
		return fmt.Errorf("the pod's annotations have %d bytes, and may have at most %d, since Kubernetes allows 256 KiB and more are added when the pod is bound; "+
			"keep such data in a ConfigMap, or use kubectl apply --server-side", size, most)
	}
	return nil
}
