package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
)

func breaksCapInGPUs(c cause) bool {
	_, inGPUs := budget.Cap(c.Cap).Key()
	return inGPUs
}

// isAmong reports whether the cap that a cause is about is one of these.
func (c cause) isAmong(exceeded budget.ExceededErrors) bool {
	return slices.ContainsFunc(exceeded.Causes(), func(other reason.Cause) bool {
		return other.Quota == c.Quota && other.Team == c.Team && other.Guarantee == c.Guarantee && other.Cap == c.Cap
	})
}

// describeCards returns, for example, "2 of Tesla T4 and 0.5 of NVIDIA H100 80GB HBM3 or NVIDIA L4".
func describeCards(cards gpu.Cards) string {
	var parts []string
	for set, amount := range cards.All() {
		if set == gpu.UnknownModel {
			set = "an unknown model"
		}
		parts = append(parts, gpu.FormatCards(amount)+" of "+string(set))
	}
	return strings.Join(parts, " and ")
}

// cardsNote says what counts against the caps in GPUs. It is empty if the namespace has none.
func cardsNote(state *quotaState, cards gpu.Cards) []string {
	if !state.quotas.CapsGPUs() && len(state.team.keys()) == 0 || cards == "" {
		return nil
	}
	note := "in GPUs it counts as " + describeCards(cards)
	switch names := cards.Models().Names(); {
	case slices.Contains(names, gpu.UnknownModel):
		note += ", which counts against every key of total.gpus"
	case gpu.CardsOf(cards.Models(), cards.Total()) == cards && len(names) > 1 && !state.inTeam():
		note += ", against the cap of each until it has its cards"
	}
	return []string{note}
}

// addOtherModels names the caps that keep a pod off the models which its refusal does not mention. A refusal has only the nearest model's.
func (in *inspector) addOtherModels(ctx context.Context, r *report, t *trial, state *quotaState, causes []cause) {
	h := in.nodes(ctx)
	if !h.visible || !t.charged() || !slices.ContainsFunc(causes, breaksCapInGPUs) && !slices.ContainsFunc(causes, breaksHours) {
		return
	}
	anywhere, err := h.inventory.Price(t.written, t.set, nil)
	if err != nil { // Admission refuses the pod for that first.
		return
	}
	defer state.team.within(t.scope())()
	for _, m := range h.fallbackModels(anywhere.Set) {
		exceeded := state.exceeded(t.costOn(m))
		if exceeded != nil && !slices.ContainsFunc(causes, func(c cause) bool { return c.isAmong(exceeded) }) {
			r.warn(fmt.Sprintf("%s has no room for it either: %s", m.Name, exceeded.Describe()))
		}
	}
}

// addFreeCard says what keeps a waiting pod off a free card that it was not admitted for: only its charge, or the quota too.
func (in *inspector) addFreeCard(ctx context.Context, r *report, pod *corev1.Pod, set workload.RequestSet) {
	h, f := in.nodes(ctx), in.booked(ctx)
	without := *in.quotasOf(ctx, pod.Namespace)
	without.release(in.usage(ctx, []corev1.Pod{*pod}))
	if borrow.Marked(pod) {
		without.team.remove(team.Use{Borrowed: in.usage(ctx, []corev1.Pod{*pod})})
	}
	without.team.scope = scopeOf(!cannotBorrow(in.borrowing(ctx, pod)))
	terms := without.terms()
	anywhere, err := h.inventory.Price(pod, set, nil, terms.Keys...)
	if err != nil { // It was priced before, and nothing that it could be refused for has changed.
		return
	}
	views, _ := f.offer(pod)
	for _, m := range h.fallbackModels(anywhere.Set) {
		there := pricing.PriceOn(&pod.Spec, set.GPURequests, []gpu.Model{m}, nil)
		for i := range there {
			there[i].Models = []string{m.Name}
		}
		shape := shapeUnder(terms, pod, there)
		at := slices.IndexFunc(views, func(n *placement.Node) bool { return n.Fits(shape) })
		if at < 0 {
			continue
		}
		if exceeded := without.exceeded(workload.PodCost(&pod.Spec, there)); exceeded != nil {
			r.warn(fmt.Sprintf("node %s has a free %s, but creating the pod again would not get it: %s", views[at].Name(), m.Name, exceeded.Describe()))
		} else {
			r.WouldFit = append(r.WouldFit, fmt.Sprintf("the same pod created again, since its quota now has room for %s, on node %s", m.Name, views[at].Name()))
		}
	}
}
