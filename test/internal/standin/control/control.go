//go:build linux

// Package control puts stand-ins for nvidia-cuda-mps-control and nvidia-cuda-mps-server under a driver's root. They are
// real processes that take the commands of NVIDIA's manual, and answer from files, so a test can change what they say.
// Only the stand-ins for a CUDA client connect by themselves, and nothing is capped.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/internal/standin/control/files"
)

// Script makes the programs misbehave. The zero value is a healthy MPS.
type Script = files.Script

// Daemon describes a control daemon.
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
		if out, err := exec.Command("cp", "--remove-destination", program, filepath.Join(bin, name)).CombinedOutput(); err != nil {
			return m, fmt.Errorf("installing %s: %w: %s", name, err, out)
		}
	}
	return m, m.Set(Script{})
}

func (m MPS) home() files.Home { return files.HomeOf(m.Root) }

// Set replaces the script. A command that hangs sees it too.
func (m MPS) Set(script Script) error { return m.home().Put(files.ScriptFile, script) }

// ClientCommand returns the command of a stand-in for the supervisor's CUDA client.
func (m MPS) ClientCommand() []string {
	return []string{filepath.Join(m.Root, "usr/bin/nvidia-cuda-mps-control"), "client"}
}

// Server is the daemon that was started last on some cards, with its server.
type Server struct {
	home  files.Home
	cards string
}

// On returns the server of exactly these cards.
func (m MPS) On(uuids ...string) Server { return Server{m.home(), string(mps.SetOf(uuids...))} }

// Connect makes a process a client. It is one until it exits, or a new server starts.
func (s Server) Connect(pid int) error {
	return s.home.Append(files.Of(files.Clients, s.cards), fmt.Sprint(pid))
}

// Fault hits these clients with a fatal GPU fault. The server logs them, and stays in FAULT until all have exited.
func (s Server) Fault(wording FaultLog, pids ...int) error {
	daemon, err := s.Daemon()
	if err != nil {
		return err
	}
	if err := files.Log(daemon.Env["CUDA_MPS_LOG_DIRECTORY"], "server.log", wording(pids)...); err != nil {
		return err
	}
	return s.home.Append(files.Of(files.Faulted, s.cards), each("%d", pids)...)
}

// FaultLog returns the lines with which one driver's server reports a fault. The messages are those in that driver's libcuda.
type FaultLog func(pids []int) []string

// FaultLog575 is that of the oldest driver that shares run on.
func FaultLog575(pids []int) []string {
	return slices.Concat(
		[]string{fmt.Sprintf("Client process %d encountered a fatal GPU error.", pids[0]), "Server is handling a fatal GPU error."},
		each("Status of client {%d, 1} is INACTIVE", pids),
		[]string{"The following devices will be reset:", "0", "The following clients have a sticky error set:"},
		each("%d", pids),
	)
}

// FaultLog595 is that of the newest driver whose libcuda has been read.
func FaultLog595(pids []int) []string {
	return slices.Concat(
		[]string{fmt.Sprintf("Client {PID: %d, Context: 1} encountered a fatal GPU error.", pids[0]), "Server has begun teardown sequence to handle a fatal GPU error."},
		each("Client {PID: %d, Context ID: 1} on device 0 to be torn down", pids),
		[]string{"The following devices will be reset:", "0", "The following client process have a sticky error set:"},
		each("%d", pids),
	)
}

func each(format string, pids []int) (lines []string) {
	for _, pid := range pids {
		lines = append(lines, fmt.Sprintf(format, pid))
	}
	return lines
}

// Daemon fails if none has been started.
func (s Server) Daemon() (daemon Daemon, err error) {
	data, err := os.ReadFile(s.home.Path(files.Of(files.DaemonFile, s.cards)))
	if err == nil {
		err = json.Unmarshal(data, &daemon)
	}
	return daemon, err
}

// Commands returns every command that has been sent with this prefix, in order, such as "get_client_list 12".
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
