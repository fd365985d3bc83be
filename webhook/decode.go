package webhook

import (
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// decode reads JSON as the API server does, in a fraction of the time of its decoder: names are case-sensitive, and may be repeated.
func decode(text []byte, into any) error {
	return jsonv2.Unmarshal(text, into, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func decodePod(request admission.Request) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	if err := decode(request.Object.Raw, pod); err != nil {
		return nil, fmt.Errorf("the pod cannot be decoded: %w", err)
	}
	pod.Namespace = request.Namespace
	return pod, nil
}

func decodeOld(request admission.Request) (*corev1.Pod, error) {
	old := &corev1.Pod{}
	if err := decode(request.OldObject.Raw, old); err != nil {
		return nil, fmt.Errorf("the stored pod cannot be decoded: %w", err)
	}
	return old, nil
}
