package ledger

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/manager"
)

func TestAFirstLedgerOpensAsSoonAsItsQuotaIsMarked(t *testing.T) {
	f := newFixture(t)
	f.putPod("earlier", gi(4))
	f.settle()
	f.settle()
	f.wantLedger(v1alpha1.LedgerOpening, 4)
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace, UID: team.UID}}
	if diff := cmp.Diff(owners, f.ledger().OwnerReferences); diff != "" {
		t.Errorf("owners (-want +got):\n%s", diff)
	}
	f.marked = true
	f.settle()
	f.wantOpen(4)
}

func TestALostLedgerStaysClosedFor90sAndOpensFromALiveList(t *testing.T) {
	f := openFixture(t)
	f.wantAnswer(ask("slow", 16), nil)
	f.deleteLedger()
	wantEqual(t, "wait", f.settle(), 90*time.Second)
	f.clock.Step(89 * time.Second)
	f.settle()
	f.wantAnswer(ask("next", 16), ErrClosed)

	f.putPod("slow", gi(16))
	f.clock.Step(time.Second)
	f.settle()
	f.wantOpen(16)
}

func TestALedgerThatIsLostAgainStartsIts90sAgain(t *testing.T) {
	f := openFixture(t)
	for range 2 {
		f.deleteLedger()
		f.settle()
		f.clock.Step(time.Minute)
	}
	f.settle()
	f.wantLedger(v1alpha1.LedgerClosed, 0)
}

func TestASeenPodMovesIntoUseInOneWrite(t *testing.T) {
	f := openFixture(t)
	f.run("seen", 4)
	f.watch.catchUp()
	f.run("unseen", 8)
	f.writes = 0
	f.settle()
	f.settle()
	f.wantOpen(4, "unseen")
	wantEqual(t, "writes", f.writes, 1)
	wantEqual(t, "live lists", f.lists, 0)
}

func TestAWithheldWatchEventDoesNotMakeRoomForASixthPod(t *testing.T) {
	for name, recount := range map[string]func(*fixture){
		"from the watch":   func(*fixture) {},
		"from a live list": func(f *fixture) { f.clock.Step(time.Hour) },
		"by a new leader":  (*fixture).failOver,
	} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(t)
			for _, uid := range []types.UID{"1", "2", "3", "4"} {
				f.run(uid, 4)
			}
			f.watch.catchUp()
			f.settle()
			f.run("5", 4)
			recount(f)
			for range 3 {
				f.settle()
				wantEqual(t, "GiB charged", BalanceOf(f.ledger()).Total().Requests[gpu.VRAM]/gpu.GiB, 20)
				f.wantAnswer(ask("6", 4), errNoRoom)
				f.clock.Step(time.Second)
			}
		})
	}
}

// noLiveList is a watch whose API server takes no lists.
type noLiveList struct{ Pods }

func (noLiveList) Live(context.Context, string) (map[types.UID]Seen, string, error) {
	return nil, "", errNetwork
}

func TestAReservationExpiresAfter90sAndOnlyOnALiveRead(t *testing.T) {
	f := openFixture(t)
	f.wantAnswer(ask("never", 4), nil)
	f.run("unseen", 8)
	wantEqual(t, "wait", f.settle(), 90*time.Second)
	f.clock.Step(89 * time.Second)
	f.settle()
	f.wantOpen(0, "never", "unseen")

	f.clock.Step(time.Second)
	f.settler.pods = noLiveList{f.watch}
	if _, _, err := f.settler.Settle(t.Context(), team, quotas); !errors.Is(err, errNetwork) {
		t.Errorf("got %v, want %v", err, errNetwork)
	}
	f.wantOpen(0, "never", "unseen")

	f.settler.pods = f.watch
	f.settle()
	f.wantOpen(8)
}

// slowLiveList is a watch whose live lists arrive after something else has happened.
type slowLiveList struct {
	Pods
	meanwhile func()
}

