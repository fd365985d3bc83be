package explain

import (
	"regexp"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
)

// Why a pod is denied.
const (
	reasonQuota            = "QuotaExceeded"
	reasonUnresolvable     = "QuotaUnresolvable"
	reasonMalformed        = "MalformedRequest"
	reasonForeignScheduler = "ForeignScheduler"
	reasonTryAgain         = "TryAgain"
	reasonWebhookDown      = "WebhookDown"
	reasonAltered          = "AlteredAfterMutation"
	reasonResourceQuota    = "ResourceQuota"
	reasonInvalid          = "InvalidObject"
	reasonNoNamespace      = "NamespaceMissing"
	reasonNameTaken        = "NameTaken"
	reasonOtherDenial      = "OtherDenial"
)

// Why a pod waits for a node.
const (
	reasonNoRoom        = "NoRoom"
	reasonTooLarge      = "TooLarge"
	reasonFewGPUs       = "TooFewGPUs"
	reasonModel         = "Model"
	reasonUUID          = "UUID"
	reasonAboveLimit    = "AboveLimit"
	reasonPrice         = "Price"
	reasonUnhealthy     = "UnhealthyGPUs"
	reasonNoMPS         = "NoMPS"
	reasonClients       = "MPSClientLimit"
	reasonNUMA          = "StrictNUMA"
	reasonRDMA          = "NoRDMA"
	reasonTogether      = "ClaimsTogether"
	reasonUnmanaged     = "NodeUnmanaged"
	reasonSilent        = "AgentSilent"
	reasonGPUNode       = "GPUNodeNotReady"
	reasonListed        = "DevicePluginOnNode"
	reasonDevicePlugin  = "NoFreeDevice"
	reasonNotAdmitted   = "NotAdmitted"
	reasonNodeNotReady  = "NodeNotReady"
	reasonNotSelected   = "NodeNotSelected"
	reasonResources     = "NodeResources"
	reasonNoNodes       = "NoNodes"
	reasonOtherWait     = "OtherWait"
	reasonQueued        = "Queued"
	reasonGated         = "SchedulingGated"
	reasonSchedulerDown = "SchedulerDown"
	reasonNotTried      = "NotTriedYet"
	reasonPreempting    = "Preempting"
	reasonCannotPreempt = "PreemptionBlocked"
)

// Why a pod that has a node does not run, and why a workload makes no pod.
const (
	reasonRefused    = "ContainerRefused"
	reasonAgentAway  = "AgentAway"
	reasonAgentFail  = "FailedByAgent"
	reasonKubelet    = "RejectedByKubelet"
	reasonPreempted  = "Preempted"
	reasonOverLimit  = "StoppedOverVRAM"
	reasonContainer  = "ContainerProblem"
	reasonStarting   = "Starting"
	reasonFailed     = "Failed"
	reasonSuspended  = "Suspended"
	reasonNotCreated = "NotCreatedYet"
)

const askDoctor = "have an admin run `kubectl quotient doctor`"

