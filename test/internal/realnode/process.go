//go:build linux

package realnode

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"quotient.dev/quotient/test/internal/child"
)

// patience bounds each wait for a program. It is long since the machine may be busy, and a program that dies is reported at once.
const patience = 2 * time.Minute

// Process is a program on the node. Nothing restarts it, so a crash shows. Its methods must not be called concurrently.
type Process struct {
	// Args are those of the next start.
	Args []string

	path  string
	env   []string
	ready func(context.Context) error

	cmd *exec.Cmd
	// ended is closed once cmd has ended.
	ended chan struct{}
}

// NewProcess returns a program, not yet started, that serves once the URL answers 200.
func (*Node) NewProcess(path, readyURL string, args ...string) *Process {
	return &Process{Args: args, path: path, ready: answers(readyURL)}
}

// Start starts it unless it runs, and waits until it serves.
func (p *Process) Start(ctx context.Context) error {
	if !p.Running() {
		if err := p.launch(); err != nil {
			return err
		}
	}
	return p.await(ctx, p.ready)
}

func (p *Process) launch() error {
	log, err := os.OpenFile(filepath.Join("/var/log", p.logName()), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, ended := child.Command(context.Background(), p.path, p.Args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), p.env...)
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // ProcessState keeps the outcome.
		close(ended)
	}()
	return nil
}

func (p *Process) logName() string { return filepath.Base(p.path) + ".log" }

// await calls check until it passes, for as long as the program runs.
func (p *Process) await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.ended:
			return fmt.Errorf("%s ended (%s); see %s", p.path, p.cmd.ProcessState, p.logName())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w; see %s", p.path, err, p.logName())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Running reports whether it was started and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.cmd != nil
	}
}

// Signal sends it a signal.
func (p *Process) Signal(signal syscall.Signal) error {
	if !p.Running() {
		return fmt.Errorf("%s does not run; see %s", p.path, p.logName())
	}
	return p.cmd.Process.Signal(signal)
}

// Stop sends it a signal, and waits until it has ended.
func (p *Process) Stop(signal syscall.Signal) error {
	if err := p.Signal(signal); err != nil {
		return err
	}
	select {
	case <-p.ended:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("%s outlived the signal %q; see %s", p.path, signal, p.logName())
	}
}

func answers(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK { // The body only improves the message.
			return fmt.Errorf("%s answers %s: %s", url, response.Status, body)
		}
		return nil
	}
}
