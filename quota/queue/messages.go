package queue

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/reason"
)

// maxQuoted bounds the bytes of an error that a message quotes, which leaves room for the sentences around it.
const maxQuoted = 700

const (
	othersGoAhead   = " The pods behind it go ahead."
	nobodyIsEvicted = "Nobody is evicted for it, since "
)

// description is what a pod waits for, as a code and in words.
type description struct {
	code    reason.Code
	message string
}

// describe puts a Wait into words, with what has just prevented its evictions.
func (c *cycle) describe(w *plan.Wait) description {
	code, outlook := w.Code, preemptionOutlook(w)
	if last, stalled := c.state.stalls[w.Pod.UID]; stalled && (w.Preemption >= plan.Evicting || w.Preemption == plan.Stalled || c.state.barred[w.Pod.UID] != nil) {
		code, outlook = last.code, last.sentence
	}
	message := whatItWaitsFor(w, outlook)
	if w.GangSize > 0 && w.Code != reason.GangIncomplete && w.Code != reason.GangSizeConflict {
		message = fmt.Sprintf("The %s (%d pods) is released whole. %s", w.Gang.Describe(), w.GangSize, message)
	}
	return description{code, reason.Shorten(message, maxMessage)}
}

func whatItWaitsFor(w *plan.Wait, outlook string) (message string) {
	switch {
	case w.Exceeded.Spent() != nil:
		message = "It waits for hours in " + w.Exceeded.Spent().Describe() + ". " + w.Exceeded.Spent().Remedy() + "." + othersGoAhead
	case w.BlocksQueue:
		message = waitsForRoom(w, outlook)
	case waitsForTeam(w):
		message = whatItWaitsForInTeam(w, outlook)
	case w.Nodes != nil || w.Code == reason.NoFreeNode:
		message = waitsForNode(w, outlook)
	case w.Code == reason.NoSuitableNode:
		message = noSuitableNode(w) + othersGoAhead
	case w.Code == reason.NodeKept:
		message = "It could land on room that evictions have freed for another pod, and waits until that pod is bound."
	case w.Code == reason.Queued:
		message = fmt.Sprintf("It waits behind %s, which needs the same cap and waits for room in %s.", w.Behind, w.Exceeded.Describe())
	case w.Code == reason.TakenBack:
		message = fmt.Sprintf("An earlier pod of %s %s was released, found no node in time and was taken back, so its pods wait for a while. "+
			"See that pod's FailedScheduling events.%s", w.Owner.Kind, w.Owner.Name, othersGoAhead)
	case w.Code == reason.GangIncomplete || w.Code == reason.GangSizeConflict:
		message = gangIncomplete(w) + othersGoAhead
	case w.Code == reason.BeingCounted:
		message = "The namespace's use is being counted."
	case w.Code == reason.BeingReleased:
		message = "The pods before it are being released."
	case w.Code == reason.QuotaUnresolvable:
		message = w.Exceeded.Error() + "." + othersGoAhead
	case w.Code == reason.RolloutStuck:
		message = fmt.Sprintf("The rolling update of Deployment %s is stuck: the pod needs room that old pods hold, and they stop only once it runs. "+
			"Raise the Deployment's maxUnavailable, or have an admin raise the quota.%s %s", w.Deployment, othersGoAhead, waitsForRoom(w, ""))
	case w.Deployment != "":
		message = fmt.Sprintf("The old pods of Deployment %s hold its room until the new ones that have been released are ready.%s %s",
			w.Deployment, othersGoAhead, waitsForRoom(w, ""))
	case w.BehindOwnedClaims:
		message = "Its room is held by ResourceClaims that were made for it or for other waiting pods. If none of them starts, delete one, or put a pod's requests into one template." +
			othersGoAhead + " " + waitsForRoom(w, "")
	case w.AwaitsClaims:
		message = "There is room for its ResourceClaims, but they have not been made; see the pod's FailedResourceClaimCreation events." + othersGoAhead
	default:
		message = cannotUngate(w.Err) + othersGoAhead
	}
	return message
}

func gangIncomplete(w *plan.Wait) string {
	message := fmt.Sprintf("The %s waits for %s, and has %d of %d.", w.Gang.Describe(), english.Plural(w.Missing, "more pod", ""), w.GangSize-w.Missing, w.GangSize)
	switch {
	case w.Err != nil:
		message = fmt.Sprintf("The size of the %s is not known: %s.", w.Gang.Describe(), quote(w.Err))
	case w.GangSize == 0:
		message = fmt.Sprintf("The size of the %s is being read.", w.Gang.Describe())
	case w.OtherSize > 0:
		message = fmt.Sprintf("The pods of the %s disagree on its size: some say %d, and others %d. Create them again with the same, as in %s: \"%[3]d\".",
			w.Gang.Describe(), w.OtherSize, w.GangSize, v1alpha1.AnnotationGangSize)
	}
	if !w.Gang.Declared() {
		message += " After a minute its pods are released one by one."
	}
	return message
}

