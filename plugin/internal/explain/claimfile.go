package explain

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/manifest"
)

// addReferable makes a document's template or claim known to the pods of all documents. A pod waits for one that comes after it.
func (p *manifestCheck) addReferable(ctx context.Context, d manifest.Document, namespace string) {
	k := kindOf(d.Object)
	if k == nil || k.Group != resourcev1.GroupName {
		return
	}
	typed := k.empty()
	if decode(d, typed) != nil { // Its own report says why.
		return
	}
	typed.SetNamespace(cmp.Or(typed.GetNamespace(), namespace))
	switch object := typed.(type) {
	case *resourcev1.ResourceClaimTemplate:
		p.templatesIn(ctx, object.Namespace).byName[object.Name] = object
	case *resourcev1.ResourceClaim:
		if claims := p.claimsIn(ctx, object.Namespace); claims.byName[object.Name] == nil {
			object.Status = resourcev1.ResourceClaimStatus{}
			claims.byName[object.Name] = object
		}
	}
}

// addTemplate checks a document's template. It costs nothing until pods use it.
func (p *manifestCheck) addTemplate(ctx context.Context, r *report, object *unstructured.Unstructured, template *resourcev1.ResourceClaimTemplate) {
	if !p.accepts(ctx, r, object, &resourcev1.ResourceClaimTemplate{}) {
		return
	}
	r.Summary = "each pod that uses it is charged for a claim of its own"
	if claim := claimFrom(template); isGPUClaim(claim) {
		r.Claims = []claimReport{p.describeClaim(ctx, claimUse{template: template.Name, claim: claim})}
	} else {
		r.Summary = noGPUClass
	}
}

// addClaim says whether a document's claim would be admitted, and charges it for the documents after it.
func (p *manifestCheck) addClaim(ctx context.Context, r *report, object *unstructured.Unstructured, claim *resourcev1.ResourceClaim) {
	existing := &resourcev1.ResourceClaim{}
	a, exists := p.apply(ctx, object, existing)
	r.Verdict = verdictAdmitted
	r.warn(a.warnings...)
	if exists {
		describeReapply(r, a, object, existing)
		return
	}
	// What was saved from a cluster has a status, and the server takes none.
	claim.Status = resourcev1.ResourceClaimStatus{}
	if isGPUClaim(claim) {
		r.Claims = []claimReport{p.describeClaim(ctx, claimUse{claim: claim})}
		p.addClaimTeam(ctx, r)
	} else {
		r.Summary = noGPUClass
	}
	t, state := p.tryClaims(ctx, []*resourcev1.ResourceClaim{claim}, false), p.quotasOf(ctx, r.Namespace)
	state.team.catchUp(p.quotas)
	t.answer = a
	if a.refusal != nil && a.refusal.byQuota() && state.edited { // The file has changed what the server went by.
		t.refusal = nil
	}
	serverKnowsAll := !state.unlikeServer()
	if causes := t.admit(state, 1).causes; causes != nil {
		r.deny(causes...)
		p.addClaimRefusal(ctx, r, t, state, causes)
	} else if !a.given || !t.priced && !serverKnowsAll {
		r.Verdict = verdictUnverified
	}
}

// addPodClaims counts the claims of a document's admitted pods against the quotas. A pod whose claim is refused is created, and stays Pending.
func (p *manifestCheck) addPodClaims(ctx context.Context, r *report, pod *corev1.Pod, state *quotaState) {
	uses := p.claimsOf(ctx, pod)
	for _, use := range uses {
		r.Claims = append(r.Claims, p.describeClaim(ctx, use))
	}
	if len(uses) > 0 {
		p.addClaimTeam(ctx, r)
	}
	r.Causes = append(r.Causes, missingCauses(uses)...)
	wanted := *r.Replicas.Admitted
	if len(unmade(uses)) == 0 || wanted == 0 {
		return
	}
	t := p.tryClaims(ctx, unmade(uses), !p.created[r.Namespace])
	r.warn(t.warnings...)
	if !t.priced && !t.given && noteSpentHours(r, state) {
		return
	}
	serverKnowsAll := wanted == 1 && !state.unlikeServer()
	result := t.admit(state, wanted)
	r.Replicas.Admitted = &result.admitted
	if r.Replicas.Guaranteed != nil {
		guaranteed := min(*r.Replicas.Guaranteed, result.admitted)
		r.Replicas.Guaranteed, r.Replicas.Borrowing = &guaranteed, new(result.admitted-guaranteed)
	}
	if r.Kind != "Pod" {
		r.Summary = describeFit(r.Replicas)
	}
	if result.causes == nil {
		if r.Verdict == verdictAdmitted && (!t.given || !t.priced && len(state.quotas) > 0 && !serverKnowsAll) {
			r.Verdict = verdictUnverified
		}
		return
	}

	for i := range result.causes {
		result.causes[i].Message = "its claim would be refused: " + result.causes[i].Message
	}
	r.Causes = append(r.Causes, result.causes...)
	p.addClaimRefusal(ctx, r, t, state, result.causes)
	r.warn(fmt.Sprintf("%s would be created and stay Pending without a claim", english.Plural(int(wanted-result.admitted), "pod", "")))
	if len(t.cost.Total.Cards.Models().Names()) > 1 {
		r.warn("a claim is charged for every model that it can get until it is allocated, so more may fit after that")
	}
	waitsInQueue := state.quotas.AnyQueues() && hasReason(result.causes, reason.QuotaExceeded, reason.RoomKeptForQueue) && !hasReason(result.causes, reason.QuotaUnresolvable)
	if !waitsInQueue {
		r.Verdict = verdictDenied
	}
}
