package explain

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

const localOnly = "what only the server knows, such as the dialects and schedulers that it accepts, ResourceQuotas and other admission rules"

func statusOf(err error) (metav1.Status, bool) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.Status(), true
	}
	return metav1.Status{}, false
}

// answer is what the server says to a dry run.
type answer struct {
	// given is false if the user may not ask.
	given    bool
	refusal  string
	warnings []string
}

// ask makes a dry run.
func (in *inspector) ask(dryRun func() error) answer {
	in.warnings = nil
	err := dryRun()
	switch status, answered := statusOf(err); {
	case err == nil:
		return answer{given: true, warnings: in.warnings}
	case !answered || apierrors.IsUnauthorized(err):
		in.fail(err)
	case apierrors.IsForbidden(err) && strings.Contains(status.Message, " cannot ") && strings.Contains(status.Message, " in API group "):
	case strings.Contains(status.Message, "does not support dry run"):
	default:
		return answer{given: true, refusal: status.Message, warnings: in.warnings}
	}
	return answer{}
}

// trial is what would become of one new pod.
type trial struct {
	answer
	// written is the pod as it was sent, and pod as it would be stored, as far as that is known.
	written, pod *corev1.Pod
	set          workload.RequestSet
	// costs holds what it would be charged, and then what on each of its models, the dearest first. It is empty if it is not charged.
	costs []workload.Cost
	// guessed is true if the card is unknown. The set is then priced on a guess, and costs holds what is certain.
	guessed bool
	// malformed is why its keys cannot be read.
	malformed error
}

// try has the server admit a pod in a dry run, if it can be asked, and reads the pod itself where that leaves something open.
func (in *inspector) try(ctx context.Context, written *corev1.Pod, askServer bool) *trial {
	t := &trial{written: written, pod: written.DeepCopy()}
	if askServer {
		if t.answer = in.ask(func() error { return in.client.Create(ctx, t.pod, client.DryRunAll) }); !t.given {
			in.couldNotCheck("%s: you may not create pods in %s, even as a dry run", localOnly, written.Namespace)
		}
	}
	if in.ignores(ctx, written.Namespace) {
		if dialect.MayAsk(written) {
			t.warnings = append(t.warnings, ignoredNotice)
		}
		return t
	}
	b, admitted := in.quotasOf(ctx, written.Namespace), t.given && t.refusal == ""
	if admitted {
		var err error
		if t.set, err = workload.Decode(t.pod.Annotations[v1alpha1.AnnotationClaims], &t.pod.Spec); err != nil {
			if asked, _ := dialect.Existing(written, dialect.Options{}, false); len(asked) > 0 {
				t.warnings = append(t.warnings, "the server took no notice of its GPU keys: their dialect is switched off, or Quotient's webhooks are not registered")
			}
			return t
		}
	}
	if !admitted || b.differs {
		in.readLocally(ctx, t, b, admitted)
	}
	if len(t.set.GPURequests) == 0 {
		return t
	}
	on := func(m gpu.Model) workload.Cost {
		return workload.PodCost(&written.Spec, pricedOn(t.set.GPURequests, m))
	}
	if t.guessed {
		t.costs = []workload.Cost{on(gpu.Model{})}
		return t
	}
	if len(t.set.PricedOn) > 1 && !slices.ContainsFunc(t.set.GPURequests, func(c workload.GPURequest) bool { return c.Resource != "" && c.Resource != workload.ResourceGPU }) {
		for _, name := range t.set.PricedOn {
			if m, known := in.nodes(ctx).model(name); known && !slices.ContainsFunc(t.set.GPURequests, func(c workload.GPURequest) bool { return !c.AllowsModel(name) || !c.FitsOn(m) }) {
				t.costs = append(t.costs, on(m))
			}
		}
	}
	slices.SortStableFunc(t.costs, func(x, y workload.Cost) int { return slices.Compare(y.Total.Requests[:], x.Total.Requests[:]) })
	t.costs = slices.Insert(t.costs, 0, workload.PodCost(&written.Spec, t.set.GPURequests))
	return t
}

