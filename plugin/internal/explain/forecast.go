package explain

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// addOwner says what would become of the pods of a document, and charges them for the documents after it.
func (p *manifestCheck) addOwner(ctx context.Context, r *report, k *kind, object *unstructured.Unstructured, w owner) {
	existing := k.empty()
	a, exists := p.apply(ctx, object, existing)
	r.Verdict = verdictAdmitted
	r.warn(a.warnings...)
	r.warn(w.misplacedKeyWarnings()...)
	if exists && (k.Kind == "Pod" || k.Kind == "Job") { // Neither can be given other pods.
		describeReapply(r, a, object, existing)
		return
	}
	if a.refusal != nil {
		// A pod's other refusals come again, from a trial that knows more of the file.
		if causes := a.refusal.explain(change{pods: 1}); k.Kind != "Pod" || hasReason(causes, reason.InvalidObject) {
			r.deny(causes...)
			return
		}
	}

	w.SetUID("") // With the UID of a saved manifest, the server would judge a gang by the workload that this one replaces.
	state, pod := p.quotasOf(ctx, r.Namespace), p.podOf(&w)
	state.team.catchUp(p.quotas)
	r.Replicas = &replicas{Wanted: w.wanted}
	var replaced []corev1.Pod
	if exists && k.Kind != "CronJob" {
		old := ownerOf(existing)
		f := p.family(ctx, old)
		replaced, r.Replicas.Existing = f.pods, f.active(nil)
		if _, setsReplicas, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "replicas"); !setsReplicas {
			r.Replicas.Wanted, w.wanted = old.wanted, old.wanted
		}
	}
	if k.Kind == "DaemonSet" {
		r.Replicas.Wanted = p.daemons(ctx, pod, r.Replicas.Existing)
	}
	withOldPods := *state
	if r.Replicas.Existing > 0 {
		p.count(ctx, state, r.Namespace)
		withOldPods = *state
		state.release(p.usageWithClaims(ctx, replaced))
		p.releaseFromTeam(ctx, state, replaced)
		state.edited = true
	}

	t := p.try(ctx, pod, p.borrowingOfNext(ctx, &w), !p.created[r.Namespace])
	if t.narrowed {
		t.widen(p.nodes(ctx), replaced)
	}
	t.checkGangOwner(&w)
	t.describe(r, state)
	if !t.given {
		r.Verdict = verdictUnverified
	}
	if r.Replicas.Wanted == 0 {
		spare := *state
		r.Verdict, r.Summary, r.Causes = verdictIdle, "it wants no pod", t.admit(&spare, 1).causes
		return
	}
	run := &replicaRun{trial: t, state: state, retried: k.Kind != "Pod" && len(state.quotas.Keys()) > 0 || len(state.team.keys()) > 0}
	isNew := r.Replicas.Existing == 0 && t.charged()
	if isNew && !t.set.CountOnly && p.booked(ctx).visible {
		run.useNodes(p.booked(ctx), p.nodes(ctx).inventory)
	}
	p.admitReplicas(ctx, r, run)
	p.addPodClaims(ctx, r, pod, state)

	d, isDeployment := w.Object.(*appsv1.Deployment)
	if isDeployment && r.Replicas.Existing > 0 && t.charged() && !equality.Semantic.DeepDerivative(d.Spec.Template, ownerOf(existing).template) {
		all := p.newRollout(ctx, d, r.Replicas.Wanted, replaced, func(*corev1.Pod) bool { return true })
		withOldPods.team.scope = t.scope()
		if delayed := all.delayByQuota(withOldPods, t.cost); delayed != nil {
			c := all.describe(delayed)
			r.warn(c.Message + ". " + c.Remedy)
		}
	}
	if *r.Replicas.Admitted > 0 && isNew {
		p.forecast(ctx, r, run)
	}
}

// describeReapply says what applying a Pod or a Job that exists would do.
func describeReapply(r *report, a answer, object *unstructured.Unstructured, existing client.Object) {
	resizes := object.GetKind() == "Pod" && slices.ContainsFunc(dialect.AmountKeys(), func(key string) bool {
		amount, named := object.GetAnnotations()[key]
		return named && amount != existing.GetAnnotations()[key]
	})
	r.Summary = "it exists already, so applying it starts nothing"
	if resizes {
		r.Summary = "it exists already, and applying it resizes it"
	}
	if !a.given {
		r.Verdict = verdictUnverified
	}
	if a.refusal == nil {
		return
	}
	causes := a.refusal.explain(change{resize: true})
	if len(a.refusal.causes) == 0 && !hasReason(causes, reason.WebhookDown, reason.ResourceQuota) && !a.refusal.byAnotherWebhook() { // It changes a field that is fixed.
		causes = []cause{because(reason.NameTaken, fmt.Sprintf("%.300s", causes[0].Message))}
	}
	r.Summary = "it exists already, and cannot be changed like this"
	if resizes && !hasReason(causes, reason.NameTaken) {
		r.Summary = "it exists already, and the resize would be refused"
	}
	r.deny(causes...)
}

