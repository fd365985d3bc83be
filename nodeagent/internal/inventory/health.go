package inventory

import (
	"fmt"
	"slices"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/internal/events"
)

// probesToRecover is how many probes in a row a card must pass before it is healthy again.
const probesToRecover = 3

// Xid records an error that the driver raised. One that names no card counts against all cards.
func (inv *Inventory) Xid(xid device.Xid) {
	inv.update(func() {
		for _, c := range inv.state.Cards {
			if xid.UUID != "" && xid.UUID != c.UUID {
				continue
			}
			if slices.Contains(inv.config.IgnoredXids, xid.Code) {
				c.ApplicationXids++
				continue
			}
			inv.setXid(c, xid.Code)
		}
		inv.saveAndReport()
	})
}

func (inv *Inventory) setXid(c *Card, code uint64) {
	if !needsReset(code) {
		inv.setFault(c, v1alpha1.GPUReasonXid, fmt.Sprintf(
			"The card raised Xid %d. It returns once it passes %d probes in a row; if it does not, look in the node's kernel log, and reset or replace it.", code, probesToRecover))
		return
	}
	if c.AwaitsReset == nil {
		c.Fault = checkpoint.Fault{} // This error says more than an earlier one.
	}
	inv.awaitReset(c)
	inv.setFault(c, v1alpha1.GPUReasonXid, fmt.Sprintf(
		"The card raised Xid %d, and returns once it no longer needs a reset. Look in the node's kernel log, and reset or replace the card, or reboot the node.", code))
}

// updateHealth sets or clears a card's fault after a probe.
func (inv *Inventory) updateHealth(c *Card, found *device.Card) {
	c.Responds = found.Problem == nil
	c.probeErr = found.Problem
	if !c.Responds {
		inv.setFault(c, v1alpha1.GPUReasonProbeFailed, fmt.Sprintf("The card fails its probe: %v. It returns once it passes %d in a row.", found.Problem, probesToRecover))
		return
	}
	noticeReset(c, found)
	switch {
	case c.Details != nil && found.ECCErrors > c.Details.ECCErrors:
		inv.setFault(c, v1alpha1.GPUReasonECC, fmt.Sprintf(
			"The card had an uncorrected memory error. It returns once it passes %d probes in a row; if that recurs, replace it.", probesToRecover))
	case c.AwaitsReset != nil:
		inv.confirmFault(c)
	case inv.state.ProbesStarted >= c.recoversAt:
		c.Fault = checkpoint.Fault{}
		c.FaultSince = time.Time{}
	}
	c.Details = found
}

// setFault marks a card as unhealthy, which survives a restart of the agent. It does not replace an Xid or an ECC error,
// because later failures are usually caused by that error.
func (inv *Inventory) setFault(c *Card, faultReason, message string) {
	inv.confirmFault(c)
	if !c.raisedError() {
		c.Fault = checkpoint.Fault{Reason: faultReason, Message: events.Truncate(message)}
	}
}

func (c *Card) raisedError() bool {
	return c.Fault.Reason == v1alpha1.GPUReasonXid || c.Fault.Reason == v1alpha1.GPUReasonECC
}

// confirmFault records that a card's fault is still there, and starts its count of good probes again.
func (inv *Inventory) confirmFault(c *Card) {
	c.recoversAt = inv.state.ProbesStarted + probesToRecover
	c.faultConfirmed = true
	if c.FaultSince.IsZero() {
		c.FaultSince = inv.config.Clock.Now().UTC().Truncate(time.Second)
	}
}

// excuseAbsence runs while the driver shows no card at all, as during its upgrade. That is no fault of a card, unless
// the card has raised an error that needs a reset.
func (inv *Inventory) excuseAbsence() {
	for _, c := range inv.state.Cards {
		if c.AwaitsReset == nil {
			c.FaultSince = time.Time{}
		}
	}
}

// FaultySince returns when the card was withdrawn for a fault of its own, or the zero time. A fault from the checkpoint
// counts only once the agent has seen it again, because the card may have been repaired while the agent was stopped.
func (c *Card) FaultySince() time.Time {
	if !c.faultConfirmed {
		return time.Time{}
	}
	return c.FaultSince
}

