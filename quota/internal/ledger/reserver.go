package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// Reasons for which a ledger takes no reservation. All but ErrOverflow are temporary.
var (
	ErrNotCounted = errors.New("the namespace's GPU use has not been counted yet")
	ErrClosed     = errors.New("the namespace's GPU ledger is being rebuilt, which takes up to 90 s")
	ErrFull       = errors.New("too many admitted pods of the namespace have not been counted yet")
	ErrRepeated   = errors.New("this pod was admitted many times in the last 90 s, and something else then refused it each time")
	ErrUIDTaken   = errors.New("the pod's UID is reserved for another write")
	ErrOverflow   = errors.New("the namespace's GPU use would be too large to count")
)

const (
	// maxRepeats bounds the reservations of one slot, so that a client which retries in a loop cannot fill the ledger.
	maxRepeats = 128
	// writeTimeout bounds one attempt. Its requests try again until their own time is up.
	writeTimeout = 4 * time.Second
	// maxPause bounds the wait between two writes of one replica, and retryPause the wait after one that failed.
	maxPause, retryPause = time.Second, 50 * time.Millisecond
	// idleTime is how long a namespace's last write is remembered, which covers the time that a watch takes to deliver it.
	idleTime = 2 * time.Second
)

// Request asks for room for one pod or ResourceClaim.
type Request struct {
	UID types.UID
	// Name starts with v1alpha1.ReservedClaimPrefix for a claim.
	Name  string
	Usage gpu.Usage
	// Version and Attempt are set for an update of a pod, as in v1alpha1.ReservedUpdate. Usage is then what that adds.
	// They are also set for the allocation of a claim, whose Usage is the whole cost of its devices.
	Version string
	Attempt types.UID
	// Quotas holds the UIDs of the namespace's quotas.
	Quotas []types.UID
	// ByModel is true if one of them has caps in GPUs. Otherwise the reservation leaves out Usage.Cards, which makes writes smaller.
	ByModel bool
	// Check returns the reason why the pod does not fit on top of a balance, if there is one. It may be called many times.
	Check func(budget.Balance) error
	// Teams is what the ledger must record as the namespace's teams. Borrowed is true for a pod that is marked as a borrower.
	Teams    []string
	Borrowed bool
	// DryRun decides without storing anything.
	DryRun bool

	// checkTeams, if set, is Check for the limits of the namespace's teams.
	checkTeams func(own balances) error
	withdraws  bool
}

func (r Request) owns(reservation v1alpha1.Reservation) bool {
	return keyOf(&reservation) == reservationKey{r.UID, r.Attempt}
}

func (r Request) reservation() v1alpha1.Reservation {
	reservation := v1alpha1.Reservation{UID: r.UID, Name: r.Name, Requests: r.Usage.Requests.API(), Limits: r.Usage.Limits.API(), Borrowed: r.Borrowed}
	if r.ByModel {
		reservation.GPUs = r.Usage.Cards.API()
	}
	reservation.Update = v1alpha1.ReservedUpdate{Version: r.Version, Attempt: r.Attempt, Resize: r.Version != "" && r.Usage.Workers == 0}
	return reservation
}

func (r Request) slot() slot { return slotOf(r.UID, r.Name, r.Version) }

// outcome is the answer to a Request, the balances that it was decided on, and the ledger that was then stored, if any.
type outcome struct {
	own     balances
	written *v1alpha1.GPULedger
	err     error
}

// Reserver stores reservations. Requests that arrive during a write share the next one, so a burst costs few writes.
type Reserver struct {
	api   API
	clock clock.Clock

	mu     sync.Mutex
	queues map[string]*namespaceQueue
}

// namespaceQueue is the state of one busy namespace. The Reserver's lock guards it.
type namespaceQueue struct {
	waiting []*call
	wake    chan struct{}
	// last is the newest ledger that this replica has read or written, and lastErr why its last attempt failed.
	last    *v1alpha1.GPULedger
	lastErr error
}

type call struct {
	Request
	cancelled <-chan struct{}
	answer    chan outcome
}

// NewReserver returns a Reserver.
func NewReserver(api API, clock clock.Clock) *Reserver {
	return &Reserver{api: api, clock: clock, queues: map[string]*namespaceQueue{}}
}

// Latest returns the newest ledger known without asking the API server, or nil. It must not be changed.
func (r *Reserver) Latest(ctx context.Context, namespace string) *v1alpha1.GPULedger {
	cached := r.api.Cached(ctx, namespace)
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.queues[namespace]; q != nil && q.last != nil && (cached == nil || notOlder(q.last.ResourceVersion, cached.ResourceVersion)) {
		return q.last
	}
	return cached
}

