package agent_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
)

// resize tells the agent that a pod asks for one thing, and has been given another.
func (r *rig) resize(c agent.Container, asked, given part) {
	allocation := workload.Allocation{Assignments: []workload.Assignment{given.given}}
	if asked.Requests == given.Requests {
		allocation.Revision = 1
	}
	r.SetResized(map[types.UID]map[string]string{c.Pod.UID: agent.ResizeAnnotations(map[string]string{
		v1alpha1.AnnotationClaims: encoded(workload.RequestSet{GPURequests: []workload.GPURequest{asked.GPURequest}, Revision: 1}), v1alpha1.AnnotationAllocation: encoded(allocation),
	})})
}

func TestAPodThatShrinksFreesItsCardForGood(t *testing.T) {
	r, a, smaller := started(t), pod("a", vram(20, 0)), vram(8, 0).upTo(20)
	r.run(a)
	r.refused(pod("b", vram(16, 0)))
	r.resize(a, smaller, smaller)
	r.wantHeld(8)
	r.run(pod("b", vram(16, 0)))

	// The runtime still gives the annotations that the pod began with.
	r.stop(a)
	says(t, r.run(again(a)).Variables[2], uuids(0)[0]+"=20480M")
	r.sample()
	r.restart()
	r.wantHeld(24)
}

func TestAPodHoldsMoreOnlyOnceTheSchedulerHasGivenIt(t *testing.T) {
	r, before, after := started(t), vram(4, 0).upTo(20), vram(16, 0).upTo(20)
	a := pod("a", before)
	r.run(a)
	r.resize(a, after, before)
	r.stop(a)
	r.run(again(a))
	r.wantHeld(4)
	r.resize(a, after, after)
	r.wantHeld(16)

	// The watchdog goes by the new request.
	r.run(pod("b", vram(4, 0).upTo(20)))
	r.run(pod("starved", vram(4, 0)))
	r.sample(work(uses("a/main'", 0, 16, 0), uses("b/main", 0, 8, 0)))
	r.wantEvents("VRAMShort b")
}

func TestAPeakOutlastsARestartWithLimitsOff(t *testing.T) {
	r, a := inMode(t, agent.LimitsOff), pod("a", vram(8, 0))
	r.run(a)
	r.sample(work(uses("a/main", 0, 3, 5)))
	r.stop(a)
	r.sample(work())
	r.run(again(a))
	r.sample(work(uses("a/main'", 0, 1, 1)))
	equal(t, "the peak", "3Gi", r.Status().Pods[0].Peak.VRAM.String())
}

func TestAPeakIsTheMostOnOneCardAndOutlastsARestartOfTheContainer(t *testing.T) {
	r, a := started(t), pod("a", vram(8, 0, 1))
	r.run(a)
	r.sample(work(uses("a/main", 0, 2, 5), uses("a/main", 1, 3, 1)))
	since := r.clock.Now()
	r.stop(a)
	r.sample(work())
	r.run(again(a))
	r.sample(work(uses("a/main'", 0, 1, 1)))
	peak := r.Status().Pods[0].Peak
	equal(t, "the peak", []string{"5", "3Gi", since.Format(time.RFC3339)}, []string{peak.TFlops.String(), peak.VRAM.String(), peak.Since.UTC().Format(time.RFC3339)})

	r.sample(work(uses("a/main'", 0, 1, device.Unknown), uses("", 0, 0, 30))) // As under MPS, whose server has the work.
	r.sample(work(uses("a/main'", 0, 1, 1)))
	equal(t, "whether the peak has TFlops after a sample without", false, r.Status().Pods[0].Peak.TFlops != nil)
}
