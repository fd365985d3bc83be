package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// patience is how long a pod may go unnoticed before its scheduler is suspected.
const patience = 15 * time.Second

// waitPatterns has the words of kube-scheduler, which gives no codes.
var waitPatterns = []pattern{
	when(`cannot allocate all claims|Insufficient deviceclass\.resource\.kubernetes\.io/|resourceclaim not available on the node|device class \S+ does not exist`, reason.NoDeviceForClaim),
	when(`could not find ResourceClaim|resourceclaim\S* "[^"]*" not found`, reason.ClaimMissing),
	when(`Insufficient nvidia\.com/`, reason.NoFreeDevice),
	when(`Insufficient |Too many pods`, reason.NodeResources),
	when(`were unschedulable|node\.kubernetes\.io/(not-ready|unreachable)`, reason.NodeNotReady),
	when(`node affinity/selector|untolerated taint|satisfy plugin\(s\) \[NodeAffinity\]`, reason.NodeNotSelected),
	when(`^no nodes available`, reason.NoNodes),
}

// schedulerCauses returns a cause for each reason in the message of an unschedulable pod.
func schedulerCauses(spec *corev1.PodSpec, message string) []cause {
	var causes []cause
	for _, refusal := range cmdutil.Refusals(message) {
		code := refusal.Code
		if code == "" {
			code = classify(waitPatterns, refusal.Reason, reason.OtherWait).Reason
		}
		if code == reason.NodeNotSelected && strings.Contains(refusal.Reason, "node affinity/selector") && workload.SelectsManagedNodes(spec) {
			causes = append(causes, unselectedCause(spec, refusal.String()))
			continue
		}
		causes = append(causes, because(code, refusal.String()))
	}
	return nearestFirst(causes)
}

// unselectedCause reads kube-scheduler's refusal by selector for a managed pod. Admission has added to that selector,
// and kube-scheduler does not say which entry a node lacks.
func unselectedCause(spec *corev1.PodSpec, message string) cause {
	if !pricing.ChoosesNodes(spec) {
		return because(reason.NodeUnmanaged, message)
	}
	c := because(reason.NodeNotSelected, message)
	c.Remedy += " Its nodes must also have the label " + v1alpha1.LabelManaged + "=true, which an admin sets."
	return c
}

func onNodes(n int, c cause) cause {
	c.Message = english.Plural(n, "node", "") + ": " + c.Message
	return c
}

// nearestFirst sorts last the causes about nodes that were never meant for the pod. It drops their remedies if there are other causes.
func nearestFirst(causes []cause) []cause {
	distances := map[reason.Code]int{reason.NodeNotReady: 1, reason.NodeUnmanaged: 2, reason.NodeNotSelected: 3}
	if hasReason(causes, reason.NoRoom, reason.MPSClientLimit, reason.MPSCardSets, reason.NoMPS) {
		for _, unsuited := range []reason.Code{reason.TooLarge, reason.TooFewGPUs, reason.Model, reason.UUID, reason.NoRDMA} {
			distances[unsuited] = 1
		}
	}
	distance := func(c cause) int { return distances[c.Reason] }
	slices.SortStableFunc(causes, func(a, b cause) int { return cmp.Compare(distance(a), distance(b)) })
	for i := range causes {
		// kube-scheduler reports a cordoned node before it looks at selectors, so that node may not be meant for the pod either.
		if distance(causes[i]) > distance(causes[0]) && !strings.Contains(causes[0].Message, "were unschedulable") {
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
			return nil // The queue's own causes explain this pod.
		}
		return []cause{because(reason.SchedulingGated, "it is held by the scheduling gate "+strings.Join(names, " and "))}
	}
	if causes := awaitedClaimCauses(pod, events); causes != nil {
		return causes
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
	scheduled := condition(pod, corev1.PodScheduled)
	age := now.Sub(pod.CreationTimestamp.Time)
	denial, text := cmdutil.Denial(scheduled.Message)
	switch {
	case denial == reason.QuotaExceeded || denial == reason.QuotaUnresolvable || denial == reason.Price: // A quota has refused the devices that were chosen for its claim.
		return []cause{because(denial, text)}
	case scheduled.Reason == corev1.PodReasonSchedulerError:
		return down(fmt.Sprintf("the scheduler %s failed: %s", scheduler, scheduled.Message))
	case scheduled.Message != "" && scheduled.Reason != corev1.PodReasonSchedulingGated:
		causes = schedulerCauses(&pod.Spec, scheduled.Message)
	case age > patience:
		return down(fmt.Sprintf("the scheduler %s has not looked at the pod, which is %s old", scheduler, duration.HumanDuration(age)))
	default:
		return []cause{because(reason.NotTriedYet, fmt.Sprintf("the scheduler %s has not looked at the pod yet", scheduler))}
	}

	if c, ok := preemptionCause(pod, events); ok {
		causes = slices.Insert(causes, 0, c)
	}
	return causes
}

// preemptionCause returns the scheduler's last word on evicting others for a pod, if it has one.
func preemptionCause(pod *corev1.Pod, events []corev1.Event) (cause, bool) {
	last := latest(events, reason.EventFilteringFailed, reason.EventPreempting)
	code, text := reason.Read(last.Message)
	switch {
	case last.Reason == reason.EventPreempting:
		return because(reason.Preempting, text), true
	case code == reason.Preempting || code == reason.PreemptionBlocked:
		_, outlook := reason.CutAfterTags(text) // The tagged refusals come before it.
		return because(code, strings.TrimPrefix(outlook, ". ")), true
	case pod.Status.NominatedNodeName != "":
		return because(reason.Preempting, "room is being made on node "+pod.Status.NominatedNodeName), true
	}
	return cause{}, false
}

// condition returns a pod's condition of this type, or an empty one.
func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}
