//go:build node && linux

package node

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func TestAHealthyNodeMeetsEveryCondition(t *testing.T) {
	awaitWithdrawn(t, nil)
	eventually(t, func() error {
		conditions := gpuNode(t).Conditions
		for _, kind := range []string{
			v1alpha1.ConditionReady, v1alpha1.ConditionDriverReady, v1alpha1.ConditionRuntimeConnected, v1alpha1.ConditionKubeletConnected,
			v1alpha1.ConditionCheckpointSaved, v1alpha1.ConditionGPUsHealthy, v1alpha1.ConditionTopologyKnown, v1alpha1.ConditionUsageMeasured,
			v1alpha1.ConditionContainersGuarded,
		} {
			if !meta.IsStatusConditionTrue(conditions, kind) {
				return fmt.Errorf("%s is not true in %s", kind, asJSON(conditions))
			}
		}
		return nil
	})
}

func TestACardThatFallsOffTheBusIsWithdrawnUntilItRecovers(t *testing.T) {
	tm := newTeam(t)
	card := cards[1]
	victim := tm.awaitRunning(tm.apply("victim", objects.VRAM("4Gi"), on(card)))

	lost := card
	lost.Lost = true
	must(t, driver.RaiseXid(card.UUID, 79))
	setCard(t, lost)
	awaitWithdrawn(t, map[string]string{card.UUID: "Xid"})
	awaitEvent(t, victim, "GPUUnhealthy", card.UUID)

	waiting := tm.apply("waiting", objects.VRAM("4Gi"), on(card))
	awaitEvent(t, waiting, "FailedScheduling", "")
	// Packing would put it beside the victim.
	other := tm.apply("other", objects.VRAM("4Gi"))
	given := tm.allocated(other)[0]
	if given.UUID == card.UUID {
		t.Fatal("a pod was put on the withdrawn card")
	}
	tm.expectView(other, "main", only(given))

	setCard(t, card)
	awaitWithdrawn(t, nil)
	tm.expectView(waiting, "main", only(card))
}
