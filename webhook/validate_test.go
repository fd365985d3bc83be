package webhook

import (
	"encoding/json"
	"errors"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestAnInitContainerAloneIsCharged(t *testing.T) {
	c := newCluster(t)
	c.quota = objects.VRAMQuota("team", "10Gi")
	asks := objects.InitContainer("init", "quotient.dev/vram", "6Gi")
	pod, _ := c.admitted(asks)
	c.wantVRAM("6Gi")
	if gpuRequests := c.claims(pod).GPURequests; len(gpuRequests) != 1 || !cmp.Equal(gpuRequests[0].Containers, []string{"init"}) || pod.Spec.SchedulerName != "quotient" {
		t.Errorf("claims = %+v on scheduler %q, want one for init on quotient", gpuRequests, pod.Spec.SchedulerName)
	}
	c.denied(podWith(asks), "exceeded quota: team", "total.max.vram.request", "asked 6Gi", "used 6Gi", "allowed 10Gi")
}

func TestInitContainersCostTheirLargestAndSidecarsAddUp(t *testing.T) {
	const vram = "quotient.dev/vram"
	c := newCluster(t)
	asks := all(objects.InitContainer("a", vram, "9Gi"), objects.InitContainer("b", vram, "9Gi"), objects.InitContainer("c", vram, "9Gi"), objects.Limits(vram, "5Gi"))
	pod, _ := c.admitted(asks)
	c.wantVRAM("9Gi")
	if text, ok := pod.Annotations[v1alpha1.AnnotationVRAMRequest]; ok {
		t.Errorf("a pod with several claims got vram-request %q", text)
	}
	c.admitted(asks)
	c.wantVRAM("18Gi")
	c.admitted(objects.Sidecar("side", vram, "2Gi"), asks)
	c.wantVRAM("29Gi")
}

func TestAPrivilegedContainerIsChargedAndWarned(t *testing.T) {
	c := newCluster(t)
	_, warnings := c.admitted(objects.VRAM("4Gi"), privileged)
	wantWarning(t, warnings, "cannot be isolated")
	c.wantVRAM("4Gi")
}

func TestAWholeGPUCostsTheCardWithOrWithoutARequest(t *testing.T) {
	for _, requests := range []corev1.ResourceList{nil, objects.ResourceList("nvidia.com/gpu", "1")} {
		c := newCluster(t)
		c.options.ManageWholeGPUs = true
		c.admitted(oneGPU, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = requests })
		if want := amounts("100", "24Gi"); c.used.Requests != want {
			t.Errorf("with the requests %v it costs %v, want %v", requests, c.used.Requests, want)
		}
	}
}

func TestAPodThatWantsNoGPUIsUntouchedByAFullQuota(t *testing.T) {
	for name, option := range map[string]objects.PodOption{"nodeName": objects.OnNode("n1"), "nvidia.com/gpu: 0": objects.Limits("nvidia.com/gpu", "0")} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.quota = objects.Quota("closed", `total: {maxWorkers: 0}`)
			got, warnings := c.admitted(option)
			wantWarning(t, warnings, "")
			if diff := cmp.Diff(podWith(option), got); diff != "" || c.used != (gpu.Usage{}) {
				t.Errorf("charged %v, want nothing; pod (-want +got):\n%s", c.used, diff)
			}
		})
	}
}

func TestWaysToWriteVRAM(t *testing.T) {
	for text, bytes := range map[string]int64{"6Gi": 6442450944, "6144Mi": 6442450944, "1.5Gi": 1610612736, "6G": 6000000000} {
		t.Run(text, func(t *testing.T) {
			c := newCluster(t)
			c.admitted(objects.VRAM(text))
			c.wantVRAM(strconv.FormatInt(bytes, 10))
		})
	}
	for _, text := range []string{"6GB", "6gi", "-2Gi", "NaN", "500m", "", "1e999999999"} {
		t.Run(text, func(t *testing.T) {
			newCluster(t).denied(podWith(objects.VRAM(text)), v1alpha1.AnnotationVRAMRequest, strconv.Quote(text), "valid example")
		})
	}
}

func TestRequestsThatAreDenied(t *testing.T) {
	for name, tc := range map[string]struct {
		asks objects.PodOption
		says string
	}{
		"one field given twice":      {all(objects.VRAM("4Gi"), objects.Limits("nvidia.com/gpumem", "3000")), "nvidia.com/gpumem"},
		"above its limit":            {own("vram-request", "8Gi", "vram-limit", "4Gi"), "above its limit"},
		"above its limit on a card":  {own("vram-request", "50%", "vram-limit", "4Gi"), "above its limit"},
		"a near miss":                {own("vram-requests", "4Gi"), v1alpha1.AnnotationVRAMRequest},
		"a key that is not honoured": {fusion("vram-request", "4Gi", "isolation", "partitioned"), "tensor-fusion.ai/isolation"},
		"more than the whole quota":  {objects.VRAM("11Gi"), "Unresolvable"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.quota = objects.VRAMQuota("team", "10Gi")
			c.denied(podWith(tc.asks), tc.says)
		})
	}
}

func TestADryRunIsCheckedButNotCharged(t *testing.T) {
	c := newCluster(t)
	c.quota = objects.VRAMQuota("team", "10Gi")
	dryRun := func(amount string) admission.Response {
		pod, _ := c.mutate(podWith(objects.VRAM(amount)))
		request := c.request(pod)
		request.DryRun = new(true)
		return c.validatePod(t.Context(), request)
	}
	wantAllowed(t, dryRun("10Gi"))
	wantRefused(t, dryRun("11Gi"), 403, "exceeded quota: team")
	c.wantVRAM("0")
}

