package scheduler

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/scheduler/internal/parking"
)

// reasonFilteringSucceed is the event on a pod for which a node was found.
const reasonFilteringSucceed = "FilteringSucceed"

func checkPod(pod *corev1.Pod) error {
	if pod == nil || pod.UID == "" || pod.Name == "" || pod.Namespace == "" {
		return badRequestError("it needs a Pod with a name, a namespace and a UID")
	}
	return nil
}

func checkArgs(args *extenderv1.ExtenderArgs) error {
	if err := checkPod(args.Pod); err != nil {
		return err
	}
	if args.NodeNames == nil {
		return badRequestError("it needs NodeNames; set nodeCacheCapable in kube-scheduler's settings")
	}
	return nil
}

// quotaTerms is what a namespace's quotas and its team ask of the scheduler.
type quotaTerms struct {
	// paidOnly is true if its pods must keep to the cards that they have paid for, which includes these keys of caps in GPUs.
	paidOnly bool
	keys     []gpu.Key
}

func termsOf(quotas budget.Quotas) quotaTerms {
	return quotaTerms{quotas.FirstEnforcing() != nil, quotas.Keys()}
}

// request reads a pod under its namespace's quotas and team, and also returns their terms.
func (e *extender) request(ctx context.Context, pod *corev1.Pod) (*cache.Request, quotaTerms, error) {
	terms, err := e.termsOfNamespace(ctx, pod.Namespace)
	if err != nil {
		return nil, terms, err
	}
	r, err := cache.NewRequest(pod, terms.paidOnly, terms.keys...)
	return r, terms, err
}

func (e *extender) termsOfNamespace(ctx context.Context, namespace string) (quotaTerms, error) {
	terms := quotaTerms{paidOnly: true}
	var quotas v1alpha1.GPUResourceQuotaList
	if e.cached.List(ctx, &quotas, client.InNamespace(namespace), client.UnsafeDisableDeepCopy) == nil {
		terms = termsOf(budget.Sorted(quotas.Items))
	}
	t, err := e.teamOf(ctx, namespace)
	if t != nil {
		terms = quotaTerms{paidOnly: true, keys: slices.Concat(terms.keys, t.Keys)}
	}
	return terms, err
}

func (e *extender) filter(ctx context.Context, args *extenderv1.ExtenderArgs) (*extenderv1.ExtenderFilterResult, error) {
	if err := checkArgs(args); err != nil {
		return nil, err
	}
	pod, names := args.Pod, *args.NodeNames
	r, terms, err := e.request(ctx, pod)
	if errors.Is(err, errTeamUnknown) {
		return &extenderv1.ExtenderFilterResult{Error: err.Error()}, nil
	}
	if err != nil {
		refusals := []placement.Refusal{{Nodes: names, Code: reason.NotAdmitted, Text: err.Error()}}
		e.waitlist.refused(pod.UID, refusals, waitInvalid, e.clock.Now())
		return withParkingMark(e.refuse(ctx, pod, refusals, "Waiting cannot help."), pod, refusals, waitInvalid), nil //nolint:nilerr // It is the reason of a refusal.
	}
	filtered, err := e.cache.Filter(r, names)
	e.waitlist.refused(pod.UID, filtered.Refusals, waitNodeClosed, e.clock.Now())
	switch {
	case err != nil:
		return &extenderv1.ExtenderFilterResult{Error: err.Error()}, nil //nolint:nilerr // The protocol's error is a field.
	case len(filtered.Nodes) == 1:
		e.succeeded(pod.Namespace, pod, reasonFilteringSucceed, "Chose node %s out of %d", filtered.Nodes[0], len(names))
	case len(filtered.Nodes) > 1:
		e.succeeded(pod.Namespace, pod, reasonFilteringSucceed, "%d out of %d nodes fit", len(filtered.Nodes), len(names))
	case filtered.Partial:
		return e.refuse(ctx, pod, filtered.Refusals, "Other nodes are still to be tried."), nil
	default:
		// If a quota or a team changed before the pod was refused, its watch did not wake the pod.
		if now, _ := e.termsOfNamespace(ctx, pod.Namespace); !reflect.DeepEqual(terms, now) {
			e.cache.Reconsider(pod.Namespace)
			return e.refuse(ctx, pod, filtered.Refusals, ""), nil
		}
		candidates := make(victimsByNode, len(filtered.Offered))
		for _, name := range filtered.Offered {
			candidates[name] = nil
		}
		outlook := e.preempt(ctx, r, candidates)
		if outlook == "" {
			outlook = e.blockedByBudget(ctx, r, candidates)
		}
		if outlook == "" && e.cache.FitsWithoutOtherTeams(r, filtered.Offered) {
			outlook = otherTeamsStay + " " + advice(filtered.Refusals)
		}
		result := e.refuse(ctx, pod, filtered.Refusals, outlook)
		if filtered.Park {
			result = withParkingMark(result, pod, filtered.Refusals, waitNodeClosed)
		}
		return result, nil
	}
	return &extenderv1.ExtenderFilterResult{NodeNames: &filtered.Nodes}, nil
}

