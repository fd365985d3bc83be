package ledger

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// gi is one pod of this many GiB.
func gi(n int64) gpu.Usage {
	amounts := gpu.Amounts{gpu.VRAM: n * gpu.GiB}
	return gpu.Usage{Requests: amounts, Limits: amounts, Workers: 1}
}

// ask requests n GiB of a quota of 20Gi, for a pod that is named like its UID.
func ask(uid types.UID, n int64) Request {
	return Request{UID: uid, Name: string(uid), Usage: gi(n), Quotas: quotas, Check: func(b budget.Balance) error {
		if b.Total().Requests[gpu.VRAM]+n*gpu.GiB > 20*gpu.GiB {
			return errNoRoom
		}
		return nil
	}}
}

// fixture is a namespace with one syncer, whose watch and clock move only when told to.
type fixture struct {
	*apiServer
	t       *testing.T
	clock   *clocktesting.FakeClock
	watch   *podWatch
	settler *Settler
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{apiServer: newAPIServer(), t: t, clock: clocktesting.NewFakeClock(time.Unix(0, 0))}
	f.failOver()
	return f
}

// openFixture has an open, empty ledger, and has counted no calls yet.
func openFixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.settle()
	f.marked = true
	f.settle()
	f.gets, f.writes, f.lists = 0, 0, 0
	return f
}

// failOver starts a new syncer, whose watch is as far behind as can be.
func (f *fixture) failOver() {
	f.watch = &podWatch{server: f.apiServer}
	f.settler = NewSettler(f.apiServer, f.watch, f.inForce, f.clock)
}

func (f *fixture) settle() time.Duration {
	f.t.Helper()
	_, wait, err := f.settler.Settle(f.t.Context(), team, quotas)
	if err != nil {
		f.t.Fatalf("Settle: %v", err)
	}
	return wait
}

func (f *fixture) wantAnswer(request Request, want error) {
	f.t.Helper()
	outcomes, _, err := commit(f.t.Context(), f.apiServer, namespace, nil, []Request{request})
	if err != nil {
		f.t.Fatalf("commit: %v", err)
	}
	if !errors.Is(outcomes[0].err, want) {
		f.t.Fatalf("pod %s: got %v, want %v", request.UID, outcomes[0].err, want)
	}
}

// run admits and stores a pod, of which the watch knows nothing yet.
func (f *fixture) run(uid types.UID, n int64) {
	f.t.Helper()
	f.wantAnswer(ask(uid, n), nil)
	f.putPod(uid, gi(n))
}

func (f *fixture) wantLedger(state v1alpha1.LedgerState, usedGi int64, reserved ...types.UID) {
	f.t.Helper()
	type view struct {
		State    v1alpha1.LedgerState
		UsedGi   int64
		Reserved []types.UID
	}
	spec := f.ledger().Spec
	got := view{State: spec.State, UsedGi: spec.Used.Requests.VRAM.Value() / gpu.GiB}
	for _, r := range spec.Reservations {
		got.Reserved = append(got.Reserved, r.UID)
	}
	if diff := cmp.Diff(view{state, usedGi, reserved}, got); diff != "" {
		f.t.Fatalf("ledger (-want +got):\n%s", diff)
	}
}

func (f *fixture) wantOpen(usedGi int64, reserved ...types.UID) {
	f.t.Helper()
	f.wantLedger(v1alpha1.LedgerOpen, usedGi, reserved...)
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
