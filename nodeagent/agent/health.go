package agent

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
)

// goodProbes is how many probes in a row a card must pass to be restored.
const goodProbes = 3

// Xid takes in an error that the driver raised. One that names no card counts against all.
func (a *Agent) Xid(xid device.Xid) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.cards {
		switch {
		case xid.UUID != "" && xid.UUID != c.UUID:
		case slices.Contains(a.settings.IgnoredXids, xid.Code):
			c.applicationXids++
		default:
			a.withdraw(c, v1alpha1.GPUReasonXid, fmt.Sprintf(
				"The card raised Xid %d. It returns once it passes %d probes in a row; if it does not, look in the node's kernel log, and reset or replace it.", xid.Code, goodProbes))
		}
	}
	a.cardsChanged()
	a.Changed()
}

// judge takes in a card's probe.
func (a *Agent) judge(c *card, found *device.Card) {
	if c.answers = found.Problem == nil; !c.answers {
		a.withdraw(c, v1alpha1.GPUReasonProbeFailed, fmt.Sprintf("The card fails its probe: %v. It returns once it passes %d in a row.", found.Problem, goodProbes))
		return
	}
	switch {
	case c.found != nil && found.ECCErrors > c.found.ECCErrors:
		a.withdraw(c, v1alpha1.GPUReasonECC, fmt.Sprintf("The card had an uncorrected memory error. It returns once it passes %d probes in a row; if that recurs, replace it.", goodProbes))
	case a.samples >= c.clearsAt:
		c.Fault = checkpoint.Fault{}
	}
	c.found = found
}

// withdraw gives a card a fault, which outlasts a restart. An error that it raised stays the reason, since all that follows is its effect.
func (a *Agent) withdraw(c *card, reason, message string) {
	c.clearsAt = a.samples + goodProbes
	if c.Fault.Reason != v1alpha1.GPUReasonXid && c.Fault.Reason != v1alpha1.GPUReasonECC {
		c.Fault = checkpoint.Fault{Reason: reason, Message: clip(message)}
	}
}

// unfit says why a card takes no pods. It is empty for one that does.
func (c *card) unfit() checkpoint.Fault {
	because := func(reason, format string, args ...any) checkpoint.Fault {
		return checkpoint.Fault{Reason: reason, Message: clip(fmt.Sprintf(format, args...))}
	}
	switch {
	case c.Fault.Reason != "":
		return c.Fault
	case c.found != nil && c.found.MIG:
		return because(v1alpha1.GPUReasonMIG, "The card is in MIG mode, so its instances are a device plugin's to hand out. Switch MIG off to share it through Quotient.")
	case c.Owner != "":
		return because(v1alpha1.GPUReasonOtherOwner, "The kubelet hands the card out as %s. To share it through Quotient, take that plugin off the node and let its pods finish.", c.Owner)
	case c.Capacity[gpu.TFlops] == 0 || c.Capacity[gpu.VRAM] == 0:
		return because(v1alpha1.GPUReasonUnknownModel, "The TFlops of %q cannot be told. Give them to the agent, as in --gpu-tflops %q.", c.Model, c.Model+"=100")
	case c.specErr != nil:
		return because(v1alpha1.GPUReasonNoCDISpec, "The card cannot be given to a container: %v.", c.specErr)
	}
	return checkpoint.Fault{}
}

// report emits events if a card has been withdrawn or restored since the last call.
func (a *Agent) report(c *card) {
	fault := c.unfit()
	if fault.Reason == c.reported {
		return
	}
	if c.reported = fault.Reason; fault.Reason == "" {
		a.nodeEvent(corev1.EventTypeNormal, eventGPURestored, "%s takes pods again.", c)
		return
	}
	a.nodeEvent(corev1.EventTypeWarning, eventGPUUnhealthy, "%s takes no pods. %s", c, fault.Message)
	for _, pod := range a.podsOn(c) {
		a.podEvent(pod, eventGPUUnhealthy, "The pod's %s was withdrawn; if its work has stalled, delete the pod to have it placed elsewhere. %s", c, fault.Message)
	}
}
