package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=patch

const (
	// concurrentReleases is the number of gates that are lifted at a time.
	concurrentReleases = 32
	// releaseTimeout keeps another webhook that hangs from holding up the count.
	releaseTimeout = 10 * time.Second
	// refusedBackoff is how long a pod is passed over after another webhook or policy has refused its release.
	refusedBackoff = 5 * time.Minute
	// After any other failure the backoff doubles from the first to the longest, since each try may reserve room for 90 s.
	firstBackoff, longestBackoff = 250 * time.Millisecond, 30 * time.Second
)

// lift is a release in the namespace of one cycle.
type lift struct {
	plan.Release
	cycle *cycle
}

// liftsOf returns the releases that can go ahead.
func (c *cycle) liftsOf(ctx context.Context, releases []plan.Release) (lifts []lift) {
	for _, r := range c.withoutRefusedGangs(ctx, releases) {
		lifts = append(lifts, lift{r, c})
	}
	return lifts
}

// liftAll lifts the pods' gates together, so that the webhooks can reserve for them in one write of their ledger.
func liftAll(ctx context.Context, lifts []lift) {
	errs := forEachPod(ctx, lifts, func(ctx context.Context, l lift) error { return l.cycle.ungate(ctx, l.Release) })
	for i, l := range lifts {
		if errs[i] != nil {
			l.cycle.notReleased(l.Pod, errs[i])
			continue
		}
		state := l.cycle.state.pod(l.Pod.UID)
		state.releasedAt, state.backoff, state.mark = l.Pod.ResourceVersion, nil, markState{borrowed: l.Borrowed}
	}
}

// withoutRefusedGangs tries the lifts of all members of gangs as dry runs, and leaves out the gangs of which one fails. No lift can be undone.
func (c *cycle) withoutRefusedGangs(ctx context.Context, releases []plan.Release) []plan.Release {
	members := slices.DeleteFunc(slices.Clone(releases), func(r plan.Release) bool { return r.Gang == gang.ID{} })
	refused := sets.New[gang.ID]()
	for i, err := range c.rehearse(ctx, members) {
		if err != nil && !refused.Has(members[i].Gang) {
			refused.Insert(members[i].Gang)
			c.notReleased(members[i].Pod, err)
		}
	}
	return slices.DeleteFunc(slices.Clone(releases), func(r plan.Release) bool {
		if refused.Has(r.Gang) {
			c.options.Nodes.NotReleased(r.Pod.Namespace, r.Pod.UID)
		}
		return refused.Has(r.Gang)
	})
}

// rehearse returns what anything but the quotas would say to each lift.
func (c *cycle) rehearse(ctx context.Context, releases []plan.Release) []error {
	return forEachPod(ctx, releases, func(ctx context.Context, r plan.Release) error {
		return c.ungate(ctx, r, client.DryRunAll, client.FieldOwner(workload.SkipQuotasFieldManager))
	})
}

func (c *cycle) notReleased(pod *corev1.Pod, err error) {
	c.options.Nodes.NotReleased(pod.Namespace, pod.UID)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) { // The snapshot was behind.
		c.requeueAfter(firstBackoff)
		return
	}
	c.backOff(pod, err)
}

// forEachPod makes a write for each pod, several at a time, and returns the error of each.
func forEachPod[T any](ctx context.Context, pods []T, write func(context.Context, T) error) []error {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	errs := make([]error, len(pods))
	var group errgroup.Group
	group.SetLimit(concurrentReleases)
	for i, pod := range pods {
		group.Go(func() error {
			errs[i] = write(ctx, pod)
			return nil
		})
	}
	_ = group.Wait() // Each pod has its own error.
	return errs
}

// ungate lifts the quota's gate, unless the pod has changed since the snapshot.
func (c *cycle) ungate(ctx context.Context, r plan.Release, options ...client.PatchOption) error {
	update := workload.Lift{Version: r.Pod.ResourceVersion, Annotations: map[string]string{}}
	if r.Prefer {
		update.PreferredNode = r.Node
	}
	if r.Borrowed {
		update.Annotations[v1alpha1.AnnotationBorrowed] = "true"
	}
	if len(r.Models) > 0 {
		update.Annotations[v1alpha1.AnnotationReleasedFor] = workload.FormatReleasedFor(r.Models)
	}
	if state := c.state.pods[r.Pod.UID]; state != nil && !state.inherited.IsZero() {
		update.Annotations[v1alpha1.AnnotationQueuedAt] = workload.FormatQueuedAt(state.inherited)
	}
	return c.options.Writer.Patch(ctx, named(r.Pod), client.RawPatch(types.StrategicMergePatchType, update.Patch()), options...)
}

// annotate sets one annotation of a pod, unless that has gone.
func (c *cycle) annotate(ctx context.Context, pod *corev1.Pod, key, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pod.UID, key, value)
	return client.IgnoreNotFound(c.options.Writer.Patch(ctx, named(pod), client.RawPatch(types.MergePatchType, patch)))
}

// named returns an object for a write to put its answer in.
func named(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
}

// backOff records that a pod's gate could not be lifted, and tells its owner of a refusal or of repeated failures.
func (c *cycle) backOff(pod *corev1.Pod, err error) *plan.UngateBackoff {
	backoff, pause := c.state.pod(pod.UID).failAgain(firstBackoff, longestBackoff)
	backoff.Err, backoff.Refused = err, refusedByAnother(err)
	outlook := "It keeps its room, and is tried again."
	if backoff.Refused {
		pause = refusedBackoff
		outlook = fmt.Sprintf("Others go ahead, and it is tried again in %s.", refusedBackoff)
	}
	backoff.Until = c.options.Clock.Now().Add(pause)
	c.requeueAfter(firstBackoff) // The next plan gives a refused pod's room to others, and asks for a cycle when the backoff ends.

	if backoff.Refused || backoff.Failures == plan.ReportAfterFailures {
		c.options.Recorder.Eventf(pod, nil, corev1.EventTypeWarning, reason.EventNotReleased, eventAction, "The pod's turn has come. %s %s", cannotUngate(err), outlook)
	}
	return backoff
}

// failAgain gives a pod a new backoff with one more failure. It also returns the pause, which doubles from first to longest.
func (s *podState) failAgain(first, longest time.Duration) (*plan.UngateBackoff, time.Duration) {
	var before int
	if s.backoff != nil {
		before = s.backoff.Failures
	}
	s.backoff = &plan.UngateBackoff{Failures: before + 1}
	return s.backoff, min(first<<min(before, 10), longest)
}

// refusedByAnother reports whether a release was denied for any reason but a lack of room in a GPUResourceQuota or a GPUTeam.
func refusedByAnother(err error) bool {
	if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
		return false
	}
	code, _ := reason.Read(err.Error())
	return code != reason.QuotaExceeded && code != reason.QuotaUnresolvable
}