// refuse reports every node as unresolvable, since kube-scheduler's own preemption cannot see what is short.
func (e *extender) refuse(ctx context.Context, pod *corev1.Pod, refusals []placement.Refusal, outlook string) *extenderv1.ExtenderFilterResult {
	result := &extenderv1.ExtenderFilterResult{NodeNames: &[]string{}, FailedAndUnresolvableNodes: extenderv1.FailedNodesMap{}}
	var groups []string
	for _, refusal := range refusals {
		text := refusal.Tagged("")
		groups = append(groups, english.Plural(len(refusal.Nodes), "node", "")+": "+text)
		for _, name := range refusal.Nodes {
			result.FailedAndUnresolvableNodes[name] = text
		}
	}
	note := reason.EventNoteEndingIn(strings.Join(groups, "; "), ". "+cmp.Or(outlook, advice(refusals)))
	e.event(pod, corev1.EventTypeWarning, reason.EventFilteringFailed, "%s", note)
	log.FromContext(ctx).V(1).Info("Refused a pod", "pod", klog.KObj(pod), "reasons", groups)
	return result
}

// withParkingMark adds the mark that parks a pod to one of the reasons of its refusal.
func withParkingMark(result *extenderv1.ExtenderFilterResult, pod *corev1.Pod, refusals []placement.Refusal, otherwise string) *extenderv1.ExtenderFilterResult {
	if len(refusals) == 0 {
		return result
	}
	nearest, label := nearestRefusal(refusals, otherwise)
	text := nearest.Tagged(parking.Mark(pod, label))
	for _, name := range nearest.Nodes {
		result.FailedAndUnresolvableNodes[name] = text
	}
	return result
}

func advice(refusals []placement.Refusal) string {
	has := func(reasons ...placement.Reason) bool {
		return slices.ContainsFunc(refusals, func(r placement.Refusal) bool { return slices.Contains(reasons, r.Reason) })
	}
	text := "The pod waits for a node that suits it."
	if has(placement.ReasonNotEmpty, placement.ReasonClients, placement.ReasonVRAM, placement.ReasonTFlops, placement.ReasonResources, placement.ReasonNUMA, placement.ReasonTogether) {
		text = "The pod waits, and is tried again when room appears; to run sooner, ask for less or allow more nodes."
	}
	if has(placement.ReasonCardSets) {
		text += " A share of several GPUs joins one MPS server, so it waits for other shares to end; a share of one GPU in each container does not."
	}
	if has(placement.ReasonNoMPS) {
		text += " The GPUNode's condition " + v1alpha1.ConditionLimitsEnforced + " says what MPS lacks; whole GPUs do not need it."
	}
	if has(placement.ReasonPrice) {
		text += " Its charge is fixed, so to use more expensive cards create it again once its quota has room for them."
	}
	return text
}

// prioritize scores the best node highest, and spreads the others over the rest of the scale by rank.
func (e *extender) prioritize(_ context.Context, args *extenderv1.ExtenderArgs) (extenderv1.HostPriorityList, error) {
	if err := checkArgs(args); err != nil {
		return nil, err
	}
	ranked := e.cache.Rank(args.Pod.UID, *args.NodeNames)
	scores := make(extenderv1.HostPriorityList, len(ranked))
	for i, name := range ranked {
		scores[i] = extenderv1.HostPriority{Host: name, Score: extenderv1.MaxExtenderPriority * int64(len(ranked)-i) / int64(len(ranked))}
	}
	return scores, nil
}
