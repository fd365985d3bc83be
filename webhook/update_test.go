package webhook

import (
	"errors"
	"testing"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/test/objects"
)

func TestALiftThatWasPricedOnOtherNodesIsToBeTriedAgain(t *testing.T) {
	pod := objects.Pod("p", objects.VRAM("4Gi"), objects.Admitted)
	u := &update{old: pod, set: workload.Parse(pod).RequestSet}
	u.set.GPURequests[0].ExcludedModels = []string{"H200 NVL"}
	if err := u.verify(pod, budget.Terms{}); !errors.Is(err, quota.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}