func TestAPodChangedAfterMutationIsRefused(t *testing.T) {
	claims := func(change func(*workload.RequestSet)) objects.PodOption {
		return func(pod *corev1.Pod) {
			c := newCluster(t)
			set := c.claims(pod)
			change(&set)
			text, err := set.Encode()
			c.must(err)
			own("claims", text)(pod)
		}
	}
	halfPrice := claims(func(set *workload.RequestSet) { set.GPURequests[0].Price.Requests[gpu.VRAM] /= 2 })
	size, share := objects.VRAM("4Gi"), objects.VRAM("25%")
	const altered, repriced = "not as Quotient's mutating webhook leaves it", "changed after it was priced"

	for name, tc := range map[string]struct {
		asks, change objects.PodOption
		code         int32
		says         string
	}{
		"a price below its size": {size, halfPrice, 403, "price is below"},
		// These cannot be told from a node that came or went between the webhooks.
		"a lower price for a share":     {share, halfPrice, 503, repriced},
		"a lower price for a whole GPU": {oneGPU, halfPrice, 503, repriced},
		"the pin removed":               {oneGPU, func(pod *corev1.Pod) { pod.Spec.Affinity = nil }, 503, repriced},
		"a more expensive node named":   {oneGPU, objects.OnNode("h100"), 503, repriced},

		"claims removed":   {size, func(pod *corev1.Pod) { delete(pod.Annotations, v1alpha1.AnnotationClaims) }, 403, altered},
		"claims damaged":   {size, own("claims", "{"), 403, altered},
		"claims for less":  {size, claims(func(set *workload.RequestSet) { set.GPURequests[0].Requests[gpu.VRAM].Value /= 2 }), 403, altered},
		"claims for fewer": {objects.Limits("nvidia.com/gpu", "2"), claims(func(set *workload.RequestSet) { set.GPURequests[0].Count = 1 }), 403, altered},
		"claims but no ask": {size, func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{v1alpha1.AnnotationClaims: pod.Annotations[v1alpha1.AnnotationClaims]}
		}, 403, altered},
		"a higher limit":       {size, own("vram-limit", "8Gi"), 403, altered},
		"more GPUs":            {oneGPU, objects.Limits("nvidia.com/gpu", "2"), 403, "disagrees"},
		"a container with one": {size, objects.Container("extra", "nvidia.com/gpu", "1"), 403, altered},
		"an allocation":        {size, own("allocation", "{}"), 403, v1alpha1.AnnotationAllocation},

		"a share marked count-only":      {size, claims(func(set *workload.RequestSet) { set.CountOnly = true }), 403, altered},
		"count-only unmarked":            {oneGPU, claims(func(set *workload.RequestSet) { set.CountOnly = false }), 403, altered},
		"managed, the default scheduler": {size, objects.Scheduler(corev1.DefaultSchedulerName), 403, altered},
		"managed, another scheduler":     {size, objects.Scheduler("other"), 403, "schedulerName"},
		"managed, a node named":          {size, objects.OnNode("n1"), 403, altered},
		"count-only, our scheduler":      {oneGPU, objects.Scheduler("quotient"), 403, altered},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.quota = objects.Quota("team", `total: {requests: {tflops: 500}}`)
			pod, response := c.mutate(podWith(tc.asks))
			wantAllowed(t, response)
			tc.change(pod)
			wantRefused(t, c.validate(pod), tc.code, tc.says)
			c.wantVRAM("0")
		})
	}
}

func TestTheQuotaMayMoveBetweenTheWebhooks(t *testing.T) {
	tight, defaults := objects.Quota("team", `total: {requests: {tflops: 100}}`), objects.Quota("team", `single: {defaultLimits: {vram: 8Gi}}`)
	twoClaims := all(objects.Limits("quotient.dev/vram", "1Gi"), objects.Container("b", "quotient.dev/tflops", "10"))
	for name, tc := range map[string]struct {
		asks          objects.PodOption
		before, after *v1alpha1.GPUResourceQuota
	}{
		"headroom grows":                     {asks: oneGPU, before: tight},
		"defaults arrive":                    {asks: objects.VRAM("4Gi"), after: defaults},
		"defaults arrive for several claims": {asks: twoClaims, after: defaults},
		"defaults go":                        {asks: objects.VRAM("4Gi"), before: defaults},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.quota = tc.before
			pod, _ := c.mutate(podWith(tc.asks))
			c.quota = tc.after
			wantAllowed(t, c.validate(pod))
			if want := workload.PodCost(&pod.Spec, c.claims(pod).GPURequests).Total; c.used != want {
				t.Errorf("charged %v, want the stored price, %v", c.used, want)
			}
		})
	}
}

func TestAFailureOfQuotientsOwnSaysTryAgain(t *testing.T) {
	for _, part := range []string{"terms", "inventory", "namespace"} {
		t.Run("mutation without "+part, func(t *testing.T) {
			c := newCluster(t)
			c.down = map[string]error{part: errors.New("it is down")}
			_, response := c.mutate(podWith(oneGPU))
			wantRefused(t, response, 503, "it is down")
		})
	}
	for _, part := range []string{"terms", "inventory", "ledger"} {
		t.Run("validation without "+part, func(t *testing.T) {
			c := newCluster(t)
			pod, _ := c.mutate(podWith(oneGPU))
			c.down = map[string]error{part: errors.New("it is down")}
			wantRefused(t, c.validate(pod), 503, "it is down")
		})
	}
}

func TestAnObjectThatCannotBeDecodedIsDenied(t *testing.T) {
	c := newCluster(t)
	for _, handle := range []admission.HandlerFunc{c.mutatePod, c.validatePod, c.validateQuota} {
		wantRefused(t, handle(t.Context(), c.request(json.RawMessage(`{"spec":7}`))), 403, "cannot be decoded")
	}
}
