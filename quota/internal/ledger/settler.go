package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/manager"
)

const (
	// watchLagLimit is how long a watch may stay behind the watermark before a live list stands in for it.
	watchLagLimit = time.Second
	// auditInterval is how often a live list checks on the watch even if nothing seems wrong.
	auditInterval = 5 * time.Minute
	// maxAttempts bounds the writes of one Settle.
	maxAttempts = 8
)

// ErrContended says that other writers kept getting to the ledger first.
var ErrContended = errors.New("the ledger kept changing")

// Seen is a pod or a claim in one view: what it costs, and its resource version.
type Seen struct {
	gpu.Usage
	Version string
	// Unallocated is true for a claim that holds no device.
	Unallocated bool
	// Borrowed is true for a pod that is marked as a borrower.
	Borrowed bool
}

// reservationKey identifies a reservation, so that its 90 s can be timed.
type reservationKey struct{ pod, attempt types.UID }

func keyOf(r *v1alpha1.Reservation) reservationKey { return reservationKey{r.UID, r.Update.Attempt} }

// Pods tells what a namespace's GPU pods cost, by UID. Finished pods are there, at no cost.
type Pods interface {
	// Version returns the resource version that the watch's store has reached.
	Version() string
	// Cached lists that store.
	Cached(ctx context.Context, namespace string) (map[types.UID]Seen, error)
	// Live lists the API server's pods as they are now, with the list's resource version.
	Live(ctx context.Context, namespace string) (map[types.UID]Seen, string, error)
	// Deleted reports whether the watch has seen this pod go.
	Deleted(uid types.UID) bool
}

// InForce reports, from a live read, whether one of a namespace's quotas has been marked as having a ledger.
type InForce func(ctx context.Context, namespace string) (bool, error)

// Settler keeps ledgers in step with pods and claims. One should run at a time, but a former leader's that keeps running does no harm.
// It times everything on its own clock from when it first sees it, so a successor only ever waits longer.
type Settler struct {
	api  API
	pods Pods
	// claims is nil if they are not counted.
	claims  Claims
	inForce InForce
	clock   clock.PassiveClock
	// closedFor is how long the replacement of a lost ledger stays closed.
	closedFor time.Duration

	mu     sync.Mutex
	timers map[string]*timers
}

// timers holds the start of each period that the Settler has to wait out for one ledger.
type timers struct {
	ledger       types.UID
	appeared     time.Time
	audited      time.Time
	behindSince  time.Time
	reservations map[reservationKey]time.Time
}

// NewSettler returns a Settler.
func NewSettler(api API, pods Pods, inForce InForce, clock clock.PassiveClock) *Settler {
	return &Settler{api: api, pods: pods, inForce: inForce, clock: clock, closedFor: manager.CommitWindow, timers: map[string]*timers{}}
}

// Forget drops what is known of a namespace that no longer has a ledger.
func (s *Settler) Forget(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.timers, namespace)
}

// settlement is one view of the pods and one of the claims, and what to do with them.
type settlement struct {
	pods map[types.UID]Seen
	// The view holds every change up to version lo, and none after hi.
	lo, hi string
	// live is true for a view from the API server, and false for the watch's.
	live bool
	// expired holds the reservations whose time was up before the view was taken.
	expired map[reservationKey]bool
	// foreign is a watermark that the API server has not reached, so it came from another cluster's backup.
	foreign string
	state   v1alpha1.LedgerState
	quotas  []types.UID
	teams   []string
	claims  claimView
}

// Settle brings a namespace's ledger up to date, and creates it if it is missing. It returns the ledger, and the time
// after which it must be called again even if nothing happens. Settling twice is the same as settling once.
// teams is the path of the namespace's team. Calls for one namespace must not overlap.
func (s *Settler) Settle(ctx context.Context, namespace *corev1.Namespace, quotas []types.UID, teams ...string) (*v1alpha1.GPULedger, time.Duration, error) {
	ledger, err := s.api.Get(ctx, namespace.Name)
	missing := apierrors.IsNotFound(err)
	if err == nil && edited(ledger) {
		log.FromContext(ctx).Info("Someone has edited the GPULedger, so it is replaced", "ledger", ledger.Name)
		err = s.api.Delete(ctx, ledger)
		missing = err == nil
	}
	if missing {
		ledger = &v1alpha1.GPULedger{Spec: v1alpha1.GPULedgerSpec{State: v1alpha1.LedgerClosed, Stamp: 1}}
		ledger.Name = namespace.Name
		ledger.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}}
		err = s.api.Create(ctx, ledger)
	}
	if err != nil {
		return nil, 0, err
	}

	t := s.observe(ledger)
	p, err := s.prepare(ctx, ledger, t, quotas[:min(len(quotas), maxQuotas)], teams)
	if err != nil {
		return nil, 0, err
	}
	if p != nil {
		ledger, err = s.store(ctx, ledger, p)
		if err != nil {
			return nil, 0, err
		}
		if p.live { // Only now, since a failed write would lose what the list found.
			t.audited = s.clock.Now()
		}
		if p.live || p.claims.live {
			t.behindSince = time.Time{}
		}
	}
	return ledger, s.nextDeadline(ledger, s.observe(ledger)), nil
}

