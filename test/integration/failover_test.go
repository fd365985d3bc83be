package integration

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/internal/objects"
)

func TestKillingTheExtendersInABurstOvercommitsNothingAndStrandsNobody(t *testing.T) {
	const nodes, cards, perCard, pods = 4, 4, 6, 120
	tm := newBareTeam(t)
	for i := range nodes {
		tm.addManagedNode(fmt.Sprint("n", i), cards, objects.Card)
	}
	// The kill comes while Bindings are in the API server.
	var bindings atomic.Int64
	killed := make(chan error, 1)
	tm.intercept("pods/binding", func(admission.Request) admission.Response {
		if bindings.Add(1) == 30 {
			killed <- errors.Join(crash(extenders[0]), crash(extenders[1]))
		}
		return admission.Allowed("")
	})
	must(t, errors.Join(concurrently(16, pods, func(i int) error { return tm.createNumbered(i, "4Gi") })...))
	tm.awaitBound(nodes * cards * perCard)
	must(t, <-killed)
	tm.awaitWaiting(tm.admit("last", objects.VRAM("4Gi")), "4 needs")
	tm.awaitBound(nodes * cards * perCard)
	must(t, tm.DeleteAllOf(tm.ctx, &corev1.Pod{}, client.GracePeriodSeconds(0)))
}

func TestASuccessorServesNothingUntilItKnowsWhatIsBound(t *testing.T) {
	tm := newTeam(t)
	tm.awaitRunning(tm.admit("first", objects.VRAM("16Gi")))
	var second *corev1.Pod
	whileDown(t, extenders, func() {
		second = tm.admit("second", objects.VRAM("16Gi"))
		tm.awaitRunning(tm.admit("plain"))
		if status, text := callExtender(t, http.MethodGet, "/nodes", ""); status == http.StatusOK {
			t.Errorf("a stopped extender answered: %s", text)
		}
	})
	tm.awaitWaiting(second, "needs 16Gi VRAM on one GPU, at most 8Gi free")
}
