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

	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// annotationRevision numbers a Deployment's ReplicaSets. The newest has the Deployment's own number.
const annotationRevision = "deployment.kubernetes.io/revision"

// rollout is a Deployment whose pods are being replaced, or would be.
type rollout struct {
	deployment *appsv1.Deployment
	replicas   int64
	// old holds what each pod of an earlier revision costs, the largest first.
	old []gpu.Usage
	// oldNames and newNames hold the names of the pods that are past the quota, and are not being deleted.
	oldNames, newNames sets.Set[string]
	// updated is what the new pods cost, and leaving what the pods that are being deleted cost.
	updated, leaving gpu.Usage
	// bound counts the pods of any revision that have a node.
	bound int64
}

// newRollout sorts a Deployment's pods by whether isOld holds for them.
func (in *inspector) newRollout(ctx context.Context, d *appsv1.Deployment, replicas int64, pods []corev1.Pod, isOld func(*corev1.Pod) bool) *rollout {
	r := &rollout{deployment: d, replicas: replicas, oldNames: sets.New[string](), newNames: sets.New[string]()}
	for i := range pods {
		pod := &pods[i]
		if workload.Finished(pod) || workload.Held(pod) || len(dra.AwaitedClaims(pod)) > 0 {
			continue
		}
		usage := in.usageWithClaims(ctx, pods[i:i+1])
		if pod.DeletionTimestamp != nil {
			r.leaving = r.leaving.Add(usage)
			continue
		}
		if pod.Spec.NodeName != "" {
			r.bound++
		}
		if isOld(pod) {
			r.old = append(r.old, usage)
			r.oldNames.Insert(pod.Name)
		} else {
			r.updated = r.updated.Add(usage)
			r.newNames.Insert(pod.Name)
		}
	}
	slices.SortFunc(r.old, func(a, b gpu.Usage) int { return slices.Compare(b.Requests[:], a.Requests[:]) })
	return r
}

// currentRollout returns the rollout that a Deployment is in. It has no old pods if there is none.
func (in *inspector) currentRollout(ctx context.Context, d *appsv1.Deployment, f family) *rollout {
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

// delay says that a rollout's next pod could start if old pods stopped, and that the Deployment's controller may not stop them.
type delay struct {
	// obstacle and alternative are what the pod lacks, and what an admin could do about it.
	obstacle, alternative string
	// mustStop is the number of old pods, and needed the maxUnavailable that lets them stop.
	mustStop, needed int64
	// forGood is true if the end of other pods cannot help either.
	forGood bool
}

// delayByQuota returns the delay if a new pod needs the quota of old pods, and else nil. It takes a copy of the quotas' state.
func (r *rollout) delayByQuota(state quotaState, price pricer) *delay {
	state.release(r.leaving)
	var mustStop int64
	lacking := state.exceeded(price(state.terms().Headroom))
	for state.exceeded(price(state.terms().Headroom)) != nil {
		if mustStop == int64(len(r.old)) {
			return nil // It would not fit even without the old pods.
		}
		state.release(r.old[mustStop])
		mustStop++
	}
	started := int64(len(r.old) + r.newNames.Len()) // Every pod that is past the quota is taken to become available.
	needed := r.replicas - (started - mustStop)
	if r.recreates() || mustStop == 0 || needed <= r.maxUnavailable() {
		return nil
	}
	state.balance = budget.Balance{Used: r.updated}
	for _, usage := range r.old {
		state.balance.Used = state.balance.Used.Add(usage)
	}
	forGood := plan.NeedsOldPodsToStop(state.quotas, price(state.terms().Headroom), state.balance.Used, r.updated)
	if amount := lacking[0].TeamAmount; amount.Team != "" {
		forGood = state.team.needsRoomOf(price(state.terms().Headroom), state.balance.Used, r.updated)
		return &delay{amount.Describe() + " has no room for that", "raise " + amount.Describe(), mustStop, needed, forGood}
	}
	return &delay{"the quota has no room for that", "raise the quota", mustStop, needed, forGood}
}

// delayByCards returns the delay if an old pod holds as much of the cards as a new pod waits for, and else nil.
func (r *rollout) delayByCards(asked gpu.Amounts, held *holders) *delay {
	var freesEnough bool
	onlyOwn := held.Count == len(held.Pods)
	for i := range held.Pods {
		h := &held.Pods[i]
		here := h.Namespace == r.deployment.Namespace
		freesEnough = freesEnough || here && r.oldNames.Has(h.Name) && gpu.AmountsFromAPI(h.Requests)[gpu.VRAM] >= asked[gpu.VRAM]
		onlyOwn = onlyOwn && here && (r.oldNames.Has(h.Name) || r.newNames.Has(h.Name))
	}
	needed := r.replicas - (r.bound - 1)
	if !freesEnough || r.recreates() || r.leaving.Workers > 0 || needed <= r.maxUnavailable() {
		return nil
	}
	return &delay{"old pods hold the cards", "add GPUs", 1, needed, onlyOwn && held.complete}
}

func (r *rollout) recreates() bool {
	return r.deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
}

func (r *rollout) describe(d *delay) cause {
	return cause{
		Reason: reason.RolloutStuck,
		Message: fmt.Sprintf("the rollout starts a new pod before it stops an old one, and %s: %s must stop first, and maxUnavailable allows %d of %d to be down",
			d.obstacle, english.Plural(int(d.mustStop), "old pod", ""), r.maxUnavailable(), r.replicas),
		Remedy: fmt.Sprintf("Set the Deployment's spec.strategy.rollingUpdate.maxUnavailable to %d, or have an admin %s.", d.needed, d.alternative),
	}
}

// addDelay adds a delay, which may be nil, to the causes of a pod's wait. It replaces their advice to wait only if waiting cannot help.
func (r *rollout) addDelay(causes []cause, d *delay) []cause {
	switch {
	case d == nil:
		return causes
	case !d.forGood:
		causes[0].Remedy += fmt.Sprintf(" Or set the Deployment's spec.strategy.rollingUpdate.maxUnavailable to %d, so that its old pods make room.", d.needed)
		return causes
	}
	for i := range causes {
		causes[i].Remedy = ""
	}
	return append(causes, r.describe(d))
}

// rolloutOf returns the rollout that a pod is a new pod of. It returns nil if the pod has no Deployment, or is itself an old one.
func (in *inspector) rolloutOf(ctx context.Context, pod *corev1.Pod) *rollout {
	set, d := &appsv1.ReplicaSet{}, &appsv1.Deployment{}
	if !in.getController(ctx, pod, "ReplicaSet", set) || !in.getController(ctx, set, "Deployment", d) ||
		set.Annotations[annotationRevision] != d.Annotations[annotationRevision] {
		return nil
	}
	return in.currentRollout(ctx, d, in.family(ctx, ownerOf(d)))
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
