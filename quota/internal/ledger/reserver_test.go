package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// inBubble runs a test of the Reserver's goroutine on synctest's clock. It fails if that goroutine outlives its work.
func inBubble(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		defer func() { <-time.After(time.Minute) }()
		test(t, openFixture(t))
	})
}

func wantReserve(t *testing.T, r *Reserver, request Request, want error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	if _, err := r.Reserve(ctx, namespace, request); !errors.Is(err, want) {
		t.Errorf("pod %s: got %v, want %v", request.UID, err, want)
	}
}

// held is an API whose writes wait until release is closed.
func held(api API, release <-chan struct{}) API {
	return onUpdate{api, func(ctx context.Context, ledger *v1alpha1.GPULedger) error {
		<-release
		return api.Update(ctx, ledger)
	}}
}

func TestRequestsDuringAWriteShareTheNext(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		release := make(chan struct{})
		r := NewReserver(held(f, release), clock.RealClock{})
		var all sync.WaitGroup
		for i, want := range []error{nil, nil, nil, errNoRoom, errNoRoom} {
			all.Go(func() { wantReserve(t, r, ask(types.UID(fmt.Sprint(i)), 6), want) })
			synctest.Wait()
		}
		close(release)
		all.Wait()
		f.wantOpen(0, "0", "1", "2")
		wantEqual(t, "writes", f.writes, 2)
		wantEqual(t, "reads", f.gets, 1)
	})
}

func TestThirtyCreatesThroughTwoReplicasAdmitFive(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		replicas := []*Reserver{NewReserver(f, clock.RealClock{}), NewReserver(f, clock.RealClock{})}
		answers := make(chan error)
		for i := range 30 {
			go func() {
				_, err := replicas[i%2].Reserve(t.Context(), namespace, ask(types.UID(fmt.Sprint(i)), 4))
				answers <- err
			}()
		}
		got := map[error]int{}
		for range 30 {
			got[<-answers]++
		}
		wantEqual(t, "admitted", got[nil], 5)
		wantEqual(t, "denied", got[errNoRoom], 25)
		wantEqual(t, "reservations", len(f.ledger().Spec.Reservations), 5)
	})
}

func TestACallerThatLeftIsNotCharged(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		release := make(chan struct{})
		r := NewReserver(held(f, release), clock.RealClock{})
		var first sync.WaitGroup
		first.Go(func() { wantReserve(t, r, ask("first", 4), nil) })
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := r.Reserve(ctx, namespace, ask("left", 4)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want %v", err, context.Canceled)
		}
		close(release)
		first.Wait()
		wantReserve(t, r, ask("last", 4), nil)
		f.wantOpen(0, "first", "last")
	})
}

func TestAWriteWhoseAnswerIsLostChargesOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		r := NewReserver(onUpdate{f, func(ctx context.Context, ledger *v1alpha1.GPULedger) error {
			if err := f.Update(ctx, ledger); err != nil || f.writes > 1 {
				return err
			}
			return errNetwork
		}}, clock.RealClock{})
		wantReserve(t, r, ask("a", 20), nil)
		f.wantOpen(0, "a")
	})
}

func TestAWriteThatHangsIsTriedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		var once sync.Once
		r := NewReserver(onUpdate{f, func(ctx context.Context, ledger *v1alpha1.GPULedger) error {
			once.Do(func() { <-ctx.Done() })
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return f.Update(ctx, ledger)
		}}, clock.RealClock{})
		wantReserve(t, r, ask("a", 4), nil)
		f.wantOpen(0, "a")
	})
}

func TestWritesThatKeepFailingAdmitNothingAndSayWhy(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		r := NewReserver(onUpdate{f, func(context.Context, *v1alpha1.GPULedger) error { return errNetwork }}, clock.RealClock{})
		wantReserve(t, r, ask("a", 4), errNetwork)
	})
}

func TestAStaleLedgerNeitherAdmitsNorDenies(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		r := NewReserver(f, clock.RealClock{})
		wantReserve(t, r, ask("a", 10), nil)
		f.edit(func(spec *v1alpha1.GPULedgerSpec) { spec.Used = gi(10).API() })
		wantReserve(t, r, ask("b", 10), errNoRoom)
		f.edit(func(spec *v1alpha1.GPULedgerSpec) { spec.Used = gpu.Usage{}.API() })
		wantReserve(t, r, ask("c", 10), nil)
		f.wantOpen(0, "a", "c")
	})
}

// watched is an API whose cache shows what it is told to.
type watched struct {
	API
	cached *v1alpha1.GPULedger
}

func (w *watched) Cached(context.Context, string) *v1alpha1.GPULedger { return w.cached }

func TestLatestIsTheNewerOfTheWatchAndTheLastWrite(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		api := &watched{f, f.ledger()}
		r := NewReserver(api, clock.RealClock{})
		wantReserve(t, r, ask("a", 4), nil)
		wantEqual(t, "after a write", BalanceOf(r.Latest(t.Context(), namespace)), budget.Balance{Reserved: gi(4)})
		f.edit(func(spec *v1alpha1.GPULedgerSpec) { spec.Used, spec.Reservations = gi(4).API(), nil })
		api.cached = f.ledger()
		wantEqual(t, "after a watch event", BalanceOf(r.Latest(t.Context(), namespace)), budget.Balance{Used: gi(4)})
		wantEqual(t, "reads", f.gets, 0)
	})
}

