package queue

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/workload"
)

// +kubebuilder:rbac:groups=quotient.dev,resources=gpuresourcequotas/status,verbs=patch

const (
	// maxPlaces is the schema's limit on status.keptPlaces. Beyond it the oldest are given up.
	maxPlaces = 256
	// keepPlaceFor is how long a place waits for a replacement. A Job may first wait out its pod's grace period.
	keepPlaceFor = time.Hour
	// clockSkew is how much earlier than its victim's eviction a replacement may seem to have been created.
	clockSkew = 2 * time.Second
)

// loadPlaces reads the places that an earlier leader has kept.
func (c *cycle) loadPlaces() {
	if c.state.placesLoaded {
		return
	}
	c.state.placesLoaded = true
	for i := range c.namespace.Quotas {
		if places := c.namespace.Quotas[i].Status.KeptPlaces; len(places) > len(c.state.places) {
			c.state.places = slices.Clone(places)
		}
	}
}

// keepPlaces keeps the victims' places for their replacements. It stores them before anyone is evicted, so that a failover loses none.
func (c *cycle) keepPlaces(ctx context.Context, victims []plan.Victim) error {
	places, ofGang := slices.Clone(c.state.places), map[gang.ID]time.Time{}
	for _, v := range victims {
		if at, seen := ofGang[v.Gang]; !seen || workload.QueuedAt(v.Pod).Before(at) {
			ofGang[v.Gang] = workload.QueuedAt(v.Pod)
		}
	}
	now := metav1.NewTime(c.options.Clock.Now().Truncate(time.Second))
	for _, v := range victims {
		if v.Owner.UID == "" {
			continue
		}
		place := v1alpha1.KeptPlace{Owner: v.Owner.UID, QueuedAt: metav1.NewMicroTime(workload.QueuedAt(v.Pod)), EvictedAt: now, Pods: 1}
		if v.Gang != (gang.ID{}) {
			place.QueuedAt.Time = ofGang[v.Gang]
		}
		shares := func(p v1alpha1.KeptPlace) bool { return p.Owner == place.Owner && p.QueuedAt.Equal(&place.QueuedAt) }
		if i := slices.IndexFunc(places, shares); i >= 0 {
			places[i].Pods++
		} else {
			places = append(places, place)
		}
	}
	if slices.Equal(places, c.state.places) {
		return nil
	}
	places = places[max(len(places)-maxPlaces, 0):]
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"keptPlaces": places}})
	if err != nil {
		return err
	}
	quota := c.namespace.Quotas[0].DeepCopy()
	if err := c.options.Status.Patch(ctx, quota, client.RawPatch(types.MergePatchType, patch)); client.IgnoreNotFound(err) != nil { // A namespace that is being deleted has lost its quotas.
		return fmt.Errorf("keeping their places in the queue: %w", err)
	}
	c.state.places = places
	return nil
}

// assignPlaces gives the kept places to the pods that their controllers have made since. A place is given up once the watch shows it
// on its pods, so it is used once even if the leader changes in between.
func (c *cycle) assignPlaces() {
	if len(c.state.places) == 0 {
		return
	}
	byOwner := map[types.UID][]*Pod{}
	for _, place := range c.state.places {
		byOwner[place.Owner] = nil
	}
	for pod := range c.namespace.Pods {
		state := c.state.pods[pod.UID]
		if _, kept := byOwner[pod.Owner().UID]; kept && pod.DeletionTimestamp() == nil && (state == nil || state.evicted.IsZero()) {
			byOwner[pod.Owner().UID] = append(byOwner[pod.Owner().UID], pod)
		}
	}
	for _, pods := range byOwner {
		slices.SortFunc(pods, func(a, b *Pod) int { return a.Place().Compare(b.Place()) })
	}
	c.state.places = slices.DeleteFunc(slices.Clone(c.state.places), func(place v1alpha1.KeptPlace) bool {
		left := keepPlaceFor - c.options.Clock.Since(place.EvictedAt.Time)
		used := c.assignPlace(place, byOwner[place.Owner])
		if left > 0 && !used {
			c.requeueAfter(left)
		}
		return left <= 0 || used
	})
}

// assignPlace gives one place to the first of a controller's new pods. It reports whether enough of them show that they have it.
func (c *cycle) assignPlace(place v1alpha1.KeptPlace, pods []*Pod) (used bool) {
	var stored, assigned int32
	var free []*Pod
	for _, pod := range pods {
		var inherited time.Time
		if state := c.state.pods[pod.UID]; state != nil {
			inherited = state.inherited
		}
		switch earliest := place.EvictedAt.Add(-clockSkew); {
		case pod.Created().Before(earliest):
		case pod.Place().QueuedAt.Equal(place.QueuedAt.Time):
			stored++
		case inherited.Equal(place.QueuedAt.Time):
			assigned++
		case inherited.IsZero() && c.state.waits(pod) && !pod.Place().QueuedAt.Before(place.EvictedAt.Time):
			free = append(free, pod)
		}
	}
	for _, pod := range free[:max(min(len(free), int(place.Pods-stored-assigned)), 0)] {
		c.state.pod(pod.UID).inherited = place.QueuedAt.Time
	}
	return stored >= place.Pods
}

// withPlace returns the pod with the place that it has inherited, if that is not stored on it yet.
func withPlace(pod *corev1.Pod, inherited time.Time) *corev1.Pod {
	if inherited.IsZero() {
		return pod
	}
	placed := *pod
	placed.Annotations = maps.Clone(pod.Annotations)
	metav1.SetMetaDataAnnotation(&placed.ObjectMeta, v1alpha1.AnnotationQueuedAt, workload.FormatQueuedAt(inherited))
	return &placed
}

// storePlaces writes their inherited places on the pods that still wait. A released pod has got its own with the lift.
func (c *cycle) storePlaces(ctx context.Context) {
	if len(c.state.places) == 0 {
		return
	}
	snapshot := c.snapshot
	var pods []*corev1.Pod
	for i := range snapshot.Waiting {
		if state := c.state.pods[snapshot.Waiting[i].Pod.UID]; state != nil && !state.inherited.IsZero() && state.releasedAt == "" {
			pods = append(pods, snapshot.Waiting[i].Pod)
		}
	}
	errs := forEachPod(ctx, pods, func(ctx context.Context, pod *corev1.Pod) error {
		return c.annotate(ctx, pod, v1alpha1.AnnotationQueuedAt, pod.Annotations[v1alpha1.AnnotationQueuedAt])
	})
	for i, err := range errs {
		if err != nil {
			log.FromContext(ctx).Error(err, "Could not write a pod's place in the queue", "pod", pods[i].Name)
			c.requeueAfter(longestBackoff)
		}
	}
}