// observe starts the timers of what is new in the ledger.
func (s *Settler) observe(ledger *v1alpha1.GPULedger) *timers {
	now := s.clock.Now()
	s.mu.Lock()
	t := s.timers[ledger.Name]
	if t == nil || t.ledger != ledger.UID {
		t = &timers{ledger: ledger.UID, appeared: now, audited: now}
		s.timers[ledger.Name] = t
	}
	s.mu.Unlock()

	seen := make(map[reservationKey]time.Time, len(ledger.Spec.Reservations))
	for _, r := range ledger.Spec.Reservations {
		key := keyOf(&r)
		seen[key] = t.reservations[key]
		if seen[key].IsZero() {
			seen[key] = now
		}
	}
	t.reservations = seen
	return t
}

// prepare takes a view of the pods and of the claims: the watch's where that will do, else a live one. It returns nil if there is nothing to do yet.
func (s *Settler) prepare(ctx context.Context, ledger *v1alpha1.GPULedger, t *timers, quotas []types.UID, teams []string) (*settlement, error) {
	state, err := s.nextState(ctx, ledger, t)
	if err != nil {
		return nil, err
	}
	p := &settlement{state: state, quotas: quotas, teams: teams, expired: map[reservationKey]bool{}}
	for key, since := range t.reservations {
		if s.clock.Since(since) >= manager.CommitWindow {
			p.expired[key] = true
		}
	}

	podExpired, claimExpired := p.expiredKinds(ledger)
	recount := state != ledger.Spec.State || len(quotas) > 0 && !countedUnder(ledger, quotas)
	if err := s.viewPods(ctx, ledger, p, recount || podExpired || s.clock.Since(t.audited) >= auditInterval); err != nil {
		return nil, err
	}
	if err := s.viewClaims(ctx, ledger, p, claimExpired || state == v1alpha1.LedgerOpen && (recount || ledger.Spec.Claims == nil)); err != nil {
		return nil, err
	}
	if !p.live && !p.claims.live {
		if p.follows(ledger) || s.apply(p, ledger) == nil {
			t.behindSince = time.Time{}
			return p, nil
		}
		if t.behindSince.IsZero() {
			t.behindSince = s.clock.Now()
		}
		if s.clock.Since(t.behindSince) < watchLagLimit {
			return nil, nil
		}
	}

	if !p.live && !p.followsPods(ledger) {
		if err := s.viewPods(ctx, ledger, p, true); err != nil {
			return nil, err
		}
	}
	// A list of the pods is also the audit, which a namespace without claims is spared for those.
	if !p.claims.live && (!p.claims.follows(ledger) || p.live && len(p.claims.seen) > 0) {
		return p, s.viewClaims(ctx, ledger, p, true)
	}
	return p, nil
}

// expiredKinds reports whether a pod's reservation has expired, and whether a claim's has.
func (p *settlement) expiredKinds(ledger *v1alpha1.GPULedger) (pod, claim bool) {
	for _, r := range ledger.Spec.Reservations {
		if p.expired[keyOf(&r)] {
			pod = pod || !isClaim(r.Name)
			claim = claim || isClaim(r.Name)
		}
	}
	return pod, claim
}

// viewPods gives the settlement a view of the pods, from the API server or from the watch.
func (s *Settler) viewPods(ctx context.Context, ledger *v1alpha1.GPULedger, p *settlement, live bool) (err error) {
	if !live {
		// The store moves while it is listed, so it takes both versions to say what the list holds.
		p.lo = s.pods.Version()
		p.pods, err = s.pods.Cached(ctx, ledger.Name)
		p.hi = s.pods.Version()
		return err
	}
	p.pods, p.lo, err = s.pods.Live(ctx, ledger.Name)
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	p.hi = p.lo
	p.live = true
	if !notOlder(p.lo, ledger.Spec.Watermark) {
		p.foreign = ledger.Spec.Watermark
	}
	return nil
}

// nextState moves a ledger towards Open.
//
// No ledger opens before a quota is marked, and the marks are read only after the ledger exists. So if there is none,
// no earlier ledger was open and this is the first. If there is one, an earlier ledger's reservations may still become pods.
func (s *Settler) nextState(ctx context.Context, ledger *v1alpha1.GPULedger, t *timers) (v1alpha1.LedgerState, error) {
	state := ledger.Spec.State
	if state == v1alpha1.LedgerOpen {
		return state, nil
	}
	marked, err := s.inForce(ctx, ledger.Name)
	switch {
	case err != nil:
		return "", fmt.Errorf("reading quotas: %w", err)
	case !marked:
		return v1alpha1.LedgerOpening, nil
	case state == v1alpha1.LedgerOpening || s.clock.Since(t.appeared) >= s.closedFor:
		return v1alpha1.LedgerOpen, nil
	}
	return state, nil
}

