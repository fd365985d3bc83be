//go:build linux

// Command program stands in for nvidia-cuda-mps-control, or for nvidia-cuda-mps-server if it has that name.
// With the argument "client" it stands in for the supervisor's CUDA client, for tests that have no C compiler.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/nodeagent/mps/cudaclient"
	"quotient.dev/quotient/test/internal/standin/control/files"
)

const (
	// detached is set for the process that becomes the daemon.
	detached = "STANDIN_DETACHED"

	clientSocket, privilegedSocket = "control", "control_privileged"
)

type program struct {
	home              files.Home
	pipe, logs, cards string
}

func main() {
	path, err := os.Executable()
	if err == nil {
		p := program{
			home: files.HomeOf(filepath.Join(filepath.Dir(path), "../..")),
			pipe: os.Getenv("CUDA_MPS_PIPE_DIRECTORY"), logs: os.Getenv("CUDA_MPS_LOG_DIRECTORY"), cards: os.Getenv("CUDA_VISIBLE_DEVICES"),
		}
		if unix.Access(string(p.home), unix.W_OK) != nil { // In a pod, the driver is mounted read-only.
			p.home = files.Home(p.logs)
		}
		switch {
		case strings.HasSuffix(path, "-server"):
			p.outlast()
		case os.Getenv(detached) != "":
			err = p.serve()
		case slices.Contains(os.Args, "-d"):
			err = p.detach()
		case len(os.Args) == 3 && os.Args[1] == "client":
			err = json.NewEncoder(os.Stdout).Encode(p.runClient(cudaclient.Task(os.Args[2])))
		default:
			err = p.send()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (p program) script() (script files.Script) {
	if data, err := os.ReadFile(p.home.Path(files.ScriptFile)); err == nil {
		_ = json.Unmarshal(data, &script) // It was written whole.
	}
	if script.Only != "" && script.Only != p.cards {
		return files.Script{}
	}
	return script
}

// file returns the name of one of the files that each daemon has its own of.
func (p program) file(name string) string { return files.Of(name, p.cards) }

// outlast ends the process once the test has removed its folder, so that none is left behind.
func (p program) outlast() {
	for ; ; time.Sleep(time.Second) {
		if _, err := os.Stat(string(p.home)); err != nil {
			os.Exit(0)
		}
	}
}

// detach leaves a daemon behind that has its output, as a careless one would.
func (p program) detach() error {
	if reason := p.script().DaemonFails; reason != "" {
		return errors.New(reason)
	}
	var sockets []*os.File
	for _, name := range []string{clientSocket, privilegedSocket} {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(p.pipe, name)})
		if err != nil {
			return errors.New("An instance of this daemon is already running") //nolint:staticcheck // These are the real program's words.
		}
		socket, err := listener.File()
		if err != nil {
			return err
		}
		sockets = append(sockets, socket)
	}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.ExtraFiles = append(os.Environ(), detached+"=1"), os.Stdout, sockets
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	daemon := files.Daemon{PID: cmd.Process.Pid, Args: os.Args[1:], Env: map[string]string{}}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		daemon.Env[name] = value
	}
	return errors.Join(os.Chmod(filepath.Join(p.pipe, clientSocket), 0o666), p.home.Put(p.file(files.DaemonFile), daemon))
}

// send passes a command from the standard input to the daemon.
func (p program) send() error {
	command, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if err != nil {
		return err
	}
	_ = p.home.Append(files.Commands, strings.TrimSpace(command)) // A copy that runs inside a share has no home.
	answer, err := p.ask(privilegedSocket, command)
	if err != nil {
		answer, err = p.ask(clientSocket, command)
	}
	if err != nil {
		return errors.New("Cannot find MPS control daemon process") //nolint:staticcheck // These are the real program's words.
	}
	_, err = fmt.Print(answer)
	return err
}

func (p program) ask(socket, line string) (string, error) {
	connection, err := net.Dial("unix", filepath.Join(p.pipe, socket))
	if err != nil {
		return "", err
	}
	defer connection.Close()
	if _, err := io.WriteString(connection, line); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(connection)
	return string(answer), err
}

func (p program) runClient(task cudaclient.Task) cudaclient.Outcome {
	answer, err := p.ask(clientSocket, string(task)+"\n")
	if err != nil {
		return cudaclient.Outcome{Verdict: cudaclient.Bypassed, Detail: err.Error()}
	}
	if result, _ := strconv.Atoi(strings.TrimSpace(answer)); result != 0 {
		return cudaclient.Failure(string(task), result)
	}
	return cudaclient.Outcome{Verdict: cudaclient.Serving}
}