// ComputeModeProblem says what the card's compute mode keeps from running. It is empty for the default mode.
func (c *Card) ComputeModeProblem() string {
	if c.Details == nil {
		return ""
	}
	return c.Details.ComputeModeProblem(c.underMPS)
}

func (c *Card) exclusive() bool {
	return c.Details != nil && c.Details.ComputeMode == device.ComputeExclusiveProcess
}

// TakesOneProcess reports whether only one process at a time can use the card, so that it cannot be shared.
func (c *Card) TakesOneProcess() bool { return c.exclusive() && !c.underMPS }

// ServesOwnShares reports whether the card is withdrawn only because its MPS server has it exclusively. A share of this card
// alone still works, so one that is already placed may start.
func (c *Card) ServesOwnShares() bool {
	return c.exclusive() && c.Problem().Reason == v1alpha1.GPUReasonComputeMode
}

// Healthy reports whether the card takes pods.
func (c *Card) Healthy() bool { return c.Problem().Reason == "" }

// Problem says why the card takes no pods. It is empty for a healthy card.
func (c *Card) Problem() checkpoint.Fault {
	fault := func(faultReason, format string, args ...any) checkpoint.Fault {
		return checkpoint.Fault{Reason: faultReason, Message: events.Truncate(fmt.Sprintf(format, args...))}
	}
	switch {
	case c.raisedError() && c.probeErr != nil:
		return fault(c.Fault.Reason, "%s It also fails its probe: %v.", c.Fault.Message, c.probeErr)
	case c.Fault.Reason != "":
		return c.Fault
	case c.observed:
	case c.InMIGMode():
		return fault(v1alpha1.GPUReasonMIG, "The card is in MIG mode, so its instances are a device plugin's to hand out. Switch MIG off to share it through Quotient.")
	case c.Owner != "":
		return fault(v1alpha1.GPUReasonOtherOwner, "The kubelet hands the card out as %s. To share it through Quotient, take that plugin off the node and let its pods finish.", c.Owner)
	case c.Capacity[gpu.VRAM] == 0 && c.Details != nil && c.Details.SharesMemory:
		return fault(v1alpha1.GPUReasonUnknownModel, "The card uses the machine's memory, whose size cannot be read from sysfs. Check --sys-root.")
	case c.Capacity[gpu.TFlops] == 0 || c.Capacity[gpu.VRAM] == 0:
		return fault(v1alpha1.GPUReasonUnknownModel, "The TFlops of %q are not known. Give them to the agent, as in --gpu-tflops %q.", c.Model, c.Model+"=100")
	case c.specErr != nil:
		return fault(v1alpha1.GPUReasonNoCDISpec, "The card cannot be given to a container: %v.", c.specErr)
	case c.ComputeModeProblem() != "" && !c.TakesOneProcess():
		return fault(v1alpha1.GPUReasonComputeMode, "%s", c.ComputeModeProblem())
	}
	return checkpoint.Fault{}
}

// reportHealth queues events if the card's health has changed since the last call.
func (inv *Inventory) reportHealth(c *Card) {
	problem := c.Problem()
	if problem.Reason == c.reportedReason {
		return
	}
	c.reportedReason = problem.Reason
	queue := inv.config.Events
	restored, failed := "takes pods again", "takes no pods"
	if c.observed { // Its device plugin decides whether it takes pods.
		restored, failed = "is healthy again", "has a fault"
	}
	if problem.Reason == "" {
		queue.InformNode(reason.EventGPURestored, "%s %s.", c, restored)
		return
	}
	queue.WarnNode(reason.EventGPUUnhealthy, "%s %s. %s", c, failed, problem.Message)
	for _, pod := range inv.config.Checkpoint.PodsOn(c.UUID) {
		queue.WarnPod(pod, reason.EventGPUUnhealthy, "The pod's %s was withdrawn; if its work has stalled, delete the pod to have it placed elsewhere. %s", c, problem.Message)
	}
}
