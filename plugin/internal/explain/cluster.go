package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cmp"

	"k8s.io/apimachinery/pkg/types"

	appsv1 "k8s.io/api/apps/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// inspector reads a cluster with the user's own rights, each part once, and keeps a list of what it could not see.
type inspector struct {
	client client.Client
	// own is Quotient's namespace.
	own string
	now time.Time

	notChecked []string
	// fatal is the first error after which no answer can be trusted.
	fatal error
	// warnings are the server's, to the dry run in hand.
	warnings []string

	// These hold what has been read, by namespace. In podLists, claimLists and ranked the empty name stands for all.
	namespaces     map[string]*corev1.Namespace
	quotas         map[string]*quotaState
	podLists       map[string]podList
	ranked         map[ranking][]charged
	replicaSets    map[string]*appsv1.ReplicaSetList
	queues         map[string]*waiting.Queue
	gangs          map[string]map[gang.ID]waiting.Members
	eventLists     map[string]map[types.UID][]corev1.Event
	claimLists     map[string]*claimList
	templateLists  map[string]*templateList
	budgetLists    map[string]*policyv1.PodDisruptionBudgetList
	countedBudgets map[string]borrow.Budgets

	hardware *hardware
	fleet    *fleet
	teams    *clusterTeams
}

type podList struct {
	pods []corev1.Pod
	err  error
}

func newInspector(own string, now time.Time) *inspector {
	return &inspector{
		own: own, now: now,
		namespaces: map[string]*corev1.Namespace{}, quotas: map[string]*quotaState{}, podLists: map[string]podList{},
		ranked: map[ranking][]charged{}, replicaSets: map[string]*appsv1.ReplicaSetList{},
		queues: map[string]*waiting.Queue{}, gangs: map[string]map[gang.ID]waiting.Members{},
		eventLists: map[string]map[types.UID][]corev1.Event{},
		claimLists: map[string]*claimList{}, templateLists: map[string]*templateList{},
		countedBudgets: map[string]borrow.Budgets{}, budgetLists: map[string]*policyv1.PodDisruptionBudgetList{},
	}
}

// HandleWarningHeaderWithContext collects the server's warnings.
func (in *inspector) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	in.warnings = append(in.warnings, text)
}

func (in *inspector) couldNotCheck(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(in.notChecked, text) {
		in.notChecked = append(in.notChecked, text)
	}
}

func (in *inspector) fail(err error) {
	if in.fatal == nil {
		in.fatal = err
	}
}

// saw reports whether a read worked. If not, it notes what is unknown for want of which objects.
func (in *inspector) saw(err error, objects, unknown string) bool {
	_, answered := statusOf(err)
	switch {
	case err == nil:
		return true
	case apierrors.IsNotFound(err) && !meta.IsNoMatchError(err):
	case apierrors.IsForbidden(err):
		in.couldNotCheck("%s: you may not read %s", unknown, objects)
	case answered && !apierrors.IsUnauthorized(err):
		in.couldNotCheck("%s: %s", unknown, cmdutil.Line(err))
	default:
		in.fail(err)
	}
	return false
}

// events returns a namespace's events in the order of time, or only those about objects of one name.
func (in *inspector) events(ctx context.Context, namespace, name string) []corev1.Event {
	options := []client.ListOption{client.InNamespace(namespace)}
	if name != "" {
		options = append(options, client.MatchingFields{"involvedObject.name": name})
	}
	var list corev1.EventList
	in.saw(in.client.List(ctx, &list, options...), "events", "refusals and evictions of the past")
	sortByTime(list.Items)
	return list.Items
}

// eventsByObject returns a namespace's events in the order of time, by the UID of what they are about.
func (in *inspector) eventsByObject(ctx context.Context, namespace string) map[types.UID][]corev1.Event {
	if in.eventLists[namespace] == nil {
		events := map[types.UID][]corev1.Event{}
		for _, e := range in.events(ctx, namespace, "") {
			events[e.InvolvedObject.UID] = append(events[e.InvolvedObject.UID], e)
		}
		in.eventLists[namespace] = events
	}
	return in.eventLists[namespace]
}

// namespace returns a Namespace. It has only its name if it cannot be read.
func (in *inspector) namespace(ctx context.Context, name string) *corev1.Namespace {
	if in.namespaces[name] == nil {
		namespace := &corev1.Namespace{}
		in.saw(in.client.Get(ctx, client.ObjectKey{Name: name}, namespace), "the namespace", "whether Quotient ignores "+name)
		namespace.Name, in.namespaces[name] = name, namespace
	}
	return in.namespaces[name]
}

func (in *inspector) ignores(ctx context.Context, namespace string) bool {
	return routing.Ignored(in.namespace(ctx, namespace), in.own)
}

// quotasOf returns the state of a namespace's quotas. A caller that only tries something out must copy it.
func (in *inspector) quotasOf(ctx context.Context, namespace string) *quotaState {
	if state := in.quotas[namespace]; state != nil {
		return state
	}
	var list v1alpha1.GPUResourceQuotaList
	seen := in.saw(in.client.List(ctx, &list, client.InNamespace(namespace)), "GPU quotas", "the caps and defaults of "+namespace)
	state := &quotaState{quotas: budget.Sorted(list.Items), hidden: !seen}
	state.stored = state.quotas.FirstEnforcing() != nil
	if quota := state.quotas.TeamQuota(); quota != nil {
		if state.team = newTeamState(quota.Status.Teams); state.team.own == nil {
			in.couldNotCheck("the team of %s: Quotient's controller has not reported on it yet", namespace)
		}
	}
	// Every quota of a namespace reports the same use, once it is counted.
	for i := range state.quotas {
		if status := &state.quotas[i].Status; status.Used != nil && status.Reserved != nil {
			state.balance = budget.Balance{Used: gpu.UsageFromAPI(*status.Used), Reserved: gpu.UsageFromAPI(*status.Reserved)}
			state.counted = true
		}
	}
	in.quotas[namespace] = state
	return state
}

// listPods returns the pods of a namespace, or of all for the empty name. The caller must not change them.
func (in *inspector) listPods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	if known, ok := in.podLists[namespace]; ok {
		return known.pods, known.err
	}
	var list corev1.PodList
	err := in.client.List(ctx, &list, client.InNamespace(namespace))
	if namespace == "" { // That saves listing each namespace again.
		byNamespace := map[string][]corev1.Pod{}
		for i := range list.Items {
			byNamespace[list.Items[i].Namespace] = append(byNamespace[list.Items[i].Namespace], list.Items[i])
		}
		for name, pods := range byNamespace {
			in.podLists[name] = podList{pods: pods}
		}
	}
	in.podLists[namespace] = podList{list.Items, err}
	return list.Items, err
}

// pods is listPods for a caller that can do without them.
func (in *inspector) pods(ctx context.Context, namespace string) []corev1.Pod {
	pods, err := in.listPods(ctx, namespace)
	in.saw(err, "pods", "the pods that exist in "+cmp.Or(namespace, "other namespaces"))
	return pods
}

// usage returns what stored pods are charged.
func (in *inspector) usage(ctx context.Context, pods []corev1.Pod) gpu.Usage {
	var sum gpu.Usage
	for i := range pods {
		if dialect.MayAsk(&pods[i]) && !workload.Abandoned(&pods[i], in.now) {
			sum = sum.Add(in.nodes(ctx).inventory.Charge(&pods[i], cmdutil.DefaultDialects()).Current.Total)
		}
	}
	return sum
}
