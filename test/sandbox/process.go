package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"quotient.dev/quotient/test/internal/child"
)

const (
	restartDelay = 500 * time.Millisecond
	// A process is probed often until it is ready, and then as a kubelet would.
	probeEager, probeStandby, probeSteady = 50 * time.Millisecond, 200 * time.Millisecond, time.Second
	probeTimeout                          = 3 * time.Second
)

// process is a program that is started again whenever it dies.
type process struct {
	name string
	path string
	args []string
	// health is the URL that answers 200 while it can serve.
	health string
	// standsBy is true if only the leader among its kind is ever ready. The others serve by answering that they are not.
	standsBy bool

	ready, answers atomic.Bool
	// stop is nil while it is not being kept up.
	stop func()
}

// keepUp runs a process until its stop is called, which waits for it to go.
func (s *Sandbox) keepUp(p *process) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			err := s.run(ctx, p)
			if ctx.Err() != nil {
				return
			}
			s.died(p, err)
			select {
			case <-ctx.Done():
				return
			case <-time.After(restartDelay):
			}
		}
	})
	p.stop = func() {
		cancel()
		running.Wait()
	}
}

// run runs a process once, and returns the reason why it ended.
func (s *Sandbox) run(ctx context.Context, p *process) error {
	log, err := os.OpenFile(s.logFile(p), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := child.Command(ctx, p.path, p.args...)
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, s.dir.root
	if s.options.BeforeStart != nil {
		s.options.BeforeStart(p.name, cmd)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	pidFile := s.dir.path("pids", p.name)
	defer os.Remove(pidFile)
	if err := replaceFile(pidFile, fmt.Appendf(nil, "%d\n", cmd.Process.Pid)); err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}

	probeCtx, stopProbing := context.WithCancel(ctx)
	var probing sync.WaitGroup
	probing.Go(func() { s.probe(probeCtx, p) })
	err = cmd.Wait()
	stopProbing()
	probing.Wait()
	if err == nil {
		return errors.New("exit status 0")
	}
	return err
}

// PID returns the id of a process of the sandbox in dir. Between two starts it gives os.ErrNotExist.
func PID(dir, name string) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, "pids", name))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

func (p *process) serves() bool { return p.ready.Load() || p.standsBy && p.answers.Load() }

func (s *Sandbox) probe(ctx context.Context, p *process) {
	defer p.ready.Store(false)
	defer p.answers.Store(false)
	for {
		status := s.statusOf(ctx, p.health)
		p.ready.Store(status == http.StatusOK)
		p.answers.Store(status != 0)
		pause := probeEager
		if p.ready.Load() {
			pause = probeSteady
		} else if p.serves() {
			pause = probeStandby
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// statusOf returns 0 if there is no answer.
func (s *Sandbox) statusOf(ctx context.Context, url string) int {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // Only so that the connection is used again.
	return response.StatusCode
}

// died fails a sandbox that is starting, and reports the restart in one that runs.
func (s *Sandbox) died(p *process, err error) {
	if s.started.Load() {
		fmt.Fprintf(s.out, "%s ended (%v); starting it again\n", p.name, err)
		return
	}
	s.abort(fmt.Errorf("%s (%s) failed to start: %w; %s", p.name, p.path, err, s.logTail(p)))
}

func (s *Sandbox) logFile(p *process) string { return s.dir.path("logs", p.name+".log") }

func (s *Sandbox) logTail(p *process) string {
	const lines = 5
	data, _ := os.ReadFile(s.logFile(p)) // Without a log there is nothing to add.
	if len(data) == 0 {
		return "it logged nothing"
	}
	all := strings.Split(strings.TrimSpace(string(data)), "\n")
	tail := []string{s.logFile(p) + " ends with:"}
	for _, line := range all[max(len(all)-lines, 0):] {
		tail = append(tail, fmt.Sprintf("  %.400s", line))
	}
	return strings.Join(tail, "\n")
}

// stopAll stops processes side by side.
func stopAll(processes ...*process) {
	var stopping sync.WaitGroup
	for _, p := range processes {
		if p.stop != nil {
			stopping.Go(p.stop)
			p.stop = nil
		}
	}
	stopping.Wait()
}
