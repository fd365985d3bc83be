package ledger

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// firstVersion is the claims' watermark until one has been counted. Every view has reached it.
const firstVersion = "1"

// Claims tells what a namespace's ResourceClaims for GPUs cost, as Pods does for pods. Their resource versions are not comparable with those of pods.
type Claims Pods

// WithClaims has the Settler count ResourceClaims too, and returns it. It must be called before the first Settle.
func (s *Settler) WithClaims(claims Claims) *Settler {
	s.claims = claims
	return s
}

// NameForPodsClaim returns the name under which the claim controller's tries for one entry of a pod are reserved.
func NameForPodsClaim(pod types.UID, entry string) string {
	return v1alpha1.ReservedClaimPrefix + string(pod) + "/" + entry
}

// ReservedForClaims returns what is reserved under such names, by the pod's UID.
func ReservedForClaims(ledger *v1alpha1.GPULedger) map[types.UID]gpu.Usage {
	reserved := map[types.UID]gpu.Usage{}
	for s, usage := range addUp(ledger).largest {
		if pod, _, forEntry := strings.Cut(strings.TrimPrefix(s.name, v1alpha1.ReservedClaimPrefix), "/"); forEntry {
			reserved[types.UID(pod)] = reserved[types.UID(pod)].Add(usage)
		}
	}
	return reserved
}

// claimView is a namespace's claims at one time. It is empty if claims are not counted.
type claimView struct {
	taken bool
	seen  map[types.UID]Seen
	// The view holds every change up to version lo.
	lo string
	// live is true for a view from the API server, and false for the watch's.
	live bool
	// foreign is a watermark that the API server has not reached.
	foreign string
	// after is the resource version of the ledger that was read before the view was taken.
	after string
}

// viewClaims gives the settlement a view of the claims, from the API server or from the watch.
func (s *Settler) viewClaims(ctx context.Context, ledger *v1alpha1.GPULedger, p *settlement, live bool) (err error) {
	if s.claims == nil {
		return nil
	}
	v := claimView{taken: true, live: live, after: ledger.ResourceVersion}
	if live {
		v.seen, v.lo, err = s.claims.Live(ctx, ledger.Name)
	} else {
		v.lo = s.claims.Version()
		v.seen, err = s.claims.Cached(ctx, ledger.Name)
	}
	if err != nil {
		return fmt.Errorf("listing ResourceClaims: %w", err)
	}
	if counted := ledger.Spec.Claims; live && counted != nil && !notOlder(v.lo, counted.Watermark) {
		v.foreign = counted.Watermark
	}
	p.claims = v
	return nil
}

// follows reports whether the view holds every claim whose reservation the ledger has dropped.
func (v *claimView) follows(ledger *v1alpha1.GPULedger) bool {
	counted := ledger.Spec.Claims
	switch {
	case !v.taken:
		return true
	case counted == nil: // A later write may have dropped a watermark that this view has not reached.
		return ledger.ResourceVersion == v.after
	}
	return counted.Watermark == v.foreign || notOlder(v.lo, counted.Watermark)
}

// count returns what the claims cost, and what the ledger is to record of them. Only a live view can make the first record.
//
// The watermark is the version of the newest claim, and not that of the view. Most clusters change few claims, and their watch
// would reach the version of a live list only with its next bookmark.
func (v *claimView) count(ledger *v1alpha1.GPULedger) (gpu.Usage, *v1alpha1.LedgerClaims) {
	before := ledger.Spec.Claims
	record := &v1alpha1.LedgerClaims{Watermark: firstVersion}
	if before != nil && before.Watermark != v.foreign {
		record.Watermark = before.Watermark
	}
	var used, unallocated gpu.Usage
	for _, claim := range v.seen {
		used = used.Add(claim.Usage)
		if claim.Unallocated {
			unallocated = unallocated.Add(claim.Usage)
		}
		if notOlder(claim.Version, record.Watermark) {
			record.Watermark = claim.Version
		}
	}
	if !v.taken || before == nil && !v.live {
		return used, nil
	}
	record.Unallocated = apiOrNone(unallocated)
	return used, record
}

// changesNothing reports whether a new record of the claims is not worth a write. A watermark that has only risen is not.
func (v *claimView) changesNothing(before, after *v1alpha1.LedgerClaims) bool {
	if before == nil || after == nil {
		return before == after
	}
	return before.Watermark != v.foreign && unallocatedOf(before) == unallocatedOf(after)
}

func unallocatedOf(claims *v1alpha1.LedgerClaims) gpu.Usage {
	if claims == nil {
		return gpu.Usage{}
	}
	return usageOrNone(claims.Unallocated)
}
