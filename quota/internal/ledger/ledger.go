// Package ledger keeps quotas exact across webhook replicas and failovers.
//
// A namespace's GPULedger holds what its pods use and what has been admitted but not seen yet. The Reserver admits a pod
// only once its reservation is stored, by compare-and-swap. The Settler moves reservations into use, in one write each time.
// So use and reservations together never fall below what exists or can still come to exist.
package ledger

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// Bounds that the GPULedger's schema also has.
const (
	// MaxReservations keeps a ledger under etcd's size limit.
	MaxReservations = 2048
	maxQuotas       = 32
)

// API reads and writes ledgers, with the API server's errors. A ledger is named after its namespace.
type API interface {
	// Cached gives the ledger as a watch last showed it, or nil. It must not be changed.
	Cached(ctx context.Context, namespace string) *v1alpha1.GPULedger
	// Get gives the ledger as it is now.
	Get(ctx context.Context, namespace string) (*v1alpha1.GPULedger, error)
	// Create and Update leave the stored object in ledger. Update fails if the ledger has changed since it was read.
	Create(ctx context.Context, ledger *v1alpha1.GPULedger) error
	Update(ctx context.Context, ledger *v1alpha1.GPULedger) error
}

// Balance is what a ledger holds.
type Balance struct {
	Used, Reserved gpu.Usage
}

// Total gives use and reservations together.
func (b Balance) Total() gpu.Usage { return b.Used.Add(b.Reserved) }

// BalanceOf adds a ledger up.
func BalanceOf(ledger *v1alpha1.GPULedger) Balance { return open(ledger).Balance }

// books is a ledger in the form in which it is added up.
type books struct {
	Balance
	// byName holds the largest reservation under each pod name, since only one of those pods can exist at a time.
	byName map[string]gpu.Usage
}

func open(ledger *v1alpha1.GPULedger) *books {
	b := &books{Balance{Used: gpu.UsageFromAPI(ledger.Spec.Used)}, map[string]gpu.Usage{}}
	for i := range ledger.Spec.Reservations {
		r := &ledger.Spec.Reservations[i]
		b.add(r.Name, gpu.Usage{Requests: gpu.AmountsFromAPI(r.Requests), Limits: gpu.AmountsFromAPI(r.Limits), Workers: 1})
	}
	return b
}

func (b *books) add(name string, usage gpu.Usage) {
	before := b.byName[name]
	b.byName[name] = before.Max(usage)
	b.Reserved = b.Reserved.Add(b.byName[name].Subtract(before))
}

// without gives the balance that a new pod of this name adds to.
func (b *books) without(name string) Balance {
	return Balance{b.Used, b.Reserved.Subtract(b.byName[name])}
}

// counts reports whether one of these quotas has been there ever since the ledger was last counted.
func counts(ledger *v1alpha1.GPULedger, quotas []types.UID) bool {
	return slices.ContainsFunc(quotas, func(uid types.UID) bool { return slices.Contains(ledger.Spec.Quotas, uid) })
}

// notOlder reports whether resource version a is known to be b or later.
func notOlder(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order >= 0
}

// withSpec gives a copy of ledger that can be written, without copying the reservations that it is about to replace.
func withSpec(ledger *v1alpha1.GPULedger, spec v1alpha1.GPULedgerSpec) *v1alpha1.GPULedger {
	next := &v1alpha1.GPULedger{ObjectMeta: *ledger.ObjectMeta.DeepCopy(), Spec: spec}
	next.ManagedFields = nil
	return next
}