func noSuitableNode(w *plan.Wait) string {
	if w.SuitableNodes > 0 {
		return fmt.Sprintf("Even if empty, the %s that it may use could not hold all of its pods on one GPU model. Make it smaller, or have an admin add nodes.",
			english.Plural(w.SuitableNodes, "node", ""))
	}
	return "No node could hold it even if empty. Check its node selector, affinity, tolerations, GPU model and size, and that a quota has room for that node's model."
}

// waitsForNode says that no node has room, then the outlook if there is one, and then which nodes are kept for it and who holds them.
func waitsForNode(w *plan.Wait, outlook string) string {
	const mostNamed = 4
	message := fmt.Sprintf("It waits for room on the %s that it may use.", english.Plural(w.SuitableNodes, "node", ""))
	if outlook != "" {
		message += " " + outlook
	}
	if w.Nodes == nil {
		return message + " No node is kept for it, since earlier pods are waiting for them too, or services that do not end hold them."
	}
	nodes := slices.Clone(w.Nodes[:min(len(w.Nodes), mostNamed)])
	if more := len(w.Nodes) - len(nodes); more > 0 {
		nodes = append(nodes, english.Plural(more, "other node", ""))
	}
	return message + " Room is kept for it on " + english.WordSeries(nodes, "and") + " as it comes free." + heldBy(w.Holders)
}

// waitsForRoom says which caps a pod does not fit, then the outlook if there is one, and then who holds the room.
func waitsForRoom(w *plan.Wait, outlook string) string {
	message := "It waits for room in " + w.Exceeded.Describe() + "."
	if outlook != "" {
		message += " " + outlook
	}
	return message + heldBy(w.Holders)
}

// heldBy returns the sentence on who holds the room, after a space, or nothing.
func heldBy(h plan.Holders) string {
	var holders []string
	for _, share := range h.Largest {
		holder := share.Pod
		if share.Claim {
			holder = "ResourceClaim " + holder
		}
		if h.Cap != "" {
			if _, isAmount := h.Cap.Dimension(); isAmount {
				holder += " (" + h.Cap.Describe(share.Amount) + ")"
			}
		}
		if share.Unbound {
			holder += " (which has found no node; delete it to free its room)"
		}
		holders = append(holders, holder)
	}
	if h.Others > 0 {
		holders = append(holders, english.Plural(h.Others, "other pod", ""))
	}
	if h.OtherClaims > 0 {
		holders = append(holders, english.Plural(h.OtherClaims, "other ResourceClaim", ""))
	}
	if h.Foreign > 0 {
		holders = append(holders, english.Plural(h.Foreign, "pod", "")+" of other namespaces")
	}
	if len(holders) == 0 {
		return ""
	}
	return " The room is held by " + english.WordSeries(holders, "and") + "."
}

func preemptionOutlook(w *plan.Wait) string {
	switch w.Preemption {
	case plan.HeldByOtherGate:
		return nobodyIsEvicted + "another controller's gate would still hold it."
	case plan.NoNodeAfterwards:
		return nobodyIsEvicted + "no node that it may use would then have room for it."
	case plan.BackingOff:
		return nobodyIsEvicted + "its gate could not be lifted the last time."
	case plan.Stalled:
		return "Evictions for it have just failed, and are tried again."
	case plan.NoRoomInTeam:
		return nobodyIsEvicted + "its team's guarantee or max would still have no room for it."
	case plan.Reclaiming:
		return "Borrowers are being evicted for it."
	case plan.TooLittleToEvict:
		return nobodyIsEvicted + "the pods of lower priority hold too little."
	case plan.AwaitingCount:
		return "Evictions wait until what is reserved has been counted."
	case plan.BudgetsForbid:
		return "Evictions would make room, but disruption budgets do not allow that; see kubectl get pdb."
	case plan.AwaitingVictims:
		if w.Leaving == 0 { // They are on other nodes, and hold room under a max.
			return "The room is kept for it while pods are stopping."
		}
		return "The room is kept for it while " + english.Plural(w.Leaving, "pod is", "pods are") + " stopping."
	case plan.Evicting:
		return "Pods of lower priority are being evicted for it."
	case plan.TakingBack:
		return "Pods that were released and have found no node in time are being taken back for it."
	}
	return ""
}

func cannotUngate(err error) string { return "Its gate cannot be lifted: " + quote(err) + "." }

func cannotEvict(err error) string {
	return "Pods could not be evicted for it: " + quote(err) + "."
}

// quote returns an error's text for use inside a message. It drops any tag, which would be read as the message's own.
func quote(err error) string { return reason.Shorten(reason.Strip(err.Error()), maxQuoted) }
