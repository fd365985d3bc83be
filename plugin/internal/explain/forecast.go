package explain

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// addOwner says what would become of the pods of a document, and charges them for the documents after it.
func (p *manifestCheck) addOwner(ctx context.Context, r *report, k *kind, object *unstructured.Unstructured, w owner) {
	existing := k.empty()
	_, scaled, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "replicas")
	a, exists := p.apply(ctx, object, existing)
	r.warn(a.warnings...)
	r.Verdict = verdictAdmitted
	// These two cannot be given other pods.
	if exists && (k.Kind == "Pod" || k.Kind == "Job") {
		if r.Summary = "it exists already, so applying it starts nothing"; a.refusal != "" {
			r.Summary = "it exists already, and cannot be changed like this"
			r.deny(because(reason.NameTaken, fmt.Sprintf("%.300s", wrapping.ReplaceAllString(a.refusal, ""))))
		} else if !a.given {
			r.Verdict = verdictUnverified
		} else if k.Kind == "Pod" && slices.ContainsFunc(dialect.AmountKeys(), func(key string) bool {
			amount, named := object.GetAnnotations()[key]
			return named && amount != existing.GetAnnotations()[key]
		}) {
			r.Summary = "it exists already, and applying it resizes it"
		}
		return
	}
	// A pod's other refusals come again, from a trial that knows more of the file.
	if causes := denialCauses(a.refusal, 1); a.refusal != "" && (k.Kind != "Pod" || hasReason(causes, reason.InvalidObject)) {
		r.deny(causes...)
		return
	}

	b, pod := p.quotasOf(ctx, r.Namespace), p.podOf(&w)
	before := *b
	r.Replicas = &replicas{Wanted: w.wanted}
	if exists && k.Kind != "CronJob" {
		old := ownerOf(existing)
		f := p.family(ctx, old)
		if r.Replicas.Existing = f.active(nil); r.Replicas.Existing > 0 {
			p.count(ctx, b, r.Namespace)
			b.used, b.differs = b.used.Subtract(p.usage(ctx, f.pods)), true
		}
		if !scaled {
			r.Replicas.Wanted = old.wanted
		}
	}
	if k.Kind == "DaemonSet" {
		r.Replicas.Wanted = p.daemons(ctx, pod, r.Replicas.Existing)
	}
	t, wanted := p.try(ctx, pod, !p.created[r.Namespace]), r.Replicas.Wanted
	if t.describe(r, b); !t.given || t.refusal != "" {
		r.Verdict = verdictUnverified
	}
	if wanted == 0 {
		spare := *b
		_, r.Causes = t.admit(&spare, 1)
		r.Verdict, r.Summary = verdictIdle, "it wants no pod"
		return
	}
	if len(t.costs) > 0 {
		if room, _ := b.room(t.costs[0], false); room < wanted {
			r.warn(fmt.Sprintf("a quota that only warns has room for %d of %s", room, english.Plural(int(wanted), "pod", "")))
		}
	}
	admitted, causes := t.admit(b, wanted)
	if r.Replicas.Admitted = &admitted; k.Kind != "Pod" {
		r.Summary = fmt.Sprintf("%d of %s fit", admitted, english.Plural(int(wanted), "replica", ""))
	}
	if r.Replicas.Existing > 0 {
		r.Summary += ", in place of the " + english.Plural(int(r.Replicas.Existing), "pod", "") + " that it has"
		if stalls(w, existing, &before, t) {
			r.warn("the rollout starts a new pod before it stops an old one, and the quota has no room for that; set spec.strategy.rollingUpdate.maxUnavailable to 1")
		}
	}
	if wanted > 1 && t.given {
		p.noteResourceQuotas(ctx, r.Namespace)
	}
	if b.onlyQueues(causes) {
		r.warn(queuedNotice(wanted - admitted))
	} else if causes != nil {
		if admitted > 0 {
			causes[len(causes)-1].Remedy += " Or run only " + english.Plural(int(admitted), "replica", "") + "."
		}
		r.deny(causes...)
	}
	if admitted > 0 && r.Replicas.Existing == 0 && len(t.costs) > 0 {
		p.forecast(ctx, r, t, b.defaults() != nil)
	}
}

