package agent_test

import (
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/agent"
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

// pausedAfter lets time pass, and returns the containers of all processes that have been paused.
func (r *rig) pausedAfter(d time.Duration) []string {
	r.clock.Step(d)
	r.PauseDeleted(r.t.Context())
	return r.now().Paused
}

func TestADeletedShareIsPausedBeforeTheKubeletsKill(t *testing.T) {
	for grace, pausedAt := range map[int64]time.Duration{30: 25 * time.Second, 10: 5 * time.Second, 3: 1500 * time.Millisecond} {
		r := twoPods(t, agent.LimitsEnforce)
		r.run(pod("whole", percent(100, 2)))
		r.sample(work(uses("a/main", 0, 3, 0), uses("b/main", 0, 3, 0), uses("plain/main", 1, 0, 0), uses("whole/main", 2, 3, 0)))
		deleted := graces{"uid-a": &grace, "uid-b": nil, "uid-plain": &grace, "uid-whole": &grace}
		r.SetPods(deleted)
		equal(t, "what is paused too early", nil, r.pausedAfter(pausedAt-time.Millisecond))
		r.SetPods(deleted)
		equal(t, "what is paused in time", []string{"a/main"}, r.pausedAfter(time.Millisecond))
		r.SetPods(deleted)
		equal(t, "what is paused later", []string{"a/main"}, r.pausedAfter(time.Second))
		r.Enforce(t.Context())
		equal(t, "what the agent kills before the kubelet has had its turn", nil, r.now().Killed)
	}
}

func TestAShareThatIsDeletedByForceIsPausedAtOnce(t *testing.T) {
	for name, after := range map[string]graces{"it has a grace period of 0": {"uid-a": new(int64(0))}, "it is gone": {}} {
		r := twoPods(t, agent.LimitsEnforce)
		r.SetPods(graces{"uid-a": new(int64(600))})
		equal(t, "what is paused of a pod that the watch has never had", nil, r.pausedAfter(0))
		r.SetPods(after)
		equal(t, "what is paused once "+name, []string{"a/main"}, r.pausedAfter(0))
	}
}

func TestAShareIsNotLeftPausedWhenItsDeletionIsUndone(t *testing.T) {
	r := twoPods(t, agent.LimitsEnforce)
	r.SetPods(graces{"uid-a": nil, "uid-b": nil})
	r.SetPods(graces{"uid-b": nil})
	r.pausedAfter(0)
	r.SetPods(graces{"uid-a": nil, "uid-b": nil}) // etcd has been restored.
	r.pass(5 * time.Second)
	r.wantStopped("a/main")
}
