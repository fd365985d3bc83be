package agent_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

func TestABadCheckpointIsRebuiltWithOneWarningBeforeReady(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"empty":        func([]byte) []byte { return nil },
		"cut in half":  func(text []byte) []byte { return text[:len(text)/2] },
		"stray bytes":  func(text []byte) []byte { return append(text, "\x00}"...) },
		"bad checksum": func(text []byte) []byte { return bytes.Replace(text, []byte("uid-a"), []byte("uid-A"), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r, dir := newRig(t), t.TempDir()
			open := func() {
				file, stored := checkpoint.Open(dir, nodeName, agent.PolicyPin)
				if r.launch(file, stored); file.Problem != nil {
					r.Rebuilding(file.Problem, file.Remedy)
				}
			}
			open()
			r.connect()
			r.run(pod("a", vram(4, 0)))
			r.run(pod("b", vram(6, 0)))
			path := filepath.Join(dir, "checkpoint.json")
			text, err := os.ReadFile(path)
			r.must(errors.Join(err, os.WriteFile(path, damage(text), 0o600)))

			open()
			equal(t, "Ready before the rebuild", metav1.ConditionFalse, r.Ready().Status)
			r.connect()
			calls := r.publish()
			equal(t, "calls", []string{"patch Lease", "create Lease", "create Event", "get GPUNode", "create GPUNode", "update GPUNode"}, calls)
			equal(t, "Ready", metav1.ConditionTrue, r.storedReady().Status)
			says(t, r.wantEvents("CheckpointRebuilt n1"), path, "kept as checkpoint.json.bad-")
			r.wantHeld(10)

			r.sample()
			open()
			r.wantHeld(10)
			r.connect()
			r.wantEvents()
			equal(t, "killed", nil, r.now().Killed)
		})
	}
}

func TestAFullDiskRefusesAContainerAndLosesNothing(t *testing.T) {
	r, a, earlier := started(t), pod("a", vram(4, 0)), pod("earlier", vram(6, 1))
	r.run(earlier)
	r.machine.With(func(m *machine) { m.DiskErr = syscall.ENOSPC })
	r.refused(a, "no space left", "free some space")
	r.wantHeld(0, 6)
	equal(t, "the grant of a plain container", agent.Grant{}, r.run(exposed(pod("plain"))))
	r.sample()
	says(t, r.wantProblems("Ready=CheckpointNotSaved", "CheckpointSaved=CheckpointNotSaved"), "no space left", "--state-dir")

	r.sample(func(m *machine) { m.DiskErr = nil })
	r.wantProblems()
	r.run(again(a))
	r.relaunch()
	r.wantHeld(4, 6)
	r.connect()
	r.wantHeld(4, 6)
}

func TestARebootThatMovesMemoryAndCardsKeepsEachShareOnItsCard(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 0).strict(8, 0))
	r.run(a)
	r.machine.With(func(m *machine) {
		m.NUMANodes[0].Memory, m.NUMANodes[1].Memory = memory(384*gpu.GiB-32*gpu.MiB), memory(384*gpu.GiB+32*gpu.MiB)
		m.Cards[0], m.Cards[1] = m.Cards[1], m.Cards[0]
		m.Cards[0].Minor, m.Cards[1].Minor = 0, 1
	})
	r.restart()
	r.wantHeld(4)
	r.wantHealth("ok ok ok ok")
	r.wantEvents()
	status := r.stored().Status
	equal(t, "the first card", uuid(0), status.GPUs[0].UUID)
	for i, want := range []string{"393184Mi", "393248Mi"} {
		equal(t, "memory", want, status.Sockets[i].NUMANodes[0].Capacity.Memory().String())
	}

	r.running = nil
	r.restart()
	r.wantHeld()
	equal(t, "the grant", agent.Grant{GPUs: uuids(0), CPUs: "0-47", Mems: "0"}, r.run(again(a)))
	r.wantHeld(4)
}

