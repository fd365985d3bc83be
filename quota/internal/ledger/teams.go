package ledger

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
)

// A team has no ledger of its own. What counts against it is the sum of the ledgers that are recorded under it, so a namespace takes
// its use and its reservations along when it moves, in one write.
//
// A request is first reserved in its namespace's ledger. It is admitted only if it also fits beside what the other ledgers held at that
// write. Of any set of admitted requests, the one that was written last has therefore been checked against all the others.

// deliveryTimeout is how long a request waits for the watch to show its write.
const deliveryTimeout = 2 * time.Second

// TeamLimit is one amount of a team that a request must fit.
type TeamLimit struct {
	budget.TeamAmount
	// Members holds the namespaces that are known to be below the team. The request waits until each has a ledger that says so.
	Members []string
	// Exceeded returns nil if the request fits on top of what all those take.
	Exceeded func(budget.Balance) *budget.ExceededError
}

// balances is a namespace's balance, and the part of it that is not for borrowers.
type balances struct{ all, inside budget.Balance }

func (b balances) against(amount budget.TeamAmount) budget.Balance {
	if amount.Guarantee {
		return b.inside
	}
	return b.all
}

// addUpInside is addUp without the borrowers.
func addUpInside(ledger *v1alpha1.GPULedger) *totals {
	inside := &v1alpha1.GPULedger{Spec: ledger.Spec}
	inside.Spec.Reservations = nil
	for _, r := range ledger.Spec.Reservations {
		if !r.Borrowed {
			inside.Spec.Reservations = append(inside.Spec.Reservations, r)
		}
	}
	b := addUp(inside)
	b.used = b.used.Subtract(usageOrNone(ledger.Spec.Borrowed))
	return b
}

// ReserveInTeams is Reserve for a request that must also fit these limits.
func (r *Reserver) ReserveInTeams(ctx context.Context, w *TeamWatch, namespace string, request Request, limits []TeamLimit) (budget.Balance, error) {
	request.Attempt = uuid.NewUUID() // What is withdrawn must be nobody else's reservation.
	check, err := w.begin(namespace, request, limits)
	if err != nil {
		return budget.Balance{}, err
	}
	o := r.call(ctx, namespace, check.request)
	if o.err != nil || request.DryRun || len(limits) == 0 {
		return o.own.all, o.err
	}
	if err := r.confirm(ctx, check, o); err != nil {
		r.call(ctx, namespace, request.withdrawal()) // If that fails, the reservation expires.
		return o.own.all, err
	}
	return o.own.all, nil
}

func (r *Reserver) confirm(ctx context.Context, check *teamCheck, o outcome) error {
	timer := r.clock.NewTimer(deliveryTimeout)
	defer timer.Stop()
	for {
		moved, err := check.confirm(o)
		if !errors.Is(err, errNotDelivered) {
			return err
		}
		select {
		case <-moved:
		case <-timer.C():
			return ErrNotCounted
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// teamCheck is one request on its way through the limits of its teams.
type teamCheck struct {
	watch   *TeamWatch
	request Request
	limits  []TeamLimit
	// began is the watch's position before the request was sent.
	began int
}

// begin returns a check whose request is reserved only if it fits beside what the watch shows now. Few then have to be withdrawn.
func (w *TeamWatch) begin(namespace string, request Request, limits []TeamLimit) (*teamCheck, error) {
	c := &teamCheck{w, request, limits, w.position()}
	others, err := w.othersNow(namespace, request, limits)
	c.request.checkTeams = func(own balances) error { return c.exceeded(own, others) }
	return c, err
}

// confirm returns nil if a request that has been reserved is admitted. Its other results are those of othersAt.
func (c *teamCheck) confirm(o outcome) (<-chan struct{}, error) {
	others, moved, err := c.watch.othersAt(o.written, c.began, c.request, c.limits)
	if err != nil {
		return moved, err
	}
	return nil, c.exceeded(o.own, others)
}

func (c *teamCheck) exceeded(own balances, others []budget.Balance) error {
	var all budget.ExceededErrors
	for i, limit := range c.limits {
		if exceeded := limit.Exceeded(own.against(limit.TeamAmount).Add(others[i])); exceeded != nil {
			all = append(all, exceeded)
		}
	}
	return all.OrNil()
}

// withdrawal returns the request that takes this one's reservation out of the ledger again.
func (r Request) withdrawal() Request {
	return Request{UID: r.UID, Attempt: r.Attempt, withdraws: true}
}