// Reserve returns nil only once the reservation is stored. Reserving a UID twice holds the larger of the two.
// The balance is what the request was decided on, without the pod itself.
func (r *Reserver) Reserve(ctx context.Context, namespace string, request Request) (budget.Balance, error) {
	o := r.call(ctx, namespace, request)
	return o.own.all, o.err
}

func (r *Reserver) call(ctx context.Context, namespace string, request Request) outcome {
	c := &call{request, ctx.Done(), make(chan outcome, 1)}
	r.mu.Lock()
	q := r.queues[namespace]
	if q == nil {
		q = &namespaceQueue{wake: make(chan struct{}, 1)}
		r.queues[namespace] = q
		go r.serve(context.WithoutCancel(ctx), namespace, q)
	}
	q.waiting = append(q.waiting, c)
	r.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}

	select {
	case o := <-c.answer:
		return o
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		return outcome{err: fmt.Errorf("the reservation could not be stored in time: %w", cmp.Or(q.lastErr, ctx.Err()))}
	}
}

// serve answers a namespace's requests, and ends when there has been none for a while.
func (r *Reserver) serve(ctx context.Context, namespace string, q *namespaceQueue) {
	reread := false
	for {
		batch := r.take(namespace, q)
		if batch == nil {
			return
		}
		requests := make([]Request, len(batch))
		for i, c := range batch {
			requests[i] = c.Request
		}
		var guess *v1alpha1.GPULedger
		if !reread {
			guess = r.Latest(ctx, namespace)
		}

		began := r.clock.Now()
		attemptCtx, cancel := context.WithTimeout(ctx, writeTimeout)
		outcomes, ledger, err := commit(attemptCtx, r.api, namespace, guess, requests)
		cancel()
		took := r.clock.Since(began)

		reread = err != nil
		r.mu.Lock()
		q.last, q.lastErr = ledger, err
		if err != nil {
			q.waiting = append(batch, q.waiting...)
		}
		busy := len(q.waiting) > 0
		r.mu.Unlock()
		for i, o := range outcomes {
			batch[i].answer <- o
		}

		// A replica that wrote back to back would always hold the newest version, and starve the others and the syncer.
		// They need a read and a write in between, so the pause has to grow with the time that a call takes.
		switch {
		case apierrors.IsConflict(err):
			r.clock.Sleep(rand.N(min(took/2, retryPause) + 1))
		case err != nil:
			r.clock.Sleep(retryPause)
		case took > retryPause: // After a slow write, pause even with no request pending: one will arrive before the others have written.
			r.clock.Sleep(min(2*took, maxPause))
		case busy: // Requests are pending: pause for one write's latency, so that other replicas can win the update.
			r.clock.Sleep(took)
		}
	}
}

// take waits for calls whose callers are still there. It returns nil, and removes the queue, if none comes.
func (r *Reserver) take(namespace string, q *namespaceQueue) []*call {
	for idle := false; ; {
		r.mu.Lock()
		batch := slices.DeleteFunc(q.waiting, (*call).abandoned)
		q.waiting = nil
		if idle && len(batch) == 0 {
			delete(r.queues, namespace)
		}
		r.mu.Unlock()
		switch {
		case len(batch) > 0:
			return batch
		case idle:
			return nil
		}
		timer := r.clock.NewTimer(idleTime)
		select {
		case <-q.wake:
			timer.Stop()
		case <-timer.C():
			idle = true
		}
	}
}

func (c *call) abandoned() bool {
	select {
	case <-c.cancelled:
		return true
	default:
		return false
	}
}

// commit makes one attempt to decide the requests and store the result. It starts from guess, if there is one, since a
// successful write proves that it was current. Without a write nothing does, so a refusal always rests on a live read.
// An error means that nothing is decided, though the write may have landed.
func commit(ctx context.Context, api API, namespace string, guess *v1alpha1.GPULedger, requests []Request) ([]outcome, *v1alpha1.GPULedger, error) {
	var outcomes []outcome
	var next *v1alpha1.GPULedger
	if guess != nil {
		outcomes, next = decide(guess, requests)
	}
	if next == nil {
		live, err := api.Get(ctx, namespace)
		if apierrors.IsNotFound(err) {
			return slices.Repeat([]outcome{{err: ErrNotCounted}}, len(requests)), nil, nil
		} else if err != nil {
			return nil, nil, err
		}
		outcomes, next = decide(live, requests)
		if next == nil {
			return outcomes, live, nil
		}
	}
	if err := api.Update(ctx, next); err != nil {
		return nil, nil, err
	}
	for i := range outcomes {
		outcomes[i].written = next
	}
	return outcomes, next, nil
}

