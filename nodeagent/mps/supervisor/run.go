//go:build linux

// Package supervisor runs a node's MPS: one multi-user control daemon and its server. It recovers them when they die,
// hang or fault, and tells the agent who was hit. It changes no setting of any card.
//
// Its tests on the stand-in control program are in test/mps.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
)

// lockRetry is the time between two attempts to lock the folder.
const lockRetry = 100 * time.Millisecond

// Options configures the supervisor.
type Options struct {
	Dir mps.Dir
	// DriverRoot is the folder that the driver is installed under, as this process sees it.
	DriverRoot string
	// ShmSize is the size of the tmpfs at Dir.Shm, as mount takes it. If it is "0", nothing is mounted, and the server has
	// this process's /dev/shm.
	ShmSize string
	// HealthAddress is where /healthz and /readyz are served, if anywhere.
	HealthAddress string

	ProbeInterval time.Duration
	// HangTimeout is how long MPS may fail its probes before it is restarted, which costs every client its GPU.
	HangTimeout time.Duration
	// FaultGrace is how long the clients that a fault hit have to exit, before they are killed.
	FaultGrace time.Duration

	Inventory func(context.Context) (device.Inventory, error)
	// Identify describes the process that has a pid now, and fails if there is none.
	Identify func(pid int) (mps.Client, error)
	Clock    clock.Clock
}

// Defaults returns all options but Inventory.
func Defaults() Options {
	return Options{
		Dir: mps.DefaultDir, DriverRoot: "/", ShmSize: "50%",
		ProbeInterval: 2 * time.Second, HangTimeout: 30 * time.Second, FaultGrace: 10 * time.Second,
		Identify: identify, Clock: clock.RealClock{},
	}
}

type supervisor struct {
	Options
	// commandLock is held while talking to MPS, and guards the fields up to mu. It is a channel, so that a request can stop waiting.
	commandLock chan struct{}
	// daemon is nil while none runs. retryAt is when one is next started, and delay is the last wait between two attempts.
	daemon  *daemon
	retryAt time.Time
	delay   time.Duration

	mu     sync.Mutex
	status mps.Status
	// lastID is the ID of the newest incident, and saved is what the record's file holds.
	lastID uint64
	saved  []byte
	// probing is when the probe that is under way began.
	probing time.Time
}

// Run supervises until ctx ends, and then stops MPS. It returns an error only for bad options. Problems with the machine
// are reported in the status that it serves.
func Run(ctx context.Context, options Options) error {
	s := &supervisor{Options: options, commandLock: make(chan struct{}, 1), status: mps.Status{State: mps.Unavailable, Message: startingMessage}}
	if err := os.MkdirAll(string(s.Dir), 0o755); err != nil {
		return fmt.Errorf("%w; check --mps-dir", err)
	}
	lock := flock.New(s.path("supervisor.lock"))
	defer lock.Close()
	if locked, err := lock.TryLock(); err == nil && !locked {
		log.FromContext(ctx).Info("Waiting for another supervisor to leave the folder", "dir", s.Dir)
	}
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		if errors.Is(err, ctx.Err()) {
			return nil
		}
		return fmt.Errorf("locking %s: %w; check --mps-dir", lock.Path(), err)
	}

	if s.HealthAddress != "" {
		listener, err := net.Listen("tcp", s.HealthAddress)
		if err != nil {
			return fmt.Errorf("%w; choose another --health-probe-bind-address", err)
		}
		defer serve(listener, s.healthRoutes()).Close()
	}
	s.load(ctx)
	listener, err := s.listen()
	if err != nil {
		return fmt.Errorf("%w; check --mps-dir, and that its path is short enough for a socket", err)
	}
	defer serve(listener, s.agentRoutes(ctx)).Close()

	for ctx.Err() == nil {
		s.step(ctx)
		select {
		case <-ctx.Done():
		case <-s.Clock.After(s.ProbeInterval):
		}
	}
	s.commandLock <- struct{}{} // It is never released.
	s.stop(context.WithoutCancel(ctx), mps.Died, "the node's MPS pod was stopped")
	return nil
}

// step starts MPS if it is time to, and probes it.
func (s *supervisor) step(ctx context.Context) {
	s.setProbing(s.Clock.Now())
	defer s.setProbing(time.Time{})
	s.commandLock <- struct{}{}
	defer func() { <-s.commandLock }()
	if s.daemon == nil && !s.Clock.Now().Before(s.retryAt) {
		s.tryStart(ctx)
	}
	if s.daemon != nil {
		s.probe(ctx)
	}
}

func (s *supervisor) setProbing(since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probing = since
}

func (s *supervisor) path(name ...string) string {
	return filepath.Join(string(s.Dir), filepath.Join(name...))
}

func (s *supervisor) listen() (net.Listener, error) {
	if err := os.Remove(s.Dir.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", s.Dir.Socket())
	if err == nil {
		err = os.Chmod(s.Dir.Socket(), 0o600)
	}
	return listener, err
}

func serve(listener net.Listener, handler http.Handler) *http.Server {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
	return server
}
