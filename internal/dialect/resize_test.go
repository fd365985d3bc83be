package dialect_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func TestResize(t *testing.T) {
	own := func(pairs string) objects.PodOption {
		return objects.Annotated(strings.Fields(strings.NewReplacer("vram-", v1alpha1.KeyPrefix+"vram-", "tflops-", v1alpha1.KeyPrefix+"tflops-", "=", " ").Replace(pairs))...)
	}
	const bound, unbound = true, false
	// The card has 100 TFlops and 24Gi. A result is the requests and then the limits on it.
	for name, test := range map[string]struct {
		pod     objects.PodOption
		bound   bool
		changes []string
		want    string
	}{
		"open TFlops shrink along, and their limit stays": {own("vram-request=12Gi"), bound, []string{"vram-request=6Gi"}, "25 6Gi, 50 12Gi"},
		"and grow back":                          {own("vram-request=12Gi"), bound, []string{"vram-request=6Gi", "vram-request=12Gi"}, "50 12Gi, 50 12Gi"},
		"but never past their limit":             {own("vram-request=6Gi vram-limit=18Gi"), bound, []string{"vram-request=18Gi"}, "25 18Gi, 25 18Gi"},
		"and still follow afterwards":            {own("vram-request=6Gi vram-limit=18Gi"), bound, []string{"vram-request=18Gi", "vram-request=3Gi"}, "12.5 3Gi, 25 18Gi"},
		"an open limit follows until it's bound": {own("vram-request=6Gi vram-limit=18Gi"), unbound, []string{"vram-request=18Gi"}, "75 18Gi, 75 18Gi"},
		"and is the request that is then named":  {own("vram-request=6Gi"), unbound, []string{"tflops-request=80"}, "80 6Gi, 80 6Gi"},
		"a limit changes until it is bound":      {own("vram-request=6Gi"), unbound, []string{"vram-request=12Gi vram-limit=12Gi"}, "50 12Gi, 50 12Gi"},
		"another spelling is no change":          {own("vram-request=6Gi"), bound, []string{"vram-limit=25%"}, "25 6Gi, 25 6Gi"},
		"the annotation overrides a peer's key":  {objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "6144"), bound, []string{"vram-request=3Gi"}, "0 3Gi, 100 6Gi"},
		"a whole GPU becomes a share":            {objects.Limits("nvidia.com/gpu", "1"), bound, []string{"vram-request=50% tflops-request=10"}, "10 12Gi, 100 24Gi"},

		"above its limit":           {own("vram-request=6Gi"), unbound, []string{"vram-request=7Gi"}, `vram-request "7Gi" is above its limit, "6Gi"; raise the limit in the same update`},
		"above it on its card":      {own("vram-request=6Gi"), bound, []string{"vram-request=50%"}, "the limit of a bound pod is fixed"},
		"above the limit it had":    {own("vram-request=6Gi"), bound, []string{"tflops-request=26"}, `tflops-request "26" is above its limit, "25"`},
		"a limit of a bound pod":    {own("vram-request=6Gi"), bound, []string{"vram-limit=8Gi"}, "vram-limit cannot change once the pod is bound"},
		"larger than the card":      {own("vram-request=6Gi vram-limit=100%"), bound, []string{"vram-request=25Gi"}, "more than its whole card"},
		"nothing":                   {own("tflops-request=6"), bound, []string{"tflops-request=0"}, "neither TFlops nor VRAM"},
		"a limit of 0":              {own("vram-request=6Gi"), unbound, []string{"tflops-limit=0"}, "would let the container do no work"},
		"no number":                 {own("vram-request=6Gi"), bound, []string{"vram-request=less"}, "a valid example"},
		"a unit that was forgotten": {own("vram-request=6Gi"), bound, []string{"vram-request=4"}, "1Mi"},
		"a key that is taken away":  {own("vram-request=6Gi"), bound, []string{"vram-limit=-"}, "cannot be removed"},
	} {
		t.Run(name, func(t *testing.T) {
			old := objects.Pod("p", test.pod)
			asked, err := dialect.Parse(old, dialect.Options{})
			if err != nil {
				t.Fatal(err)
			}
			objects.Annotated(v1alpha1.AnnotationClaims, "")(old)
			maps.Copy(old.Annotations, asked.Annotations)
			req, cards := asked.GPURequests[0], map[bool][]gpu.Model{bound: {objects.Card}}[test.bound]
			for _, change := range test.changes {
				pod := old.DeepCopy()
				own(change)(pod)
				maps.DeleteFunc(pod.Annotations, func(_, value string) bool { return value == "-" })
				if req, err = dialect.Resize(old, pod, req, cards); err != nil {
					break
				}
				old = pod
			}
			spell := func(a gpu.Amounts) string {
				return gpu.TFlops.Describe(a[gpu.TFlops]) + " " + gpu.VRAM.Describe(a[gpu.VRAM])
			}
			if price := req.On(objects.Card); err == nil && spell(price.Requests)+", "+spell(price.Limits) != test.want || err != nil && !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("got %s, %s and the error %v, want %s", spell(price.Requests), spell(price.Limits), err, test.want)
			}
			if err == nil && req.Resource != "" {
				t.Errorf("the claim still names %s", req.Resource)
			}
		})
	}
}
