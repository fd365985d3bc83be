// Package metering adds up the GPU-hours of every namespace, and keeps them in GPUUsage objects. Only the leader runs it.
//
// Where a time is in doubt, it takes the one that counts less, so a report is never above what was held.
package metering

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/quota/internal/claimstore"
	"quotient.dev/quotient/quota/internal/podstore"
)

const (
	// tickInterval is how often measurements are read and budgets are brought up to date.
	tickInterval = 5 * time.Second
	// retryPause follows a call to the API server that has failed, and callTimeout ends one that hangs.
	retryPause, callTimeout = 5 * time.Second, 30 * time.Second
	// recentMonthEnd is how long after a month's end a new leader still counts that month for a namespace that has no record.
	recentMonthEnd = time.Hour
)

// Options is what a Meter needs.
type Options struct {
	// Client reads from the cache, and Live from the API server.
	Client   client.Client
	Live     client.Reader
	Recorder events.EventRecorder

	Inventory func(context.Context) (*pricing.Inventory, error)
	Members   func(context.Context) (*team.Members, error)
	Dialects  dialect.Options
	// UserKeys is as for usage.UserOf.
	UserKeys []string
	// Watching reports whether the watches of the pods and the claims are open.
	Watching func() bool
	// Silent reports whether a node's agent has stopped reporting.
	Silent func(node string) bool
	// Counted is called whenever Hours may have changed.
	Counted func(context.Context)
}

// Meter counts for one term as leader.
type Meter struct {
	options Options
	inbox   inbox
	lag     *lag
	// due holds the namespaces whose records are to be written, and nameless the claims whose user is yet to be read.
	due      workqueue.TypedDelayingInterface[string]
	nameless workqueue.TypedDelayingInterface[types.UID]
	// published is nil until every pod has been counted.
	published atomic.Pointer[published]
	// damaged counts the records that were set aside, and failing is true while the last call for a record has failed.
	damaged atomic.Int64
	failing atomic.Bool

	mu        sync.Mutex
	opened    time.Time
	inventory *pricing.Inventory
	members   *team.Members
	accounts  map[string]*account
	holders   map[types.UID]*holder
}

// account is one namespace.
type account struct {
	*usage.Account
	namespace string
	// moved is when its teams last changed.
	moved time.Time
	// recalled holds the Versions of the record that it goes on from, until every pod has been counted.
	recalled map[string]string
	// versions holds those that are to be stored.
	versions map[types.UID]string
	// unwritten holds the spans that have been sealed and are not known to be stored.
	unwritten []*usage.Span
	// series is the size of its last record, and interval the time from that until the next.
	series   int
	interval time.Duration
}

// New returns a Meter, which knows nothing until it runs.
func New(options Options) *Meter {
	return &Meter{options: options, inbox: inbox{ready: make(chan struct{}, 1)}, accounts: map[string]*account{}, holders: map[types.UID]*holder{}}
}

// Run counts until ctx ends. claims is nil where none are charged.
func (m *Meter) Run(ctx context.Context, pods *podstore.Cache, claims *claimstore.Cache) {
	m.due = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{})
	m.nameless = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[types.UID]{})
	defer m.due.ShutDown()
	defer m.nameless.ShutDown()
	m.lag = followLag(ctx, m.options.Watching)
	// 1. Read how far the last leader has counted.
	if !m.persist(ctx, "Could not read the GPUUsage records, so no usage is counted yet", m.recall) {
		return
	}
	// 2. Count the time since then for the pods and claims that exist.
	m.followPods(pods)
	if claims != nil {
		claims.Observe(m.observeClaim)
	}
	m.step(ctx, true)
	// 3. Follow their changes, and store the sums.
	go m.writeRecords(ctx)
	go m.expireRecords(ctx)
	go m.readUsers(ctx)
	ticks := time.Tick(tickInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.inbox.ready:
			m.step(ctx, false)
		case <-ticks:
			m.step(ctx, true)
		}
	}
}

// step applies the changes that have come. On a tick it also does all that the passing of time asks for.
func (m *Meter) step(ctx context.Context, tick bool) {
	m.mu.Lock()
	repriced, err := m.refresh(ctx)
	if err != nil { // The caches are filled, so the term has ended.
		m.mu.Unlock()
		log.FromContext(ctx).Error(err, "Could not read the nodes and teams for usage")
		return
	}
	for _, apply := range m.inbox.take() {
		apply()
	}
	if repriced {
		m.reprice(now())
	}
	if tick {
		m.tick(ctx, now())
	}
	m.mu.Unlock()
	if tick {
		m.options.Counted(ctx)
	}
}

// refresh reads the inventory and the teams, and reports whether the first has changed.
func (m *Meter) refresh(ctx context.Context) (changed bool, err error) {
	inventory, err := m.options.Inventory(ctx)
	if err != nil {
		return false, err
	}
	members, err := m.options.Members(ctx)
	if err != nil {
		return false, err
	}
	changed = inventory != m.inventory
	m.inventory, m.members = inventory, members
	return changed, nil
}

func (m *Meter) tick(ctx context.Context, at time.Time) {
	m.endAbandoned(at)
	m.measure(ctx, at)
	for name, a := range m.accounts {
		a.recalled = nil
		a.Advance(at)
		if a.MoveTo(m.members.Of(name).Names()) {
			a.moved = at
			m.writeSoon(a)
		}
		if a.ForgetPeriods(at) && len(a.unwritten) == 0 {
			delete(m.accounts, name)
		}
	}
	// The hours in a status never fall, so they must not have any that are still in doubt.
	if m.published.Load() == nil || !m.lag.isBehind() {
		m.publish(at)
	}
}

// accountOf returns a namespace's account. A new one counts from the start of the month, since no record has any of that.
func (m *Meter) accountOf(namespace string) *account {
	if m.accounts[namespace] == nil {
		m.openAccount(namespace, usage.MonthOf(now().Add(-recentMonthEnd)))
	}
	return m.accounts[namespace]
}

func (m *Meter) openAccount(namespace string, start time.Time) *account {
	a := &account{Account: usage.NewAccount(m.members.Of(namespace).Names(), start, m.opened), namespace: namespace, versions: map[types.UID]string{}}
	m.accounts[namespace] = a
	return a
}

// persist repeats a call until it succeeds. It reports false if ctx ends first.
func (m *Meter) persist(ctx context.Context, failure string, call func(context.Context) error) bool {
	for !m.attempt(ctx, failure, call) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(retryPause):
		}
	}
	return true
}

// attempt makes a call for records, and reports whether it has succeeded.
func (m *Meter) attempt(ctx context.Context, failure string, call func(context.Context) error) bool {
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := call(bounded)
	if m.failing.Store(err != nil); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, failure)
	}
	return err == nil
}

// inbox passes changes from the caches, which must not wait, to the Meter.
type inbox struct {
	ready   chan struct{}
	mu      sync.Mutex
	changes []func()
}

func (b *inbox) put(apply func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.changes = append(b.changes, apply)
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

func (b *inbox) take() (changes []func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	changes, b.changes = b.changes, nil
	return changes
}
