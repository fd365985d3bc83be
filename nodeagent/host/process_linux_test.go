package host_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"quotient.dev/quotient/nodeagent/host"
)

var inner, outer = strings.Repeat("0a", 32), strings.Repeat("f9", 32)

// spell fills in the IDs of containers and pods.
var spell = strings.NewReplacer("INNER", inner, "OUTER", outer, "U-ID", "6f1c2d3e-0000-4000-8000-5ca1ab1e0000", "U_ID", "6f1c2d3e_0000_4000_8000_5ca1ab1e0000").Replace

func TestAProcessIsTracedToItsContainersThroughItsCgroups(t *testing.T) {
	const slice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice"
	one := []string{inner}
	for name, tc := range map[string]struct {
		cgroups string
		want    []string
	}{
		"v2, cgroupfs":                  {"0::/kubepods/burstable/podU-ID/INNER", one},
		"v2, systemd":                   {"0::" + slice + "/cri-containerd-INNER.scope", one},
		"v1, cgroupfs":                  {"12:rdma:/\n11:cpu,cpuacct:/kubepods/podU-ID/INNER\n1:name=systemd:/kubepods/podU-ID/INNER", one},
		"v1 and v2, systemd":            {"3:memory:" + slice + "/cri-containerd-INNER.scope\n0::/system.slice/containerd.service", one},
		"drivers that do not agree":     {"3:memory:/system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:INNER", one},
		"CRI-O, systemd":                {"0::" + slice + "/crio-INNER.scope/container", one},
		"CRI-O, cgroupfs":               {"0::/kubepods/besteffort/podU-ID/crio-INNER", one},
		"CRI-O's monitor, systemd":      {"0::" + slice + "/crio-conmon-INNER.scope", nil},
		"CRI-O's monitor, cgroupfs":     {"3:memory:/kubepods/podU-ID/crio-conmon-INNER", nil},
		"a container that poses as one": {"0::" + slice + "/crio-INNER.scope/crio-conmon-INNER.scope", one},
		"a static pod":                  {"0::/kubepods/pod0123456789abcdef0123456789abcdef/INNER", one},
		"from a private namespace":      {"0::/../../kubepods-burstable-podU_ID.slice/cri-containerd-INNER.scope", one},
		"a container that runs systemd": {"0::/kubepods/podU-ID/INNER/system.slice/train.service", one},
		"a container that runs others":  {"0::/kubepods/podU-ID/OUTER/docker/INNER", []string{outer, inner}},
		"a node that is a container":    {"0::/system.slice/docker-OUTER.scope/kubelet.slice" + slice + "/cri-containerd-INNER.scope", []string{outer, inner}},
		"the private namespace's own":   {"0::/", nil},
		"a service of the host":         {"0::/system.slice/nvidia-persistenced.service", nil},
		"a longer number is no ID":      {"0::/jobs/INNER0", nil},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := host.Machine{Proc: tree(t, files{"42/cgroup": spell(tc.cgroups)})}.ContainersOf(42)
			check(t, err)
			same(t, "the containers", got, tc.want)
		})
	}
}

func TestAProcessThatCannotBeSeenDoesNotPassForOneOfTheHost(t *testing.T) {
	for name, proc := range map[string]string{
		"no procfs": filepath.Join(t.TempDir(), "proc"), "no process": tree(t), "no cgroups": tree(t, files{"42/stat": ""}), "junk": tree(t, files{"42/cgroup": "junk"}),
	} {
		if got, err := (host.Machine{Proc: proc}).ContainersOf(42); err == nil {
			t.Errorf("%s: got %q and no error", name, got)
		}
	}
}

