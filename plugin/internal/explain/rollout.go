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
	old     []gpu.Usage
	leaving gpu.Usage
	// started counts the pods of any revision that are past the quota. They are taken to become available.
	started int64
}

// newRollout sorts a Deployment's pods by whether isOld holds for them.
func (in *inspector) newRollout(ctx context.Context, d *appsv1.Deployment, replicas int64, pods []corev1.Pod, isOld func(*corev1.Pod) bool) rollout {
	r := rollout{deployment: d, replicas: replicas}
	for i := range pods {
		pod := &pods[i]
		usage := in.usage(ctx, pods[i:i+1])
		switch {
		case workload.Finished(pod) || workload.Held(pod):
		case pod.DeletionTimestamp != nil:
			r.leaving = r.leaving.Add(usage)
		default:
			r.started++
			if isOld(pod) {
				r.old = append(r.old, usage)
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

// stuck returns the cause if a new pod needs the room of old pods that stop only once it runs. It takes a copy of the quotas' state.
func (r *rollout) stuck(state quotaState, price pricer) (cause, bool) {
	if r.deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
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
	return cause{
		Reason: reason.RolloutStuck,
		Message: fmt.Sprintf("the rollout starts a new pod before it stops an old one, and the quota has no room for that: %s must stop first, and maxUnavailable allows %d of %d to be down",
			english.Plural(int(mustStop), "old pod", ""), r.maxUnavailable(), r.replicas),
		Remedy: fmt.Sprintf("Set the Deployment's spec.strategy.rollingUpdate.maxUnavailable to %d, or have an admin raise the quota. The old pods will not end by themselves.", needed),
	}, true
}

// stuckRolloutOf returns the cause if a queued pod waits for old pods of its own Deployment.
func (in *inspector) stuckRolloutOf(ctx context.Context, pod *corev1.Pod, price pricer) (cause, bool) {
	set, d := &appsv1.ReplicaSet{}, &appsv1.Deployment{}
	if !in.getController(ctx, pod, "ReplicaSet", set) || !in.getController(ctx, set, "Deployment", d) {
		return cause{}, false
	}
	if set.Annotations[annotationRevision] != d.Annotations[annotationRevision] {
		return cause{}, false // The pod is itself an old one.
	}
	r := in.currentRollout(ctx, d, in.family(ctx, ownerOf(d)))
	return r.stuck(*in.quotasOf(ctx, pod.Namespace), price)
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
