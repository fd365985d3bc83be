package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// containerID finds an ID in the cgroup paths of both drivers: .../podUID/ID, and .../cri-containerd-ID.scope. Its first group
// matches in crio-conmon-ID, which holds CRI-O's monitor of the container. That is a process of the host.
var containerID = regexp.MustCompile(`(conmon-)?\b([0-9a-f]{64})\b`)

// ContainersOf returns the IDs in a process's cgroups, of version 1 or 2. It has none outside a container, and several,
// the outermost first, where a container runs others.
func (m Machine) ContainersOf(pid int) ([]string, error) {
	proc, err := procfs.NewFS(m.Proc)
	if err != nil {
		return nil, err
	}
	process, err := proc.Proc(pid)
	if err != nil {
		return nil, err
	}
	cgroups, err := process.Cgroups()
	var ids []string
	for _, cgroup := range cgroups {
		for _, match := range containerID.FindAllStringSubmatch(cgroup.Path, -1) {
			if monitor, id := match[1] != "", match[2]; !monitor && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
	}
	return ids, err
}

// ProcessesOf returns the pids of all processes in a container, the lowest first.
func (m Machine) ProcessesOf(container string) ([]int, error) {
	entries, err := os.ReadDir(m.Proc)
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && m.within(pid, container) == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, err
}

func (m Machine) within(pid int, container string) error {
	ids, err := m.ContainersOf(pid)
	if err == nil && !slices.Contains(ids, container) {
		return fmt.Errorf("process %d is not in the container", pid)
	}
	return err
}

// AppendLine adds a line to a plain file that exists at this path on the host. If the file ends in the middle of a line, it
// ends that line first. The path must not be one that a pod can choose.
func (m Machine) AppendLine(path, line string) error {
	root, err := os.OpenRoot(m.initRoot())
	if err != nil {
		return err
	}
	defer root.Close()
	name := strings.TrimPrefix(filepath.Clean(path), "/")
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file", path)
	}
	file, err := root.OpenFile(name, os.O_RDWR|os.O_APPEND|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	var last [1]byte
	if n, _ := file.ReadAt(last[:], max(info.Size()-1, 0)); n == 1 && last[0] != '\n' {
		line = "\n" + line
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}

// Signal sends a signal to a process, provided that it is in this container.
func (m Machine) Signal(pid int, container string, signal syscall.Signal) error {
	// This opens a pidfd where the kernel has them, so the pid cannot be reused after the check.
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	// In the procfs of another pid namespace, the same pid is a different process.
	if self, err := os.Readlink(m.Proc + "/self"); err != nil || self != fmt.Sprint(os.Getpid()) {
		return fmt.Errorf("%s is not the procfs of the agent's own pid namespace", m.Proc)
	}
	if err := m.within(pid, container); err != nil {
		return err
	}
	return process.Signal(signal)
}
