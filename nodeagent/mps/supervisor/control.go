//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	commandTimeout = 5 * time.Second
	// terminateTimeout is longer, since the server first waits for the client's kernels.
	terminateTimeout = 20 * time.Second
	maxOutput        = 1 << 20
)

// control runs nvidia-cuda-mps-control.
type control struct {
	path string
	env  []string
}

// ask sends one command to the daemon, and returns its answer. The caller holds commandLock.
func (s *supervisor) ask(ctx context.Context, timeout time.Duration, format string, args ...any) (string, error) {
	command := fmt.Sprintf(format, args...)
	cmd := exec.Command(s.daemon.path)
	cmd.Env = s.daemon.env
	cmd.Stdin = strings.NewReader(command + "\n")
	answer, err := s.execute(ctx, cmd, cmd.Start, timeout)
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	return answer, nil
}

// askPIDs is ask for a command that lists processes.
func (s *supervisor) askPIDs(ctx context.Context, format string, args ...any) ([]int, error) {
	answer, err := s.ask(ctx, commandTimeout, format, args...)
	if err != nil {
		return nil, err
	}
	pids, err := parsePIDs(answer)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
	}
	return pids, nil
}

// execute starts cmd with start, and returns what it printed. After a timeout it kills the program and does not wait for
// it, because it may be stuck in the driver.
func (s *supervisor) execute(ctx context.Context, cmd *exec.Cmd, start func() error, timeout time.Duration) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	// A pipe would stay open in the daemon that the program leaves behind.
	output, err := anonymousFile()
	if err != nil {
		return "", err
	}
	defer output.Close()
	cmd.Stdout = output
	cmd.Stderr = output
	timer := s.Clock.NewTimer(timeout)
	defer timer.Stop()
	if err := start(); err != nil {
		return "", err
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case err = <-done:
	case <-timer.C():
		err = fmt.Errorf("no answer within %s", timeout)
	case <-ctx.Done():
		err = ctx.Err()
	}
	_ = cmd.Process.Kill() // It has usually ended.
	data, readErr := io.ReadAll(io.NewSectionReader(output, 0, maxOutput))
	text := strings.TrimSpace(string(data))
	if err != nil && text != "" {
		err = fmt.Errorf("%w: %.300q", err, text)
	}
	return text, errors.Join(err, readErr)
}

// anonymousFile returns a file in memory, so that commands work even while every disk is full.
func anonymousFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "output"), nil
}

// parsePIDs reads a list of processes, and sorts it. The control program reports most errors in words, with status 0.
func parsePIDs(answer string) ([]int, error) {
	var pids []int
	for field := range strings.FieldsSeq(answer) {
		pid, ok := parsePID(field)
		if !ok {
			return nil, fmt.Errorf("the answer %.300q is not a list of processes", answer)
		}
		if pid != 0 { // 0 stands for a process outside the daemon's pid namespace.
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil // A client is listed for each of its contexts.
}

func parsePID(text string) (int, bool) {
	pid, err := strconv.ParseUint(text, 10, 31)
	return int(pid), err == nil
}
