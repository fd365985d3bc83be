package view

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func TestAnObservedNodeShowsItsUseAndIsNeverBrokenByItsObserver(t *testing.T) {
	for name, tc := range map[string]struct {
		arrange func(*scene)
		want    string
	}{
		"measured": {func(*scene) {}, "DevicePlugin observed=true 1/2 uncharged=1, cards Ready Ready, pod 0/100 idle for 3h0m0s"},
		"silent":   {(*scene).silence, "DevicePlugin observed=false 1/2 uncharged=0, cards Ready Ready, pod -/100"},
		"stopped": {
			func(s *scene) {
				s.GPUNodes[0].Status.Conditions[0].Status, s.GPUNodes[0].Status.Pods = metav1.ConditionFalse, nil
			},
			"DevicePlugin observed=false 1/2 uncharged=0, cards Ready Ready, pod -/100",
		},
		"a card fails": {
			func(s *scene) {
				s.GPUNodes[0].Status.GPUs[1].Healthy, s.GPUNodes[0].Status.GPUs[1].Reason = false, v1alpha1.GPUReasonECC
			},
			"Degraded observed=true 1/2 uncharged=1, cards Ready ECC, pod 0/100 idle for 3h0m0s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Nodes[0] = *objects.DevicePluginNode("n", 2, objects.Card)
			s.Nodes[0].Labels = nil
			s.add(s.admitted("a", true, objects.Limits("nvidia.com/gpu", "1"), objects.OnNode("n")))
			status := &s.GPUNodes[0].Status
			status.Observed, status.Uncharged = true, []v1alpha1.UnchargedUse{{Name: "free"}}
			status.Pods = []v1alpha1.PodUse{{UID: "a", Measured: *use("0", "1Gi"), IdleSince: &metav1.Time{Time: now.Add(-3 * time.Hour)}}}
			tc.arrange(s)

			m := s.model()
			n, p := m.Nodes[0], m.Pods[0]
			got := fmt.Sprintf("%s observed=%t %d/%s uncharged=%d, cards %s %s, pod %s/%s",
				n.State, n.Observed, n.GPUsInUse, text(n.GPUs), len(n.Uncharged), n.Cards[0].State, n.Cards[1].State, p.TFlops.Measured, p.TFlops.Requested)
			if p.Idle {
				got += fmt.Sprint(" idle for ", now.Sub(p.IdleSince))
			}
			if diff := cmp.Diff(tc.want, got); diff != "" || p.Fault != nil {
				t.Errorf("the pod's fault is %v\n%s", p.Fault, diff)
			}
		})
	}
}
