package integration

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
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

func TestAControllerThatLosesItsLeaseGoesOnServing(t *testing.T) {
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "10Gi"))
	state := func() (pids []int, losses int) {
		for _, name := range controllers {
			pid, _ := sandbox.PID(clusterDir, name) // It is 0 between two starts.
			pids, losses = append(pids, pid), losses+logLines(t, name, "Failed to renew lease")
		}
		return pids, losses
	}
	pids, losses := state()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.DefaultNamespace, Name: v1alpha1.ControllerLease}}
	must(t, admin.Patch(tm.ctx, lease, merge(`{"spec":{"holderIdentity":"a-rival"}}`)))
	eventually(t, func() error {
		if _, now := state(); now == losses {
			return errors.New("the leader has not noticed")
		}
		return nil
	})
	tm.admit("meanwhile", objects.VRAM("4Gi"))
	tm.awaitUsed("", "4Gi", 1)
	if now, _ := state(); !slices.Equal(now, pids) {
		t.Errorf("a controller was restarted: pids %v, then %v", pids, now)
	}
}
