package budget

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// A pod of a declared gang waits for room under every enforcing quota, also one that denies other pods. Denying some members would
// leave the others waiting for them.

// ExceededByGang returns the quotas that could not hold this many pods of one cost even if they were empty.
func (qs Quotas) ExceededByGang(pod workload.Cost, pods int) ExceededErrors {
	pod.Total = pod.Total.Times(int64(pods))
	return qs.ExceededAlone(pod)
}

// CheckGang returns the reason to deny a pod of a declared gang: no quota could ever hold it, or its queue could not.
// The error wraps ExceededErrors in the first case.
func (qs Quotas) CheckGang(pod *corev1.Pod, cost workload.Cost) error {
	pods := gang.AlikePods(pod)
	if exceeded := qs.ExceededAlone(cost); exceeded != nil {
		return exceeded
	}
	if exceeded := qs.ExceededByGang(cost, pods); exceeded != nil {
		return &GangTooLargeError{exceeded, pods}
	}
	for i := range qs {
		if most := int(ptr.Deref(qs[i].Spec.Queue.MaxPods, defaultMaxQueued)); Queues(&qs[i]) && pods > most {
			return reason.QueueFull.Errorf("the gang's %d pods must all wait at once, and the queue of quota %s takes %d. Lower %s, or have an admin raise spec.queue.maxPods",
				pods, qs[i].Name, most, v1alpha1.AnnotationGangSize)
		}
	}
	return nil
}

// GangTooLargeError says that each pod of a gang would fit the empty quotas, but not all of them together.
type GangTooLargeError struct {
	// ExceededErrors asks for what all the pods cost.
	ExceededErrors
	Pods int
}

func (e *GangTooLargeError) Error() string { return e.Summary() + ". " + e.Remedy() }

// Summary returns each quota's breaches.
func (e *GangTooLargeError) Summary() string {
	return fmt.Sprintf("%s; what is asked is for all %d pods of the gang", e.ExceededErrors.Summary(), e.Pods)
}

// Remedy says what to do.
func (e *GangTooLargeError) Remedy() string {
	return "Unresolvable: waiting cannot help, since the gang alone is over a cap. Ask for less, lower " + v1alpha1.AnnotationGangSize + ", or have an admin raise " + e.toRaise()
}

// Unwrap lets errors.As find the ExceededErrors.
func (e *GangTooLargeError) Unwrap() error { return e.ExceededErrors }
