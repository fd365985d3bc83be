// Package child starts programs that do not outlive their parent.
package child

import (
	"context"
	"os/exec"
	"syscall"
	"time"
)

// grace is how long a program has to stop before it is killed.
const grace = 5 * time.Second

// Command returns a command that is asked to stop, with all that it started, when ctx ends. It has a process group of its
// own, so that Ctrl-C reaches only the parent, which can then stop its children in order.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = grace
	return cmd
}
