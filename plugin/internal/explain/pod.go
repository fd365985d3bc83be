package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const ignoredNotice = "Quotient leaves this namespace alone, so it neither charges the pod nor gives it a share of a GPU; " +
	"only a device plugin's resources work here"

// namedPod explains a pod, or what became of it.
func (in *inspector) namedPod(ctx context.Context, namespace, name string) (*report, error) {
	pod := &corev1.Pod{}
	err := in.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	events := slices.DeleteFunc(in.events(ctx, namespace, name), func(e corev1.Event) bool {
		return e.InvolvedObject.Kind != "Pod" || err == nil && e.InvolvedObject.UID != pod.UID
	})
	if !apierrors.IsNotFound(err) {
		return in.pod(ctx, pod, events), nil
	}
	// Earlier pods may have had the name.
	if n := len(events); n > 0 {
		last := events[n-1].InvolvedObject.UID
		events = slices.DeleteFunc(events, func(e corev1.Event) bool { return e.InvolvedObject.UID != last })
	}
	if causes := evictionCauses(events); causes != nil {
		r := &report{Kind: "Pod", Namespace: namespace, Name: name, Verdict: verdictGone, Causes: causes}
		pod.Namespace = namespace
		in.addTeam(ctx, r, pod, events)
		return r, nil
	}
	return nil, fmt.Errorf("there is no pod %q in the namespace %s; a pod that was denied never exists, so explain its owner, as in deployment/NAME, or its manifest with -f", name, namespace)
}

