package webhook

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestADenialsFirstSentenceSaysWhatWasAskedAndOnWhichCard(t *testing.T) {
	onH100 := func(p *corev1.Pod) { p.Spec.NodeName = "h100" }
	for want, options := range map[string][]objects.PodOption{
		"asked 15Gi, used 0, reserved 0, allowed 1Gi; the pod asks for 1 GPU, priced as the cheapest card, a T4": {oneGPU},
		"2 GPUs, priced as the cheapest card that suits it, an H100 80GB HBM3":                                   {objects.Limits("nvidia.com/gpu", "2"), onH100},
		"1 GPU, priced as the cheapest card that suits it, an H100 80GB HBM3":                                    {oneGPU, own("gpu-model", "H100")},
		"a share of 1 GPU, priced as the cheapest card that suits it, a TestGPU":                                 {objects.VRAM("50%")},
		"asked 2Gi, used 0, reserved 0, allowed 1Gi":                                                             {objects.VRAM("2Gi"), own("tflops-request", "1")},
	} {
		c := newCluster(t)
		c.quota = objects.VRAMQuota("team", "1Gi")
		_, response := c.create(podWith(options...))
		if first, _, _ := strings.Cut(response.Result.Message, ". "); !strings.HasPrefix(first, "exceeded quota: team") || !strings.HasSuffix(first, want) {
			t.Errorf("the first sentence is %q, and should end in %q", first, want)
		}
	}
}

func TestEveryDenialHasItsCodeInItsCausesAndInItsMessage(t *testing.T) {
	vramCause := func(code reason.Code, askedGi int64) reason.Cause {
		return reason.Cause{
			Code: code, Quota: "team", Cap: "total.max.vram.request", Asked: askedGi * gpu.GiB, Used: 4 * gpu.GiB, Allowed: 10 * gpu.GiB, PricedOn: []string{objects.Card.Name},
		}
	}
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		down string
		want reason.Cause
	}{
		"no room":           {pod: podWith(objects.VRAM("8Gi")), want: vramCause(reason.QuotaExceeded, 8)},
		"too large":         {pod: podWith(objects.VRAM("12Gi")), want: vramCause(reason.QuotaUnresolvable, 12)},
		"a bad amount":      {pod: podWith(objects.VRAM("4GB")), want: reason.Cause{Code: reason.MalformedRequest}},
		"a tag in a value":  {pod: podWith(objects.VRAM(reason.QueueFull.Tag("x"))), want: reason.Cause{Code: reason.MalformedRequest}},
		"another scheduler": {pod: podWith(objects.VRAM("1Gi"), objects.Scheduler("theirs")), want: reason.Cause{Code: reason.ForeignScheduler}},
		"no ledger":         {pod: podWith(objects.VRAM("1Gi")), down: "ledger", want: reason.Cause{Code: reason.TryAgain}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.quota = objects.VRAMQuota("team", "10Gi")
			c.admitted(objects.VRAM("4Gi"))
			c.down = map[string]error{tc.down: errors.New("it is down")}
			_, response := c.create(tc.pod)
			if diff := cmp.Diff([]reason.Cause{tc.want}, reason.CausesOf(*response.Result)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if code, _ := reason.Read(response.Result.Message); code != tc.want.Code {
				t.Errorf("the message has the code %q: %s", code, response.Result.Message)
			}
		})
	}
}

func TestOnlyADryRunCanLeaveTheQuotasOutAndItIsStillVerified(t *testing.T) {
	c := newCluster(t)
	c.quota = objects.VRAMQuota("team", "1Gi")
	pod, _ := c.mutate(podWith(objects.VRAM("2Gi")))
	request := c.request(pod)
	request.Options.Raw = []byte(`{"fieldManager":"` + workload.SkipQuotasFieldManager + `"}`)
	wantRefused(t, c.validatePod(t.Context(), request), 403, "exceeded quota")
	request.DryRun = new(true)
	wantAllowed(t, c.validatePod(t.Context(), request))
	delete(pod.Annotations, v1alpha1.AnnotationClaims)
	request.Object = c.request(pod).Object
	wantRefused(t, c.validatePod(t.Context(), request), 403, reason.AlteredAfterMutation.Tag(""))
}