// decide answers the requests in order. It returns the ledger to store before those answers may be given, or nil if it has not changed.
func decide(ledger *v1alpha1.GPULedger, requests []Request) ([]outcome, *v1alpha1.GPULedger) {
	next := afterWithdrawals(ledger, requests)
	current := cmp.Or(next, ledger)
	b, inside := addUp(current), addUp(&v1alpha1.GPULedger{})
	if len(ledger.Spec.Teams) > 0 {
		inside = addUpInside(current)
	}
	reservations := current.Spec.Reservations
	outcomes := make([]outcome, len(requests))
	byModel := ByModel(current)
	for i, request := range requests {
		if request.withdraws {
			continue
		}
		if !request.ByModel {
			request.Usage.Cards = ""
		}
		balance := balances{b.without(request.slot()), inside.without(request.slot())}
		// The UID is there already if an earlier write landed but its answer was lost, or if a review is sent twice.
		own := slices.IndexFunc(reservations, request.owns)
		err := refusal(ledger, byModel, balance, request)
		if err == nil {
			err = b.checkEntry(reservations, own, request.slot())
		}
		outcomes[i] = outcome{own: balance, err: err}
		if err != nil || request.DryRun {
			continue
		}
		if next == nil {
			next = withSpec(ledger, *ledger.Spec.DeepCopy())
			reservations = next.Spec.Reservations
		}
		if own >= 0 { // Either of the two may be the one that is stored.
			request.Usage = request.Usage.Max(usageOf(&reservations[own]))
			reservations = slices.Delete(reservations, own, own+1)
			b.entries[request.slot()]--
		}
		reservations = append(reservations, request.reservation())
		next.Spec.Reservations = reservations
		b.add(request.slot(), request.Usage)
		if len(request.Teams) > 0 && !request.Borrowed {
			inside.add(request.slot(), request.Usage)
		}
		byModel = byModel && request.ByModel
	}
	return outcomes, next
}

// afterWithdrawals returns the ledger to store without the reservations that these requests withdraw, or nil if it has none of them.
// An edited ledger is left alone, since a write would give it a valid stamp.
func afterWithdrawals(ledger *v1alpha1.GPULedger, requests []Request) (next *v1alpha1.GPULedger) {
	for _, request := range requests {
		if !request.withdraws || edited(ledger) || !slices.ContainsFunc(ledger.Spec.Reservations, request.owns) {
			continue
		}
		if next == nil {
			next = withSpec(ledger, *ledger.Spec.DeepCopy())
		}
		next.Spec.Reservations = slices.DeleteFunc(next.Spec.Reservations, request.owns)
	}
	return next
}

// refusal returns the reason why a ledger has no room for a request's amounts, or nil. byModel is what ByModel says
// of the ledger together with the requests before this one.
func refusal(ledger *v1alpha1.GPULedger, byModel bool, own balances, request Request) error {
	switch {
	case ledger.Spec.State == v1alpha1.LedgerClosed || edited(ledger):
		return ErrClosed
	case ledger.Spec.State != v1alpha1.LedgerOpen || !countedUnder(ledger, request.Quotas) || request.ByModel && !byModel:
		return ErrNotCounted
	case isClaim(request.Name) && ledger.Spec.Claims == nil, !slices.Equal(ledger.Spec.Teams, request.Teams):
		return ErrNotCounted
	}
	if err := request.Check(own.all); err != nil {
		return err
	}
	if request.checkTeams != nil {
		if err := request.checkTeams(own); err != nil {
			return err
		}
	}
	total := own.all.Total().Add(request.Usage)
	if most := total.Requests.Max(total.Limits); slices.Contains(most[:], gpu.Overflow) {
		return ErrOverflow
	}
	return nil
}

// checkEntry returns the reason why the reservations cannot take one for a slot, or nil. It replaces the one at index own, unless that is -1.
func (b *totals) checkEntry(reservations []v1alpha1.Reservation, own int, s slot) error {
	switch {
	case own >= 0 && slotOfReservation(&reservations[own]) != s:
		return ErrUIDTaken
	case own >= 0:
		return nil
	case b.entries[s] >= maxRepeats:
		return ErrRepeated
	case len(reservations) >= MaxReservations || b.modelBytes >= maxModelBytes:
		return ErrFull
	}
	return nil
}
