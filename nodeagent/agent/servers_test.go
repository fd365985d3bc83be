package agent_test

import (
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
)

func TestOnlyTheCardWhoseServerIsDownTakesNoShares(t *testing.T) {
	status := serving(0, 1, 2, 3)
	status.Servers[1].State, status.Servers[1].Message = mps.Unavailable, "the server died"
	r := started(t, mpsSays(status))
	says(t, r.wantProblems("LimitsEnforced=NoMPS"), "the server died")
	var shares []int32
	for _, card := range r.Status().GPUs {
		shares = append(shares, *card.MaxShares)
	}
	equal(t, "the shares that each card takes", []int32{48, 0, 48, 48}, shares)
	r.refused(pod("a", vram(4, 1)), "the server died")
	equal(t, "the mounts", []mps.Mount{{HostPath: mps.DefaultDir.Client(setOf(0)), ContainerPath: "/tmp/nvidia-mps"}}, r.run(pod("b", vram(4, 0))).Mounts)
}

func TestAShareJoinsTheServerThatItsAllocationNames(t *testing.T) {
	joining := vram(4, 1)
	joining.given.CardSet = setOf(0, 1).UUIDs()
	grant := started(t).run(pod("a", joining))
	equal(t, "its cards", uuids(1), grant.GPUs)
	equal(t, "its server's folder", mps.DefaultDir.Client(setOf(0, 1)), grant.Mounts[0].HostPath)
}

func TestACardTakesNoShareThatWouldJoinALargerServerWithoutIt(t *testing.T) {
	r, joined := started(t), vram(4, 0)
	joined.given.CardSet = setOf(0, 1).UUIDs()
	r.run(pod("a", joined))
	status := serving(0, 1, 2, 3)
	status.Servers = append(status.Servers, mps.Server{Cards: setOf(0, 1), State: mps.Ready, GPUs: uuids(0)}) // Card 1 was away when it started.
	r.sample(mpsSays(status))
	says(t, r.wantProblems("LimitsEnforced=NoMPS"), "MPS was started without")
	equal(t, "the shares that the two cards take", []*int32{new(int32(48)), new(int32(0))}, []*int32{r.Status().GPUs[0].MaxShares, r.Status().GPUs[1].MaxShares})
}

func TestTheSupervisorIsToldOfASetForAsLongAsAContainerMayUseIt(t *testing.T) {
	r, c := started(t), pod("a", vram(4, 0, 2))
	r.Prepare(t.Context(), pod("whole", percent(100, 1, 3)).Annotations)
	equal(t, "the sets of whole GPUs", nil, r.now().UsedSets)
	r.Prepare(t.Context(), c.Annotations)
	want := []mps.CardSet{setOf(0, 2)}
	equal(t, "the sets once the pod has a sandbox", want, r.now().UsedSets)

	r.run(c)
	r.restart()
	r.sample()
	equal(t, "the sets while it runs", want, r.now().UsedSets)
	r.stop(c)
	r.sample()
	equal(t, "the sets while it may restart", want, r.now().UsedSets)
	r.StopSandbox(c.Sandbox)
	r.sample()
	equal(t, "the sets after the pod has ended", nil, r.now().UsedSets)
}

func TestAnOldDriverTakesWholeGPUsAndNoNewShares(t *testing.T) {
	r := started(t)
	r.run(pod("running", vram(4, 0)))
	r.sample(func(m *machine) { m.DriverVersion = "570.195.03" }) // The supervisor is an older one, which does not mind.
	says(t, r.wantProblems("LimitsEnforced=NoMPS"), "driver 575 or later", "570.195.03", "upgrade the driver")
	equal(t, "the shares that a card takes", new(int32(0)), r.Status().GPUs[1].MaxShares)
	r.refused(pod("share", vram(4, 1)), "driver 575 or later")
	r.run(pod("whole", percent(100, 2)))
	r.pass(time.Minute)
	r.wantStopped()
}
