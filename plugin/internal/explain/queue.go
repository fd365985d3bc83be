package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// place is where a pod stands in its namespace's queue. The first has the number 1.
type place struct {
	Number int `json:"number"`
	Of     int `json:"of"`
	// Workload is the place of the pod's workload among Workloads, as `kubectl quotient queue` shows it, and Reason is what that waits for.
	Workload  int         `json:"workload"`
	Workloads int         `json:"workloads"`
	Reason    reason.Code `json:"reason"`
}

// queueOf returns a namespace's queue.
func (in *inspector) queueOf(ctx context.Context, namespace string) *waiting.Queue {
	if queue := in.queues[namespace]; queue != nil {
		return queue
	}
	quotas := in.quotasOf(ctx, namespace).quotas
	var events []corev1.Event
	if waiting.Status(quotas) == nil {
		for _, ofOneObject := range in.eventsByObject(ctx, namespace) {
			events = append(events, ofOneObject...)
		}
	}
	in.queues[namespace] = waiting.Read(cmdutil.Pointers(in.pods(ctx, namespace)), quotas, events)
	return in.queues[namespace]
}

// addPlace says where a queued pod stands, what it waits for, and who holds the room.
func (in *inspector) addPlace(ctx context.Context, r *report, pod *corev1.Pod, events []corev1.Event) {
	queue, state := in.queueOf(ctx, pod.Namespace), in.quotasOf(ctx, pod.Namespace)
	queued := because(reason.Queued, "")
	number, own := queue.Find(pod.Name)
	if own == nil { // The user may not list pods, or the pod has just been released.
		own = &waiting.Workload{}
	} else {
		r.Queue = &place{number, len(queue.Pods), own.Number, len(queue.Workloads), own.Code()}
		queued.Message = fmt.Sprintf("it is number %d of %d in its namespace's queue", number, len(queue.Pods))
		if len(queue.Workloads) < len(queue.Pods) {
			queued.Message += fmt.Sprintf("; by workload, %s is number %d of %d", own.Name, own.Number, len(queue.Workloads))
		}
	}
	// A queued pod is priced again when its turn comes.
	t := &trial{written: pod, set: r.Request.RequestSet}
	if len(t.set.PricedOn) > 1 {
		t.models = in.nodes(ctx).fallbackModels(t.set)
	}
	if r.Team != nil {
		t.borrow = r.Team.Borrow
	}
	defer state.team.within(scopeOf(!cannotBorrow(t.borrow) && state.team.lends()))()
	tooLarge := state.exceededAlone(t.cost(state.whenEmpty))
	r.Causes = slices.Insert(r.Causes, 0, queueCauses(queued, pod, own, queue, state, tooLarge, latest(events, reason.EventNotReleased))...)
	cost := t.cost(state.terms().Headroom)
	if r.Team != nil && own.IsGang {
		cost = together(cost, len(own.Pods))
	}
	lacking := quotaCauses(state.exceeded(cost).Causes(), change{})
	if tooLarge == nil && addHoursWait(r, lacking) {
		in.addOtherModels(ctx, r, t, state, lacking)
		return
	}
	if r.Team != nil {
		addTeamWait(r, own, state, lacking)
	}

	switch own.Code() {
	case reason.NoFreeNode, reason.NoSuitableNode:
		in.addNodeWait(ctx, r, pod, own)
	case reason.NodeKept, reason.TakenBack, reason.GangIncomplete, reason.GangSizeConflict:
		r.HeldBy = in.publishedHolders(ctx, pod.Namespace, own.Wait)
	default:
		if current := in.rolloutOf(ctx, pod); current != nil && own.Code() != reason.Preempting {
			r.Causes = current.addDelay(r.Causes, current.delayByQuota(*state, t.cost))
		}
		in.addOtherModels(ctx, r, t, state, lacking)
		// The pod would fit by itself, but its gang does not, or the room is kept for the head.
		if len(lacking) == 0 && r.Team == nil && (own.Code() == reason.QuotaExceeded || own.Code() == reason.Queued && state.quotas.QueueHead() != nil) {
			lacking = []cause{{Reason: reason.QuotaExceeded}}
		}
		if r.HeldBy = in.quotaHolders(ctx, pod.Namespace, lacking); r.HeldBy == nil {
			r.HeldBy = in.publishedHolders(ctx, pod.Namespace, own.Wait)
		}
	}
}

