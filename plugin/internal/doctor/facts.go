package doctor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/routing"
)

// facts is everything that doctor reads from a cluster.
type facts struct {
	// named is the value of --quotient-namespace, and own is the namespace in which Quotient was found.
	named, own string
	// home is the user's namespace.
	home string
	// homeNamespace has only its name if it cannot be read.
	homeNamespace corev1.Namespace
	// kubernetes is the API server's version.
	kubernetes string
	// now is on the API server's clock, and from before anything else was read.
	now time.Time

	crds     []installedCRD
	webhooks seen[[]hook]
	policies seen[admissionv1.ValidatingAdmissionPolicyList]
	bindings seen[admissionv1.ValidatingAdmissionPolicyBindingList]
	services []service
	leases   seen[coordinationv1.LeaseList]
	// quotas and pods are those of home if the whole cluster's are forbidden. pods has only those of Quotient's scheduler.
	quotas   seen[v1alpha1.GPUResourceQuotaList]
	pods     seen[corev1.PodList]
	nodes    seen[corev1.NodeList]
	gpuNodes seen[v1alpha1.GPUNodeList]
	dra      draFacts
	teams    teamFacts
	probes   []*probe
	// autoscalerStatus is the Cluster Autoscaler's.
	autoscalerStatus seen[*corev1.ConfigMap]
}

// seen is the result of a read. The value is zero if the object does not exist.
type seen[T any] struct {
	value T
	// forbidden is true if the user may not read it. onlyHome is true if the user may read only their own namespace.
	forbidden, onlyHome bool
}

// service is a Service that a webhook's registration names.
type service struct {
	key    client.ObjectKey
	object seen[corev1.Service]
	slices seen[discoveryv1.EndpointSliceList]
}

// reader keeps the first error that is neither a missing right nor a missing object, and reads nothing after that.
type reader struct {
	client.Client
	ctx context.Context
	err error
}

func (r *reader) try(read func() error) (forbidden bool) {
	if r.err != nil {
		return false
	}
	err := read()
	if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
		r.err = fmt.Errorf("reading the cluster: %w", err)
	}
	return apierrors.IsForbidden(err)
}

func (r *reader) get(key client.ObjectKey, into client.Object) (forbidden bool) {
	return r.try(func() error { return r.Get(r.ctx, key, into) })
}

// getAs reads a cluster-scoped object, and converts it to another type with the same JSON.
func (r *reader) getAs(kind metav1.TypeMeta, name string, into any) (forbidden bool) {
	return r.try(func() error {
		var object unstructured.Unstructured
		object.SetGroupVersionKind(kind.GroupVersionKind())
		if err := r.Get(r.ctx, client.ObjectKey{Name: name}, &object); err != nil {
			return err
		}
		return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, into)
	})
}

func (r *reader) list(into client.ObjectList, options ...client.ListOption) (forbidden bool) {
	return r.try(func() error { return r.List(r.ctx, into, options...) })
}

// listWidest lists in all namespaces, or else in home.
func (r *reader) listWidest(into client.ObjectList, home string, options ...client.ListOption) (forbidden, onlyHome bool) {
	if !r.list(into, options...) {
		return false, false
	}
	forbidden = r.list(into, append(options, client.InNamespace(home))...)
	return forbidden, !forbidden
}

func (f *facts) gather(ctx context.Context, c client.Client) (err error) {
	r := &reader{Client: c, ctx: ctx}
	if f.crds, err = readCRDs(r); err != nil {
		return err
	}
	f.webhooks = readWebhooks(r)
	f.own = cmp.Or(registeredFor(f.webhooks.value), f.named, v1alpha1.DefaultNamespace)
	f.leases.forbidden = r.list(&f.leases.value, client.InNamespace(f.own))
	f.policies.forbidden = r.list(&f.policies.value)
	f.bindings.forbidden = r.list(&f.bindings.value)
	for _, key := range servicesOf(f.webhooks.value) {
		s := service{key: key}
		s.object.forbidden = r.get(key, &s.object.value)
		s.slices.forbidden = r.list(&s.slices.value, client.InNamespace(key.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: key.Name})
		f.services = append(f.services, s)
	}
	f.quotas.forbidden, f.quotas.onlyHome = r.listWidest(&f.quotas.value, f.home)
	f.pods.forbidden, f.pods.onlyHome = r.listWidest(&f.pods.value, f.home, client.MatchingFields{"spec.schedulerName": v1alpha1.SchedulerName})
	f.nodes.forbidden = r.list(&f.nodes.value)
	f.gpuNodes.forbidden = r.list(&f.gpuNodes.value)
	f.dra = readDRA(r, f.home)
	f.teams = readTeams(r, f.home)
	f.autoscalerStatus = readAutoscalerStatus(r)

	var home corev1.Namespace
	hidden := r.get(client.ObjectKey{Name: f.home}, &home)
	if r.err != nil {
		return r.err
	}
	// Every cluster has this namespace, and nobody has a reason to put a quota or a label on it.
	where := corev1.NamespaceNodeLease
	usable := home.Name != "" || hidden
	home.Name = f.home
	f.homeNamespace = home
	if usable && home.DeletionTimestamp == nil && !routing.Ignored(&home, f.own) {
		where = f.home
	}
	f.probes = newProbes(where, f.quotas.value.Items)
	if f.servesTeams() {
		f.probes = append(f.probes, newTeamProbe())
	}
	send(ctx, c, f.probes)
	return ctx.Err()
}

// visible reports whether the user could read any of what a check needs. It notes on the check what could not be read.
func visible[T any](c *check, s seen[T], what string) bool {
	switch {
	case s.forbidden:
		c.skip("you may not read %s", what)
	case s.onlyHome:
		c.ownOnly = true
		c.skip("you may read only your own namespace's %s", what)
	}
	return !s.forbidden
}
