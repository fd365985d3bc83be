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
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// patience is how long a pod may go unnoticed before its scheduler is suspected.
const patience = 15 * time.Second

var (
	// waitPatterns has the words of internal/placement, of Quotient's scheduler and of kube-scheduler.
	waitPatterns = []pattern{
		when(`did not admit it|create the pod again`, reason.NotAdmitted),
		when(`does not manage the node's GPUs|Quotient manages none`, reason.NodeUnmanaged),
		when(`stopped renewing its Lease`, reason.AgentSilent),
		when(`GPUNode|unreadable GPU allocation|not known to Quotient's scheduler`, reason.GPUNodeNotReady),
		when(`and the node lists it`, reason.DevicePluginOnNode),
		when(`claims fit one by one`, reason.ClaimsTogether),
		when(`numa: strict`, reason.StrictNUMA),
		when(`needs an RDMA NIC`, reason.NoRDMA),
		when(`GPUs? (not )?of model `, reason.Model),
		when(`GPUs? (not )?of UUID `, reason.UUID),
		when(`is above its limit`, reason.AboveLimit),
		when(`its quota was charged`, reason.Price),
		when(`healthy and not excluded`, reason.UnhealthyGPUs),
		when(`healthy MPS server`, reason.NoMPS),
		when(`under MPS's limit`, reason.MPSClientLimit),
		when(` on a card$`, reason.TooLarge),
		when(` installed$`, reason.TooFewGPUs),
		when(`to itself|(VRAM|TFlops) on (one|each of)`, reason.NoRoom),
		when(`Insufficient nvidia\.com/`, reason.NoFreeDevice),
		when(`Insufficient |Too many pods|needs .* free$`, reason.NodeResources),
		when(`were unschedulable|node\.kubernetes\.io/(not-ready|unreachable)`, reason.NodeNotReady),
		when(`node affinity/selector|untolerated taint|satisfy plugin\(s\) \[NodeAffinity\]`, reason.NodeNotSelected),
		when(`^no nodes available`, reason.NoNodes),
	}
	outlook = regexp.MustCompile(`(Room on node \S+ is held|Pods of lower priority could not|Evicting \d+ pods? of lower priority).*`)
)

// schedulerCauses takes apart the message of an unschedulable pod.
func schedulerCauses(message string) []cause {
	var causes []cause
	for _, refusal := range cmdutil.Refusals(message) {
		c := classify(waitPatterns, refusal.Reason, reason.OtherWait)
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
	distances := map[reason.Code]int{reason.NodeNotReady: 1, reason.NodeUnmanaged: 2, reason.NodeNotSelected: 3}
	if hasReason(causes, reason.NoRoom) || hasReason(causes, reason.MPSClientLimit) || hasReason(causes, reason.NoMPS) {
		for _, unsuited := range []reason.Code{reason.TooLarge, reason.TooFewGPUs, reason.Model, reason.UUID, reason.NoRDMA} {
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
		return []cause{because(reason.SchedulingGated, "it is held by the scheduling gate "+strings.Join(names, " and "))}
	}
	scheduler := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
	down := func(message string) []cause {
		c := because(reason.SchedulerDown, message)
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
		return []cause{because(reason.NotTriedYet, fmt.Sprintf("the scheduler %s has not looked at the pod yet", scheduler))}
	}

	last := latest(events, "FilteringFailed", "Preempting")
	switch said := outlook.FindString(last.Message); {
	case last.Reason == "Preempting":
		causes = slices.Insert(causes, 0, because(reason.Preempting, last.Message))
	case strings.HasPrefix(said, "Room"):
		causes = slices.Insert(causes, 0, because(reason.Preempting, said))
	case said != "":
		causes = slices.Insert(causes, 0, because(reason.PreemptionBlocked, said))
	case pod.Status.NominatedNodeName != "":
		causes = slices.Insert(causes, 0, because(reason.Preempting, "room is being made on node "+pod.Status.NominatedNodeName))
	}
	return causes
}

// condition returns an empty one if the pod lacks it.
func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}
