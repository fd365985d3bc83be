package explain

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// annotationRevision numbers a Deployment's ReplicaSets. The newest has the Deployment's own number.
const annotationRevision = "deployment.kubernetes.io/revision"

// rollout is a Deployment whose pods are being replaced, or would be.
type rollout struct {
	deployment *appsv1.Deployment
	replicas   int64
	// old holds what each pod of an earlier revision costs, the largest first, and leaving what the pods that are being deleted cost.
	old      []gpu.Usage
	leaving  gpu.Usage
	oldNames map[string]bool
	// started counts the pods of any revision that are past the quota, and bound those of them that have a node. Both are taken to become available.
	started, bound int64
}

// newRollout sorts a Deployment's pods by whether isOld holds for them.
func (in *inspector) newRollout(ctx context.Context, d *appsv1.Deployment, replicas int64, pods []corev1.Pod, isOld func(*corev1.Pod) bool) rollout {
	r := rollout{deployment: d, replicas: replicas, oldNames: map[string]bool{}}
	for i := range pods {
		pod := &pods[i]
		usage := in.usage(ctx, pods[i:i+1])
		switch {
		case workload.Finished(pod) || workload.Held(pod):
		case pod.DeletionTimestamp != nil:
			r.leaving = r.leaving.Add(usage)
		default:
			r.started++
			if pod.Spec.NodeName != "" {
				r.bound++
			}
			if isOld(pod) {
				r.old = append(r.old, usage)
				r.oldNames[pod.Name] = true
			}
		}
	}
	slices.SortFunc(r.old, func(a, b gpu.Usage) int { return slices.Compare(b.Requests[:], a.Requests[:]) })
	return r
}

// currentRollout returns the rollout that a Deployment is in. It has no old pods if there is none.
func (in *inspector) currentRollout(ctx context.Context, d *appsv1.Deployment, f family) rollout {
	return in.newRollout(ctx, d, f.members[0].wanted, f.pods, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(f.members[1:], func(set owner) bool {
			return metav1.IsControlledBy(pod, set) && set.GetAnnotations()[annotationRevision] != d.Annotations[annotationRevision]
		})
	})
}

// maxUnavailable returns how many pods the Deployment's controller may stop before their replacements run.
func (r *rollout) maxUnavailable() int64 {
	surge, unavailable := intstr.FromString("25%"), intstr.FromString("25%")
	if rolling := r.deployment.Spec.Strategy.RollingUpdate; rolling != nil {
		surge, unavailable = ptr.Deref(rolling.MaxSurge, surge), ptr.Deref(rolling.MaxUnavailable, unavailable)
	}
	// The API server has checked both.
	extra, _ := intstr.GetScaledValueFromIntOrPercent(&surge, int(r.replicas), true)
	missing, _ := intstr.GetScaledValueFromIntOrPercent(&unavailable, int(r.replicas), false)
	if extra == 0 && missing == 0 { // The controller's own rule, without which nothing could move.
		return 1
	}
	return int64(missing)
}

// stuckOnQuota returns the cause if a new pod needs the room of old pods that stop only once it runs. It takes a copy of the quotas' state.
func (r *rollout) stuckOnQuota(state quotaState, price pricer) (cause, bool) {
	if r.recreates() {
		return cause{}, false
	}
	state.balance.Used = state.balance.Used.Subtract(r.leaving)
	var mustStop int64
	for state.quotas.Exceeded(price(state.terms().Headroom), state.balance) != nil {
		if mustStop == int64(len(r.old)) {
			return cause{}, false // It would not fit even without the old pods.
		}
		state.balance.Used = state.balance.Used.Subtract(r.old[mustStop])
		mustStop++
	}
	needed := r.replicas - (r.started - mustStop)
	if mustStop == 0 || needed <= r.maxUnavailable() {
		return cause{}, false
	}
	return r.cause("the quota has no room for that", mustStop, needed, "raise the quota"), true
}

// stuckOnCards returns the cause if old pods hold cards that a new pod waits for, and the controller may stop no more of them.
func (r *rollout) stuckOnCards(held *holders) (cause, bool) {
	needed := r.replicas - (r.bound - 1)
	holdsCards := held != nil && slices.ContainsFunc(held.Pods, func(h holder) bool { return h.Namespace == r.deployment.Namespace && r.oldNames[h.Name] })
	if !holdsCards || r.recreates() || r.leaving.Workers > 0 || needed <= r.maxUnavailable() {
		return cause{}, false
	}
	return r.cause("old pods hold the cards", 1, needed, "add GPUs"), true
}

func (r *rollout) recreates() bool {
	return r.deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
}

func (r *rollout) cause(obstacle string, mustStop, maxUnavailable int64, alternative string) cause {
	return cause{
		Reason: reason.RolloutStuck,
		Message: fmt.Sprintf("the rollout starts a new pod before it stops an old one, and %s: %s must stop first, and maxUnavailable allows %d of %d to be down",
			obstacle, english.Plural(int(mustStop), "old pod", ""), r.maxUnavailable(), r.replicas),
		Remedy: fmt.Sprintf("Set the Deployment's spec.strategy.rollingUpdate.maxUnavailable to %d, or have an admin %s. The old pods will not end by themselves.", maxUnavailable, alternative),
	}
}

// withStuckRollout adds that cause to the others, and drops their remedies, which advise waiting.
func withStuckRollout(causes []cause, stuck cause) []cause {
	for i := range causes {
		causes[i].Remedy = ""
	}
	return append(causes, stuck)
}

// rolloutOf returns the rollout that a pod is a new pod of. It reports false if the pod has no Deployment, or is itself an old one.
func (in *inspector) rolloutOf(ctx context.Context, pod *corev1.Pod) (rollout, bool) {
	set, d := &appsv1.ReplicaSet{}, &appsv1.Deployment{}
	if !in.getController(ctx, pod, "ReplicaSet", set) || !in.getController(ctx, set, "Deployment", d) ||
		set.Annotations[annotationRevision] != d.Annotations[annotationRevision] {
		return rollout{}, false
	}
	return in.currentRollout(ctx, d, in.family(ctx, ownerOf(d))), true
}

// getController reads an object's controller, and reports whether it has one of this kind that could be read.
func (in *inspector) getController(ctx context.Context, object client.Object, kind string, into client.Object) bool {
	ref := metav1.GetControllerOf(object)
	if ref == nil || ref.Kind != kind {
		return false
	}
	err := in.client.Get(ctx, client.ObjectKey{Namespace: object.GetNamespace(), Name: ref.Name}, into)
	return in.saw(err, kind+"s", "whether a rollout waits for itself")
}