// admitReplicas counts a document's pods against the quotas, and completes its verdict.
func (p *manifestCheck) admitReplicas(ctx context.Context, r *report, run *replicaRun) {
	t, state, wanted := run.trial, run.state, r.Replicas.Wanted
	if t.charged() {
		if room, _ := state.quotas.RoomBeforeWarning(t.cost(nil), state.balance); room < wanted {
			r.warn(fmt.Sprintf("a quota that only warns has room for %d of %s", room, english.Plural(int(wanted), "pod", "")))
		}
	}
	if t.charged() && t.guessed && t.refusal == nil && noteSpentHours(r, state) {
		return
	}
	unbound := *state
	result := t.admitBy(run.charge, state, wanted)
	if atOnce := t.admit(&unbound, wanted).admitted; atOnce < result.admitted && !state.inTeam() {
		r.warn(fmt.Sprintf("until a pod has its cards it counts against every model that it may get, so as few as %d may be admitted at first, and the others once those are bound", atOnce))
	}
	r.Replicas.Admitted = &result.admitted
	if r.Kind != "Pod" {
		r.Summary = describeFit(r.Replicas)
	}
	p.addTeamShares(r, t, state, result)
	if wanted > 1 && t.given {
		p.noteResourceQuotas(ctx, r.Namespace)
	}
	if result.queued > 0 {
		r.warn(state.queuedNotice(result.queued, t.cost(state.terms().Headroom)))
	}
	if result.causes == nil {
		return
	}
	if created := result.admitted + result.queued; created > 0 {
		result.causes[len(result.causes)-1].Remedy += " Or run only " + english.Plural(int(created), "replica", "") + "."
	}
	r.deny(result.causes...)
	if t.narrowed && t.refusal == nil && !slices.ContainsFunc(result.causes, func(c cause) bool { return !breaksCapInGPUs(c) }) {
		r.Verdict = verdictUnverified
		p.couldNotCheck("whether other models have room once the file is applied: you may not read nodes")
	}
	p.addOtherModels(ctx, r, t, state, result.causes)
	if !state.edited {
		r.HeldBy = p.quotaHolders(ctx, r.Namespace, result.causes)
	}
}

func describeFit(counts *replicas) string {
	text := fmt.Sprintf("%d of %s fit", *counts.Admitted, english.Plural(int(counts.Wanted), "replica", ""))
	if counts.Existing > 0 {
		text += ", in place of the " + english.Plural(int(counts.Existing), "pod", "") + " that it has"
	}
	return text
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

func (p *manifestCheck) noteResourceQuotas(ctx context.Context, namespace string) {
	var list corev1.ResourceQuotaList
	const unknown = "whether Kubernetes' own ResourceQuotas have room for more than one pod"
	if p.saw(p.client.List(ctx, &list, client.InNamespace(namespace)), "them", unknown) && len(list.Items) > 0 {
		p.couldNotCheck("%s in %s", unknown, namespace)
	}
}

// forecast says where the admitted pods would go, and what the others would wait for.
func (p *manifestCheck) forecast(ctx context.Context, r *report, run *replicaRun) {
	t, f, admitted := run.trial, p.booked(ctx), *r.Replicas.Admitted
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
	for run.tried < admitted { // Pods behind another controller's gate are admitted without a charge.
		run.place(t.set.GPURequests)
	}
	nodes, terms := run.nodes[:min(int64(len(run.nodes)), admitted)], run.state.terms()
	placed := int64(len(nodes))
	r.Replicas.Placed = &placed
	slices.Sort(nodes)
	outlook := "there is room now on " + cmdutil.Some(slices.Compact(nodes))
	if placed < admitted {
		outlook = fmt.Sprintf("nodes have room for %d now, and %d would wait", placed, admitted-placed)
		if r.Kind == "Pod" {
			outlook = "it would wait for a node"
		} else if placed < min(admitted, int64(gang.AlikePods(t.written))) {
			outlook = fmt.Sprintf("nodes have room for %d now, so the whole gang would wait", placed)
		}
		if guaranteed := r.Replicas.Guaranteed; guaranteed != nil && placed < *guaranteed {
			outlook += ", unless evicting borrowers makes room"
		}
		r.Causes = append(r.Causes, f.whyNot(t.pod, shapeUnder(terms, t.pod, run.waiting))...)
		if !run.state.limitsModelsOf(run.waiting) {
			r.WouldFit = f.wouldFit(t.pod, run.waiting, terms)
		}
	}
	if r.Summary != "" {
		outlook = r.Summary + "; " + outlook
	}
	r.Summary = outlook
}
