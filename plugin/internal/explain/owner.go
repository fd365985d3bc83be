package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// family is a workload with the ReplicaSets or Jobs through which it makes pods, and those pods.
type family struct {
	members []owner
	pods    []corev1.Pod
}

func (in *inspector) family(ctx context.Context, w owner) family {
	f := family{members: []owner{w}}
	adopt := func(child client.Object) {
		if metav1.IsControlledBy(child, w) {
			f.members = append(f.members, ownerOf(child))
		}
	}
	namespace := w.GetNamespace()
	switch w.Object.(type) {
	case *appsv1.Deployment:
		if in.replicaSets[namespace] == nil {
			in.replicaSets[namespace] = &appsv1.ReplicaSetList{}
			in.saw(in.client.List(ctx, in.replicaSets[namespace], client.InNamespace(namespace)), "ReplicaSets", "the Deployment's pods")
		}
		for i := range in.replicaSets[namespace].Items {
			adopt(&in.replicaSets[namespace].Items[i])
		}
	case *batchv1.CronJob:
		var list batchv1.JobList
		in.saw(in.client.List(ctx, &list, client.InNamespace(namespace)), "Jobs", "the CronJob's pods")
		for i := range list.Items {
			adopt(&list.Items[i])
		}
	}
	pods := in.pods(ctx, w.GetNamespace())
	for i := range pods {
		if slices.ContainsFunc(f.members, func(m owner) bool { return metav1.IsControlledBy(&pods[i], m) }) {
			f.pods = append(f.pods, pods[i])
		}
	}
	return f
}

// active counts the pods that have not ended and are not leaving: those of one member, or with nil of all.
func (f *family) active(owner client.Object) (n int64) {
	for i := range f.pods {
		if pod := &f.pods[i]; !workload.Finished(pod) && pod.DeletionTimestamp == nil && (owner == nil || metav1.IsControlledBy(pod, owner)) {
			n++
		}
	}
	return n
}

// refusals returns what the family's controllers have recorded of refused pods, the oldest first.
func (f *family) refusals(events map[types.UID][]corev1.Event) []*refusal {
	var failed []corev1.Event
	for i, m := range f.members {
		if i == 0 || m.wanted > f.active(m) {
			failed = append(failed, events[m.GetUID()]...)
		}
	}
	sortByTime(failed)
	var refusals []*refusal
	// A condition keeps the first refusal, and outlives the events.
	for _, m := range f.members {
		if m.refusal != "" {
			refusals = append(refusals, &refusal{message: m.refusal})
		}
	}
	for i := range failed {
		if failed[i].Reason == eventFailedCreate {
			refusals = append(refusals, &refusal{message: failed[i].Message})
		}
	}
	return refusals
}

// named explains the workload, claim or template of this name.
func (in *inspector) named(ctx context.Context, k *kind, namespace, name string) (*report, error) {
	object := k.empty()
	err := in.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	switch {
	case meta.IsNoMatchError(err):
		return nil, fmt.Errorf("the cluster has no kind %s in %s; check your --context", k.Kind, k.GroupVersion())
	case apierrors.IsNotFound(err) && k.Kind == kindClaim:
		return nil, fmt.Errorf("there is no claim %q in the namespace %s; a claim that was refused never exists, so explain its pod, or its manifest with -f", name, namespace)
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no %s %q in the namespace %s; check the name and --namespace", k.name(), name, namespace)
	case err != nil:
		return nil, err
	}
	switch object := object.(type) {
	case *resourcev1.ResourceClaim:
		return in.claim(ctx, object), nil
	case *resourcev1.ResourceClaimTemplate:
		return in.template(ctx, object), nil
	}
	return in.owner(ctx, k, object), nil
}

// owner explains the pods that a workload has, and those that it lacks.
func (in *inspector) owner(ctx context.Context, k *kind, object client.Object) *report {
	w, events := ownerOf(object), in.eventsByObject(ctx, object.GetNamespace())
	f := in.family(ctx, w)
	r := &report{Kind: k.Kind, Namespace: w.GetNamespace(), Name: w.GetName(), Verdict: verdictIdle, Pods: in.groups(ctx, f.pods, events)}
	r.warn(w.misplacedKeyWarnings()...)
	r.warn(f.takenBackWarnings(events, in.now)...)
	r.Gang = onlyGang(r.Pods)
	if slices.ContainsFunc(r.Pods, func(g group) bool { return g.Example.Team != nil }) {
		r.Team = in.quotasOf(ctx, r.Namespace).teamOf()
	}
	var missing int64
	r.Replicas, missing = f.replicas()
	r.Summary = fmt.Sprintf("it has %d of %s", r.Replicas.Existing, english.Plural(int(r.Replicas.Wanted), "pod", ""))
	for _, v := range []verdict{verdictRunning, verdictWaiting} {
		if slices.ContainsFunc(r.Pods, func(g group) bool { return g.Example.Verdict == v }) {
			r.Verdict = v
		}
	}

	recorded := f.refusals(events)
	switch {
	case w.ended != nil && w.ended.Type == batchv1.JobComplete:
		r.Verdict, r.Summary = verdictSucceeded, ""
	case w.ended != nil:
		if len(f.pods) == 0 {
			r.Causes = in.whyNoPod(ctx, r, f, 1, recorded)
		}
		r.Verdict, r.Summary = verdictFailed, ""
		r.Causes = append(r.Causes, because(reason.Failed, w.ended.Reason+": "+w.ended.Message))
	case missing > 0:
		r.deny(in.whyNoPod(ctx, r, f, missing, recorded)...)
		if w.suspended && len(recorded) == 0 {
			r.Verdict, r.Causes = verdictWaiting, slices.Insert(r.Causes, 0, because(reason.Suspended, ""))
		} else if r.Causes == nil {
			r.Verdict, r.Causes = verdictWaiting, []cause{because(reason.NotCreatedYet, "nothing refuses its next pod now, but its controller has not made it")}
		}
		if r.Replicas.Existing >= r.Replicas.Wanted {
			r.Summary += ", and lacks " + english.Plural(int(missing), "new pod", "")
		}
	case r.Replicas.Wanted == 0 && r.Replicas.Existing == 0:
		r.Summary = "it wants no pod just now"
		r.Causes = in.whyNoPod(ctx, r, f, 1, nil)
		if r.Causes != nil {
			r.Summary += ", and its next would be denied"
		}
	}
	return r
}

