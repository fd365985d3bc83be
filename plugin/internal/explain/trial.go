package explain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/rewrite"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const serverOnly = "what only the server knows, such as the dialects and schedulers that it accepts, ResourceQuotas and other admission rules"

func statusOf(err error) (metav1.Status, bool) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.Status(), true
	}
	return metav1.Status{}, false
}

// answer is what the server says to a dry run.
type answer struct {
	// given is false if the server could not be asked.
	given bool
	// unsupported is true if that is because another webhook takes no dry runs, and not because of the user's rights.
	unsupported bool
	// refusal is nil unless the server refused.
	refusal  *refusal
	warnings []string
}

func (a *answer) admitted() bool { return a.given && a.refusal == nil }

// whyNotGiven says why the server could not be asked, given the right that it takes.
func (a *answer) whyNotGiven(right string) string {
	if a.unsupported {
		return "an admission webhook of the cluster takes no dry runs"
	}
	return "you may not " + right + ", even as a dry run"
}

// ask makes a dry run.
func (in *inspector) ask(dryRun func() error) answer {
	in.warnings = nil
	err := dryRun()
	status, answered := statusOf(err)
	switch {
	case err == nil:
		return answer{given: true, warnings: in.warnings}
	case !answered || apierrors.IsUnauthorized(err):
		in.fail(err)
		return answer{}
	case apierrors.IsForbidden(err) && strings.Contains(status.Message, " cannot ") && strings.Contains(status.Message, " in API group "):
		return answer{} // RBAC has refused, and says so only in these words.
	case strings.Contains(status.Message, "does not support dry run"):
		return answer{unsupported: true}
	}
	return answer{given: true, refusal: &refusal{status.Message, reason.CausesOf(status)}, warnings: in.warnings}
}

// trial is what would become of one new pod.
type trial struct {
	answer
	// written is the pod as it was sent, and pod is as it would be stored, as far as that is known.
	written, pod *corev1.Pod
	// set holds its priced requests. It is empty if the pod is not charged.
	set workload.RequestSet
	// models lists the models that its price can fall back on.
	models []gpu.Model
	// guessed is true if the card is unknown. The set is then priced on a guess.
	guessed bool
	// narrowed is true if the server priced it under quotas that the file has changed, so that it may have more models than these.
	narrowed bool
	// localErr is why the pod is denied when it is read locally.
	localErr error
	// borrow is empty outside a team.
	borrow borrow.Verdict
	// ownerErr is why the pod is denied for what its workload would make of its gang.
	ownerErr error
}

// try has the server admit a pod in a dry run, if it can be asked, and reads the pod locally where that leaves something open.
func (in *inspector) try(ctx context.Context, written *corev1.Pod, borrows borrow.Verdict, askServer bool) *trial {
	t := &trial{written: written, pod: written.DeepCopy(), borrow: borrows}
	t.standInForOwner()
	ignored := in.ignores(ctx, written.Namespace)
	state := &quotaState{}
	if !ignored {
		state = in.quotasOf(ctx, written.Namespace)
	}
	defer state.team.within(t.scope())()
	if askServer {
		in.createAsDryRun(ctx, t, state)
	}
	if ignored {
		if dialect.MayAsk(written) {
			t.warnings = append(t.warnings, ignoredNotice)
		}
		return t
	}
	if t.admitted() {
		stored := workload.Parse(t.pod)
		if !stored.Admitted {
			if asked, _ := dialect.Existing(written, cmdutil.DefaultDialects(), false); len(asked) > 0 {
				t.warnings = append(t.warnings, "the server took no notice of its GPU keys: their dialect is switched off, or Quotient's webhooks are not registered")
			}
			return t
		}
		t.set = stored.RequestSet
	}
	if !t.admitted() || state.edited {
		in.rewriteLocally(ctx, t, state)
	}
	namesModel := slices.ContainsFunc(t.set.GPURequests, func(r workload.GPURequest) bool { return len(r.Models) > 0 })
	t.narrowed = t.charged() && !namesModel && state.edited && state.stored && len(state.quotas.Keys()) > 0 && !in.nodes(ctx).visible
	if len(t.set.PricedOn) > 1 {
		t.models = in.nodes(ctx).fallbackModels(t.set)
	}
	return t
}

// widen adds the models that the pods which it replaces were admitted for, if those had the same choice of nodes.
func (t *trial) widen(h *hardware, replaced []corev1.Pod) {
	set := t.set
	for i := range replaced {
		if old := &replaced[i]; maps.Equal(workload.OwnNodeSelector(&old.Spec), workload.OwnNodeSelector(&t.written.Spec)) && t.written.Spec.Affinity == nil {
			set.PricedOn = slices.Concat(set.PricedOn, workload.Parse(old).PricedOn)
		}
	}
	slices.Sort(set.PricedOn)
	set.PricedOn = slices.Compact(set.PricedOn)
	if models := h.fallbackModels(set); len(models) > 1 && !t.guessed {
		set.GPURequests = pricing.PriceOn(&t.written.Spec, set.GPURequests, models, nil)
		t.set, t.models = set, models
	}
}

