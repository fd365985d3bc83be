package quota

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/ledger"
)

// ClaimWrite is the creation of a ResourceClaim for GPUs, or the update that allocates it.
type ClaimWrite struct {
	// Claim is the claim afterwards, with its name and UID. Cost is what it then costs.
	Claim *resourcev1.ResourceClaim
	Cost  workload.Cost
	// ByClaimController is true if Kubernetes' claim controller creates it, from a template.
	ByClaimController bool
	// Version and Attempt are set for an allocation, as in Update.
	Version string
	Attempt types.UID
	DryRun  bool
}

// AdmitClaim is Admit for a ResourceClaim. A claim cannot wait behind a gate, so a quota that queues refuses it like any other,
// and also while room is kept for a pod that comes before the claim's own.
func (s *Store) AdmitClaim(ctx context.Context, w ClaimWrite) ([]string, error) {
	if w.Version == "" {
		quotas, err := List(ctx, s.quotas, w.Claim.Namespace)
		if err != nil {
			return nil, unavailable(err)
		}
		if quotas.ExceededAlone(w.Cost) == nil { // Otherwise its turn would not help.
			if err := s.checkTurn(ctx, quotas, w.Claim); err != nil {
				return nil, err
			}
		}
	}
	request := ledger.Request{UID: w.Claim.UID, Name: w.reservedName(), Version: w.Version, Attempt: w.Attempt, DryRun: w.DryRun}
	return s.reserve(ctx, w.Claim.Namespace, request, w.Cost)
}

// reservedName returns the name under which the claim is reserved.
//
// If something else refuses a claim that Quotient has admitted, the claim controller tries again within milliseconds, under a new
// generated name. It keeps one claim for each entry of a pod, so those tries share a name here, and hold the room once.
func (w ClaimWrite) reservedName() string {
	owner := dra.OwningPod(w.Claim)
	if w.ByClaimController && owner != nil {
		return ledger.NameForPodsClaim(owner.UID, w.Claim.Annotations[resourcev1.PodResourceClaimAnnotation])
	}
	return v1alpha1.ReservedClaimPrefix + w.Claim.Name
}

// checkTurn refuses a new claim while room is kept for the head of the queue, unless the claim is for that pod or for one before it.
func (s *Store) checkTurn(ctx context.Context, quotas budget.Quotas, claim *resourcev1.ResourceClaim) error {
	head := quotas.QueueHead()
	if head == nil {
		return nil
	}
	kept := fmt.Sprintf("the quota's room is kept for pod %s, which is next in the queue", head.Head)
	owner := dra.OwningPod(claim)
	switch {
	case owner == nil:
		return reason.RoomKeptForQueue.Errorf("%s. Create the claim once no pod waits, or use a ResourceClaimTemplate, whose pod has a place in the queue", kept)
	case owner.Name == head.Head:
		return nil
	}
	var own, first corev1.Pod
	for name, pod := range map[string]*corev1.Pod{owner.Name: &own, head.Head: &first} {
		if err := s.live.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: name}, pod); err != nil {
			return fmt.Errorf("the claim's place in the queue cannot be told yet: %w; %w", err, ErrUnavailable)
		}
	}
	if workload.CompareQueued(&own, &first) < 0 {
		return nil
	}
	return reason.RoomKeptForQueue.Errorf("%s. Waiting can help: the claim is made when the turn of pod %s comes", kept, owner.Name)
}
