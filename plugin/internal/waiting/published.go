package waiting

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// statements is what the controller has published of a queue, by the name of a workload's first pod.
type statements struct {
	waits map[string]*v1alpha1.QueueWait
	// positions holds the index of each entry of status.queued.waits. Only those entries tell the order, and who is in a gang.
	positions map[string]int
}

// Status returns what a namespace's quotas say of their queue, or nil if they name no pod.
func Status(quotas []v1alpha1.GPUResourceQuota) *v1alpha1.QueueStatus {
	for i := range quotas {
		if status := quotas[i].Status.Queued; status != nil && (status.Head != "" || len(status.Waits) > 0) {
			return status
		}
	}
	return nil
}

// published reads the quotas' status. Where there is none, as in a namespace without a quota, it reads each pod's last Queued event.
func published(pods []*corev1.Pod, quotas []v1alpha1.GPUResourceQuota, events []corev1.Event) *statements {
	said := &statements{waits: map[string]*v1alpha1.QueueWait{}, positions: map[string]int{}}
	if status := Status(quotas); status != nil {
		// The head can be a workload that comes after all those that the list has room for.
		said.waits[status.Head] = &v1alpha1.QueueWait{Pod: status.Head, Reason: status.Reason, Message: reason.Strip(status.Message)}
		for i, wait := range status.Waits {
			wait.Message = reason.Strip(wait.Message)
			said.waits[wait.Pod], said.positions[wait.Pod] = &wait, i
		}
		return said
	}

	last := map[types.UID]*corev1.Event{}
	for i := range events {
		e := &events[i]
		if before := last[e.InvolvedObject.UID]; e.Reason == reason.EventQueued && (before == nil || !cmdutil.EventTime(e).Before(cmdutil.EventTime(before))) {
			last[e.InvolvedObject.UID] = e
		}
	}
	for _, pod := range pods {
		if e := last[pod.UID]; e != nil {
			code, text := reason.Read(e.Message)
			said.waits[pod.Name] = &v1alpha1.QueueWait{Pod: pod.Name, Reason: string(code), Message: reason.Strip(text)}
		}
	}
	return said
}

func (s *statements) lists(pod *corev1.Pod) bool {
	_, listed := s.positions[pod.Name]
	return listed
}

// correctOrder puts the listed turns in the controller's order, since that sees more of a gang than its pods tell. The others keep their
// places, so a pod that is newer than the status is where its priority puts it.
func (s *statements) correctOrder(turns []*turn) {
	var slots []int
	var listed []*turn
	positions := map[*turn]int{}
	for i, t := range turns {
		if first := slices.IndexFunc(t.pods, s.lists); first >= 0 {
			slots, listed = append(slots, i), append(listed, t)
			positions[t] = s.positions[t.pods[first].Name]
		}
	}
	slices.SortFunc(listed, func(a, b *turn) int { return positions[a] - positions[b] })
	for i, slot := range slots {
		turns[slot] = listed[i]
	}
}