// askAfterEdits makes a dry run of a create. Where the file has changed the quotas or their use, the server's quotas are left out.
func (in *inspector) askAfterEdits(state *quotaState, create func(...client.CreateOption) error) answer {
	a := in.ask(func() error { return create(client.DryRunAll) })
	if a.refusal != nil && a.refusal.byQuota() && state.edited {
		return in.ask(func() error { return create(client.DryRunAll, client.FieldOwner(workload.SkipQuotasFieldManager)) })
	}
	return a
}

// createAsDryRun asks the server about a pod.
func (in *inspector) createAsDryRun(ctx context.Context, t *trial, state *quotaState) {
	t.answer = in.askAfterEdits(state, func(options ...client.CreateOption) error { return in.client.Create(ctx, t.pod, options...) })
	// The server cannot see the pod's Job, so its warning about the team would give another reason why the pod cannot borrow.
	if t.admitted() && (t.borrow == borrow.JobWithoutCompletions || t.borrow == borrow.JobFailsOnEviction) {
		t.warnings = in.ask(func() error {
			return in.client.Create(ctx, t.written.DeepCopy(), client.DryRunAll, client.FieldOwner(workload.SkipQuotasFieldManager))
		}).warnings
	}
	if !t.given {
		in.couldNotCheck("%s: %s", serverOnly, t.whyNotGiven("create pods in "+t.written.Namespace))
	}
}

// rewriteLocally runs the mutating webhook's code on what the user can see.
func (in *inspector) rewriteLocally(ctx context.Context, t *trial, state *quotaState) {
	h := in.nodes(ctx)
	inputs := rewrite.Inputs{
		Policy: h.likelyPolicy(t.written), NamespaceLabels: in.namespace(ctx, t.written.Namespace).Labels, Terms: state.terms(), Inventory: h.inventory,
		Dialects: cmdutil.DefaultDialects(),
	}
	namedByServer := t.refusal.pricedOn()
	if t.admitted() { // The server has told who places the pod.
		inputs.Policy.ManageWholeGPUs, inputs.Policy.ManagePeerShares, inputs.NamespaceLabels = !t.set.CountOnly, !t.set.CountOnly, nil
		namedByServer = t.set.PricedOn
	}
	pod := t.written.DeepCopy()
	result, err := rewrite.NewPod(pod, inputs)
	set := result.Requests
	if len(set.GPURequests) == 0 {
		t.localErr = err
		return
	}
	sameAmounts := slices.EqualFunc(set.GPURequests, t.set.GPURequests, func(x, y workload.GPURequest) bool { return x.Requests == y.Requests && x.Limits == y.Limits })
	if sameAmounts && !h.visible {
		return // The server's price holds.
	}
	if !t.given {
		t.warnings = result.RequestWarnings
	}
	t.pod, t.set = pod, set
	devicesHidden := h.devicesErr != nil && slices.ContainsFunc(set.GPURequests, func(r workload.GPURequest) bool { return dialect.IsClassResource(r.Resource) })
	if h.visible && !devicesHidden && (namedByServer == nil || state.edited) || !set.DependsOnCard() && len(inputs.Terms.Keys) == 0 {
		t.localErr = err
		return
	}

	// The price depends on cards that only the server knows for sure.
	models := h.models(namedByServer)
	t.guessed = len(models) == 0 || len(models) < len(namedByServer)
	if !t.guessed {
		t.set.GPURequests = pricing.PriceOn(&pod.Spec, set.GPURequests, models, nil)
		t.set.PricedOn = namedByServer
		t.set.Guessed = set.Guessed && h.visible
	}
}

// models returns those of the named models whose sizes are known.
func (h *hardware) models(names []string) []gpu.Model {
	var models []gpu.Model
	for _, name := range names {
		if m, known := h.model(name); known {
			models = append(models, m)
		}
	}
	return models
}

// wholeCardResources are those of requests that are priced by their model. A request that Quotient places has none.
var wholeCardResources = []string{"", workload.ResourceGPU, resourcev1.ResourceDeviceClassPrefix + "gpu.nvidia.com"}

