package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/reason"
)

// eventFailedCreate is the reason of the event on a workload whose pod was refused.
const eventFailedCreate = "FailedCreate"

// all explains every GPU pod that waits and every workload whose GPU pods are denied, in one namespace or, for the empty name, in all.
func (in *inspector) all(ctx context.Context, namespace string) ([]*report, error) {
	pods, err := in.listPods(ctx, namespace)
	if err != nil {
		return nil, err
	}
	reports := append(in.deniedOwners(ctx, namespace), in.waitingPods(ctx, pods)...)
	for _, r := range reports {
		if r.Summary == "" && len(r.Causes) > 0 {
			r.Summary = meanings[r.Causes[0].Reason]
			if r.Queue != nil {
				r.Summary = meanings[r.Queue.Reason]
			}
			if r.Queue != nil && r.Team.summary() != "" {
				r.Summary = r.Team.summary()
			}
			if slices.ContainsFunc(r.Causes, breaksHours) {
				r.Summary = hoursSpentSummary
			}
		}
	}
	slices.SortStableFunc(reports, func(a, b *report) int { return cmp.Compare(a.Namespace, b.Namespace) })
	return append([]*report{}, reports...), nil // A script gets an empty list, and not null.
}

// waitingPods explains the GPU pods that wait. Those of one controller that wait for the same reasons share the report of the first.
func (in *inspector) waitingPods(ctx context.Context, pods []corev1.Pod) []*report {
	type identity struct {
		owner types.UID
		story string
	}
	var reports []*report
	byIdentity := map[identity]*report{}
	for i := range pods {
		pod := &pods[i]
		if state, _ := stateOf(pod, nil, in.now); state != verdictWaiting || !dialect.MayAsk(pod) && len(pod.Spec.ResourceClaims) == 0 {
			continue
		}
		events := in.eventsByObject(ctx, pod.Namespace)[pod.UID]
		refused := recordedClaimRefusal(pod, events) // A quota's refusal shows that even a class that is not NVIDIA's is charged.
		if !dialect.MayAsk(pod) && len(in.claimsOf(ctx, pod)) == 0 && (refused == nil || !refused.byQuota()) {
			continue
		}
		id := identity{pod.UID, in.storyOf(ctx, pod, events)}
		if ref := metav1.GetControllerOf(pod); ref != nil {
			id.owner = ref.UID
		}
		if first := byIdentity[id]; first != nil {
			first.Alike = append(first.Alike, pod.Name)
		} else if len(reports) < maxChecked {
			byIdentity[id] = in.pod(ctx, pod, events)
			reports = append(reports, byIdentity[id])
		} else {
			in.couldNotCheck("pods that wait beyond the first %d that differ; explain one namespace with --all, or one workload", maxChecked)
		}
	}
	return reports
}

// deniedOwners explains the workloads that lack GPU pods which were refused. Such pods never exist, so only events lead to them.
func (in *inspector) deniedOwners(ctx context.Context, namespace string) []*report {
	var list corev1.EventList
	err := in.client.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{"reason": eventFailedCreate})
	in.saw(err, "events", "workloads whose pods are denied")

	var reports []*report
	seen := map[string]bool{}
	firstTime := func(kind, namespace, name string) bool {
		id := fmt.Sprint(kind, "/", namespace, "/", name)
		first := !seen[id]
		seen[id] = true
		return first
	}
	for i := range list.Items {
		ref := &list.Items[i].InvolvedObject
		k, err := kindNamed(ref.Kind)
		if err != nil || !firstTime(ref.Kind, ref.Namespace, ref.Name) {
			continue
		}
		object := k.empty()
		if !in.saw(in.client.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, object), ref.Kind+"s", "workloads whose pods are denied") {
			continue
		}
		if o := ownerOf(object); !dialect.MayAsk(o.newPod()) {
			continue
		}
		if d := (&appsv1.Deployment{}); in.getController(ctx, object, "Deployment", d) {
			if !firstTime("Deployment", d.Namespace, d.Name) {
				continue
			}
			object = d
			k, _ = kindNamed("Deployment")
		}
		if len(reports) == maxChecked {
			in.couldNotCheck("workloads whose pods are denied beyond the first %d; explain one namespace with --all", maxChecked)
			break
		}
		if r := in.owner(ctx, k, object); r.Verdict == verdictDenied || hasReason(r.Causes, reason.NotCreatedYet) {
			r.Pods = nil // Those that wait have reports of their own.
			reports = append(reports, r)
		}
	}
	return reports
}
