package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

const (
	kindClaim    = "ResourceClaim"
	kindTemplate = "ResourceClaimTemplate"
)

// claimList is a namespace's ResourceClaims. It is empty unless visible.
type claimList struct {
	visible bool
	all     []resourcev1.ResourceClaim
	byName  map[string]*resourcev1.ResourceClaim
	// byPod holds those that were made for a pod, by its UID.
	byPod map[types.UID][]*resourcev1.ResourceClaim
}

// claimsIn returns the claims of a namespace, or of all for the empty name. A cluster without their API has none.
func (in *inspector) claimsIn(ctx context.Context, namespace string) *claimList {
	if known := in.claimLists[namespace]; known != nil {
		return known
	}
	var list resourcev1.ResourceClaimList
	err := in.client.List(ctx, &list, client.InNamespace(namespace))
	claims := &claimList{all: list.Items, byName: map[string]*resourcev1.ResourceClaim{}, byPod: map[types.UID][]*resourcev1.ResourceClaim{}}
	claims.visible = view.Claims.Unserved(err) || in.saw(err, "ResourceClaims", "the claims that exist in "+cmp.Or(namespace, "other namespaces"))
	for i := range claims.all {
		claim := &claims.all[i]
		claims.byName[claim.Name] = claim
		if owner := dra.OwningPod(claim); owner != nil {
			claims.byPod[owner.UID] = append(claims.byPod[owner.UID], claim)
		}
	}
	in.claimLists[namespace] = claims
	return claims
}

// templateList is a namespace's ResourceClaimTemplates by name. It has only those of a file unless visible.
type templateList struct {
	visible bool
	byName  map[string]*resourcev1.ResourceClaimTemplate
}

func (in *inspector) templatesIn(ctx context.Context, namespace string) *templateList {
	if known := in.templateLists[namespace]; known != nil {
		return known
	}
	var list resourcev1.ResourceClaimTemplateList
	err := in.client.List(ctx, &list, client.InNamespace(namespace))
	templates := &templateList{byName: map[string]*resourcev1.ResourceClaimTemplate{}}
	templates.visible = view.Claims.Unserved(err) || in.saw(err, "ResourceClaimTemplates", "what the pods' claims ask for")
	for i := range list.Items {
		templates.byName[list.Items[i].Name] = &list.Items[i]
	}
	in.templateLists[namespace] = templates
	return templates
}

// claimFrom returns a claim as the claim controller would make it from a template.
func claimFrom(template *resourcev1.ResourceClaimTemplate) *resourcev1.ResourceClaim {
	made := template.Spec.DeepCopy()
	return &resourcev1.ResourceClaim{Spec: made.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: template.Namespace, GenerateName: strings.TrimRight(fmt.Sprintf("%.50s", template.Name), "-.") + "-", Labels: made.Labels, Annotations: made.Annotations,
	}}
}

func isGPUClaim(claim *resourcev1.ResourceClaim) bool {
	return cmdutil.DefaultPricing().IsGPUClaim(&claim.Spec)
}

// claimUse is one of a pod's resourceClaims.
type claimUse struct {
	// entry is its name in the pod. It names either a template or a claim that pods may share.
	entry, template, shared string
	// claim is nil if the template or the shared claim does not exist. Otherwise it is stored, or else as the template would make it.
	claim  *resourcev1.ResourceClaim
	stored bool
}

// claimsOf returns those of a pod's claims that ask for GPUs or are missing. It leaves out those that cannot be read.
func (in *inspector) claimsOf(ctx context.Context, pod *corev1.Pod) []claimUse {
	var uses []claimUse
	for _, entry := range pod.Spec.ResourceClaims {
		claims, use := in.claimsIn(ctx, pod.Namespace), claimUse{entry: entry.Name}
		known := claims.visible
		made := slices.IndexFunc(claims.byPod[pod.UID], func(claim *resourcev1.ResourceClaim) bool {
			return claim.Annotations[resourcev1.PodResourceClaimAnnotation] == entry.Name
		})
		switch {
		case entry.ResourceClaimName != nil:
			use.shared = *entry.ResourceClaimName
			use.claim, use.stored = claims.byName[use.shared], true
		case entry.ResourceClaimTemplateName == nil:
			continue
		case made >= 0:
			use.template, use.claim, use.stored = *entry.ResourceClaimTemplateName, claims.byPod[pod.UID][made], true
		default:
			templates := in.templatesIn(ctx, pod.Namespace)
			use.template, known = *entry.ResourceClaimTemplateName, templates.visible
			if template := templates.byName[use.template]; template != nil {
				use.claim = claimFrom(template)
			}
		}
		if use.claim == nil && known || use.claim != nil && isGPUClaim(use.claim) {
			uses = append(uses, use)
		}
	}
	return uses
}

