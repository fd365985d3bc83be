package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/plugin/internal/cmdutil"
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

	quotas     map[string]*quotaState
	namespaces map[string]*corev1.Namespace
	queues     map[string][]*corev1.Pod
	hardware   *hardware
	fleet      *fleet
}

func newInspector(own string, now time.Time) *inspector {
	return &inspector{own: own, now: now, quotas: map[string]*quotaState{}, namespaces: map[string]*corev1.Namespace{}, queues: map[string][]*corev1.Pod{}}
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
	switch _, answered := statusOf(err); {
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

// namespace returns one with only its name if it cannot be read.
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

func (in *inspector) quotasOf(ctx context.Context, namespace string) *quotaState {
	if in.quotas[namespace] == nil {
		var list v1alpha1.GPUResourceQuotaList
		seen := in.saw(in.client.List(ctx, &list, client.InNamespace(namespace)), "GPU quotas", "the caps and defaults of "+namespace)
		b := &quotaState{quotas: list.Items, unseen: !seen}
		b.sort()
		// Every quota of a namespace reports the same use, once it is counted.
		for i := range b.quotas {
			if status := &b.quotas[i].Status; status.Used != nil && status.Reserved != nil {
				b.used, b.reserved, b.counted = gpu.UsageFromAPI(*status.Used), gpu.UsageFromAPI(*status.Reserved), true
			}
		}
		in.quotas[namespace] = b
	}
	return in.quotas[namespace]
}

func (b *quotaState) sort() {
	slices.SortFunc(b.quotas, func(x, y v1alpha1.GPUResourceQuota) int { return strings.Compare(x.Name, y.Name) })
}

func (in *inspector) pods(ctx context.Context, namespace string, options ...client.ListOption) []corev1.Pod {
	var list corev1.PodList
	in.saw(in.client.List(ctx, &list, append(options, client.InNamespace(namespace))...), "pods", "the pods that exist in "+namespace)
	return list.Items
}
