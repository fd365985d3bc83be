// Package ledger keeps quotas exact across webhook replicas and failovers.
//
// A namespace's GPULedger holds what its pods use and what has been admitted but not seen yet. The Reserver admits a pod
// only once its reservation is stored, by compare-and-swap. The Settler moves reservations into use, in one write each time.
// So use and reservations together never fall below what exists or can still come to exist.
//
// An update of a pod reserves what it adds to the cost. It applies to one resource version, and is settled by any later one.
//
// A ResourceClaim is reserved twice. Its creation reserves the most that it could cost. That price can rise with no write that could be
// refused: a more expensive card joins, or the claim gives a cheap one back. So its allocation reserves the whole cost of the devices,
// and is checked against pods and allocated claims alone. Those never exceed a quota, whatever the unallocated claims are priced at.
//
// teams.go says how the same ledgers keep the amounts of teams exact.
package ledger

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// Bounds that the GPULedger's schema also has.
const (
	// MaxReservations keeps a ledger under etcd's size limit.
	MaxReservations = 2048
	maxQuotas       = 32
)

// maxModelBytes leaves the names of models only what room the rest of MaxReservations does not need.
const maxModelBytes = 200 << 10

// API reads and writes ledgers, with the API server's errors. A ledger is named after its namespace.
type API interface {
	// Cached returns the ledger as a watch last showed it, or nil. It must not be changed.
	Cached(ctx context.Context, namespace string) *v1alpha1.GPULedger
	// Get returns the ledger as it is now.
	Get(ctx context.Context, namespace string) (*v1alpha1.GPULedger, error)
	// Create and Update leave the stored object in ledger. Update fails if the ledger has changed since it was read.
	Create(ctx context.Context, ledger *v1alpha1.GPULedger) error
	Update(ctx context.Context, ledger *v1alpha1.GPULedger) error
	// Delete leaves alone another ledger that has taken this one's place.
	Delete(ctx context.Context, ledger *v1alpha1.GPULedger) error
}

// BalanceOf returns a ledger's use and the sum of its reservations.
func BalanceOf(ledger *v1alpha1.GPULedger) budget.Balance { return addUp(ledger).without(slot{}) }

// totals is a ledger in the form in which it is added up.
type totals struct {
	used gpu.Usage
	// unallocated is the part of used that is for claims which hold no device.
	unallocated gpu.Usage
	// reserved holds the sum of the slots for each purpose.
	reserved [purposes]gpu.Usage
	// largest holds the largest reservation for each slot.
	largest map[slot]gpu.Usage
	// entries holds the number of reservations for each slot.
	entries map[slot]int
	// modelBytes is the length of the names of models in all reservations.
	modelBytes int
}

// purpose is the kind of write that a reservation is for.
type purpose int

const (
	forPod purpose = iota
	forNewClaim
	forAllocation
	purposes
)

// slot is what only one of several admitted writes can take: the name of a new object, or one version of an object that exists.
type slot struct {
	purpose purpose
	name    string
	uid     types.UID
	version string
}

func slotOf(uid types.UID, name, version string) slot {
	switch {
	case isClaim(name) && version == "":
		return slot{purpose: forNewClaim, name: name}
	case isClaim(name):
		return slot{purpose: forAllocation, uid: uid, version: version}
	case version == "":
		return slot{name: name}
	}
	return slot{uid: uid, version: version}
}

// isClaim reports whether a reservation's name is that of a ResourceClaim. The kind is in the name, since a release that knows
// no claims would drop a field for it, and then count a claim and a pod of one name as one.
func isClaim(name string) bool { return strings.HasPrefix(name, v1alpha1.ReservedClaimPrefix) }

func slotOfReservation(r *v1alpha1.Reservation) slot { return slotOf(r.UID, r.Name, r.Update.Version) }

func usageOf(r *v1alpha1.Reservation) gpu.Usage {
	usage := gpu.Usage{Requests: gpu.AmountsFromAPI(r.Requests), Limits: gpu.AmountsFromAPI(r.Limits), Workers: 1, Cards: gpu.CardsFromAPI(r.GPUs)}
	if r.Update.Resize {
		usage.Workers = 0
	}
	return usage
}

