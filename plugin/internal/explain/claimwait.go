package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// eventClaimFailed is the reason of the claim controller's event on a pod whose claim it could not make.
const eventClaimFailed = "FailedResourceClaimCreation"

// recordedClaimRefusal returns the claim controller's last word on a pod that still lacks a claim, or nil.
func recordedClaimRefusal(pod *corev1.Pod, events []corev1.Event) *refusal {
	if e := latest(events, eventClaimFailed); e.Message != "" && len(dra.AwaitedClaims(pod)) > 0 {
		return &refusal{message: e.Message}
	}
	return nil
}

// awaitedClaimCauses says why a pod's claims have not been made, from its events alone. No scheduler looks at such a pod.
func awaitedClaimCauses(pod *corev1.Pod, events []corev1.Event) []cause {
	if recorded := recordedClaimRefusal(pod, events); recorded != nil {
		return recorded.explain(change{claims: true})
	}
	if awaited := dra.AwaitedClaims(pod); len(awaited) > 0 {
		return []cause{claimNotMade(awaited[0].Entry)}
	}
	return nil
}

func claimNotMade(entry string) cause {
	return cause{
		Reason: reason.NotCreatedYet, Message: "Kubernetes' claim controller has not made its claim " + entry + " yet",
		Remedy: "Look again in a moment: the controller tries again by itself.",
	}
}

// missingCauses returns a cause for each template or shared claim that does not exist.
func missingCauses(uses []claimUse) (causes []cause) {
	for _, use := range uses {
		switch {
		case use.claim != nil:
		case use.template != "":
			causes = append(causes, because(reason.ClaimMissing, fmt.Sprintf("the %s %s, which its claim %s names, does not exist", kindTemplate, use.template, use.entry)))
		default:
			causes = append(causes, because(reason.ClaimMissing, fmt.Sprintf("the %s %s does not exist; a claim that a quota refused never does", kindClaim, use.shared)))
		}
	}
	return causes
}

// claimTrial is what would become of the new claims of one pod, or of one new claim.
type claimTrial struct {
	// answer is the server's to the first claim that it refuses, or else to the last.
	answer
	claims []*resourcev1.ResourceClaim
	// cost is that of all the claims. Unless priced is true, it has only what holds on any device.
	cost   workload.Cost
	priced bool
}

// tryClaims has the server admit each claim in a dry run, if it can be asked, and prices them locally.
func (in *inspector) tryClaims(ctx context.Context, claims []*resourcev1.ResourceClaim, askServer bool) *claimTrial {
	t := &claimTrial{claims: claims, priced: true}
	for _, claim := range claims {
		if !in.ignores(ctx, claim.Namespace) {
			charge, known := in.charge(ctx, claim)
			t.cost, t.priced = t.cost.WithClaim(charge.Current), t.priced && known
		}
		if !askServer || t.refusal != nil {
			continue
		}
		t.answer = in.askAfterEdits(in.quotasOf(ctx, claim.Namespace), func(options ...client.CreateOption) error {
			return in.client.Create(ctx, claim.DeepCopy(), options...)
		})
		if !t.given {
			in.couldNotCheck("%s: %s", serverOnly, t.whyNotGiven("create ResourceClaims in "+claim.Namespace))
		}
	}
	return t
}

func (t *claimTrial) price(pricing.Headroom) workload.Cost { return t.cost }

// admit charges the claims up to wanted times. A claim is never queued: one that does not fit is refused.
func (t *claimTrial) admit(state *quotaState, wanted int64) outcome {
	if t.refusal != nil {
		return outcome{causes: t.refusal.explain(change{pods: wanted, claims: true})}
	}
	defer state.team.within(inGuaranteeAtOnce)()
	result := outcome{admitted: state.charge(t.price, wanted)}
	if left := wanted - result.admitted; left > 0 {
		result.causes = quotaCauses(state.exceeded(t.cost).Causes(), change{pods: left, claims: true})
	}
	return result
}

// addClaimRefusal says who holds the room that new claims lack, and which selector would make a single one fit.
func (in *inspector) addClaimRefusal(ctx context.Context, r *report, t *claimTrial, state *quotaState, causes []cause) {
	if !hasReason(causes, reason.QuotaExceeded, reason.QuotaUnresolvable) {
		return
	}
	if !state.edited {
		r.HeldBy = in.quotaHolders(ctx, r.Namespace, causes)
	}
	defer state.team.within(inGuaranteeAtOnce)()
	if terms := state.terms(); t.priced && len(t.claims) == 1 && terms.Enforced() && terms.Headroom(t.cost) != pricing.FitsNow {
		if selector := in.nodes(ctx).inventory.SelectorWithRoom(&t.claims[0].Spec, terms.Headroom); selector != "" {
			r.WouldFit = append(r.WouldFit, "a claim whose requests have the selector "+selector)
		}
	}
}

// unmade returns the claims that are still to be made from templates.
func unmade(uses []claimUse) (claims []*resourcev1.ResourceClaim) {
	for _, use := range uses {
		if use.claim != nil && !use.stored {
			claims = append(claims, use.claim)
		}
	}
	return claims
}