// replicas counts a workload's pods, and also returns how many its controllers still have to create.
func (f *family) replicas() (counts *replicas, missing int64) {
	counts = &replicas{Wanted: f.members[0].wanted, Existing: f.active(nil)}
	// In a rollout the old pods may all be there while the new ReplicaSet's are refused.
	var wantedByMembers int64
	for _, m := range f.members[1:] {
		wantedByMembers += m.wanted
		missing += max(m.wanted-f.active(m), 0)
	}
	if _, isCronJob := f.members[0].Object.(*batchv1.CronJob); isCronJob {
		counts.Wanted = wantedByMembers
	}
	return counts, max(missing, counts.Wanted-counts.Existing)
}

// whyNoPod says why a workload's next pod is refused, or returns nil. A dry run knows best, then what was recorded, then the local reading.
func (in *inspector) whyNoPod(ctx context.Context, r *report, f family, missing int64, recorded []*refusal) []cause {
	w := f.members[0]
	t, state := in.try(ctx, w.newPod(), in.borrowingOfNext(ctx, &w), true), in.quotasOf(ctx, w.GetNamespace())
	t.checkGangOwner(&w)
	t.describe(r, state)
	spare := *state
	local := t.admit(&spare, missing)
	if local.queued > 0 && !t.given {
		r.warn(state.queuedNotice(local.queued, t.cost(state.terms().Headroom)))
	}
	causes := local.causes
	if t.admitted() && t.ownerErr == nil {
		causes = nil
	}

	if len(recorded) > 0 {
		first, last := recorded[0].explain(change{})[0], recorded[len(recorded)-1].explainRecorded(state.quotas, causes)
		// A pod that something else refuses after Quotient has admitted it keeps its room for a while. A dry run then finds the quota
		// full, and never gets as far as the real cause.
		hiddenByQuota := state.balance.Reserved.Workers > 0 && hasReason(causes, reason.QuotaExceeded) && hasReason(last, reason.ResourceQuota, reason.OtherDenial)
		if !t.given || hiddenByQuota {
			causes = last
		}
		if !hasReason(causes, first.Reason) {
			r.warn("a pod was refused earlier: " + first.Message)
		}
	}

	in.addOtherModels(ctx, r, t, state, causes)
	r.HeldBy = in.quotaHolders(ctx, w.GetNamespace(), causes)
	if d, isDeployment := w.Object.(*appsv1.Deployment); isDeployment && t.charged() && hasReason(causes, reason.QuotaExceeded) {
		defer state.team.within(t.scope())()
		current := in.currentRollout(ctx, d, f)
		causes = current.addDelay(causes, current.delayByQuota(*state, t.cost))
	}
	return causes
}

// decisiveReasons leaves out the causes whose remedy is not shown. Those are about nodes that were never meant for the pod,
// which come and go between the attempts of one workload's pods.
func decisiveReasons(causes []cause) []reason.Code {
	var reasons []reason.Code
	for i, c := range causes {
		if i == 0 || c.Remedy != "" {
			reasons = append(reasons, c.Reason)
		}
	}
	return slices.Compact(reasons)
}

// storyOf returns a text that is equal for pods with the same request that are in the same state for the same reasons.
func (in *inspector) storyOf(ctx context.Context, pod *corev1.Pod, events []corev1.Event) string {
	state, causes := stateOf(pod, events, in.now)
	var number int
	if workload.Queued(pod) {
		if _, queued := in.queueOf(ctx, pod.Namespace).Find(pod.Name); queued != nil {
			number = queued.Number
		}
	}
	return fmt.Sprintf("%d %q", number, []any{gang.Of(pod).ID, state, pod.Annotations[v1alpha1.AnnotationClaims], fmt.Sprint(borrow.Marked(pod)), decisiveReasons(causes)})
}

// groups explains one pod for each story among these. Those that wait or have failed come first.
func (in *inspector) groups(ctx context.Context, pods []corev1.Pod, events map[types.UID][]corev1.Event) []group {
	var groups []group
	index := map[string]int{}
	for i := range pods {
		pod := &pods[i]
		story := in.storyOf(ctx, pod, events[pod.UID])
		if _, known := index[story]; !known {
			index[story] = len(groups)
			groups = append(groups, group{Example: in.pod(ctx, pod, events[pod.UID])})
		}
		groups[index[story]].Names = append(groups[index[story]].Names, pod.Name)
	}
	urgency := func(g group) int {
		return slices.Index([]verdict{verdictRunning, verdictFailed, verdictWaiting}, g.Example.Verdict)
	}
	slices.SortStableFunc(groups, func(a, b group) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), cmp.Compare(len(b.Names), len(a.Names)))
	})
	return groups
}
