package queue

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/reason"
)

const (
	// maxMessage is the schema's limit on the messages in status.queued. That counts characters, so as many bytes always fit.
	maxMessage = 1024
	// maxWaits is the schema's limit on status.queued.waits.
	maxWaits = 32
	// gatherPatience is how long a gang may be incomplete before it gets an event. A controller makes its pods one after the other.
	gatherPatience = 5 * time.Second
)

// report fills in the result's status with the pods that still wait, and records an event for each workload whose reason is new.
func (c *cycle) report(p *plan.Plan) {
	status := &c.result.Status
	status.Usage, c.result.KeptPlaces = c.asked().API(), c.state.places
	if head := p.Head; head != nil {
		d := c.describe(head)
		status.Head, status.Reason, status.Message = head.Pod.Name, string(d.code), d.message
		if head.BlocksQueue {
			status.Priority = new(schedulinghelpers.PodPriority(head.Pod))
		}
	}

	announced := map[types.UID]reason.Code{}
	listed := sets.New[plan.Workload]()
	for _, w := range p.Waits {
		if w != p.Head && (listed.Has(w.Workload()) || len(status.Waits) >= maxWaits-1) { // The last entry is kept for the head.
			continue
		}
		listed.Insert(w.Workload())
		d := c.describe(w)
		status.Waits = append(status.Waits, waitStatus(w, d))
		announced[w.Pod.UID] = c.announce(w, d)
	}
	c.state.announced = announced
}

// asked returns what the pods that still wait ask for together.
func (c *cycle) asked() (asked gpu.Usage) {
	if c.askedFor != nil {
		return *c.askedFor
	}
	c.askedFor = &asked
	queues := c.namespace.Quotas.AnyQueues()
	for pod := range c.namespace.Pods {
		if c.state.waits(pod) {
			asked = asked.Add(pod.Asked())
		} else if c.state.justReleased(pod) {
			c.result.Moving = true
		}
		if cost, refused := c.refused[pod.UID]; refused && queues {
			cost.Total.Workers = 1 // The status counts pods, however many claims each has.
			asked = asked.Add(cost.Total)
		}
	}
	return asked
}

func waitStatus(w *plan.Wait, d description) v1alpha1.QueueWait {
	status := v1alpha1.QueueWait{
		Pod: w.Pod.Name, Reason: string(d.code), Message: d.message, GangSize: int32(w.GangSize), Guarantor: w.Guarantor,
		OtherHolders: int32(w.Holders.Others + w.Holders.OtherClaims + w.Holders.Foreign),
	}
	for _, share := range w.Holders.Largest {
		if share.Claim {
			share.Pod = v1alpha1.ReservedClaimPrefix + share.Pod
		}
		status.Holders = append(status.Holders, share.Pod)
	}
	return status
}

// announce records an event on a workload's first pod, unless the last one has said the same. It returns the reason that the pod has been told.
func (c *cycle) announce(w *plan.Wait, d description) reason.Code {
	told, code := c.state.announced[w.Pod.UID], d.code
	kind, note := corev1.EventTypeNormal, d.message
	switch {
	case w.BlocksQueue: // Evictions have events of their own.
		code, note = reason.QuotaExceeded, "The pod is next in the queue. "+note
	case code == reason.GangIncomplete:
		if left := gatherPatience - c.options.Clock.Since(c.state.gangs[w.Gang].since); left > 0 {
			c.requeueAfter(left)
			return told
		}
	case code == reason.NoFreeNode && w.Nodes != nil, code == reason.TakenBack, code == reason.QuotaExceeded && (w.Exceeded.OfGuarantee() || w.Exceeded.Spent() != nil):
	case code == reason.RolloutStuck, code == reason.NoSuitableNode, code == reason.QuotaUnresolvable, code == reason.GangSizeConflict:
		kind = corev1.EventTypeWarning
	default: // A long queue must not cost an event for each of its pods whenever it moves.
		return told
	}
	if code != told {
		// The recorder folds events that differ only in their notes into the first, so the action tells them apart.
		c.options.Recorder.Eventf(w.Pod, nil, kind, reason.EventQueued, string(code), "%s", d.code.Tag(note))
	}
	return code
}