// usageOrNone and apiOrNone convert a part of the use, which a ledger leaves out while it is nothing.
func usageOrNone(usage *v1alpha1.Usage) gpu.Usage {
	if usage == nil {
		return gpu.Usage{}
	}
	return gpu.UsageFromAPI(*usage)
}

func apiOrNone(usage gpu.Usage) *v1alpha1.Usage {
	if usage == (gpu.Usage{}) {
		return nil
	}
	return new(usage.API())
}

func addUp(ledger *v1alpha1.GPULedger) *totals {
	b := &totals{used: gpu.UsageFromAPI(ledger.Spec.Used), unallocated: unallocatedOf(ledger.Spec.Claims), largest: map[slot]gpu.Usage{}, entries: map[slot]int{}}
	for i := range ledger.Spec.Reservations {
		r := &ledger.Spec.Reservations[i]
		b.add(slotOfReservation(r), usageOf(r))
	}
	return b
}

func (b *totals) add(s slot, usage gpu.Usage) {
	before := b.largest[s]
	b.entries[s]++
	b.modelBytes += len(usage.Cards)
	b.largest[s] = before.Max(usage)
	b.reserved[s.purpose] = b.reserved[s.purpose].Add(b.largest[s].Subtract(before))
}

// without returns the balance that a write for this slot adds to.
func (b *totals) without(s slot) budget.Balance {
	reserved := b.reserved
	reserved[s.purpose] = reserved[s.purpose].Subtract(b.largest[s])
	if s.purpose == forAllocation {
		return budget.Balance{Used: b.used.Subtract(b.unallocated), Reserved: reserved[forPod].Add(reserved[forAllocation])}
	}
	balance := budget.Balance{Used: b.used, Reserved: reserved[forPod].Add(reserved[forNewClaim])}
	if allocations := reserved[forAllocation]; allocations != (gpu.Usage{}) {
		// An allocation takes the place of its claim's price, so it counts only as far as those prices do not cover it.
		prices := b.unallocated.Add(reserved[forNewClaim])
		uncovered := allocations.Subtract(prices)
		uncovered.Cards = allocations.Cards.Above(prices.Cards)
		balance.Reserved = balance.Reserved.Add(uncovered)
	}
	return balance
}

// Updates returns what is reserved for an update of each pod's version.
func Updates(ledger *v1alpha1.GPULedger) func(uid types.UID, version string) gpu.Usage {
	b := addUp(ledger)
	return func(uid types.UID, version string) gpu.Usage { return b.largest[slot{uid: uid, version: version}] }
}

// countedUnder reports whether one of these quotas has been there ever since the ledger was last counted.
func countedUnder(ledger *v1alpha1.GPULedger, quotas []types.UID) bool {
	return slices.ContainsFunc(quotas, func(uid types.UID) bool { return slices.Contains(ledger.Spec.Quotas, uid) })
}

// ByModel reports whether the ledger has every GPU by its model, as caps in GPUs need.
func ByModel(ledger *v1alpha1.GPULedger) bool {
	return ledger.Spec.Used.GPUs != nil && !slices.ContainsFunc(ledger.Spec.Reservations, func(r v1alpha1.Reservation) bool { return r.GPUs == nil })
}

// edited reports whether anyone but Quotient has written the ledger, which may then lack use or reservations.
func edited(ledger *v1alpha1.GPULedger) bool {
	return ledger.Spec.Stamp != ledger.Generation
}

// notOlder reports whether resource version a is known to be b or later.
func notOlder(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order >= 0
}

// withSpec returns a copy of ledger that can be written, without copying the reservations that it is about to replace.
func withSpec(ledger *v1alpha1.GPULedger, spec v1alpha1.GPULedgerSpec) *v1alpha1.GPULedger {
	next := &v1alpha1.GPULedger{ObjectMeta: *ledger.ObjectMeta.DeepCopy(), Spec: spec}
	// One empty entry clears the managed fields, and the API server then spends no time on keeping them.
	next.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	next.Spec.Stamp = ledger.Generation + 1
	return next
}