// fallbackModels returns the models of a pod's price that could serve all of its requests.
// A part of a card that a device plugin hands out is priced by its node and not by its model, so it has none.
func (h *hardware) fallbackModels(set workload.RequestSet) []gpu.Model {
	return slices.DeleteFunc(h.models(set.PricedOn), func(m gpu.Model) bool {
		return slices.ContainsFunc(set.GPURequests, func(r workload.GPURequest) bool {
			return !slices.Contains(wholeCardResources, r.Resource) || !r.AllowsModel(m.Name) || !r.FitsOn(m)
		})
	})
}

// likelyPolicy guesses the controller's flags, which the plugin cannot see: Quotient places what no device plugin is there to serve.
// It lets Quotient stand in for the pod's scheduler, since only the server can refuse that.
func (h *hardware) likelyPolicy(pod *corev1.Pod) routing.Policy {
	allManaged := h.visible && !slices.ContainsFunc(h.nodes, func(n corev1.Node) bool {
		for name, q := range n.Status.Allocatable {
			if !q.IsZero() && dialect.IsResource(string(name)) {
				return true
			}
		}
		return false
	})
	return routing.Policy{ManageWholeGPUs: allManaged, ManagePeerShares: allManaged, ReplaceSchedulers: []string{pod.Spec.SchedulerName}}
}

// scope returns the room that its team could ever give the pod.
func (t *trial) scope() teamScope { return scopeOf(!cannotBorrow(t.borrow)) }

func (t *trial) charged() bool { return len(t.set.GPURequests) > 0 }

// cost is the trial's pricer. On a guessed card it returns only what the pod costs on any card.
func (t *trial) cost(headroom pricing.Headroom) workload.Cost {
	if t.guessed {
		cost := t.costOn(gpu.Model{})
		cost.Total.Cards = ""
		return cost
	}
	return workload.PodCost(&t.written.Spec, t.requestsUnder(headroom))
}

// requestsUnder returns the requests at the prices that admission would give them under this headroom.
func (t *trial) requestsUnder(headroom pricing.Headroom) []workload.GPURequest {
	spec, requests := &t.written.Spec, t.set.GPURequests
	if headroom == nil || len(t.models) == 0 || headroom(workload.PodCost(spec, requests)) == pricing.FitsNow {
		return requests
	}
	return pricing.PriceOn(spec, requests, t.models, headroom)
}

func (t *trial) costOn(m gpu.Model) workload.Cost {
	return workload.PodCost(&t.written.Spec, pricing.PriceOn(&t.written.Spec, t.set.GPURequests, []gpu.Model{m}, nil))
}

// describe adds what the pod asks for and costs to a report.
func (t *trial) describe(r *report, state *quotaState) {
	r.warn(t.warnings...)
	if r.Gang == nil && t.charged() {
		r.Gang = declaredGang(t.written, r.Kind)
	}
	if t.charged() {
		r.Hours = state.hours()
	}
	if t.charged() && state.team.own != nil {
		r.Team = state.teamOf()
		r.Team.mayBorrow(t.borrow)
	}
	if keys := keysOf(t.written); t.charged() || len(keys) > 0 || t.localErr == nil && len(t.written.Spec.ResourceClaims) == 0 {
		r.Request = &request{RequestSet: t.set, Keys: keys}
	}
	if !t.charged() || t.guessed && t.given {
		return
	}
	r.Cost = costOf(t.written, t.set, state)
	if !t.guessed {
		r.Cost.Notes = append(r.Cost.Notes, cardsNote(state, t.cost(nil).Total.Cards)...)
	} else {
		r.Cost.Notes = append(r.Cost.Notes, "that model is a guess, so only the amounts that hold on any card were checked against quotas")
	}
}

// admit charges up to wanted such pods to the quotas.
func (t *trial) admit(state *quotaState, wanted int64) outcome {
	return t.admitBy(state.charge, state, wanted)
}

// admitBy is admit with another function in place of the state's charge.
func (t *trial) admitBy(charge func(pricer, int64) int64, state *quotaState, wanted int64) (result outcome) {
	defer state.team.within(t.scope())()
	defer func() { result.causes = withBorrowing(result.causes, t.borrow) }()
	switch {
	case t.ownerErr != nil:
		return outcome{causes: []cause{because(reason.MalformedRequest, t.ownerErr.Error())}}
	case t.refusal != nil && gang.AlikePods(t.written) > 1: // The server has added up the members already.
		return outcome{causes: forWholeGang(t.refusal.explain(change{pods: 1}), t.written)}
	case t.refusal != nil:
		return outcome{causes: t.refusal.explain(change{pods: wanted})}
	case t.localErr != nil && !t.given:
		return outcome{causes: []cause{because(reason.Of(t.localErr, reason.MalformedRequest), t.localErr.Error())}}
	case !t.charged():
		return outcome{admitted: wanted}
	}
	return state.admitBy(charge, t.pod, t.cost, wanted)
}
