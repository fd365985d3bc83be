//go:build linux && cgo

// Package nvml finds and measures NVIDIA GPUs through the driver's management library.
//
// A call into the library cannot be cancelled, so each runs on a goroutine of its own behind a gate, and its caller
// stops waiting after a few seconds.
//
// The tests that load a library are in test/internal/standin/adapter.
package nvml

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"

	"quotient.dev/quotient/nodeagent/device"
)

// Options says where the driver is.
type Options struct {
	// DriverRoot is the folder that the driver is installed under, as this process sees it. The default is /.
	DriverRoot string
	// HostDriverRoot is the same folder as the container runtime sees it. Empty means that the runtime sees every path
	// as this process does.
	HostDriverRoot string
	// DevRoot is the folder that holds dev/nvidiactl, as this process sees it. The default is DriverRoot. Any other
	// folder stands for the host's own root, if HostDriverRoot is set.
	DevRoot string
	// Hook is the path of nvidia-cdi-hook on the host. The default is /usr/bin/nvidia-cdi-hook.
	Hook string
}

// Driver is a device.Driver. A process can load only one driver's library in its life, so all its Drivers must have
// the same root.
type Driver struct {
	options Options

	// system is the gate of the calls that concern no card. linking is the gate of those that concern two.
	system, linking gate
	// library is loaded and read behind the system gate.
	library *library

	mu      sync.Mutex
	closed  bool
	session *session
	// slots has an entry for each index that the driver has ever counted.
	slots []*slot
	links links
	// probed is closed and replaced after each inventory.
	probed chan struct{}
}

var _ device.Driver = (*Driver)(nil)

var errClosed = errors.New("the NVIDIA driver was closed")

// New loads nothing: the library is looked for when it is needed, until it is found.
func New(options Options) *Driver {
	options.DriverRoot = filepath.Clean(cmp.Or(options.DriverRoot, "/"))
	options.DevRoot = filepath.Clean(cmp.Or(options.DevRoot, options.DriverRoot))
	options.Hook = cmp.Or(options.Hook, "/usr/bin/nvidia-cdi-hook")
	return &Driver{options: options, links: links{pairs: map[pair]link{}}, probed: make(chan struct{})}
}

// Close shuts NVML down. It does not wait long for a call that hangs, and later calls fail.
func (d *Driver) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.Release()
}

// Release shuts NVML down until the next call, which closes the driver's device files. It does not wait long for a call that hangs.
func (d *Driver) Release() {
	d.mu.Lock()
	s := d.session
	d.mu.Unlock()
	if s != nil {
		s.end()
		s.awaitShutdown(callTimeout)
	}
}

// open returns a session in which the driver has just answered, and how many cards it counts.
func (d *Driver) open(ctx context.Context) (*session, int, error) {
	type opened struct {
		session *session
		count   int
	}
	o, err := runGated(ctx, &d.system, func() (opened, error) {
		var err error
		// A session from before the driver was reloaded fails once, and the next one works.
		for range 2 {
			var s *session
			s, err = d.currentSession()
			if err != nil {
				break
			}
			var count int
			count, err = s.count()
			if err == nil {
				return opened{s, count}, nil
			}
			s.end()
		}
		return opened{}, err
	})
	if errors.Is(err, errHangs) {
		err = noDriver(err, "look for its errors in the kernel's log, and reboot the node if this lasts")
	}
	return o.session, o.count, err
}

// currentSession starts a session unless there is one. It runs behind the system gate.
func (d *Driver) currentSession() (*session, error) {
	d.mu.Lock()
	s, closed := d.session, d.closed
	d.mu.Unlock()
	switch {
	case closed:
		return nil, errClosed
	case s != nil && s.live():
		return s, nil
	case s != nil:
		// NVML counts its initializations, and scans the machine again only after all have been shut down.
		s.awaitShutdown(callTimeout / 2)
	}

	var err error
	if d.library == nil {
		d.library, err = load(d.options.DriverRoot)
		if err != nil {
			return nil, err
		}
	}
	s, err = startSession(d.library)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		s.end()
		return nil, errClosed
	}
	d.session = s
	return s, nil
}
