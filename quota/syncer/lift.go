package syncer

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=patch

const (
	// lifters is the number of lifts that are sent at a time.
	lifters = 32
	// liftsWithin keeps another's webhook that hangs from holding up the count.
	liftsWithin = 10 * time.Second
	// passOverFor is how long a pod keeps nobody waiting after something else has refused the lift.
	passOverFor = 5 * time.Minute
	// The pause after a lift has failed for a reason that may pass doubles from the first to the longest, since each try may reserve for 90 s.
	firstLiftPause, longestLiftPause = 250 * time.Millisecond, 30 * time.Second
	// failuresTold is the number of such failures in a row from which they are reported.
	failuresTold = 3
)

// setback is why a pod's last lift failed, and until when it is not tried again. Unless it was refused, the pod keeps its room.
type setback struct {
	err      error
	refused  bool
	failures int
	until    time.Time
}

func (s setback) String() string { return fmt.Sprintf("Its gate cannot be lifted: %.800s", s.err) }

func (s setback) code() reason.Code {
	if s.refused {
		return reason.ReleaseRefused
	}
	return reason.ReleaseFailing
}

// lift sends the lifts together, so that they share the ledger's writes.
func (r *round) lift(ctx context.Context, pods []*corev1.Pod) {
	ctx, cancel := context.WithTimeout(ctx, liftsWithin)
	defer cancel()
	errs := make([]error, len(pods))
	var lifts errgroup.Group
	lifts.SetLimit(lifters)
	for i, pod := range pods {
		lifts.Go(func() error {
			errs[i] = r.sendLift(ctx, pod)
			return nil
		})
	}
	_ = lifts.Wait() // Each has its own error.
	for i, pod := range pods {
		switch err := errs[i]; {
		case err == nil:
			r.lifted[pod.UID] = pod.ResourceVersion
			delete(r.setbacks, pod.UID)
		case apierrors.IsConflict(err) || apierrors.IsNotFound(err): // The round's view was behind.
			r.due(firstLiftPause)
		default:
			r.setBack(pod, err)
		}
	}
}

func (r *round) sendLift(ctx context.Context, pod *corev1.Pod, options ...client.PatchOption) error {
	named := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	return r.client.Patch(ctx, named, client.RawPatch(types.StrategicMergePatchType, workload.UngatePatch(pod.ResourceVersion)), options...)
}

func (r *round) setBack(pod *corev1.Pod, err error) {
	s := setback{err: err, refused: refusedByAnother(err), failures: r.setbacks[pod.UID].failures + 1}
	pause, outlook := min(firstLiftPause<<min(s.failures-1, 10), longestLiftPause), "It keeps its room, and is tried again."
	if s.refused {
		pause, outlook = passOverFor, fmt.Sprintf("Others go ahead, and it is tried again in %s.", passOverFor)
	}
	s.until = time.Now().Add(pause)
	r.setbacks[pod.UID] = s
	r.due(firstLiftPause)
	if s.refused || s.failures == failuresTold {
		r.recorder.Eventf(pod, nil, corev1.EventTypeWarning, reason.EventNotReleased, "Queue", "The pod's turn has come. %s. %s", s, outlook)
	}
}

// refusedByAnother reports whether a lift was refused, and not by a quota. The API server tells that only in words.
func refusedByAnother(err error) bool {
	return (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) && !strings.Contains(err.Error(), "exceeded quota: ")
}
