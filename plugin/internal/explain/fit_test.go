package explain

import (
	"strings"
	"testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestTheLargestRequestThatFitsIsWordedForThePodsDialect(t *testing.T) {
	for want, asks := range map[string]objects.PodOption{
		`quotient.dev/vram-request: "24Gi"`: objects.Annotated(v1alpha1.AnnotationTFlopsRequest, "10", v1alpha1.AnnotationVRAMRequest, "48Gi"),
		`quotient.dev/tflops-request: "100" and quotient.dev/vram-request: "24Gi"`: objects.Annotated(
			v1alpha1.AnnotationTFlopsRequest, "200", v1alpha1.AnnotationVRAMRequest, "96Gi"),
		"at most 24Gi VRAM on each GPU": objects.Limits(workload.ResourceGPU, "1", "nvidia.com/gpumem", "100000"),
	} {
		_, set := admitted(t, "p", asks)
		var got []string
		for _, c := range smaller(set.GPURequests[0], func(c workload.GPURequest) bool { return c.FitsOn(objects.Card) }) {
			got = append(got, describeChange(&set.GPURequests[0], &c))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestQuotesAreAdvisedOnlyForAValueThatShouldBeText(t *testing.T) {
	for message, want := range map[string]bool{`unknown field "spec.containers[0].resorces"`: false, "cannot unmarshal number into Go struct field of type string": true} {
		if remedy := because(reason.InvalidObject, message).Remedy; strings.Contains(remedy, "quotes") != want {
			t.Errorf("%s: the remedy is %q", message, remedy)
		}
	}
}
