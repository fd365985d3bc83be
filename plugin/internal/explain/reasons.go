package explain

import (
	"regexp"
	"strings"

	"cmp"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
)

const askDoctor = "have an admin run `kubectl quotient doctor`"

// remedies says what to change, where that does not depend on the numbers.
var remedies = map[reason.Code]string{
	reason.QuotaExceeded:        "Wait for other GPU pods to end, ask for less, or have an admin raise the cap that the message names.",
	reason.QuotaUnresolvable:    "Waiting cannot help: ask for less, or have an admin raise the cap that the message names.",
	reason.QueueFull:            "Create it once some queued pods have started, as controllers do by themselves, or have an admin raise spec.queue.maxPods.",
	reason.RoomKeptForQueue:     "Resize the pod, or create the claim, once the queued pod has started. A claim from a template is made when its pod's turn comes.",
	reason.MalformedRequest:     "Correct the request as the message says; waiting cannot help.",
	reason.ForeignScheduler:     "Remove spec.schedulerName, or ask for whole GPUs.",
	reason.TryAgain:             "Nothing is wrong with the pod: try again, as controllers do by themselves. If it lasts over 90 s, " + askDoctor + ".",
	reason.WebhookDown:          "Quotient's controller does not answer, which stops only GPU pods; " + askDoctor + ".",
	reason.AlteredAfterMutation: "Try again; if it is denied again, " + askDoctor + ".",
	reason.ImmutableField:       "Delete the pod and create it again with the change, or change the pod template of its workload.",
	reason.GateIsTeams:          "Wait for the queue to release the pod, or have a quota admin run `kubectl quotient release`.",
	reason.PodStillRunning:      "Delete the pod without --force, and wait for its containers to stop.",
	reason.ResourceQuota:        "This is Kubernetes' own ResourceQuota, not a GPU quota: see `kubectl describe resourcequota`, then change the pod's resources or have it raised.",
	reason.InvalidObject:        "Correct the manifest as the message says.",
	reason.NamespaceMissing:     "Create the namespace, or put it ahead of this document.",
	reason.NameTaken:            "Delete the one that exists first, or choose another name.",
	reason.OtherDenial:          "Change what the message names; it has no reason code of Quotient's.",

	reason.NoRoom:             "Ask for less, or wait: the pod is tried again as soon as room appears.",
	reason.TooLarge:           "Ask for less on each GPU, and for more GPUs if need be; waiting helps only if larger cards join.",
	reason.TooFewGPUs:         "Ask for fewer GPUs: all of a pod's must be on one node.",
	reason.Model:              "Allow other models, or check their spelling; they match whole words, so A10 is no A100.",
	reason.UUID:               "Allow other cards in the pod's UUID keys, or remove those.",
	reason.AboveLimit:         "Raise the limit, or write the request and the limit both as quantities or both as shares.",
	reason.Price:              "The pod's charge is fixed; to use other models or more expensive cards, create it again once its quota has room for them.",
	reason.UnhealthyGPUs:      "Wait for the cards to recover, or " + askDoctor + ".",
	reason.NoMPS:              "Shares wait until a card's MPS server works, and whole GPUs do not need it; " + askDoctor + ".",
	reason.MPSClientLimit:     "Wait for a share to end, or allow more nodes; asking for less does not help.",
	reason.MPSCardSets:        "A share of several GPUs joins one MPS server. Wait for other shares to end, ask for a share of one GPU in each container, or allow more nodes.",
	reason.StrictNUMA:         "Set " + v1alpha1.AnnotationNUMA + " to prefer, ask for less, or wait for room on those NUMA nodes.",
	reason.NoRDMA:             "Remove " + v1alpha1.AnnotationRDMA + ", or allow nodes that have an RDMA NIC.",
	reason.ClaimsTogether:     "Ask for less in one of the containers, or split the pod.",
	reason.NodeUnmanaged:      "If those nodes have GPUs to share, have an admin label them " + v1alpha1.LabelManaged + "=true.",
	reason.AgentSilent:        "The node takes no GPU pod until its agent is back; " + askDoctor + ".",
	reason.GPUNodeNotReady:    "The node takes no GPU pod until that is fixed; " + askDoctor + ".",
	reason.DevicePluginOnNode: "Ask by annotations alone, or have an admin remove the device plugin from managed nodes.",
	reason.NoFreeDevice:       "Ask for fewer, or wait. A device plugin serves this pod, so it cannot use the nodes that Quotient manages unless an admin labels the namespace " + v1alpha1.LabelWholeGPUs + "=manage.",
	reason.ClaimMissing:       "Create it in the pod's namespace, or correct its name in spec.resourceClaims. `kubectl quotient explain -f` says whether a claim would be admitted.",
	reason.NoDeviceForClaim:   "Ask for fewer devices, check the claim's selectors against `kubectl get resourceslices -o yaml`, or wait for other claims to end.",
	reason.NotAdmitted:        "Create the pod again as the message says; waiting cannot help.",
	reason.NodeNotReady:       "Wait for those nodes to return, or ask an admin about them.",
	reason.NodeNotSelected:    "Check the pod's nodeSelector, affinity and tolerations.",
	reason.NodeResources:      "This is not about GPUs: ask for less of it, or wait for other pods to end.",
	reason.NoNodes:            "Have an admin add a node.",
	reason.OtherWait:          "Change what the message names; it has no reason code of Quotient's.",
	reason.Queued:             "Wait: pods leave the queue by priority and then by age, as others end. To go sooner, ask for less or use a higher priorityClassName.",
	reason.SchedulingGated:    "Whoever set a gate lifts it, such as a queueing system; no scheduler looks at the pod until then.",
	reason.SchedulerDown:      "Nothing is wrong with the pod, and it is tried again by itself; " + askDoctor + ".",
	reason.NotTriedYet:        "Look again in a moment.",
	reason.Preempting:         "Wait: the pod starts once the evicted pods have stopped.",
	reason.PreemptionBlocked:  "Wait, ask for less, or have the other pods' owner allow their eviction.",

	reason.BeingCounted:     "Wait: the queue moves once the namespace's pods have been counted. If it lasts over 90 s, " + askDoctor + ".",
	reason.BeingReleased:    "Look again in a moment.",
	reason.ReleaseRefused:   "Have an admin see to the webhook or policy that the message names; then `kubectl quotient release` tries again at once.",
	reason.ReleaseFailing:   "Have an admin see to the webhook or policy that the message names; the pod is tried again at least every 30 s.",
	reason.DisruptionBudget: "Wait for other pods to end, or have their owner relax the budget that `kubectl get pdb` shows with no disruption allowed.",
	reason.RolloutStuck:     "Set the Deployment's spec.strategy.rollingUpdate.maxUnavailable to 1 or more, or have an admin raise the quota by one pod.",
	reason.NoFreeNode:       "Wait for other GPU pods to end, ask for less, or allow more models or nodes.",
	reason.NoSuitableNode:   "Check the pod's nodeSelector, affinity, tolerations, GPU model and size, and the size of its gang; waiting helps only if other nodes join.",
	reason.NodeKept:         "Wait: it is looked at again once that pod is bound.",
	reason.TakenBack:        "The replacement queues last, and is tried again by itself. If it finds no node either, check what the queue cannot: its volumes, pod affinity and topology spread.",
	reason.GangIncomplete:   "Create the missing pods or the PodGroup, or correct the gang's size. A Job's spec.parallelism must be at least that size.",
	reason.GangSizeConflict: "Create the members again with one size, such as " + v1alpha1.AnnotationGangSize + `: "4". Until then the gang waits for the largest.`,

	reason.ContainerRefused:     "The kubelet tries again, and the agent fails a pod that it keeps refusing. Delete the pod to have it placed anew.",
	reason.AgentAway:            "The container starts once the node's agent is back; " + askDoctor + ".",
	reason.FailedByAgent:        "Its quota has returned. Create it again, as its controller does if it has one.",
	reason.RejectedByKubelet:    "Create the pod again; if it recurs, " + askDoctor + ".",
	reason.EvictedFromFailedGPU: "Its controller replaces it on another GPU. An admin can reset or replace the one that failed.",
	reason.Preempted:            "Create it again, as its controller does if it has one; a higher priorityClassName protects it.",
	reason.StoppedOverVRAM:      "Raise the VRAM that the pod asks for, or hold its processes together below QUOTIENT_VRAM_BYTES.",
	reason.OutlivedPod:          "Its GPUs were free for other pods once the pod had ended. Make the program exit on SIGTERM within the grace period, and do not delete the pod with --force.",
	reason.ContainerProblem:     "This is not about its GPU request; see `kubectl describe pod` and `kubectl logs`.",
	reason.Abandoned:            "Bring its node back, or delete the Node if it is gone for good.",
	reason.Starting:             "Look again in a moment.",
	reason.Failed:               "See `kubectl describe` and `kubectl logs`.",
	reason.Suspended:            "Resume it, or wait for the queueing system that holds it.",
	reason.NotCreatedYet:        "Wait for its controller, which backs off for up to 17 minutes after refusals. A StatefulSet also waits for its earlier pods.",
}

func because(code reason.Code, message string) cause {
	c := cause{Reason: code, Message: cmp.Or(message, meanings[code]), Remedy: remedies[code]}
	if code == reason.InvalidObject && strings.Contains(message, "string") {
		c.Remedy += ` The values of annotations and labels need quotes, as in "40".`
	}
	return c
}

// pattern tells a reason from the words of Kubernetes or the container runtime, which give no code. Quotient's own text has a tag instead.
type pattern struct {
	words  *regexp.Regexp
	reason reason.Code
}

func when(words string, code reason.Code) pattern { return pattern{regexp.MustCompile(words), code} }

// classify returns the cause of the first pattern that matches.
func classify(patterns []pattern, message string, otherwise reason.Code) cause {
	for _, p := range patterns {
		if p.words.MatchString(message) {
			return because(p.reason, message)
		}
	}
	return because(otherwise, message)
}