// addClaims describes a stored pod's claims, and brings up to date why it waits for them.
func (in *inspector) addClaims(ctx context.Context, r *report, pod *corev1.Pod, events []corev1.Event) {
	if len(pod.Spec.ResourceClaims) == 0 {
		return
	}
	uses := in.claimsOf(ctx, pod)
	waits := r.Verdict == verdictWaiting && pod.Spec.NodeName == ""
	for _, use := range uses {
		if use.stored || waits { // The claims of a pod that has ended are gone.
			r.Claims = append(r.Claims, in.describeClaim(ctx, use))
		}
	}
	switch {
	case !waits || workload.Held(pod):
	case missingCauses(uses) != nil:
		r.Causes = missingCauses(uses)
	case len(dra.AwaitedClaims(pod)) > 0:
		in.whyNoClaim(ctx, r, pod, uses, recordedClaimRefusal(pod, events))
	case hasReason(r.Causes, reason.NoDeviceForClaim) && len(uses) > 0:
		r.HeldBy = in.deviceHolders(ctx, pod.Namespace)
	default: // A quota may have refused the devices that the scheduler chose.
		r.HeldBy = in.quotaHolders(ctx, pod.Namespace, r.Causes)
	}
}

// whyNoClaim says why a pod's claims are not made. A dry run knows best, then the claim controller's event, then the local reading.
func (in *inspector) whyNoClaim(ctx context.Context, r *report, pod *corev1.Pod, uses []claimUse, recorded *refusal) {
	t, state := in.tryClaims(ctx, unmade(uses), true), in.quotasOf(ctx, pod.Namespace)
	spare := *state
	causes := t.admit(&spare, 1).causes
	switch {
	case t.admitted() && causes == nil:
		if recorded != nil {
			r.warn("a claim was refused earlier: " + recorded.explain(change{claims: true})[0].Message)
		}
	case !t.given && recorded != nil:
		causes = recorded.explainRecorded(state.quotas, causes)
	}
	if causes == nil {
		r.Causes = []cause{claimNotMade(dra.AwaitedClaims(pod)[0].Entry)}
		return
	}
	for i := range causes {
		causes[i].Message = "its claim is refused: " + causes[i].Message
	}
	r.Causes = causes
	in.addClaimRefusal(ctx, r, t, state, causes)
	if hasReason(causes, reason.QuotaExceeded) && t.priced {
		if current := in.rolloutOf(ctx, pod); current != nil {
			defer state.team.within(inGuaranteeAtOnce)()
			r.Causes = current.addDelay(r.Causes, current.delayByQuota(*state, t.price))
		}
	}
}

// deviceHolders names the allocated claims: those of every namespace if the user may see them, and else those of one.
func (in *inspector) deviceHolders(ctx context.Context, namespace string) *holders {
	if in.claimsIn(ctx, "").visible {
		namespace = ""
	}
	ranked := slices.Clone(in.rankedHolders(ctx, ranking{namespace: namespace, by: budget.TotalVRAMRequest}))
	return holdersOf(slices.DeleteFunc(ranked, func(c charged) bool { return c.claim == nil || c.claim.Status.Allocation == nil }))
}

// claim explains a stored claim.
func (in *inspector) claim(ctx context.Context, claim *resourcev1.ResourceClaim) *report {
	r := &report{Kind: kindClaim, Namespace: claim.Namespace, Name: claim.Name}
	if !isGPUClaim(claim) {
		r.warn(noGPUClass)
	} else {
		r.Claims = []claimReport{in.describeClaim(ctx, claimUse{claim: claim, stored: true})}
		if in.addClaimTeam(ctx, r); r.Team != nil {
			r.Team.Standing = standingGuaranteed
		}
	}
	users := slices.DeleteFunc(slices.Clone(in.pods(ctx, claim.Namespace)), func(pod corev1.Pod) bool { return workload.Finished(&pod) || !namesClaim(&pod, claim) })
	r.Pods = in.groups(ctx, users, in.eventsByObject(ctx, claim.Namespace))
	switch {
	case claim.DeletionTimestamp != nil:
		r.Verdict, r.Summary = verdictTerminating, "it is deleted once no pod uses it"
	case len(users) == 0:
		r.Verdict, r.Summary = verdictIdle, "no pod uses it"
		if isGPUClaim(claim) && !in.ignores(ctx, claim.Namespace) {
			r.Summary += ", and it counts against the quota until it is deleted"
		}
	case claim.Status.Allocation != nil:
		r.Verdict, r.Summary = verdictRunning, "it has its devices"
	default:
		r.Verdict, r.Summary = verdictWaiting, "it gets its devices when one of its pods is scheduled"
	}
	return r
}

const noGPUClass = "it names none of NVIDIA's GPU classes, so Quotient charges it only if an admin has added its class"

func namesClaim(pod *corev1.Pod, claim *resourcev1.ResourceClaim) bool {
	if owner := dra.OwningPod(claim); owner != nil && owner.UID == pod.UID {
		return true
	}
	return slices.ContainsFunc(pod.Spec.ResourceClaims, func(entry corev1.PodResourceClaim) bool {
		return entry.ResourceClaimName != nil && *entry.ResourceClaimName == claim.Name
	})
}

// template explains a template: what a claim from it costs, and whether one more would be admitted.
func (in *inspector) template(ctx context.Context, template *resourcev1.ResourceClaimTemplate) *report {
	r := &report{Kind: kindTemplate, Namespace: template.Namespace, Name: template.Name, Verdict: verdictIdle, Summary: "a claim from it would be admitted"}
	claim := claimFrom(template)
	if !isGPUClaim(claim) {
		r.warn(noGPUClass)
	} else {
		r.Claims = []claimReport{in.describeClaim(ctx, claimUse{template: template.Name, claim: claim})}
		in.addClaimTeam(ctx, r)
	}
	t, spare := in.tryClaims(ctx, []*resourcev1.ResourceClaim{claim}, true), *in.quotasOf(ctx, template.Namespace)
	if causes := t.admit(&spare, 1).causes; causes != nil {
		r.deny(causes...)
		r.Summary = "a claim from it would be refused"
		in.addClaimRefusal(ctx, r, t, &spare, causes)
	} else if !t.given {
		r.Verdict, r.Summary = verdictUnverified, ""
	}
	return r
}
