//go:build gpu && linux && cgo

package gpu

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/mps"
)

const (
	ordinaryUser = 1000
	pipeVariable = "CUDA_MPS_PIPE_DIRECTORY="
	noMounts     = "it needs the right to mount, which root has outside a container or in a privileged one"
)

// container is how a process is started. One without a limit runs bare. Each kind of isolation is asked for by itself, so
// that one which the driver does not take fails only its own check.
type container struct {
	name         string
	percent, gib int64
	user         uint32
	// mounted gives it its server's client folder read-only at mps.PipePath. Otherwise it uses that folder by the host's path.
	mounted bool
	// ownShm gives it a /dev/shm of its own, and ownPIDs namespaces for pids and IPC.
	ownShm, ownPIDs bool
	// forgetful has it drop the variables that it was given.
	forgetful bool
	// cgroup is the folder of the cgroup that it starts in, if that is not the suite's.
	cgroup *os.File
}

// caps returns the variables that the agent would inject.
func (c container) caps() []string {
	limits := gpu.Amounts{gpu.TFlops: c.percent, gpu.VRAM: c.gib * gpu.GiB}
	portion := mps.Portion{UUID: card.UUID, Limits: limits, Capacity: gpu.Amounts{gpu.TFlops: 100, gpu.VRAM: card.VRAM}}
	return mps.Share{Cards: []mps.Portion{portion}}.Caps()
}

// command returns a program as it runs in a container. It reaches no MPS daemon but the check's own.
func (n *node) command(ctx context.Context, c container, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "CUDA_MPS_") || strings.HasPrefix(v, "CUDA_VISIBLE_DEVICES=")
	})
	if len(inventory.Cards)+len(inventory.Unidentified) > 1 { // A real container has only its own cards' device files, and no such variable.
		cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES="+card.UUID)
	}
	switch {
	case c.gib == 0:
		cmd.Env = append(cmd.Env, pipeVariable+string(n.Dir)+"/none")
	case !c.mounted:
		cmd.Env = slices.Concat(cmd.Env, c.caps(), []string{pipeVariable + n.clientFolder()})
	case !c.forgetful:
		cmd.Env = append(cmd.Env, c.caps()...)
	}

	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must not end a busy client by signal.
	if c.user != 0 {
		// PyTorch may be installed where only root can read. Writing to MPS's socket still takes the user's own rights.
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: c.user, Gid: c.user}
		cmd.SysProcAttr.AmbientCaps = readAnything()
	}
	if c.ownPIDs {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	}
	if c.cgroup != nil {
		cmd.SysProcAttr.UseCgroupFD = true
		cmd.SysProcAttr.CgroupFD = int(c.cgroup.Fd())
	}
	return cmd
}

// readAnything returns the capability for that, if this process has it to give.
func readAnything() []uintptr {
	if has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_DAC_READ_SEARCH, 0, 0, 0); has == 1 {
		return []uintptr{unix.CAP_DAC_READ_SEARCH}
	}
	return nil
}

// launch starts a command with the container's mounts.
func (c container) launch(cmd *exec.Cmd, clientFolder string) error {
	if !c.mounted && !c.ownShm && !c.ownPIDs {
		return cmd.Start()
	}
	return inOwnMounts(func() error {
		if c.mounted {
			if err := unix.Mount(clientFolder, mps.PipePath, "", unix.MS_BIND, ""); err != nil {
				return fmt.Errorf("mounting %s: %w", mps.PipePath, err)
			}
			if err := unix.Mount("", mps.PipePath, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
				return fmt.Errorf("making %s read-only: %w", mps.PipePath, err)
			}
		}
		if c.ownShm {
			if err := unix.Mount("shm", "/dev/shm", "tmpfs", 0, "mode=1777,size=64m"); err != nil {
				return fmt.Errorf("mounting /dev/shm: %w", err)
			}
		}
		return cmd.Start()
	})
}

// inOwnMounts calls f on a thread that has a mount namespace of its own, which the processes that f starts inherit.
func inOwnMounts(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // It ends with the goroutine.
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

// canMount is false in an unprivileged container.
var canMount = sync.OnceValue(func() bool { return inOwnMounts(func() error { return nil }) == nil })

// output runs a command and returns what it printed. It returns when ctx ends, even if the process is stuck in the driver.
func output(ctx context.Context, cmd *exec.Cmd, c container, clientFolder string) (string, error) {
	var printed strings.Builder
	cmd.Stdout = &printed
	cmd.Stderr = &printed
	if err := c.launch(cmd, clientFolder); err != nil {
		return "", err
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case err := <-done:
		return strings.TrimSpace(printed.String()), err
	case <-ctx.Done():
		return "", fmt.Errorf("%s did not end: %w", cmd.Path, context.Cause(ctx))
	}
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }
