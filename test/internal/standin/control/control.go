//go:build linux

// Package control puts stand-ins for nvidia-cuda-mps-control and nvidia-cuda-mps-server under a driver's root. They are
// real processes that take the commands of NVIDIA's manual, and answer from files, so a test can change what they say.
// No process becomes a client by itself, and nothing is capped.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"quotient.dev/quotient/test/internal/standin/control/files"
)

// Script makes the programs misbehave. The zero value is a healthy MPS.
type Script = files.Script

// Daemon describes the control daemon that was started last.
type Daemon = files.Daemon

// MPS is the stand-in under a driver's root. Its methods can be called concurrently.
type MPS struct {
	// Root is an absolute path.
	Root string
}

// Program is the name of the file that Build makes.
const Program = "mps-stand-in"

// Build compiles the stand-in into dir, and gives its path. It needs Go, and a working folder inside this module.
func Build(dir string) (string, error) {
	program := filepath.Join(dir, Program)
	cmd := exec.Command("go", "build", "-o", program, "quotient.dev/quotient/test/internal/standin/control/program")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the stand-in for MPS: %w\n%s", err, out)
	}
	return program, nil
}

// Install puts what Build made into the root's usr/bin, under both names.
func Install(program, root string) (MPS, error) {
	m, bin := MPS{root}, filepath.Join(root, "usr/bin")
	if err := errors.Join(os.MkdirAll(bin, 0o755), os.MkdirAll(string(m.home()), 0o755)); err != nil {
		return m, err
	}
	for _, name := range []string{"nvidia-cuda-mps-control", "nvidia-cuda-mps-server"} {
		// A file that this process wrote could still be open in a child that it is starting, and would then not run.
		if out, err := exec.Command("cp", program, filepath.Join(bin, name)).CombinedOutput(); err != nil {
			return m, fmt.Errorf("installing %s: %w: %s", name, err, out)
		}
	}
	return m, m.Set(Script{})
}

func (m MPS) home() files.Home { return files.HomeOf(m.Root) }

// Set replaces the script. A command that hangs sees it too.
func (m MPS) Set(script Script) error { return m.home().Put(files.ScriptFile, script) }

// Connect makes a process a client of the present server. It is one until it exits, or a new server starts.
func (m MPS) Connect(pid int) error { return m.home().Append(files.Clients, fmt.Sprint(pid)) }

// Fault returns these clients a fatal GPU fault. The server logs them, and stays in FAULT until all have exited.
func (m MPS) Fault(pids ...int) error {
	lines := []string{"Server is handling a fatal GPU error.", "The following devices will be reset:", "1", "The following clients have a sticky error set:"}
	for _, pid := range pids {
		lines = append(lines, fmt.Sprint(pid))
	}
	daemon, err := m.Daemon()
	if err != nil {
		return err
	}
	if err := files.Log(daemon.Env["CUDA_MPS_LOG_DIRECTORY"], "server.log", lines...); err != nil {
		return err
	}
	return m.home().Append(files.Faulted, lines[4:]...)
}

// Daemon fails if none has been started.
func (m MPS) Daemon() (daemon Daemon, err error) {
	data, err := os.ReadFile(m.home().Path(files.DaemonFile))
	if err == nil {
		err = json.Unmarshal(data, &daemon)
	}
	return daemon, err
}

// Commands returns every command that has been sent with this prefix, in order, such as "terminate_client 12 34". One that
// was sent while another was under way is there twice, the first time after "overlapping ".
func (m MPS) Commands(prefix string) (commands []string, err error) {
	data, err := os.ReadFile(m.home().Path(files.Commands))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(string(data)) {
		if strings.HasPrefix(line, prefix) {
			commands = append(commands, strings.TrimSpace(line))
		}
	}
	return commands, nil
}
