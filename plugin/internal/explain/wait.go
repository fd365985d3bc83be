package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// patience is how long a pod may go unnoticed before its scheduler is suspected.
const patience = 15 * time.Second

var (
	// waitPatterns has the words of internal/placement, of Quotient's scheduler and of kube-scheduler.
	waitPatterns = []pattern{
		when(`did not admit it|create the pod again`, reasonNotAdmitted),
		when(`does not manage the node's GPUs|Quotient manages none`, reasonUnmanaged),
		when(`stopped renewing its Lease`, reasonSilent),
		when(`GPUNode|unreadable GPU allocation|not known to Quotient's scheduler`, reasonGPUNode),
		when(`and the node lists it`, reasonListed),
		when(`claims fit one by one`, reasonTogether),
		when(`numa: strict`, reasonNUMA),
		when(`needs an RDMA NIC`, reasonRDMA),
		when(`GPUs? (not )?of model `, reasonModel),
		when(`GPUs? (not )?of UUID `, reasonUUID),
		when(`is above its limit`, reasonAboveLimit),
		when(`its quota was charged`, reasonPrice),
		when(`healthy and not excluded`, reasonUnhealthy),
		when(`healthy MPS server`, reasonNoMPS),
		when(`under MPS's limit`, reasonClients),
		when(` on a card$`, reasonTooLarge),
		when(` installed$`, reasonFewGPUs),
		when(`to itself|(VRAM|TFlops) on (one|each of)`, reasonNoRoom),
		when(`Insufficient nvidia\.com/`, reasonDevicePlugin),
		when(`Insufficient |Too many pods|needs .* free$`, reasonResources),
		when(`were unschedulable|node\.kubernetes\.io/(not-ready|unreachable)`, reasonNodeNotReady),
		when(`node affinity/selector|untolerated taint|satisfy plugin\(s\) \[NodeAffinity\]`, reasonNotSelected),
		when(`^no nodes available`, reasonNoNodes),
	}
	outlook = regexp.MustCompile(`(Room on node \S+ is held|Pods of lower priority could not|Evicting \d+ pods? of lower priority).*`)
)

// schedulerCauses takes apart the message of an unschedulable pod.
func schedulerCauses(message string) []cause {
	var causes []cause
	for _, refusal := range cmdutil.Refusals(message) {
		c := classify(waitPatterns, refusal.Reason, reasonOtherWait)
		c.Message = cmdutil.Refusal{Nodes: refusal.Nodes, Reason: c.Message}.String()
		causes = append(causes, c)
	}
	return nearestFirst(causes)
}

func onNodes(n int, c cause) cause {
	c.Message = english.Plural(n, "node", "") + ": " + c.Message
	return c
}

// nearestFirst puts last the nodes that were never meant for the pod, and spares the reader their remedies if there are others.
func nearestFirst(causes []cause) []cause {
	distances := map[string]int{reasonNodeNotReady: 1, reasonUnmanaged: 2, reasonNotSelected: 3}
	if hasReason(causes, reasonNoRoom) || hasReason(causes, reasonClients) || hasReason(causes, reasonNoMPS) {
		for _, unsuited := range []string{reasonTooLarge, reasonFewGPUs, reasonModel, reasonUUID, reasonRDMA} {
			distances[unsuited] = 1
		}
	}
	distance := func(c cause) int { return distances[c.Reason] }
	slices.SortStableFunc(causes, func(a, b cause) int { return cmp.Compare(distance(a), distance(b)) })
	for i := range causes {
		if distance(causes[i]) > distance(causes[0]) {
			causes[i].Remedy = ""
		}
	}
	return causes
}

// unboundCauses says why a pod has no node, from what its own namespace shows. The events are in the order of time.
func unboundCauses(pod *corev1.Pod, events []corev1.Event, now time.Time) []cause {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		var names []string
		for _, gate := range gates {
			if !workload.Queued(pod) {
				names = append(names, gate.Name)
			}
		}
		if names == nil {
			return nil // Only the whole queue tells its place.
		}
		return []cause{because(reasonGated, "it is held by the scheduling gate "+strings.Join(names, " and "))}
	}
	scheduler := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
	down := func(message string) []cause {
		c := because(reasonSchedulerDown, message)
		if scheduler != v1alpha1.SchedulerName {
			c.Remedy = "This is not Quotient's scheduler: check spec.schedulerName, and have an admin check that it runs."
		}
		return []cause{c}
	}
	var causes []cause
	switch scheduled, age := condition(pod, corev1.PodScheduled), now.Sub(pod.CreationTimestamp.Time); {
	case scheduled.Reason == corev1.PodReasonSchedulerError:
		return down(fmt.Sprintf("the scheduler %s failed: %s", scheduler, scheduled.Message))
	case scheduled.Message != "" && scheduled.Reason != corev1.PodReasonSchedulingGated:
		causes = schedulerCauses(scheduled.Message)
	case age > patience:
		return down(fmt.Sprintf("the scheduler %s has not looked at the pod, which is %s old", scheduler, duration.HumanDuration(age)))
	default:
		return []cause{because(reasonNotTried, fmt.Sprintf("the scheduler %s has not looked at the pod yet", scheduler))}
	}

	last := latest(events, "FilteringFailed", "Preempting")
	switch said := outlook.FindString(last.Message); {
	case last.Reason == "Preempting":
		causes = slices.Insert(causes, 0, because(reasonPreempting, last.Message))
	case strings.HasPrefix(said, "Room"):
		causes = slices.Insert(causes, 0, because(reasonPreempting, said))
	case said != "":
		causes = slices.Insert(causes, 0, because(reasonCannotPreempt, said))
	case pod.Status.NominatedNodeName != "":
		causes = slices.Insert(causes, 0, because(reasonPreempting, "room is being made on node "+pod.Status.NominatedNodeName))
	}
	return causes
}

// condition gives an empty one if the pod lacks it.
func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}
