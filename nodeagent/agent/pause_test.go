package agent_test

import (
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/agent"
)

func TestAPausedOffenderHasFiveSecondsForItsWorkAndIsKilledEvenIfItHasShrunk(t *testing.T) {
	r := twoProcesses(t, agent.LimitsEnforce)
	r.pass(30 * time.Second)
	r.clock.Step(5*time.Second - time.Millisecond)
	r.Enforce(t.Context())
	equal(t, "the signals for two processes, repeated for any that are new", 4, len(r.now().Paused))
	equal(t, "the kills just before the time is up", nil, r.now().Killed)
	r.sample(work(uses("a/main", 0, 3, 0)))
	r.Enforce(t.Context())
	equal(t, "the kills", []string{"a/main"}, r.now().Killed)
}

func TestAnAgentResumesAnOffenderAsItExitsAndTheNextOneStopsIt(t *testing.T) {
	r := twoProcesses(t, agent.LimitsEnforce)
	r.pass(30 * time.Second)
	r.wantEvents("VRAMOverLimit a")
	r.must(r.ResumeOffenders())
	equal(t, "what an agent resumes as it exits", []string{"a/main"}, distinct(r.now().Resumed))
	r.restart()
	r.sample(work(uses("a/main", 0, 3, 0), uses("b/main", 0, 4, 0))) // It would not be stopped now.
	r.Enforce(t.Context())
	r.wantStopped("a/main")
	note := r.wantEvents("ContainerStopped a")
	says(t, note, "which used 6Gi")
	equal(t, "the termination messages", map[string]string{"/messages/a": note + "\n"}, r.now().Appended)
}

func TestAClaimLosesNoSecondContainerWhileItsFirstIsPaused(t *testing.T) {
	r, main := started(t), pod("a", vram(4, 0).in("main", "side"))
	r.run(main)
	r.run(sibling(main, "side"))
	r.sample(work(uses("a/main", 0, 2, 0), uses("a/side", 0, 3, 0)))
	r.pass(30 * time.Second)
	r.sample(work(uses("a/main", 0, 4, 0), uses("a/side", 0, 3, 0)))
	r.Enforce(t.Context())
	equal(t, "the containers that were paused", []string{"a/side"}, distinct(r.now().Paused))
}

// pausedAfter lets time pass, and returns the containers that have been paused.
func (r *rig) pausedAfter(d time.Duration) []string {
	r.clock.Step(d)
	r.PauseDeleted(r.t.Context())
	return distinct(r.now().Paused)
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

func TestAShareWhoseFirstProcessComesLateIsStillPaused(t *testing.T) {
	r := twoPods(t, agent.LimitsEnforce)
	r.sample(work())
	r.SetPods(graces{"uid-a": new(int64(0))})
	equal(t, "what is paused while it has no process", nil, r.pausedAfter(0))
	r.sample(work(uses("a/main", 0, 3, 0)))
	equal(t, "what is paused later", []string{"a/main"}, r.pausedAfter(0))
	r.Enforce(t.Context())
	r.wantStopped("a/main")
}

// pausedForDeletion returns a rig on which a has been paused near the end of a long grace period.
func pausedForDeletion(t *testing.T) *rig {
	r := twoPods(t, agent.LimitsEnforce)
	r.SetPods(graces{"uid-a": new(int64(600)), "uid-b": nil})
	equal(t, "what is paused", []string{"a/main"}, r.pausedAfter(595*time.Second))
	return r
}

func TestAShareIsResumedWhenItsDeletionIsUndone(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"the watch drops the pod": func(r *rig) { r.SetPods(graces{"uid-b": nil}) },
		"the agent restarts":      (*rig).restart,
	} {
		r := pausedForDeletion(t)
		meanwhile(r)
		r.SetPods(graces{"uid-a": nil, "uid-b": nil}) // etcd has been restored.
		r.Enforce(t.Context())
		r.pausedAfter(0)
		equal(t, "what is resumed after "+name, []string{"a/main"}, r.now().Resumed)
		equal(t, "the pauses on the disk", 0, len(r.now().Saved.Pauses))
		r.pass(time.Minute)
		equal(t, "what is killed after "+name, nil, r.now().Killed)
	}
}

func TestARestartLeavesNoDeletedSharePausedForAnotherGracePeriod(t *testing.T) {
	r := pausedForDeletion(t)
	r.must(r.ResumeOffenders())
	r.restart()
	r.SetPods(graces{"uid-a": new(int64(600)), "uid-b": nil})
	r.Enforce(t.Context())
	r.pass(5 * time.Second)
	r.pausedAfter(0)
	equal(t, "what is killed before the kubelet has had its turn", nil, r.now().Killed)
	r.pass(5 * time.Second)
	equal(t, "what is killed", []string{"a/main"}, r.now().Killed)
	equal(t, "what was resumed", nil, r.now().Resumed)
}