// pod explains a stored pod.
func (in *inspector) pod(ctx context.Context, pod *corev1.Pod, events []corev1.Event) *report {
	r := &report{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
	r.Verdict, r.Causes = stateOf(pod, events, in.now)
	for _, eventReason := range remarks {
		if e := latest(events, eventReason); e.Message != "" {
			r.warn(reason.Strip(e.Message))
		}
	}
	if pod.Spec.NodeName != "" {
		r.Placement = &location{Node: pod.Spec.NodeName}
	}
	r.Gang = in.gangOf(ctx, pod)
	in.addClaims(ctx, r, pod, events)
	written := asWritten(pod)
	stored := workload.Parse(pod)
	set, admitted := stored.RequestSet, stored.Admitted
	if !admitted && dialect.MayAsk(pod) {
		set, _ = in.nodes(ctx).inventory.PriceFromSpec(pod, cmdutil.DefaultDialects(), stored.RequestsErr) // addCost reports the error.
	}
	if len(set.GPURequests) == 0 {
		if len(pod.Spec.ResourceClaims) == 0 {
			r.Request = &request{}
		} else if len(r.Claims) > 0 {
			in.addTeam(ctx, r, pod, events)
		}
		return r
	}
	r.Request = &request{RequestSet: set, Keys: keysOf(written)}
	ignored := in.ignores(ctx, pod.Namespace)
	if ignored {
		r.warn(ignoredNotice)
	} else {
		in.addCost(ctx, r, pod, written, admitted)
		in.addTeam(ctx, r, pod, events)
	}
	switch {
	case workload.Finished(pod):
	case workload.Queued(pod):
		in.addPlace(ctx, r, pod, events)
	case pod.Spec.NodeName != "":
		if message := workload.ResizePending(pod); message != "" {
			r.warn("its resize waits for room. " + message)
		}
		in.addCards(ctx, r, pod)
	case len(dra.AwaitedClaims(pod)) > 0 || hasReason(r.Causes, reason.ClaimMissing): // No scheduler looks at it yet.
	case r.Verdict == verdictWaiting && admitted && !ignored:
		in.addOutlook(ctx, r, pod, set)
		in.addCardHolders(ctx, r, pod, set)
	}
	return r
}

// addCost says what a pod is charged now, and why.
func (in *inspector) addCost(ctx context.Context, r *report, pod, written *corev1.Pod, admitted bool) {
	if workload.Finished(pod) {
		r.Cost = &cost{Usage: gpu.Usage{}.API(), Notes: []string{"a pod that has ended is not charged"}}
		return
	}
	if workload.Abandoned(pod, in.now) {
		r.Cost = &cost{Usage: gpu.Usage{}.API(), Notes: []string{"it is long past its grace period, and is no longer charged; its node may be down"}}
		return
	}
	set, h := r.Request.RequestSet, in.nodes(ctx)
	charge := h.inventory.Charge(pod, cmdutil.DefaultDialects())
	current := charge.Asked
	if pod.Spec.NodeName != "" && h.visible || !admitted {
		set.Guessed = charge.Guessed
	}
	r.Cost = costOf(written, set, in.quotasOf(ctx, pod.Namespace))
	r.Cost.Usage = current.Total.API()
	r.Cost.Notes = append(r.Cost.Notes, cardsNote(in.quotasOf(ctx, pod.Namespace), current.Total.Cards)...)
	if charge.Problem != nil {
		r.warn(charge.Problem.Error())
	}
	var note string
	before := workload.PodCost(&pod.Spec, set.GPURequests).Total
	switch {
	case workload.Queued(pod):
		note = "it is not charged while it is queued, and is priced again when its turn comes"
	case admitted && workload.Held(pod):
		note = "it is not charged while it has a scheduling gate, and is priced and checked again when the last is lifted"
	case !admitted && h.visible:
		note = "Quotient's webhooks did not admit the pod, which may be older than they are, so it is charged from its spec"
	case !admitted:
		note = "Quotient's webhooks did not admit the pod, so it is charged from its spec; the card is taken to be an " + gpu.DefaultReference
	case pod.Spec.NodeName == "" || set.Guessed || !set.DependsOnCard():
		return
	case before.Requests != current.Total.Requests || before.Limits != current.Total.Limits:
		note = "now that it is bound it costs its real card; it was admitted at " + describeAmounts(before.Requests)
	case h.visible:
		note = "now that it is bound it costs its real card, which comes to the same"
	default:
		note = "now that it is bound it costs its real card, which may be less"
	}
	r.Cost.Notes = append(r.Cost.Notes, note)
}

// addCards describes a bound pod's devices and its measured use.
func (in *inspector) addCards(ctx context.Context, r *report, pod *corev1.Pod) {
	h, status := in.nodes(ctx), v1alpha1.GPUNodeStatus{}
	if gpuNode := h.gpuNodes[pod.Spec.NodeName]; gpuNode != nil {
		status = gpuNode.Status
	}
	allocation := workload.Parse(pod).Allocation // The cost has reported an unreadable one.
	for _, given := range allocation.Assignments {
		placed := placedClaim{Containers: given.Containers}
		for _, g := range given.GPUs {
			c := card{UUID: g.UUID, Reserved: g.Requests.API()}
			if i := slices.IndexFunc(status.GPUs, func(have v1alpha1.GPU) bool { return have.UUID == g.UUID }); i >= 0 {
				have := &status.GPUs[i]
				c.Model, c.NUMANode = have.Model, have.NUMANode
				if !have.Healthy {
					r.warn(fmt.Sprintf("its card %s is not healthy: %s", g.UUID, cmp.Or(have.Message, have.Reason, "no reason is given")))
				}
			}
			placed.GPUs = append(placed.GPUs, c)
		}
		for _, nic := range given.NICs {
			placed.NICs = append(placed.NICs, nic.Name)
		}
		for _, numa := range given.NUMA {
			placed.NUMANodes = append(placed.NUMANodes, numa.ID)
		}
		r.Placement.Claims = append(r.Placement.Claims, placed)
	}
	i := slices.IndexFunc(status.Pods, func(use v1alpha1.PodUse) bool { return use.UID == pod.UID })
	switch {
	case h.silent(pod.Spec.NodeName) && hasReason(r.Causes, reason.Starting) && len(allocation.Assignments) > 0:
		r.Causes = []cause{because(reason.AgentAway, "the agent of node "+pod.Spec.NodeName+" has stopped renewing its Lease")}
	case h.silent(pod.Spec.NodeName):
		r.warn("the node's agent is silent, so use is not measured")
	case i >= 0:
		r.Placement.Measured = &status.Pods[i].Measured
	}
}

// addCardHolders says who holds the cards that a pod waits for, and whether those are old pods that wait for it in turn.
func (in *inspector) addCardHolders(ctx context.Context, r *report, pod *corev1.Pod, set workload.RequestSet) {
	r.HeldBy = in.cardHolders(ctx, pod, set, r.Causes)
	if r.HeldBy == nil || hasReason(r.Causes, reason.Preempting) {
		return
	}
	if current := in.rolloutOf(ctx, pod); current != nil {
		asked := workload.PodCost(&pod.Spec, set.GPURequests).Total.Requests
		r.Causes = current.addDelay(r.Causes, current.delayByCards(asked, r.HeldBy))
	}
}

// addOutlook brings the scheduler's last refusal of a waiting pod up to date, and says what would fit.
func (in *inspector) addOutlook(ctx context.Context, r *report, pod *corev1.Pod, set workload.RequestSet) {
	f := in.booked(ctx)
	if !f.visible || hasReason(r.Causes, reason.SchedulingGated) {
		return
	}
	if set.CountOnly {
		r.WouldFit = f.freeDevices(pod)
		return
	}
	if in.nodes(ctx).lapsed[v1alpha1.SchedulerLease] && !hasReason(r.Causes, reason.SchedulerDown) {
		r.Causes = slices.Insert(slices.DeleteFunc(r.Causes, func(c cause) bool { return c.Reason == reason.NotTriedYet }), 0,
			because(reason.SchedulerDown, "no replica of Quotient's scheduler renews the Lease "+v1alpha1.SchedulerLease))
	}
	terms := in.quotasOf(ctx, pod.Namespace).terms()
	live := f.whyNot(pod, shapeUnder(terms, pod, set.GPURequests))
	if live == nil {
		if hasReason(r.Causes, reason.NoRoom) {
			r.warn("a node has GPU room for it now, unless that is held for another pod")
		}
		return
	}
	r.Causes = slices.DeleteFunc(r.Causes, func(c cause) bool { return !onlySchedulerKnows(c, live) })
	r.Causes = append(r.Causes, live...)
	if !hasReason(r.Causes, reason.Preempting) {
		r.WouldFit = f.wouldFit(pod, set.GPURequests, terms)
	}
	if hasReason(live, reason.Price) {
		in.addFreeCard(ctx, r, pod, set)
	}
}

// onlySchedulerKnows reports whether a cause from the scheduler's last attempt is one that the live causes cannot replace.
func onlySchedulerKnows(c cause, live []cause) bool {
	if c.Reason == reason.NodeResources { // kube-scheduler checks every resource, and says "Insufficient". Placement checks only some.
		return strings.Contains(c.Message, "Insufficient") && !hasReason(live, reason.NodeResources)
	}
	return slices.Contains([]reason.Code{reason.SchedulerDown, reason.NotTriedYet, reason.Preempting, reason.PreemptionBlocked, reason.NoDeviceForClaim, reason.OtherWait}, c.Reason)
}
