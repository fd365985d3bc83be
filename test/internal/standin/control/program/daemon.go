//go:build linux

package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/test/internal/standin/control/files"
)

// The answers here are those of NVIDIA's program of driver 555, which a test in test/mps compares them with. Those that
// need a running server, and so a GPU, follow NVIDIA's manual.

type daemon struct {
	program
	// mu is held for a whole command, so one that hangs holds up the rest.
	mu     sync.Mutex
	server int
}

// serve answers on the two sockets that it has inherited.
func (p program) serve() error {
	go p.outlast()
	d := &daemon{program: p}
	failed := make(chan error)
	for fd, privileged := range map[uintptr]bool{3: false, 4: true} {
		socket := os.NewFile(fd, "socket")
		listener, err := net.FileListener(socket)
		if err != nil {
			return err
		}
		_ = socket.Close() // Or the server would inherit it.
		go func() { failed <- d.accept(listener, privileged) }()
	}
	return <-failed
}

func (d *daemon) accept(listener net.Listener, privileged bool) error {
	for {
		connection, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer connection.Close()
			line, _ := bufio.NewReader(connection).ReadString('\n')
			switch words := strings.Fields(line); {
			case len(words) == 0:
			case words[0] == files.Connect || words[0] == files.Work:
				fmt.Fprintln(connection, d.answerClient(words[0], connection.(*net.UnixConn)))
			default:
				d.mu.Lock()
				defer d.mu.Unlock()
				_ = files.Log(d.logs, "control.log", "Cmd:"+strings.TrimSpace(line))
				d.hang(words[0])
				fmt.Fprintln(connection, d.answer(words[0], words[1:], privileged))
			}
		}()
	}
}

func (d *daemon) hang(command string) {
	for slices.Contains(d.script().Hanging, command) {
		time.Sleep(20 * time.Millisecond)
	}
}

// answerClient returns a CUresult. A client is the server's business, so one that hangs holds up no command.
func (d *daemon) answerClient(task string, connection *net.UnixConn) string {
	if raw, err := connection.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				_ = d.home.Append(d.file(files.Clients), fmt.Sprint(peer.Pid))
			}
		})
	}
	_ = d.home.Append(files.Commands, task)
	d.hang(task)
	if answer, replaced := d.script().Answers[task]; replaced {
		return answer
	}
	if d.script().ServerFails != "" {
		return "805" // CUDA_ERROR_MPS_CONNECTION_FAILED
	}
	return "0"
}

func (d *daemon) answer(command string, args []string, privileged bool) string {
	if answer, replaced := d.script().Answers[command]; replaced {
		return answer
	}
	server := ""
	if files.Lives(d.server) {
		server = fmt.Sprint(d.server)
	}
	switch {
	case command == "quit" && !privileged:
		return "Not enough privilege to execute quit command"
	case command == "quit":
		_ = unix.Kill(0, unix.SIGKILL) // The daemon leads its own group.
		return ""
	case command == "get_server_list" && len(args) == 0:
		return server
	case command == "start_server" && len(args) == 2 && args[0] == "-uid":
		if server != "" {
			return ""
		}
		return d.startServer()
	case len(args) != 1 || command != "get_server_status" && command != "get_client_list":
		return fmt.Sprintf("Unknown command %q", command)
	case args[0] != server:
		return fmt.Sprintf("Server %s not found", args[0])
	case command == "get_client_list":
		return strings.Join(d.home.Living(d.file(files.Clients)), "\n")
	case len(d.home.Living(d.file(files.Faulted))) > 0:
		return "FAULT"
	}
	return "ACTIVE"
}

func (d *daemon) startServer() string {
	if reason := d.script().ServerFails; reason != "" {
		_ = files.Log(d.logs, "server.log", "Startup", "Initializing server process", "Driver initialization failed with: "+reason, "Failed to start : "+reason)
		return ""
	}
	for _, name := range []string{files.Clients, files.Faulted} {
		_ = os.Remove(d.home.Path(d.file(name))) // There may be none.
	}
	cmd := exec.Command("nvidia-cuda-mps-server")
	if err := cmd.Start(); err != nil {
		return err.Error()
	}
	d.server = cmd.Process.Pid
	go func() { _ = cmd.Wait() }()
	return ""
}
