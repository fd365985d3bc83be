//go:build gpu && linux && cgo

package gpu

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/mps/supervisor"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// inOwnMounts calls f on a thread that has a mount namespace of its own, which the processes that f starts inherit.
func inOwnMounts(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // It ends with the goroutine.
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

// canMount is false in an unprivileged container. Tenants then reach MPS's folders by the host's paths.
var canMount = sync.OnceValue(func() bool { return inOwnMounts(func() error { return nil }) == nil })

// node has the card, and the tenants of one test. It is their watchdog.Host.
type node struct {
	mps.Remote
	t *testing.T

	mu      sync.Mutex
	tenants []*tenant
}

// bareNode has no MPS.
func bareNode(t *testing.T) *node {
	t.Helper()
	begin(t)
	dir, err := os.MkdirTemp("", "mps") // The test's name would make the path too long for a socket.
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	n := &node{Remote: mps.Remote{Dir: mps.Dir(dir)}, t: t}
	t.Cleanup(func() {
		_ = unix.Unmount(n.Dir.Shm(), unix.MNT_DETACH) // It may not be mounted.
		_ = os.RemoveAll(dir)
	})
	return n
}

// withMPS runs the supervisor on the one card, until the test ends.
func (n *node) withMPS() *node {
	n.t.Helper()
	options := supervisor.Defaults()
	options.Dir, options.DriverRoot, options.ShmSize = n.Dir, *driverRoot, map[bool]string{true: "1g", false: "0"}[canMount()]
	options.Inventory = func(context.Context) (device.Inventory, error) {
		return device.Inventory{DriverVersion: inventory.DriverVersion, Cards: []device.Card{card}}, nil
	}
	identify := options.Identify
	options.Identify = func(pid int) (mps.Client, error) {
		client, err := identify(pid)
		client.Containers, _ = n.ContainersOf(pid)
		return client, err
	}
	ctx, stop := context.WithCancel(interrupted)
	var running sync.WaitGroup
	running.Go(func() {
		if err := supervisor.Run(ctx, options); err != nil {
			n.t.Error(err)
		}
	})
	n.t.Cleanup(func() {
		stop()
		running.Wait()
	})
	n.awaitMPS()
	return n
}

func (n *node) awaitMPS() {
	n.t.Helper()
	eventually(n.t, func() error {
		status := n.Status(n.t.Context())
		if status.State == mps.Unsupported {
			n.t.Fatal(status.Message)
		}
		if !status.Serves(card.UUID) {
			return fmt.Errorf("MPS is %s: %s", status.State, status.Message)
		}
		return nil
	})
}

func (n *node) find(match func(*tenant) bool) []*tenant {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.tenants), func(p *tenant) bool { return p.ended() || !match(p) })
}

func (n *node) ContainersOf(pid int) (ids []string, err error) {
	for _, p := range n.find(func(p *tenant) bool { return p.pid() == pid }) {
		ids = append(ids, p.name)
	}
	_, err = os.Stat(fmt.Sprint("/proc/", pid))
	return ids, err
}

func (n *node) ProcessesOf(container string) (pids []int, _ error) {
	for _, p := range n.find(func(p *tenant) bool { return p.name == container }) {
		pids = append(pids, p.pid())
	}
	return pids, nil
}

func (n *node) Kill(pid int, container string) error {
	for _, p := range n.find(func(p *tenant) bool { return p.pid() == pid && p.name == container }) {
		return p.cmd.Process.Kill()
	}
	return fmt.Errorf("process %d is not in the container", pid)
}

// awaitOffender samples as the agent does, and returns the first finding that is due. One of any other container fails the test.
func (n *node) awaitOffender(offender container, others ...container) (due watchdog.Finding) {
	n.t.Helper()
	reader, dog := meter.Meter{Driver: driver, Host: n}, watchdog.Watchdog{Grace: 2 * time.Second}
	watched := watchdog.Card{UUID: card.UUID, VRAM: card.VRAM}
	for _, c := range append(others, offender) {
		watched.Shares = append(watched.Shares, watchdog.Share{Containers: []string{c.name}, Request: c.gib * gpu.GiB, Limit: c.gib * gpu.GiB})
	}
	eventually(n.t, func() error {
		watched.Reading = reader.Read(n.t.Context(), card.UUID)
		for _, due = range dog.Judge(time.Now(), []watchdog.Card{watched}) {
			if due.Container != offender.name {
				n.t.Fatalf("the watchdog blames %+v", due)
			}
			if due.Due {
				return nil
			}
		}
		return fmt.Errorf("the watchdog finds nothing in %+v", watched.Reading)
	})
	return due
}
