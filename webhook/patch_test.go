package webhook

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestAPodThatMutationWouldMultiplyIsDeniedWithTheLimitNamed(t *testing.T) {
	for terms, want := range map[int]string{10: "", 200: "limit is 10000", 5000: "limit is 3 MiB"} {
		var request admission.Request
		request.Object.Raw = []byte(`{}`)
		response := patchPod(request, func(pod *corev1.Pod) ([]string, error) {
			narrowed := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Values: slices.Repeat([]string{"g4dn.xlarge"}, 100)}}}
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: slices.Repeat([]corev1.NodeSelectorTerm{narrowed}, terms)},
			}}
			return nil, nil
		})
		if response.Allowed != (want == "") || !response.Allowed && !strings.Contains(response.Result.Message, want) {
			t.Errorf("%d terms: allowed is %t with %v, want %q", terms, response.Allowed, response.Result, want)
		}
	}
}
