package queue

import (
	"context"
	"iter"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/workload"
)

const (
	// claimPatience is the age from which a pod that lacks a claim is taken as refused. Most get theirs in milliseconds, and cost the queue nothing.
	claimPatience = 2 * time.Second
	// A pod is woken at pauses that double from firstWakePause. Its room is kept for the first keptWakes times.
	// After that something else refuses its claim, so it gives up the room between tries.
	keptWakes, firstWakePause = 4, 500 * time.Millisecond
)

// Claim is a ResourceClaim for GPUs as the syncer has counted it.
type Claim struct {
	*resourcev1.ResourceClaim
	Usage gpu.Usage
}

// holder returns the claim as the plan sees it. No pod outranks it, since a claim cannot be evicted.
func (c Claim) holder() plan.Holder {
	h := plan.Holder{Name: c.Name, UID: c.UID, Claim: true, Priority: math.MaxInt32, Usage: c.Usage, Ready: c.Status.Allocation != nil, Deletion: c.DeletionTimestamp}
	if owner := dra.OwningPod(c.ResourceClaim); owner != nil {
		h.Revision = plan.RevisionOfName(owner.Name)
	}
	return h
}

// addClaims adds the claims to a snapshot that has its waiting pods.
func addClaims(s *plan.Snapshot, claims iter.Seq[Claim]) {
	owned := map[types.UID]gpu.Usage{}
	for claim := range claims {
		s.Claims = append(s.Claims, claim.holder())
		if owner := dra.OwningPod(claim.ResourceClaim); owner != nil {
			owned[owner.UID] = owned[owner.UID].Add(claim.Usage)
		}
	}
	for i := range s.Waiting {
		s.Waiting[i].Owned = owned[s.Waiting[i].Pod.UID]
	}
}

// findRefused returns what each pod's missing GPU claims would cost, for the pods that have no gate of the quota to wait behind.
func (c *cycle) findRefused(ctx context.Context, namespace Namespace) map[types.UID]workload.Cost {
	if namespace.Templates == nil {
		return nil
	}
	var waiting []*Pod
	for pod := range namespace.Pods {
		if len(pod.AwaitedClaims()) == 0 || pod.Gated {
			continue
		}
		if left := claimPatience - c.options.Clock.Since(pod.Created()); left > 0 {
			c.requeueAfter(left)
			continue
		}
		waiting = append(waiting, pod)
	}
	if len(waiting) == 0 {
		return nil
	}
	templates, err := namespace.Templates(ctx, namespace.Name)
	if err != nil { // The gated pods must not wait for that.
		log.FromContext(ctx).Error(err, "Could not list the ResourceClaimTemplates")
		c.requeueAfter(time.Second)
		return nil
	}

	type entry struct {
		pod  types.UID
		name string
	}
	made := map[entry]bool{}
	for claim := range namespace.Claims {
		if owner := dra.OwningPod(claim.ResourceClaim); owner != nil {
			made[entry{owner.UID, claim.Annotations[resourcev1.PodResourceClaimAnnotation]}] = true
		}
	}
	prices := map[string]workload.Cost{}
	refused := map[types.UID]workload.Cost{}
	for _, pod := range waiting {
		for _, use := range pod.AwaitedClaims() {
			if templates[use.Template] == nil || made[entry{pod.UID, use.Entry}] {
				continue
			}
			if _, priced := prices[use.Template]; !priced {
				prices[use.Template] = namespace.Inventory.ChargeClaim(templates[use.Template]).Current
			}
			refused[pod.UID] = refused[pod.UID].WithClaim(prices[use.Template])
		}
	}
	return refused
}

// wake has the claim controller try the pods' claims again now. By itself it waits for up to 17 minutes, but any update of a pod ends that.
func (c *cycle) wake(ctx context.Context, pods []*corev1.Pod) {
	now := c.options.Clock.Now()
	errs := forEachPod(ctx, pods, func(ctx context.Context, pod *corev1.Pod) error {
		return c.annotate(ctx, pod, v1alpha1.AnnotationRetry, now.UTC().Format(time.RFC3339Nano))
	})
	for i, pod := range pods {
		if errs[i] != nil {
			log.FromContext(ctx).Error(errs[i], "Could not wake a pod that waits for its ResourceClaim", "pod", pod.Name)
		}
		// The try counts as failed until the claim appears, which takes the pod out of the queue.
		backoff, pause := c.state.pod(pod.UID).failAgain(firstWakePause, refusedBackoff)
		backoff.Refused, backoff.Until = backoff.Failures > keptWakes, c.options.Clock.Now().Add(pause)
		c.requeueAfter(firstWakePause)
	}
}
