package metering

import (
	"context"
	"errors"
	"time"
	"unique"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/quota/internal/claimstore"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get

func (m *Meter) observeClaim(c claimstore.Change) {
	when := m.lag.date(c.LastHeard)
	m.inbox.put(func() { m.applyClaim(c, when) })
}

// applyClaim counts a claim while it is allocated. It does not say since when it has been, so its version is always stored.
func (m *Meter) applyClaim(c claimstore.Change, when interval) {
	claim, h := c.Claim, m.holders[c.Claim.UID]
	if c.Gone || claim.Status.Allocation == nil {
		if h != nil {
			m.end(h, when.from)
		}
		return
	}
	charge, version := m.inventory.ChargeClaim(claim), claim.ResourceVersion
	switch {
	case h != nil && errors.Is(charge.Problem, pricing.ErrUnpublished): // Its driver is restarting.
		m.change(h, h.holding(), version, when)
		if h.claim.guessed == nil {
			return
		}
	case h != nil:
		m.change(h, holdingOf(charge.Current.Total, h.holding().user), version, when)
	case charge.Current.Total.Cards != "":
		h = &holder{uid: claim.UID, account: m.accountOf(claim.Namespace), since: when.seen, claim: &heldClaim{consumer: consumerOf(claim)}}
		h.held = unique.Make(holdingOf(charge.Current.Total, ""))
		if h.account.resumes(claim.UID, version) {
			h.since = time.Time{}
		}
		if m.begin(h, version); h.claim.consumer != "" {
			m.nameless.Add(h.uid)
		}
	default:
		return
	}
	if h.claim.guessed = nil; charge.Guessed {
		h.claim.guessed = claim
	}
}

// consumerOf names the pod that a claim was made for. A claim that pods share has none, and so no user.
func consumerOf(claim *resourcev1.ResourceClaim) string {
	if owner := dra.OwningPod(claim); owner != nil {
		return owner.Name
	}
	return ""
}

// readUsers gives claims the users of their pods, which no cache has. A claim is counted without one until then.
func (m *Meter) readUsers(ctx context.Context) {
	for {
		uid, ended := m.nameless.Get()
		if ended {
			return
		}
		if err := m.readUser(ctx, uid); client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Could not read the user of a ResourceClaim's pod")
			m.nameless.AddAfter(uid, retryPause)
		}
		m.nameless.Done(uid)
	}
}

func (m *Meter) readUser(ctx context.Context, uid types.UID) error {
	m.mu.Lock()
	h := m.holders[uid]
	m.mu.Unlock()
	if h == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pod := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
	if err := m.options.Live.Get(ctx, client.ObjectKey{Namespace: h.account.namespace, Name: h.claim.consumer}, pod); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.holders[uid] == h {
		// Hours of another month or team stay where they are.
		since := usage.Latest(h.since, usage.Latest(usage.MonthOf(now()), h.account.moved))
		held := h.holding()
		h.count(held.amounts(), -1, since)
		held.user = usage.UserOf(pod, m.options.UserKeys)
		h.held = unique.Make(held)
		h.count(held.amounts(), 1, since)
	}
	return nil
}