func (p slowLiveList) Live(ctx context.Context, name string) (map[types.UID]Seen, string, error) {
	defer p.meanwhile()
	return p.Pods.Live(ctx, name)
}

func TestALiveReadBegunBeforeThe90sExpiresNothing(t *testing.T) {
	f := openFixture(t)
	f.wantAnswer(ask("old", 4), nil)
	f.settle()
	f.clock.Step(10 * time.Second)
	f.wantAnswer(ask("young", 8), nil)
	f.settle()
	f.clock.Step(80 * time.Second)
	f.settler.pods = slowLiveList{f.watch, func() {
		f.putPod("young", gi(8))
		f.clock.Step(20 * time.Second)
	}}
	f.settle()
	f.wantOpen(0, "young")
}

func TestAPodThatEndsBeforeItIsCountedFreesItsQuotaAtOnce(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"deleted":  func(f *fixture) { f.deletePod("brief") },
		"finished": func(f *fixture) { f.putPod("brief", gpu.Usage{}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(t)
			f.run("brief", 20)
			end(f)
			f.watch.catchUp()
			f.settle()
			f.wantOpen(0)
		})
	}
}

func TestAWatchBehindTheWatermarkGivesWayToALiveList(t *testing.T) {
	f := openFixture(t)
	f.run("a", 4)
	f.run("b", 8)
	f.watch.catchUp()
	f.settle()
	f.deletePod("a")
	f.failOver()
	if wait := f.settle(); wait > time.Second {
		t.Errorf("the next look is in %v, but status should follow within about 2 s", wait)
	}
	f.wantOpen(12)
	f.clock.Step(time.Second)
	f.settle()
	f.wantOpen(8)
}

func TestAnEditedLedgerAdmitsNothingAndIsReplacedLikeALostOne(t *testing.T) {
	f := openFixture(t)
	f.run("old", 16)
	f.watch.catchUp()
	f.settle()
	f.tamper(func(spec *v1alpha1.GPULedgerSpec) { spec.Used = gpu.Usage{}.API() })
	if outcomes, next := decide(f.ledger(), []Request{ask("new", 8)}); next != nil || !errors.Is(outcomes[0].err, ErrClosed) {
		t.Errorf("got %v, want %v", outcomes[0].err, ErrClosed)
	}
	f.settle()
	wantEqual(t, "the state", f.ledger().Spec.State, v1alpha1.LedgerClosed)
	f.clock.Step(manager.CommitWindow)
	f.settle()
	f.wantOpen(16)
}

func TestAnEditThatRemovesTheStampIsFoundToo(t *testing.T) {
	f := openFixture(t)
	f.tamper(func(spec *v1alpha1.GPULedgerSpec) { spec.Stamp = 0 })
	f.wantAnswer(ask("new", 8), ErrClosed)
	f.settle()
	wantEqual(t, "the state", f.ledger().Spec.State, v1alpha1.LedgerClosed)
}

func TestAWatermarkAheadOfALiveListIsRebuilt(t *testing.T) {
	f := openFixture(t)
	f.edit(func(spec *v1alpha1.GPULedgerSpec) { spec.Used, spec.Watermark = gi(20).API(), "9000000" })
	f.putPod("restored", gi(4))
	f.watch.catchUp()
	f.settle()
	f.clock.Step(time.Second)
	f.settle()
	f.wantOpen(4)

	f.run("new", 8)
	f.watch.catchUp()
	f.settle()
	f.wantOpen(12)
	wantEqual(t, "live lists", f.lists, 1)
}

func TestAReplacedQuotaIsCountedFromALiveList(t *testing.T) {
	f := openFixture(t)
	f.edit(func(spec *v1alpha1.GPULedgerSpec) { spec.Quotas = []types.UID{"gone"} })
	f.putPod("admitted-between-quotas", gi(16))
	f.settle()
	f.wantAnswer(ask("a", 8), errNoRoom)
}