func TestOnlyAProcessOfTheNamedContainerIsKilled(t *testing.T) {
	for name, tc := range map[string]struct {
		cgroups string
		self    int
		want    syscall.Signal
		wantErr string
	}{
		"its own":                    {"0::/kubepods/INNER", os.Getpid(), syscall.SIGKILL, ""},
		"another container's":        {"0::/kubepods/OUTER", os.Getpid(), syscall.SIGTERM, "is not in the container"},
		"the host's":                 {"0::/init.scope", os.Getpid(), syscall.SIGTERM, "is not in the container"},
		"unreadable cgroups":         {"INNER", os.Getpid(), syscall.SIGTERM, "cgroup"},
		"another namespace's procfs": {"0::/kubepods/INNER", os.Getpid() + 1, syscall.SIGTERM, "is not the procfs of the agent's own pid namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), "sleep", "600")
			check(t, child.Start())
			proc := tree(t, files{fmt.Sprint(child.Process.Pid, "/cgroup"): spell(tc.cgroups)})
			check(t, os.Symlink(fmt.Sprint(tc.self), filepath.Join(proc, "self")))
			says(t, host.Machine{Proc: proc}.Signal(child.Process.Pid, inner, syscall.SIGKILL), tc.wantErr)

			// The first fatal signal is the one that it dies of.
			check(t, child.Process.Signal(syscall.SIGTERM))
			says(t, child.Wait(), "signal: "+tc.want.String())
		})
	}
}

func TestAContainersProcessesAreFoundByTheirCgroups(t *testing.T) {
	own, other := spell("0::/kubepods/INNER"), spell("0::/kubepods/OUTER")
	proc := tree(t, files{"100/cgroup": own, "42/cgroup": own, "7/cgroup": other, "8/stat": "", "self/cgroup": own})
	got, err := host.Machine{Proc: proc}.ProcessesOf(inner)
	check(t, err)
	same(t, "the pids", got, []int{42, 100})
}

func TestTextIsAppendedOnlyToAPlainFileThatExists(t *testing.T) {
	proc := tree(t, files{"1/root/pod/log": "", "1/root/other": "", "outside/log": ""})
	root, m := filepath.Join(proc, "1/root"), host.Machine{Proc: proc}
	check(t, os.Symlink(filepath.Join(proc, "outside"), filepath.Join(root, "link")))
	check(t, os.Symlink("../other", filepath.Join(root, "pod/link")))
	check(t, syscall.Mkfifo(filepath.Join(root, "pipe"), 0o600))
	check(t, m.AppendLine("/pod/log", "one"))
	check(t, m.AppendLine("/pod/log", "two"))
	says(t, m.AppendLine("/pod/link", "three"), "not a plain file")
	says(t, m.AppendLine("/link/log", "four"), "escapes")
	says(t, m.AppendLine("/pipe", "five"), "not a plain file")
	says(t, m.AppendLine("/none", "six"), "no such file")
	for path, want := range map[string]string{"1/root/pod/log": "one\ntwo", "1/root/other": "", "outside/log": ""} {
		text, err := os.ReadFile(filepath.Join(proc, path))
		check(t, err)
		same(t, path, strings.TrimSpace(string(text)), want)
	}
}

func TestAnAppendedLineDoesNotContinueTheContainersOwn(t *testing.T) {
	proc := tree(t, files{"1/root/pod/log": ""})
	path := filepath.Join(proc, "1/root/pod/log")
	check(t, os.WriteFile(path, []byte("half a line"), 0o600))
	check(t, host.Machine{Proc: proc}.AppendLine("/pod/log", "ours"))
	text, err := os.ReadFile(path)
	check(t, err)
	same(t, "the file", string(text), "half a line\nours\n")
}

func FuzzContainersOf(f *testing.F) {
	f.Add(spell("0::/kubepods/podU-ID/OUTER/docker/INNER\n3:cpu,cpuacct:/a:cri-containerd:INNER"))
	f.Fuzz(func(t *testing.T, cgroups string) {
		ids, _ := host.Machine{Proc: tree(t, files{"42/cgroup": cgroups})}.ContainersOf(42) // Most texts are refused.
		seen := map[string]bool{}
		for _, id := range ids {
			if len(id) != 64 || !strings.Contains(cgroups, id) || seen[id] {
				t.Errorf("got %q", ids)
			}
			seen[id] = true
		}
	})
}
