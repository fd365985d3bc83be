package host

import (
	"cmp"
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

// containerID finds an ID in the cgroup paths of both drivers: .../podUID/ID, and .../cri-containerd-ID.scope.
var containerID = regexp.MustCompile(`\b[0-9a-f]{64}\b`)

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
		for _, id := range containerID.FindAllString(cgroup.Path, -1) {
			if !slices.Contains(ids, id) {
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

// Append adds text to a plain file that a process sees at this path, provided that the process is in this container.
// Whatever links the container has made, it writes to nothing outside it.
func (m Machine) Append(pid int, container, path, text string) error {
	root, err := os.OpenRoot(filepath.Join(m.Proc, strconv.Itoa(pid), "root"))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := m.within(pid, container); err != nil { // Only now can the pid no longer pass to another unseen.
		return err
	}
	name := strings.TrimPrefix(filepath.Clean(path), "/")
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, fmt.Errorf("%s is not a plain file", path))
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// Kill ends a process, provided that it is in this container.
func (m Machine) Kill(pid int, container string) error {
	// Where the kernel can, this holds on to the process itself, so its pid cannot pass to another after the check.
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	// Another namespace's procfs would vouch for a pid that means another process here.
	if self, err := os.Readlink(m.Proc + "/self"); err != nil || self != fmt.Sprint(os.Getpid()) {
		return fmt.Errorf("%s is not the procfs of the agent's own pid namespace", m.Proc)
	}
	if err := m.within(pid, container); err != nil {
		return err
	}
	return process.Kill()
}