func TestADryRunIsDecidedButStoresNothing(t *testing.T) {
	f := openFixture(t)
	dry := func(r Request) Request { r.DryRun = true; return r }
	f.wantAnswer(dry(ask("fits", 20)), nil)
	f.wantAnswer(dry(ask("too-large", 21)), errNoRoom)
	wantEqual(t, "writes", f.writes, 0)

	if _, _, err := commit(t.Context(), f, namespace, nil, []Request{dry(ask("dry", 20)), ask("real", 20)}); err != nil {
		t.Fatal(err)
	}
	f.wantOpen(0, "real")
}

func TestReservingAUIDTwiceChargesOnce(t *testing.T) {
	f := openFixture(t)
	f.wantAnswer(ask("a", 12), nil)
	f.wantAnswer(ask("a", 12), nil)
	f.wantOpen(0, "a")
	wantEqual(t, "balance", BalanceOf(f.ledger()), budget.Balance{Reserved: gi(12)})
}

func TestReservationsUnderOneNameCountAsTheirMaximum(t *testing.T) {
	f := openFixture(t)
	large, fast := ask("large", 16), ask("fast", 8)
	large.Name, fast.Name = "web-0", "web-0"
	fast.Usage.Requests[gpu.TFlops] = 50
	f.wantAnswer(large, nil)
	f.wantAnswer(fast, nil)
	again := ask("again", 12)
	again.Name = "web-0"
	f.wantAnswer(again, nil)
	want := gi(16)
	want.Requests[gpu.TFlops] = 50
	wantEqual(t, "balance", BalanceOf(f.ledger()), budget.Balance{Reserved: want})
	f.wantAnswer(ask("other", 5), errNoRoom)

	// Those that were not stored still can be, once the name is free again.
	f.putPod("fast", fast.Usage)
	f.watch.catchUp()
	f.settle()
	f.wantOpen(8, "large", "again")
}

func TestOnlyAnOpenLedgerThatCountsTheQuotaTakesReservations(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*v1alpha1.GPULedgerSpec)
		want   error
	}{
		"Closed":                 {func(s *v1alpha1.GPULedgerSpec) { s.State = v1alpha1.LedgerClosed }, ErrClosed},
		"Opening":                {func(s *v1alpha1.GPULedgerSpec) { s.State = v1alpha1.LedgerOpening }, ErrNotCounted},
		"a state it cannot know": {func(s *v1alpha1.GPULedgerSpec) { s.State = "Draining" }, ErrNotCounted},
		"for an earlier quota":   {func(s *v1alpha1.GPULedgerSpec) { s.Quotas = []types.UID{"gone"} }, ErrNotCounted},
		"for one more quota":     {func(s *v1alpha1.GPULedgerSpec) { s.Quotas = []types.UID{"gone", "quota"} }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(t)
			f.edit(c.change)
			f.wantAnswer(ask("a", 1), c.want)
			wantEqual(t, "reserved", len(f.ledger().Spec.Reservations) == 1, c.want == nil)
		})
	}
	t.Run("missing", func(t *testing.T) {
		f := newFixture(t)
		f.wantAnswer(ask("a", 1), ErrNotCounted)
		wantEqual(t, "writes", f.writes, 0)
	})
}

func TestAFullLedgerTakesNoNewUID(t *testing.T) {
	f := openFixture(t)
	f.edit(func(spec *v1alpha1.GPULedgerSpec) {
		for i := range MaxReservations - 1 {
			spec.Reservations = append(spec.Reservations, v1alpha1.Reservation{UID: types.UID(fmt.Sprint(i)), Name: fmt.Sprint(i)})
		}
	})
	outcomes, _, err := commit(t.Context(), f, namespace, nil, []Request{ask("last", 1), ask("extra", 1)})
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "the last that fits", outcomes[0].err, nil)
	wantEqual(t, "one more", outcomes[1].err, ErrFull)
	f.wantAnswer(ask("last", 1), nil)
	wantEqual(t, "reservations", len(f.ledger().Spec.Reservations), MaxReservations)
}

func TestASumThatWouldOverflowIsRefused(t *testing.T) {
	for name, usage := range map[string]gpu.Usage{
		"requests": {Requests: gpu.Amounts{gpu.TFlops: 1 << 62}},
		"limits":   {Limits: gpu.Amounts{gpu.VRAM: 1 << 62}},
	} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(t)
			uncapped := func(uid types.UID) Request {
				return Request{UID: uid, Name: string(uid), Usage: usage, Quotas: quotas, Check: func(budget.Balance) error { return nil }}
			}
			f.wantAnswer(uncapped("a"), nil)
			f.wantAnswer(uncapped("b"), ErrOverflow)
			f.wantOpen(0, "a")
		})
	}
}