func TestAnAppContainerKeepsItsShareThroughEachRestart(t *testing.T) {
	r, app := started(t), pod("a", vram(8, 0).in("init"), vram(6, 0))
	r.run(pod("neighbour", vram(16, 0)))
	r.run(sibling(app, "init"))
	r.wantHeld(24)
	r.stop(sibling(app, "init"))
	r.run(app)
	entries := r.Checkpoint.Current().Entries
	for _, restart := range []func(){
		func() {
			r.sample(func(m *machine) { m.KubeletErr = errAway })
			r.wantProblems("KubeletConnected=NoKubelet")
			r.sample(func(m *machine) { m.KubeletErr = nil })
		},
		r.restart,
		func() {
			r.Disconnected(errAway)
			r.sample()
			r.Synchronize(r.running, nil)
		},
	} {
		restart()
		equal(t, "entries", entries, r.Checkpoint.Current().Entries)
		equal(t, "killed", nil, r.now().Killed)
		r.wantHeld(22)
		r.wantProblems()
		r.wantEvents()
		next := pod("next", vram(2, 0))
		equal(t, "the next grant", agent.Grant{GPUs: uuids(0)}, r.run(next))
		r.stop(next)
	}
}

func TestWhatStoppedWhileTheAgentWasAwayIsFreed(t *testing.T) {
	r := started(t)
	r.run(pod("ended", vram(20, 0)))
	r.run(pod("runs", vram(4, 0)))
	r.running = r.running[1:]
	r.restart()
	r.wantHeld(4)
}

// A runtime that dies between creating and starting a container lists it beside the one that the kubelet made in its place.
func TestALeftoverContainerDoesNotTakeItsSuccessorsEntry(t *testing.T) {
	for _, lost := range []bool{false, true} {
		for _, reversed := range []bool{false, true} {
			r, leftover := started(t), pod("a", vram(4, 0))
			r.run(again(leftover))
			if r.running = append(r.running, granted(leftover)); reversed {
				slices.Reverse(r.running)
			}
			if lost {
				r.machine.With(func(m *machine) { m.Saved = checkpoint.Checkpoint{} })
			} else {
				for i := range r.running {
					r.running[i].PID = 0 // The checkpoint tells which is the later, also before that has started.
				}
			}
			r.restart()
			r.stop(leftover)
			r.wantHeld(4)
		}
	}
}

func TestContainersAreServedFromTheCheckpointWhileTheAPIServerIsAway(t *testing.T) {
	r := started(t)
	r.run(pod("a", vram(20, 0)))
	r.failing("", errAway)
	r.relaunch()
	r.sample()
	r.Synchronize(r.running, nil)

	equal(t, "the grant", agent.Grant{GPUs: uuids(0)}, r.run(pod("b", vram(4, 0))))
	equal(t, "the grant in an ignored namespace", agent.Grant{Untouched: true}, r.run(within(ignoredNamespace, exposed(pod("exporter")))))
	r.refused(pod("c", vram(4, 0)), "once they have stopped")
	equal(t, "calls", nil, r.calls)
	if _, err := r.Publish(t.Context()); err == nil {
		t.Fatal("Publish succeeded without a Node")
	}

	r.fail = nil
	r.SetNode(r.node)
	r.wantEvents("ContainerRefused c")
}

func TestAnAgentThatNeverReachedTheAPIServerGrantsAndKillsNothing(t *testing.T) {
	r := newRig(t)
	r.running = []agent.Container{alive(pod("bare", vram(4, 0))), alive(granted(pod("healthy", vram(6, 1))))}
	r.relaunch()
	r.sample()
	r.Synchronize(r.running, nil)
	r.refused(pod("a", vram(4, 0)), "has not reached the API server")
	r.wantProblems()
	r.SetNode(r.node)
	says(t, r.wantProblems("Ready=Starting"), "has not reached the API server")
	equal(t, "killed", nil, r.now().Killed)
	r.wantHeld(0, 6)

	r.SetIgnored(nil)
	r.sample()
	equal(t, "killed", []string{"bare/main"}, r.now().Killed)
	r.run(pod("a", vram(4, 0)))
}
