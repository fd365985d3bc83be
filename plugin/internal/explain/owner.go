package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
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
	switch here := client.InNamespace(w.GetNamespace()); w.Object.(type) {
	case *appsv1.Deployment:
		var list appsv1.ReplicaSetList
		in.saw(in.client.List(ctx, &list, here), "ReplicaSets", "the Deployment's pods")
		for i := range list.Items {
			adopt(&list.Items[i])
		}
	case *batchv1.CronJob:
		var list batchv1.JobList
		in.saw(in.client.List(ctx, &list, here), "Jobs", "the CronJob's pods")
		for i := range list.Items {
			adopt(&list.Items[i])
		}
	}
	f.pods = slices.DeleteFunc(in.pods(ctx, w.GetNamespace()), func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(f.members, func(m owner) bool { return metav1.IsControlledBy(&pod, m) })
	})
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
func (f *family) refusals(events map[types.UID][]corev1.Event) []string {
	var failed []corev1.Event
	for i, m := range f.members {
		if i == 0 || m.wanted > f.active(m) {
			failed = append(failed, events[m.GetUID()]...)
		}
	}
	sortByTime(failed)
	var messages []string
	// A condition keeps the first refusal, and outlives the events.
	for _, m := range f.members {
		if m.refusal != "" {
			messages = append(messages, m.refusal)
		}
	}
	for i := range failed {
		if failed[i].Reason == "FailedCreate" {
			messages = append(messages, failed[i].Message)
		}
	}
	return messages
}

// namedWorkload explains the pods that a workload has, and those that it lacks.
func (in *inspector) namedWorkload(ctx context.Context, k *kind, namespace, name string) (*report, error) {
	object := k.empty()
	if err := in.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no %s %q in the namespace %s; check the name and --namespace", k.name(), name, namespace)
	} else if err != nil {
		return nil, err
	}
	w, events := ownerOf(object), map[types.UID][]corev1.Event{}
	for _, e := range in.events(ctx, namespace, "") {
		events[e.InvolvedObject.UID] = append(events[e.InvolvedObject.UID], e)
	}
	f := in.family(ctx, w)
	r := &report{Kind: k.Kind, Namespace: namespace, Name: name, Verdict: verdictIdle, Pods: in.groups(ctx, f.pods, events)}
	r.Replicas = &replicas{Wanted: w.wanted, Existing: f.active(nil)}
	// In a rollout the old pods may all be there, and the new ReplicaSet's refused.
	var wanted, missing int64
	for _, m := range f.members[1:] {
		wanted, missing = wanted+m.wanted, missing+max(m.wanted-f.active(m), 0)
	}
	_, periodic := object.(*batchv1.CronJob)
	if periodic {
		r.Replicas.Wanted = wanted
	}
	missing = max(missing, r.Replicas.Wanted-r.Replicas.Existing)
	r.Summary = fmt.Sprintf("it has %d of %s", r.Replicas.Existing, english.Plural(int(r.Replicas.Wanted), "pod", ""))
	for _, v := range []verdict{verdictRunning, verdictWaiting} {
		if slices.ContainsFunc(r.Pods, func(g group) bool { return g.Example.Verdict == v }) {
			r.Verdict = v
		}
	}

	switch recorded := f.refusals(events); {
	case w.ended != nil && w.ended.Type == batchv1.JobComplete:
		r.Verdict, r.Summary = verdictSucceeded, ""
	case w.ended != nil:
		if len(f.pods) == 0 {
			r.Causes = in.whyNoPod(ctx, r, w, 1, recorded)
		}
		r.Verdict, r.Summary = verdictFailed, ""
		r.Causes = append(r.Causes, because(reason.Failed, w.ended.Reason+": "+w.ended.Message))
	case missing > 0:
		if r.Verdict, r.Causes = verdictDenied, in.whyNoPod(ctx, r, w, missing, recorded); w.suspended && len(recorded) == 0 {
			r.Verdict, r.Causes = verdictWaiting, slices.Insert(r.Causes, 0, because(reason.Suspended, "it is suspended or paused"))
		} else if r.Causes == nil {
			r.Verdict, r.Causes = verdictWaiting, []cause{because(reason.NotCreatedYet, "nothing refuses its next pod now, but its controller has not made it")}
		}
		if r.Replicas.Existing >= r.Replicas.Wanted {
			r.Summary += ", and lacks " + english.Plural(int(missing), "new pod", "")
		}
	case r.Replicas.Wanted == 0 && r.Replicas.Existing == 0:
		r.Summary = "it wants no pod just now"
		if r.Causes = in.whyNoPod(ctx, r, w, 1, nil); r.Causes != nil {
			r.Summary += ", and its next would be denied"
		}
	}
	return r, nil
}

// whyNoPod says why a workload's next pod is refused, or gives nil. A dry run knows best, then what was recorded, then our own reading.
func (in *inspector) whyNoPod(ctx context.Context, r *report, w owner, missing int64, recorded []string) []cause {
	t, b := in.try(ctx, w.newPod(), true), *in.quotasOf(ctx, w.GetNamespace())
	t.describe(r, &b)
	var causes []cause
	switch {
	case t.refusal != "":
		causes = denialCauses(t.refusal, missing)
	case t.given:
	case len(recorded) > 0:
		causes = denialCauses(recorded[len(recorded)-1], missing)
	default:
		_, causes = t.admit(&b, missing)
	}
	if len(recorded) == 0 {
		return causes
	}
	// A pod that something else refuses after Quotient has admitted it keeps its room for a while. A dry run then finds the quota
	// full, and never gets as far as the real cause.
	last := denialCauses(recorded[len(recorded)-1], missing)
	if b.reserved.Workers > 0 && hasReason(causes, reason.QuotaExceeded) && hasReason(last, reason.ResourceQuota, reason.OtherDenial) {
		causes = last
	}
	if first := denialCauses(recorded[0], missing)[0]; !hasReason(causes, first.Reason) {
		r.warn("a pod was refused earlier: " + first.Message)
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

// groups tells each story among the pods once, the troubled first.
func (in *inspector) groups(ctx context.Context, pods []corev1.Pod, events map[types.UID][]corev1.Event) []group {
	var groups []group
	index := map[string]int{}
	for i := range pods {
		pod := &pods[i]
		state, causes := stateOf(pod, events[pod.UID], in.now)
		id := fmt.Sprintf("%q", []any{state, pod.Annotations[v1alpha1.AnnotationClaims], decisiveReasons(causes)})
		if _, told := index[id]; !told {
			index[id], groups = len(groups), append(groups, group{Example: in.pod(ctx, pod, events[pod.UID])})
		}
		groups[index[id]].Names = append(groups[index[id]].Names, pod.Name)
	}
	urgency := func(g group) int {
		return slices.Index([]verdict{verdictRunning, verdictFailed, verdictWaiting}, g.Example.Verdict)
	}
	slices.SortStableFunc(groups, func(a, b group) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), cmp.Compare(len(b.Names), len(a.Names)))
	})
	return groups
}