// pricedOn returns the claims at the most that they cost on these models.
func pricedOn(gpuRequests []workload.GPURequest, models ...gpu.Model) []workload.GPURequest {
	gpuRequests = slices.Clone(gpuRequests)
	for i := range gpuRequests {
		gpuRequests[i].Price = workload.Price{}
		for _, m := range models {
			gpuRequests[i].Price = gpuRequests[i].Price.Max(gpuRequests[i].On(m))
		}
	}
	return gpuRequests
}

// readLocally does the mutating webhook's work with its default settings.
func (in *inspector) readLocally(ctx context.Context, t *trial, b *quotaState, admitted bool) {
	h, named := in.nodes(ctx), modelsIn(t.refusal)
	policy, labels := h.likelyPolicy(t.written), in.namespace(ctx, t.written.Namespace).Labels
	if admitted {
		policy.ManageWholeGPUs, policy.ManagePeerShares, labels = !t.set.CountOnly, !t.set.CountOnly, nil
	}
	asked, err := policy.Route(t.written, labels, optionsOf(b.defaults()))
	if t.malformed = err; err != nil || len(asked.GPURequests) == 0 {
		return
	}
	set := asked.RequestSet()
	if admitted {
		if !h.visible && slices.EqualFunc(asked.GPURequests, t.set.GPURequests, func(x, y workload.GPURequest) bool { return x.Requests == y.Requests && x.Limits == y.Limits }) {
			return // The server's price holds.
		}
		named = t.set.PricedOn
	}
	if !t.given {
		t.warnings = asked.Warnings
	}
	t.pod = t.written.DeepCopy()
	if !set.CountOnly {
		t.pod.Spec.Tolerations = append(t.pod.Spec.Tolerations, corev1.Toleration{Key: workload.ResourceGPU, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	quote, err := h.inventory.Price(t.pod, set, nil)
	if t.set, t.malformed = quote.Set, err; h.visible && (named == nil || b.differs) || !dependsOnCard(set.GPURequests) {
		return
	}
	// Else the models are those that the server named, if their sizes are known.
	var models []gpu.Model
	for _, name := range named {
		if m, known := h.model(name); known {
			models = append(models, m)
		}
	}
	if t.malformed, t.guessed = nil, len(models) == 0 || len(models) < len(named); !t.guessed {
		t.set = workload.RequestSet{CountOnly: set.CountOnly, GPURequests: pricedOn(set.GPURequests, models...), PricedOn: named, Guessed: quote.Set.Guessed && h.visible}
	} else if err != nil {
		t.set = set
	}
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

// describe adds what the pod asks for and costs to a report.
func (t *trial) describe(r *report, b *quotaState) {
	r.warn(t.warnings...)
	if keys := keysOf(t.written); len(t.set.GPURequests) > 0 || len(keys) > 0 || t.malformed == nil {
		r.Request = &request{RequestSet: t.set, Keys: keys}
	}
	if len(t.costs) > 0 && (!t.guessed || !t.given) {
		if r.Cost = costOf(t.written, t.set, b); t.guessed {
			r.Cost.Notes = append(r.Cost.Notes, "that model is a guess, so only the amounts that hold on any card were checked against quotas")
		}
	}
}

// admit charges up to wanted such pods to the budget. It returns their number, and what stops the next.
func (t *trial) admit(b *quotaState, wanted int64) (int64, []cause) {
	if t.refusal != "" {
		// A quota's refusal does not hold where the file changes the quota or frees room.
		if causes := denialCauses(t.refusal, wanted); !b.differs || !hasReason(causes, reason.QuotaExceeded, reason.QuotaUnresolvable) || len(t.costs) == 0 {
			return 0, causes
		}
	} else if t.malformed != nil && !t.given {
		return 0, []cause{because(reason.MalformedRequest, t.malformed.Error())}
	}
	if len(t.costs) == 0 {
		return wanted, nil
	}
	return b.charge(t.costs, wanted)
}
