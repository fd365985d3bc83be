//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/mps"
)

// processKey identifies a process among all since the node booted.
type processKey struct {
	pid     int
	started uint64
}

func keyOf(c mps.Client) processKey { return processKey{c.PID, c.Started} }

func identify(pid int) (mps.Client, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return mps.Client{}, err
	}
	before, err := process.Stat()
	if err != nil {
		return mps.Client{}, err
	}
	containers, err := host.Machine{Proc: procfs.DefaultMountPoint}.ContainersOf(pid)
	if err != nil {
		return mps.Client{}, err
	}
	// A process whose first thread has exited shows as a zombie, even while its other threads run.
	after, err := process.Stat()
	exited := after.State == "Z" && after.NumThreads <= 1
	if err != nil || exited || after.Starttime != before.Starttime {
		return mps.Client{}, fmt.Errorf("process %d has exited", pid)
	}
	return mps.Client{PID: pid, Started: before.Starttime, Containers: containers}, nil
}

// isAlive reports whether the client still runs, and its pid has not been reused.
func (s *supervisor) isAlive(c mps.Client) bool {
	now, err := s.Identify(c.PID)
	return err == nil && now.Started == c.Started
}

// kill ends a process, provided that check returns true. It opens the process first, so that the pid cannot be reused in between.
func kill(pid int, check func() bool) error {
	process, err := os.FindProcess(pid) // This opens a pidfd, where the kernel has them.
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	if !check() {
		return nil
	}
	if err := process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// owns reports whether a process is one of MPS's programs that runs on this folder. The daemon detaches itself, and may
// be an earlier supervisor's, so it is recognized by the log folder in its environment, which its servers inherit.
func (s *supervisor) owns(p procfs.Proc) bool {
	// The name comes first, since reading the environment of a process that is stuck can hang.
	if name, err := p.Comm(); err != nil || !strings.HasPrefix(name, "nvidia-cuda-mps") {
		return false
	}
	env, _ := p.Environ() // One that has exited has none.
	return slices.Contains(env, s.logVariable())
}

func (s *supervisor) owned() ([]procfs.Proc, error) {
	all, err := procfs.AllProcs()
	return slices.DeleteFunc(all, func(p procfs.Proc) bool { return !s.owns(p) }), err
}

// daemonDied reports whether the control daemon is known to have exited.
func (s *supervisor) daemonDied() bool {
	owned, err := s.owned()
	return err == nil && !slices.ContainsFunc(owned, func(p procfs.Proc) bool {
		args, _ := p.CmdLine()
		return slices.Contains(args, detach)
	})
}
