//go:build linux && cgo

package nvml

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

var errEnded = noDriver(errors.New("NVML was shut down"), "it is initialised again by the next probe")

// session is one initialisation of NVML, within which its handles are valid. NVML is shut down once the
// session has ended and the last call in it has returned.
type session struct {
	*library
	version string

	mu    sync.Mutex
	calls sync.WaitGroup
	// ended is closed by end, and down after the shutdown.
	ended, down chan struct{}
}

func startSession(l *library) (*session, error) {
	if ret := l.Init(); ret != nvml.SUCCESS {
		return nil, driverError("initialising NVML", ret)
	}
	s := &session{library: l, ended: make(chan struct{}), down: make(chan struct{})}
	var ret nvml.Return
	s.version, ret = l.SystemGetDriverVersion()
	if ret != nvml.SUCCESS {
		_ = l.Shutdown()
		return nil, driverError("reading its version", ret)
	}
	return s, nil
}

func driverError(doing string, ret nvml.Return) error {
	remedy := "load the nvidia kernel module, let the agent open /dev/nvidiactl, and check that --driver-root holds that driver"
	if ret == nvml.ERROR_LIB_RM_VERSION_MISMATCH {
		remedy = "check that --driver-root holds the driver that is loaded, and restart the agent, which cannot load a second library"
	}
	return noDriver(fmt.Errorf("%s: %w", doing, ret), remedy)
}

// within runs call unless the session has ended, and delays the shutdown until it returns.
func within[T any](s *session, call func() (T, error)) (T, error) {
	s.mu.Lock()
	if !s.live() {
		s.mu.Unlock()
		var none T
		return none, errEnded
	}
	s.calls.Add(1)
	s.mu.Unlock()
	defer s.calls.Done()
	return call()
}

func (s *session) count() (int, error) {
	return within(s, func() (int, error) {
		count, ret := s.DeviceGetCount()
		if ret != nvml.SUCCESS {
			return 0, driverError("counting the cards", ret)
		}
		return count, nil
	})
}

func (s *session) live() bool { return !isClosed(s.ended) }

// end returns at once. Ending a session twice is harmless.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.live() {
		return
	}
	close(s.ended)
	go func() {
		defer close(s.down)
		s.calls.Wait()
		_ = s.Shutdown()
	}()
}

func (s *session) awaitShutdown(limit time.Duration) {
	select {
	case <-s.down:
	case <-time.After(limit):
	}
}
