package budget

import (
	"math"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
)

// defaultMaxQueued is the length of a queue whose quota names none.
const defaultMaxQueued = 10_000

// QueueHead returns the status of the queue if room is being kept for its first pod, and else nil.
func (qs Quotas) QueueHead() *v1alpha1.QueueStatus {
	for i := range qs {
		if queued := qs[i].Status.Queued; queued != nil && queued.Priority != nil {
			return queued
		}
	}
	return nil
}

// OutranksQueue reports whether a new pod would become the head of the queue.
func (qs Quotas) OutranksQueue(pod *corev1.Pod) bool {
	head := qs.QueueHead()
	return head != nil && schedulinghelpers.PodPriority(pod) > *head.Priority
}

// QueueRoom returns how many more pods like this one the queue takes, beside the given number that its status does not show.
// If that is none, it also returns the denial. A pod that would become the head is always taken, since few can be.
func (qs Quotas) QueueRoom(pod *corev1.Pod, unreported int64) (int64, error) {
	room := int64(math.MaxInt64)
	if qs.OutranksQueue(pod) {
		return room, nil
	}
	for i := range qs {
		q := &qs[i]
		if !Queues(q) {
			continue
		}
		most, waiting := int64(ptr.Deref(q.Spec.Queue.MaxPods, defaultMaxQueued)), unreported
		if q.Status.Queued != nil {
			waiting += int64(q.Status.Queued.Workers)
		}
		if waiting >= most {
			return 0, reason.QueueFull.Errorf("the queue of quota %s is full: it has %s, and takes %d. Create the pod once some have started, or have an admin raise spec.queue.maxPods",
				q.Name, english.Plural(int(waiting), "pod", ""), most)
		}
		room = min(room, most-waiting)
	}
	return room, nil
}