// follows reports whether the views hold every pod and claim whose reservation the ledger has dropped.
func (p *settlement) follows(ledger *v1alpha1.GPULedger) bool {
	return p.followsPods(ledger) && p.claims.follows(ledger)
}

func (p *settlement) followsPods(ledger *v1alpha1.GPULedger) bool {
	watermark := ledger.Spec.Watermark
	return notOlder(p.hi, p.lo) && (watermark == p.foreign || notOlder(p.lo, watermark))
}

// settles reports whether the view shows what became of the write that a reservation is for.
func (p *settlement) settles(r *v1alpha1.Reservation) bool {
	view := p.pods
	if isClaim(r.Name) {
		view = p.claims.seen
	}
	object, seen := view[r.UID]
	return seen && (r.Update.Version == "" || object.Version != r.Update.Version && notOlder(object.Version, r.Update.Version))
}

// deleted reports whether a watch has seen the pod or claim of a reservation go.
func (s *Settler) deleted(r *v1alpha1.Reservation) bool {
	if isClaim(r.Name) {
		return s.claims != nil && s.claims.Deleted(r.UID)
	}
	return s.pods.Deleted(r.UID)
}

// apply returns the ledger that the settlement leads to, or nil if nothing would change.
func (s *Settler) apply(p *settlement, ledger *v1alpha1.GPULedger) *v1alpha1.GPULedger {
	used, claims := p.claims.count(ledger)
	var borrowed gpu.Usage
	for _, pod := range p.pods {
		if used = used.Add(pod.Usage); pod.Borrowed {
			borrowed = borrowed.Add(pod.Usage)
		}
	}
	spec := v1alpha1.GPULedgerSpec{
		State: p.state, Quotas: slices.Clone(p.quotas), Teams: slices.Clone(p.teams), Used: used.API(), Borrowed: apiOrNone(borrowed), Watermark: p.hi, Claims: claims,
	}
	for _, r := range ledger.Spec.Reservations {
		if !p.settles(&r) && !p.expired[keyOf(&r)] && !s.deleted(&r) {
			spec.Reservations = append(spec.Reservations, r)
		}
	}
	old, next := &ledger.Spec, withSpec(ledger, spec)
	if delete(next.Labels, v1alpha1.LabelTeam); len(p.teams) > 0 {
		metav1.SetMetaDataLabel(&next.ObjectMeta, v1alpha1.LabelTeam, p.teams[0])
	}
	sameTeams := slices.Equal(spec.Teams, old.Teams) && borrowed == usageOrNone(old.Borrowed)
	if sameTeams && maps.Equal(next.Labels, ledger.Labels) && spec.State == old.State && slices.Equal(spec.Quotas, old.Quotas) && gpu.UsageFromAPI(spec.Used) == gpu.UsageFromAPI(old.Used) &&
		old.Used.GPUs != nil && len(spec.Reservations) == len(old.Reservations) && old.Watermark != p.foreign && p.claims.changesNothing(old.Claims, claims) {
		return nil
	}
	return next
}

// store writes the settlement. A view stays good while webhooks add reservations, so a conflict only costs a new read.
func (s *Settler) store(ctx context.Context, ledger *v1alpha1.GPULedger, p *settlement) (*v1alpha1.GPULedger, error) {
	planned := ledger
	for range maxAttempts {
		next := s.apply(p, ledger)
		if next == nil {
			return ledger, nil
		}
		if ledger.UID != planned.UID || ledger.Spec.State != planned.Spec.State || edited(ledger) || !p.follows(ledger) {
			break
		}
		err := s.api.Update(ctx, next)
		if err == nil {
			return next, nil
		} else if !apierrors.IsConflict(err) {
			return nil, err
		}
		ledger, err = s.api.Get(ctx, ledger.Name)
		if err != nil {
			return nil, err
		}
	}
	return nil, ErrContended
}

// nextDeadline returns the time until the first of the timers runs out.
func (s *Settler) nextDeadline(ledger *v1alpha1.GPULedger, t *timers) time.Duration {
	wait := auditInterval - s.clock.Since(t.audited)
	if ledger.Spec.State == v1alpha1.LedgerClosed {
		wait = min(wait, s.closedFor-s.clock.Since(t.appeared))
	}
	if !t.behindSince.IsZero() {
		wait = min(wait, watchLagLimit/4)
	}
	for _, since := range t.reservations {
		wait = min(wait, manager.CommitWindow-s.clock.Since(since))
	}
	return max(wait, time.Millisecond)
}