func TestMoreQuotasThanALedgerCanNameStillOpenIt(t *testing.T) {
	f := openFixture(t)
	request := ask("a", 4)
	request.Quotas = nil
	for i := range 40 {
		request.Quotas = append(request.Quotas, types.UID(fmt.Sprint(i)))
	}
	if _, _, err := f.settler.Settle(t.Context(), team, request.Quotas); err != nil {
		t.Fatal(err)
	}
	f.wantAnswer(request, nil)
}

func TestADeletionThatTheWatchMissedIsFoundEvenIfAWriteFails(t *testing.T) {
	f := openFixture(t)
	f.run("a", 20)
	f.watch.catchUp()
	wait := f.settle()
	f.deletePod("a")
	f.clock.Step(wait)

	f.settler.api = onUpdate{f, func(context.Context, *v1alpha1.GPULedger) error { return errNetwork }}
	if _, _, err := f.settler.Settle(t.Context(), team, quotas); !errors.Is(err, errNetwork) {
		t.Errorf("got %v, want %v", err, errNetwork)
	}
	f.settler.api = f
	f.settle()
	f.wantOpen(0)
	f.settle()
	wantEqual(t, "live lists", f.lists, 2)
}

func TestAConflictKeepsTheReservationThatCausedIt(t *testing.T) {
	f := openFixture(t)
	f.run("a", 4)
	f.watch.catchUp()
	f.settler.api = onUpdate{f, func(ctx context.Context, ledger *v1alpha1.GPULedger) error {
		f.settler.api = f
		f.wantAnswer(ask("b", 8), nil)
		return f.Update(ctx, ledger)
	}}
	f.settle()
	f.wantOpen(4, "b")
}

func TestADeposedSyncerDoesNotOpenTheReplacementOfALostLedger(t *testing.T) {
	f := openFixture(t)
	f.run("a", 4)
	f.watch.catchUp()
	deposed := NewSettler(onUpdate{f, func(ctx context.Context, ledger *v1alpha1.GPULedger) error {
		if f.ledger().Spec.State == v1alpha1.LedgerOpen {
			f.deleteLedger()
			if err := f.Create(ctx, &v1alpha1.GPULedger{Spec: v1alpha1.GPULedgerSpec{State: v1alpha1.LedgerClosed}}); err != nil {
				return err
			}
		}
		return f.Update(ctx, ledger)
	}}, f.watch, f.inForce, f.clock)
	if _, _, err := deposed.Settle(t.Context(), team, quotas); !errors.Is(err, ErrContended) {
		t.Errorf("got %v, want %v", err, ErrContended)
	}
	f.wantLedger(v1alpha1.LedgerClosed, 0)
}

func TestALedgerThatWasNotStoredIsNeverReturned(t *testing.T) {
	for name, c := range map[string]struct {
		update func(*fixture, *v1alpha1.GPULedger) error
		want   error
	}{
		"the write fails": {func(*fixture, *v1alpha1.GPULedger) error { return errNetwork }, errNetwork},
		"every write conflicts": {func(f *fixture, ledger *v1alpha1.GPULedger) error {
			f.edit(func(*v1alpha1.GPULedgerSpec) {})
			return f.Update(context.Background(), ledger)
		}, ErrContended},
	} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(t)
			f.settler.api = onUpdate{f, func(_ context.Context, ledger *v1alpha1.GPULedger) error { return c.update(f, ledger) }}
			p := &settlement{pods: map[types.UID]Seen{"a": {Usage: gi(4)}}, lo: "99", hi: "99", state: v1alpha1.LedgerOpen, quotas: quotas}
			if ledger, err := f.settler.store(t.Context(), f.ledger(), p); ledger != nil || !errors.Is(err, c.want) {
				t.Errorf("got %v and %v, want no ledger and %v", shown{ledger}, err, c.want)
			}
		})
	}
}
