//go:build linux

package supervisor

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/nodeagent/mps"
)

const (
	noShm       = "0"
	mountRemedy = "run the MPS pod privileged, and check --shm-size"
)

// mountShm mounts a separate tmpfs for the shared memory, so that shares cannot fill the node's /run. It is never unmounted:
// the next server must use the one that running containers have mounted.
func (s *supervisor) mountShm() error {
	if err := os.MkdirAll(s.Dir.Shm(), 0o755); err != nil {
		return err
	}
	if s.ShmSize == noShm {
		return os.Chmod(s.Dir.Shm(), os.ModeSticky|0o777)
	}
	var flags uintptr = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	var outer, inner unix.Stat_t
	if unix.Stat(string(s.Dir), &outer) == nil && unix.Stat(s.Dir.Shm(), &inner) == nil && outer.Dev != inner.Dev {
		_ = unix.Mount("shm", s.Dir.Shm(), "", flags|unix.MS_REMOUNT, "size="+s.ShmSize) // If it holds more than that, it keeps its size.
		return nil
	}
	if err := unix.Mount("shm", s.Dir.Shm(), "tmpfs", flags, "mode=1777,size="+s.ShmSize); err != nil {
		return fmt.Errorf("mounting a tmpfs on %s: %w; %s", s.Dir.Shm(), err, mountRemedy)
	}
	return nil
}

// startWithShm starts cmd in a mount namespace in which /dev/shm is the one that shares get.
func (s *supervisor) startWithShm(cmd *exec.Cmd) error {
	if s.ShmSize == noShm {
		return cmd.Start()
	}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // It is never unlocked, so no other goroutine runs in the namespace.
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		if err == nil {
			err = unix.Mount(s.Dir.Shm(), mps.ShmPath, "", unix.MS_BIND, "")
		}
		if err != nil {
			started <- fmt.Errorf("mounting %s as the server's %s: %w; %s", s.Dir.Shm(), mps.ShmPath, err, mountRemedy)
			return
		}
		started <- cmd.Start()
	}()
	return <-started
}