// queueCauses completes the cause that gives a pod's place, and adds a second if the controller has said what its workload waits for.
// The first has the remedy.
func queueCauses(queued cause, pod *corev1.Pod, own *waiting.Workload, queue *waiting.Queue, state *quotaState, tooLarge budget.ExceededErrors, notReleased corev1.Event) []cause {
	if code := own.Code(); code != reason.Queued {
		if code != reason.QuotaExceeded && remedies[code] != "" {
			queued.Remedy = remedies[code]
		}
		return []cause{queued, {Reason: code, Message: own.Wait.Message}}
	}

	status := waiting.Status(state.quotas)
	passedOver := status == nil || standsBefore(queue, pod.Name, status.Head)
	switch {
	case own.Wait == nil && notReleased.Message != "" && tooLarge == nil && (passedOver || status.Priority == nil):
		queued.Message += ". " + reason.Strip(notReleased.Message)
		queued.Remedy = remedies[reason.ReleaseRefused]
	case status != nil && tooLarge != nil && passedOver:
		queued.Message += ", but a cap has been lowered below what it asks for: " + quotaCauses(tooLarge.Causes(), change{})[0].Message
		queued.Remedy = "Resize it, or have an admin raise the cap."
	case status != nil && status.Priority != nil && !passedOver && status.Head != pod.Name:
		if own.Wait != nil {
			queued.Message += ". " + strings.TrimSuffix(own.Wait.Message, ".")
		}
		queued.Message += fmt.Sprintf(". The next is %s. %s", status.Head, reason.Strip(status.Message))
		if reason.Code(status.Reason) == reason.DisruptionBudget {
			queued.Remedy = remedies[reason.DisruptionBudget]
		}
	case own.Wait != nil:
		queued.Message += ". " + own.Wait.Message
	case len(state.quotas) == 0 && !state.hidden && own.IsGang:
		queued.Remedy = "The namespace has no quota, so the gang is released once all its members exist and nodes have room for them. If both hold, " + askDoctor + "."
	case len(state.quotas) == 0 && !state.hidden:
		queued.Remedy = "The namespace has no quota, so Quotient should lift the gate at once. If it has been removed, run `kubectl quotient release -A`; otherwise " + askDoctor + "."
	}
	return []cause{queued}
}

// standsBefore reports whether a pod comes before the head in the queue's order, and so has been passed over.
func standsBefore(queue *waiting.Queue, name, head string) bool {
	own, _ := queue.Find(name)
	heads, _ := queue.Find(head)
	return own > 0 && (heads == 0 || own < heads)
}

// addNodeWait says, node by node, why the queue finds a pod no node. Who may not see the nodes gets only the holders that it has named.
func (in *inspector) addNodeWait(ctx context.Context, r *report, pod *corev1.Pod, own *waiting.Workload) {
	r.HeldBy = in.publishedHolders(ctx, pod.Namespace, own.Wait)
	f, set := in.booked(ctx), r.Request.RequestSet
	if !f.visible {
		return
	}
	// It is priced again when it is released, so its present price keeps it off no card.
	var live []cause
	var wouldFit []string
	if set.CountOnly {
		live, wouldFit = f.whyNoDevices(pod), f.freeDevices(pod)
	} else if live = f.whyNot(pod, shapeUnder(budget.Terms{}, pod, set.GPURequests)); live != nil {
		wouldFit = f.wouldFit(pod, set.GPURequests, budget.Terms{})
	}
	if live == nil { // One pod fits, but its gang does not, or the room is kept for another.
		return
	}
	if own.Code() == reason.NoSuitableNode {
		for i := range live {
			if slices.Contains(cardsAreFull, live[i].Reason) { // Waiting for room does not help.
				live[i].Remedy = ""
			}
		}
		r.Causes = append(r.Causes, live...)
	} else {
		if r.Team != nil && r.Team.Standing == waitsForIdleGPUs { // Its own remedy says more.
			live[0].Remedy = ""
		} else {
			r.Causes[0].Remedy = ""
		}
		r.Causes = append(r.Causes, live...)
		published := r.HeldBy
		if in.addCardHolders(ctx, r, pod, set); r.HeldBy == nil {
			r.HeldBy = published
		}
	}
	if !own.IsGang && !in.quotasOf(ctx, pod.Namespace).limitsModelsOf(set.GPURequests) { // What would let one member run says nothing of the rest.
		r.WouldFit = wouldFit
	}
}

// publishedHolders returns the pods and claims that the controller has named as holding the room, or nil if it has named none.
func (in *inspector) publishedHolders(ctx context.Context, namespace string, wait *v1alpha1.QueueWait) *holders {
	if wait == nil || len(wait.Holders) == 0 {
		return nil
	}
	all := holdersOf(slices.DeleteFunc(slices.Clone(in.rankedHolders(ctx, ranking{namespace: namespace, by: budget.TotalVRAMRequest})), func(c charged) bool {
		if c.claim != nil {
			return !slices.Contains(wait.Holders, v1alpha1.ReservedClaimPrefix+c.Name)
		}
		return !slices.Contains(wait.Holders, c.Name)
	}))
	if all != nil {
		all.Count += int(wait.OtherHolders)
	}
	return all
}
