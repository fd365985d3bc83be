//go:build linux && cgo

package agent

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"quotient.dev/quotient/nodeagent/checkpoint"
)

func (n *node) entries() []checkpoint.Entry {
	file, checkpoint := checkpoint.Open(filepath.Dir(n.checkpoint()), n.name, "pin")
	check(n, file.Problem)
	return checkpoint.Entries
}

func TestACorruptCheckpointIsKeptAndRebuiltFromTheRunningContainers(t *testing.T) {
	for name, damage := range map[string]func(string) string{
		"empty":        func(string) string { return "" },
		"cut in half":  func(text string) string { return text[:len(text)/2] },
		"stray bytes":  func(text string) string { return text + "\x00\xffjunk" },
		"bad checksum": func(text string) string { return strings.Replace(text, `"4Gi"`, `"1Gi"`, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := soundNode(t)
			first := n.start()
			n.await("Ready")
			var ends []func() syscall.Signal
			for name, gib := range map[string]int64{"four": 4, "six": 6} {
				pod, c := n.pod(name, 0, gib)
				ends = append(ends, n.animate(c))
				check(t, n.create(pod, c))
			}
			first.stop()
			entries, bad := n.entries(), damage(read(t, n.checkpoint()))
			write(t, n.checkpoint(), bad)
			// What it shows from here on is the second agent's word.
			check(t, admin.Delete(t.Context(), new(n.gpuNode())))

			second := n.start()
			n.await("Ready")
			same(t, "the VRAM that is held once it is ready", n.held(), "10Gi")
			same(t, "the number of events by then", len(n.events()), 1)
			eventually(t, "the number of entries on disk", 2, func() int { return len(n.entries()) })
			same(t, "the entries", n.entries(), entries)
			says(t, n.create(n.pod("too-large", 0, 70)), "running containers hold 10Gi")
			eventually(t, "the number of events", 2, func() int { return len(n.events()) })
			second.stop()

			kept, err := filepath.Glob(n.checkpoint() + ".bad-*")
			if events := n.events(); err != nil || len(kept) != 1 || len(events) != 2 {
				t.Fatalf("got the files %q (%v) and the events %q, want one file, a warning and a refusal", kept, err, events)
			}
			same(t, "the file that was kept", read(t, kept[0]), bad)
			says(t, n.events(), "Warning CheckpointRebuilt: ", "it is kept as "+filepath.Base(kept[0]), "Warning ContainerRefused: ")
			for _, end := range ends {
				same(t, "what ended a container", end(), syscall.SIGTERM)
			}
		})
	}
}

func TestABadCheckpointCanStopTheAgent(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	write(t, n.checkpoint(), "junk")
	flags, _ := n.serving("--on-bad-checkpoint=stop")
	_, stderr, code := n.run(flags...)
	same(t, "the exit code", code, 1)
	says(t, stderr, n.checkpoint()+" cannot be used: it is damaged", "move it away, or pass --on-bad-checkpoint=rebuild")
	same(t, "the checkpoint", read(t, n.checkpoint()), "junk")
}

func TestAfterACrashSharesAreHeldAndOnlyWhatStartedBareIsKilled(t *testing.T) {
	t.Parallel()
	n := soundNode(t)
	first := n.start()
	n.await("Ready")
	pod, c := n.pod("granted", 1, 4)
	endGranted := n.animate(c)
	check(t, n.create(pod, c))
	check(t, first.Process.Kill())
	says(t, first.Wait(), "killed")
	same(t, "the number of entries on disk", len(n.entries()), 1)
	pod, c = n.pod("bare", 1, 6)
	endBare := n.animate(c)
	n.runtime.Add(pod, c)

	n.start()
	eventually(t, "the number of events", 1, func() int { return len(n.events()) })
	says(t, n.events(), "Warning StartedWithoutAgent: ", "It is stopped")
	eventually(t, "the VRAM that is held", "4Gi", n.held)
	same(t, "what ended the bare container", endBare(), syscall.SIGKILL)
	same(t, "what ended the other", endGranted(), syscall.SIGTERM)
}
