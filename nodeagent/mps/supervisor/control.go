//go:build linux

package supervisor

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const commandTimeout = 5 * time.Second

// control returns nvidia-cuda-mps-control, set up for a daemon of this server.
func (s *server) control(d *daemon, args ...string) *exec.Cmd {
	cmd := d.command(s.file(pipeDir), filepath.Join(d.programs, controlProgram), args...)
	cmd.Env = append(cmd.Env, logVariable+s.file(logDir))
	return cmd
}

// ask sends one command to the daemon, and returns its answer.
func (s *server) ask(ctx context.Context, format string, args ...any) (string, error) {
	command := fmt.Sprintf(format, args...)
	cmd := s.control(s.daemon)
	cmd.Stdin = strings.NewReader(command + "\n")
	answer, err := s.execute(ctx, cmd, commandTimeout)
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	return answer, nil
}

// askPIDs is ask for a command that lists processes.
func (s *server) askPIDs(ctx context.Context, format string, args ...any) ([]int, error) {
	answer, err := s.ask(ctx, format, args...)
	if err != nil {
		return nil, err
	}
	pids, err := parsePIDs(answer)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
	}
	return pids, nil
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
