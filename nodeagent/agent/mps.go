package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/mps"
)

// MPS is the node's MPS supervisor, as mps.Remote describes it.
type MPS interface {
	Status(ctx context.Context) mps.Status
	Acknowledge(ctx context.Context, id uint64) error
	Terminate(ctx context.Context, container string) error
}

// followMPS asks the supervisor how MPS does, and tells the pods that its incidents hit.
func (a *Agent) followMPS(ctx context.Context) {
	if !a.limited() {
		return
	}
	status := a.MPS.Status(ctx)
	if ctx.Err() != nil {
		return
	}
	a.mu.Lock()
	// The supervisor keeps an incident until its events have gone out, so a restart of the agent loses none.
	var done uint64
	delivered := a.outbox.empty()
	for _, incident := range status.Incidents {
		if slices.ContainsFunc(a.told, func(told mps.Incident) bool { return told.ID == incident.ID && told.Time.Equal(incident.Time) }) {
			if delivered {
				done = incident.ID
			}
		} else if a.containers != nil {
			a.tell(incident)
		}
	}
	if status.State == mps.Ready || len(status.Incidents) > 0 { // A supervisor that is away has forgotten nothing.
		a.told = slices.DeleteFunc(a.told, func(told mps.Incident) bool {
			return !slices.ContainsFunc(status.Incidents, func(kept mps.Incident) bool { return kept.ID == told.ID })
		})
	}
	a.mps = status
	a.forgetDeparted()
	a.mu.Unlock()
	if done > 0 {
		_ = a.MPS.Acknowledge(ctx, done) // The next sample tries again.
	}
}

func (a *Agent) tell(incident mps.Incident) {
	a.told, a.incidents = append(a.told, mps.Incident{ID: incident.ID, Time: incident.Time}), a.incidents+1
	var pods []checkpoint.Pod
	hit := map[checkpoint.Pod][]string{}
	for _, client := range incident.Clients {
		for _, id := range client.Containers {
			d, known := a.departed[id]
			if c := a.containers[id]; c != nil {
				d, known = departure{pod: c.pod, name: c.name}, true
			}
			if known && hit[d.pod] == nil {
				pods = append(pods, d.pod)
			}
			if known && !slices.Contains(hit[d.pod], d.name) {
				hit[d.pod] = append(hit[d.pod], d.name)
			}
		}
	}
	cause := strings.TrimSuffix(incident.Message, ".")
	a.nodeEvent(corev1.EventTypeWarning, eventMPSIncident, "%s lost work on the GPU, and got this message: %s.", english.Plural(len(pods), "pod", ""), cause)
	for _, pod := range pods {
		a.podEvent(pod, eventMPSIncident, "Container %s lost its work on the GPU, and must restart to use it again: %s.", strings.Join(hit[pod], " and container "), cause)
	}
}

// notServed says why a share that starts on this card now would not be capped.
func notServed(status *mps.Status, c *card) string {
	switch {
	case status.Serves(c.UUID):
		return ""
	case status.State == mps.Ready:
		return fmt.Sprintf("MPS was started without %s, which joins once the node's other shares have ended", c)
	case status.State == "":
		return "the agent has not heard from the MPS supervisor yet"
	case status.State == mps.Unsupported:
		return fmt.Sprintf("MPS cannot run on this node (%s); to do without caps, pass the agent --limits=off", strings.TrimSuffix(status.Message, "."))
	}
	return fmt.Sprintf("MPS is not ready (%s)", strings.TrimSuffix(status.Message, "."))
}

// maxShares returns what the scheduler is to know of a card's MPS.
func (a *Agent) maxShares(c *card) *int32 {
	switch {
	case !a.limitsOn(c):
		return nil
	case !a.mps.Serves(c.UUID):
		return new(int32(0))
	case a.settings.MaxShares > 0:
		return new(a.settings.MaxShares)
	}
	return nil
}

// limitsProblem says what keeps shares from being held to their limits, the gravest first.
func (a *Agent) limitsProblem() (reason, problem string) {
	if !a.limited() {
		return v1alpha1.LimitsReasonOff, "Shares are booked, but neither capped nor watched. To hold them to their limits, run quotient-agent mps on the node, and the agent with --limits=enforce."
	}
	for _, c := range a.cards {
		switch why := notServed(&a.mps, c); {
		case c.unfit().Reason != "":
		case !a.limitsOn(c):
			reason, problem = v1alpha1.LimitsReasonUnsupported, fmt.Sprintf("Shares of %s, a %s, are neither capped nor watched, since MPS needs Volta or later. Keep it for whole GPUs or trusted pods.", c, c.Model)
		case why != "":
			return v1alpha1.LimitsReasonNoMPS, fmt.Sprintf("New shares wait, since %s. Whole GPUs do not need MPS.", why)
		}
	}
	if reason == "" && a.settings.Limits == LimitsWarn {
		return v1alpha1.LimitsReasonWarn, "Each process is capped, but a container that uses too much VRAM is only reported. To have it stopped, run the agent with --limits=enforce."
	}
	return reason, problem
}