// charge returns what a claim costs, and reports whether that is known. If it is not, the cost has only what holds on any device.
func (in *inspector) charge(ctx context.Context, claim *resourcev1.ResourceClaim) (pricing.ClaimCharge, bool) {
	if !isGPUClaim(claim) {
		return pricing.ClaimCharge{}, true
	}
	h := in.nodes(ctx)
	charge := h.inventory.ChargeClaim(claim)
	if in.saw(h.devicesErr, "ResourceSlices and DeviceClasses", "what claims cost") {
		return charge, true
	}
	return pricing.ClaimCharge{Current: workload.Cost{Total: gpu.Usage{Workers: charge.Current.Total.Workers}}}, false
}

// claimUsage returns what stored claims are charged.
func (in *inspector) claimUsage(ctx context.Context, claims ...*resourcev1.ResourceClaim) (sum gpu.Usage) {
	for _, claim := range claims {
		charge, _ := in.charge(ctx, claim)
		sum = sum.Add(charge.Current.Total)
	}
	return sum
}

// usageWithClaims returns what the end of some stored pods would free: their own charges, and those of the claims that were made for them.
func (in *inspector) usageWithClaims(ctx context.Context, pods []corev1.Pod) gpu.Usage {
	sum := in.usage(ctx, pods)
	for i := range pods {
		if pod := &pods[i]; len(pod.Spec.ResourceClaims) > 0 {
			sum = sum.Add(in.claimUsage(ctx, in.claimsIn(ctx, pod.Namespace).byPod[pod.UID]...))
		}
	}
	return sum
}

// describeClaim says what a claim asks for, has and costs.
func (in *inspector) describeClaim(ctx context.Context, use claimUse) claimReport {
	claim := use.claim
	c := claimReport{Entry: use.entry, Template: use.template, Name: use.shared}
	if claim == nil {
		return c
	}
	c.Name, c.UsedBy = claim.Name, usersOf(claim)
	for _, ways := range dra.GPURequests(&claim.Spec, pricing.DefaultDeviceClasses()) {
		var texts []string
		for _, way := range ways {
			devices := english.Plural(int(way.Count), "device", "")
			if way.All {
				devices = "all of a node's devices"
			}
			texts = append(texts, devices+" of "+way.Class)
		}
		c.Requests = append(c.Requests, strings.Join(texts, ", or else "))
	}
	if allocation := claim.Status.Allocation; allocation != nil {
		for i := range allocation.Devices.Results {
			c.Devices = append(c.Devices, allocation.Devices.Results[i].Pool+"/"+allocation.Devices.Results[i].Device)
		}
	}
	if charge, known := in.charge(ctx, claim); known && !in.ignores(ctx, claim.Namespace) {
		c.Cost = &cost{Usage: charge.Current.Total.API(), Notes: claimNotes(claim, charge)}
		c.Cost.Notes = append(c.Cost.Notes, cardsNote(in.quotasOf(ctx, claim.Namespace), charge.Current.Total.Cards)...)
	}
	return c
}

func claimNotes(claim *resourcev1.ResourceClaim, charge pricing.ClaimCharge) []string {
	switch {
	case dra.ChargedToPod(claim):
		return []string{"the scheduler made it for a pod's extended resource, and that pod is charged"}
	case charge.Problem != nil:
		return []string{"the price is a guess: " + charge.Problem.Error()}
	case len(charge.PricedOn) == 0:
		return nil
	case claim.Status.Allocation == nil && len(charge.PricedOn) > 1:
		return []string{"until it is allocated it is priced on the most expensive of " + strings.Join(charge.PricedOn, ", ")}
	}
	return []string{"it is priced on " + strings.Join(charge.PricedOn, ", ")}
}

// usersOf names the pods that a claim is reserved for, or else the one that it was made for.
func usersOf(claim *resourcev1.ResourceClaim) (names []string) {
	for _, user := range claim.Status.ReservedFor {
		names = append(names, user.Name)
	}
	if owner := dra.OwningPod(claim); owner != nil && names == nil {
		return []string{owner.Name}
	}
	return names
}