// remedies says what to change, where that does not depend on the numbers.
var remedies = map[string]string{
	reasonMalformed:        "Correct the request as the message says; waiting cannot help.",
	reasonForeignScheduler: "Remove spec.schedulerName, or ask for whole GPUs.",
	reasonTryAgain:         "Nothing is wrong with the pod: try again, as controllers do by themselves. If it lasts over 90 s, " + askDoctor + ".",
	reasonWebhookDown:      "Quotient's controller does not answer, which stops only GPU pods; " + askDoctor + ".",
	reasonAltered:          "Try again; if it is denied again, " + askDoctor + ".",
	reasonResourceQuota:    "This is Kubernetes' own ResourceQuota, not a GPU quota: see `kubectl describe resourcequota`, then change the pod's resources or have it raised.",
	reasonInvalid:          "Correct the manifest as the message says.",
	reasonNoNamespace:      "Create the namespace, or put it ahead of this document.",
	reasonNameTaken:        "Delete the one that exists first, or choose another name.",
	reasonOtherDenial:      "This does not come from Quotient's quotas or GPU keys; change what the message names.",

	reasonNoRoom:        "Ask for less, or wait: the pod is tried again as soon as room appears.",
	reasonTooLarge:      "Ask for less on each GPU, and for more GPUs if need be; waiting helps only if larger cards join.",
	reasonFewGPUs:       "Ask for fewer GPUs: all of a pod's must be on one node.",
	reasonModel:         "Allow other models, or check their spelling; they match whole words, so A10 is no A100.",
	reasonUUID:          "Allow other cards in the pod's UUID keys, or remove those.",
	reasonAboveLimit:    "Raise the limit, or write the request and the limit both as quantities or both as shares.",
	reasonPrice:         "The pod's charge is fixed; to use dearer cards, create it again once its quota has room for them.",
	reasonUnhealthy:     "Wait for the cards to recover, or " + askDoctor + ".",
	reasonNoMPS:         "Shares wait until the node's MPS server is back, and whole GPUs do not need it; " + askDoctor + ".",
	reasonClients:       "Wait for a share to end, or allow more nodes; asking for less does not help.",
	reasonNUMA:          "Set " + v1alpha1.AnnotationNUMA + " to prefer, ask for less, or wait for room on those NUMA nodes.",
	reasonRDMA:          "Remove " + v1alpha1.AnnotationRDMA + ", or allow nodes that have an RDMA NIC.",
	reasonTogether:      "Ask for less in one of the containers, or split the pod.",
	reasonUnmanaged:     "If those nodes have GPUs to share, have an admin label them " + v1alpha1.LabelManaged + "=true.",
	reasonSilent:        "The node takes no GPU pod until its agent is back; " + askDoctor + ".",
	reasonGPUNode:       "The node takes no GPU pod until that is mended; " + askDoctor + ".",
	reasonListed:        "Ask by annotations alone, or have an admin remove the device plugin from managed nodes.",
	reasonDevicePlugin:  "Ask for fewer, or wait. A device plugin serves this pod, so it cannot use the nodes that Quotient manages unless an admin labels the namespace " + v1alpha1.LabelWholeGPUs + "=manage.",
	reasonNotAdmitted:   "Create the pod again as the message says; waiting cannot help.",
	reasonNodeNotReady:  "Wait for those nodes to return, or ask an admin about them.",
	reasonNotSelected:   "Check the pod's nodeSelector, affinity and tolerations.",
	reasonResources:     "This is not about GPUs: ask for less of it, or wait for other pods to end.",
	reasonNoNodes:       "Have an admin add a node.",
	reasonOtherWait:     "This is not about GPUs; change what the message names.",
	reasonQueued:        "Wait: pods leave the queue by priority and then by age, as others end. To go sooner, ask for less or use a higher priorityClassName.",
	reasonGated:         "Whoever set a gate lifts it, such as a queueing system; no scheduler looks at the pod until then.",
	reasonSchedulerDown: "Nothing is wrong with the pod, and it is tried again by itself; " + askDoctor + ".",
	reasonNotTried:      "Look again in a moment.",
	reasonPreempting:    "Wait: the pod starts once the evicted pods have stopped.",
	reasonCannotPreempt: "Wait, ask for less, or have the other pods' owner allow their eviction.",

	reasonRefused:    "The kubelet tries again, and the agent fails a pod that it keeps refusing. Delete the pod to have it placed anew.",
	reasonAgentAway:  "The container starts once the node's agent is back; " + askDoctor + ".",
	reasonAgentFail:  "Its quota has returned. Create it again, as its controller does if it has one.",
	reasonKubelet:    "Create the pod again; if it recurs, " + askDoctor + ".",
	reasonPreempted:  "Create it again, as its controller does if it has one; a higher priorityClassName protects it.",
	reasonOverLimit:  "Raise the VRAM that the pod asks for, or hold its processes together below QUOTIENT_VRAM_BYTES.",
	reasonContainer:  "This is not about its GPU request; see `kubectl describe pod` and `kubectl logs`.",
	reasonStarting:   "Look again in a moment.",
	reasonFailed:     "See `kubectl describe` and `kubectl logs`.",
	reasonSuspended:  "Resume it, or wait for the queueing system that holds it.",
	reasonNotCreated: "Wait for its controller, which backs off for up to 17 minutes after refusals. A StatefulSet also waits for its earlier pods.",
}

func because(reason, message string) cause {
	c := cause{Reason: reason, Message: message, Remedy: remedies[reason]}
	if reason == reasonInvalid && strings.Contains(message, "string") {
		c.Remedy += ` The values of annotations and labels need quotes, as in "40".`
	}
	return c
}

// pattern tells a reason from the words of another program, which is all that a tenant has to go by.
type pattern struct {
	words  *regexp.Regexp
	reason string
}

func when(words, reason string) pattern { return pattern{regexp.MustCompile(words), reason} }

// classify gives the cause of the first pattern that matches.
func classify(patterns []pattern, message, otherwise string) cause {
	for _, p := range patterns {
		if p.words.MatchString(message) {
			return because(p.reason, message)
		}
	}
	return because(otherwise, message)
}