// podOf returns a workload's pod, without the references that the server would miss because the same file defines them.
func (p *manifestCheck) podOf(w *owner) *corev1.Pod {
	pod := w.newPod()
	spec := &pod.Spec
	if p.defined["ServiceAccount/"+spec.ServiceAccountName] {
		spec.ServiceAccountName, spec.DeprecatedServiceAccount = "", ""
	}
	if p.defined["PriorityClass/"+spec.PriorityClassName] {
		spec.PriorityClassName = ""
	}
	if p.defined["RuntimeClass/"+ptr.Deref(spec.RuntimeClassName, "")] {
		spec.RuntimeClassName = nil
	}
	return pod
}

// daemons counts the nodes that a DaemonSet's pod would go to.
func (p *manifestCheck) daemons(ctx context.Context, pod *corev1.Pod, existing int64) (n int64) {
	h, constraints := p.nodes(ctx), placement.NewConstraints(pod)
	if !h.visible {
		p.couldNotCheck("how many pods a DaemonSet would have: you may not read nodes")
		return max(existing, 1)
	}
	for i := range h.nodes {
		if obstacle := constraints.CheckNode(&h.nodes[i]); obstacle == nil || obstacle.Code == reason.NodeNotReady {
			n++
		}
	}
	return n
}

// stalls reports whether a Deployment's rollout needs room for one more pod, and has none.
func stalls(w owner, existing client.Object, before *quotaState, t *trial) bool {
	d, ok := w.Object.(*appsv1.Deployment)
	if !ok || d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType || len(t.costs) == 0 ||
		equality.Semantic.DeepDerivative(d.Spec.Template, ownerOf(existing).template) {
		return false
	}
	unavailable := intstr.FromString("25%")
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		unavailable = ptr.Deref(rolling.MaxUnavailable, unavailable)
	}
	spare, _ := intstr.GetScaledValueFromIntOrPercent(&unavailable, int(w.wanted), false) // The server has checked it.
	room, _ := before.room(t.costs[len(t.costs)-1], true)
	return spare == 0 && room == 0
}

func (p *manifestCheck) noteResourceQuotas(ctx context.Context, namespace string) {
	var list corev1.ResourceQuotaList
	const unknown = "whether Kubernetes' own ResourceQuotas have room for more than one pod"
	if p.saw(p.client.List(ctx, &list, client.InNamespace(namespace)), "them", unknown) && len(list.Items) > 0 {
		p.couldNotCheck("%s in %s", unknown, namespace)
	}
}

// forecast says where the admitted pods would go, and what the others would wait for.
func (p *manifestCheck) forecast(ctx context.Context, r *report, t *trial, paidOnly bool) {
	f, admitted := p.booked(ctx), *r.Replicas.Admitted
	switch {
	case !f.visible:
		return
	case t.set.CountOnly:
		p.couldNotCheck("whether nodes have room for count-only pods: their own scheduler places those")
		return
	case admitted > maxPlaced:
		p.couldNotCheck("whether nodes have room for over %d replicas", maxPlaced)
		return
	}
	shape := placement.NewPod(t.pod, t.set.GPURequests, paidOnly)
	nodes := f.place(t.pod, shape, admitted)
	placed := int64(len(nodes))
	r.Replicas.Placed = &placed
	slices.Sort(nodes)
	outlook := "there is room now on " + cmdutil.Some(slices.Compact(nodes))
	if placed < admitted {
		if outlook = fmt.Sprintf("nodes have room for %d now, and %d would wait", placed, admitted-placed); r.Kind == "Pod" {
			outlook = "it would wait for a node"
		}
		r.Causes, r.WouldFit = append(r.Causes, f.whyNot(t.pod, shape)...), f.wouldFit(t.pod, t.set.GPURequests, paidOnly)
	}
	if r.Summary != "" {
		outlook = r.Summary + "; " + outlook
	}
	r.Summary = outlook
}
