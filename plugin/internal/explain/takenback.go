package explain

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// These match what a controller adds to its own name and a dash, to name a pod.
var (
	randomSuffix  = regexp.MustCompile(`^[a-z0-9]{5}$`)
	indexedSuffix = regexp.MustCompile(`^[0-9]+-[a-z0-9]{5}$`)
	ordinalSuffix = regexp.MustCompile(`^[0-9]+$`)
)

// named reports whether the workload gives its pods names like this one. A pod that has gone has left nothing else to tell its owner by.
func (w *owner) named(pod string) bool {
	suffix, hasPrefix := strings.CutPrefix(pod, w.GetName()+"-")
	pattern := randomSuffix
	switch o := w.Object.(type) {
	case *appsv1.Deployment, *batchv1.CronJob:
		return false
	case *appsv1.StatefulSet:
		pattern = ordinalSuffix
	case *batchv1.Job:
		if ptr.Deref(o.Spec.CompletionMode, "") == batchv1.IndexedCompletion {
			pattern = indexedSuffix
		}
	}
	return hasPrefix && pattern.MatchString(suffix)
}

// takenBackWarnings tells of the last of the family's pods that the queue has taken back, and of the last that it has evicted as a borrower.
func (f *family) takenBackWarnings(events map[types.UID][]corev1.Event, now time.Time) []string {
	return append(f.lastLost(events, reason.EventTakenBack, "was taken back", now), f.lastLost(events, reason.EventReclaimed, "was evicted as a borrower", now)...)
}

// lastLost words the last event of this reason on one of the family's pods, if there is one.
func (f *family) lastLost(events map[types.UID][]corev1.Event, eventReason, what string, now time.Time) []string {
	var found []corev1.Event
	for _, ofOneObject := range events {
		e := latest(ofOneObject, eventReason)
		for i := range f.members {
			if m := &f.members[i]; m.named(e.InvolvedObject.Name) && !cmdutil.EventTime(&e).Before(m.GetCreationTimestamp().Time) {
				found = append(found, e)
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	sortByTime(found)
	last := &found[len(found)-1]
	age := duration.HumanDuration(max(now.Sub(cmdutil.EventTime(last)), 0))
	return []string{fmt.Sprintf("its pod %s %s %s ago: %s", last.InvolvedObject.Name, what, age, reason.Strip(last.Message))}
}
