//go:build gpu && linux && cgo

package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/mps/supervisor"
	"quotient.dev/quotient/nodeagent/watchdog"
)

const (
	pollInterval = 100 * time.Millisecond
	// stepTimeout bounds each step of cleaning up, which comes after the check's own time.
	stepTimeout = 5 * time.Second
)

// node has the card, and the tenants of one check. It is their watchdog.Host.
type node struct {
	mps.Remote
	t    *testing.T
	name string
	// ctx ends when the check's time is up. Every wait ends with it.
	ctx context.Context
	// stopMPS is nil while the node has no MPS.
	stopMPS func()

	mu      sync.Mutex
	tenants []*tenant
}

func newNode(t *testing.T, name string, timeout time.Duration) *node {
	ctx, cancel := context.WithTimeoutCause(interrupted, timeout, fmt.Errorf("the check's %s are over", timeout.Round(time.Second)))
	t.Cleanup(cancel)
	n := &node{t: t, name: name, ctx: ctx}
	if interrupted.Err() != nil {
		n.fatal("the suite was interrupted")
	}
	dir, err := os.MkdirTemp("", "mps") // The check's name could make the path too long for a socket.
	n.must(err)
	n.Dir = mps.Dir(dir)
	t.Cleanup(func() {
		n.endTenants()
		if n.stopMPS != nil {
			n.stopMPS()
		}
		_ = os.RemoveAll(dir) // It holds only sockets, links and logs that have been copied.
	})
	n.must(os.Chmod(dir, 0o755))
	return n
}

// eventually calls check until it passes, or the check's time is up.
func (n *node) eventually(check func() error) {
	var last error
	for n.ctx.Err() == nil {
		err := check()
		if err == nil {
			return
		}
		if last == nil || n.ctx.Err() == nil { // A call that was cut short says nothing new.
			last = err
		}
		time.Sleep(pollInterval)
	}
	n.fatal("%v", errors.Join(last, context.Cause(n.ctx)))
}

// within reports whether a condition comes true in time. It is for cleaning up, and so goes on after the check's time.
func within(timeout time.Duration, condition func(context.Context) bool) bool {
	return wait.PollUntilContextTimeout(context.Background(), pollInterval, timeout, true, func(ctx context.Context) (bool, error) { return condition(ctx), nil }) == nil
}

func (n *node) sleep(duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-n.ctx.Done():
		n.must(context.Cause(n.ctx))
	}
}

// awaitIdleCard waits for the last check's processes to leave the card. If they stay, this check runs all the same.
func (n *node) awaitIdleCard() {
	var usage device.Usage
	var err error
	idle := within(stepTimeout, func(ctx context.Context) bool {
		usage, err = driver.Usage(ctx, card.UUID)
		return err == nil && len(usage.Processes) == 0
	})
	if !idle {
		n.record("The card before the check", "idle", false, "processes %+v, error %v", usage.Processes, err)
	}
}

// oneCard hides the machine's other cards from the supervisor, which would start a server on each.
type oneCard struct{ supervisor.Driver }

func (oneCard) Inventory(context.Context) (device.Inventory, error) {
	return device.Inventory{DriverVersion: inventory.DriverVersion, Cards: []device.Card{card}}, nil
}

func (n *node) clientFolder() string { return n.Dir.Client(mps.SetOf(card.UUID)) }

// server returns what the supervisor last saw of the card's server, or of the node if there is none.
func (n *node) server() mps.Server {
	status := n.Status(context.Background()) // It has a timeout of its own.
	if server := status.ServerOf(mps.SetOf(card.UUID)); server != nil {
		return *server
	}
	return mps.Server{State: status.State, Message: status.Message}
}

func (n *node) describeMPS() string {
	if n.stopMPS == nil {
		return "MPS was not started"
	}
	server := n.server()
	return fmt.Sprintf("MPS is %s %q, with the clients %v", server.State, server.Message, server.Clients)
}

// withMPS runs the supervisor on the card, until the check ends.
func (n *node) withMPS() *node {
	if os.Geteuid() != 0 {
		n.skip("it needs root, as MPS's multi-user mode does")
	}
	n.startSupervisor()
	var server mps.Server
	n.eventually(func() error {
		server = n.server()
		if server.State == mps.Unsupported {
			n.skip(server.Message)
		}
		if server.Cards != "" && server.State == mps.Unavailable && server.PID == 0 {
			n.fatal("%s", server.Message)
		}
		if server.PID == 0 || server.State == mps.Starting {
			return fmt.Errorf("MPS is %s: %s", server.State, server.Message)
		}
		return nil
	})
	if server.State != mps.Ready { // Only the probe may be at fault, so the check goes on.
		n.record("The server", string(mps.Ready), false, "%s: %s", server.State, server.Message)
	}
	return n
}

func (n *node) startSupervisor() {
	options := supervisor.Defaults()
	options.Dir = n.Dir
	options.Driver = oneCard{driver}
	options.DriverRoot = *driverRoot
	options.ClientCommand = []string{self, clientCommand}
	if !*ownCard {
		options.HangTimeout = time.Hour // A restart would kill the server under its busy clients.
	}
	identify := options.Identify
	options.Identify = func(pid int) (mps.Client, error) {
		client, err := identify(pid)
		client.Containers, _ = n.ContainersOf(pid)
		return client, err
	}
	file := n.createLog("supervisor.log")
	logger := funcr.New(func(_, line string) { fmt.Fprintln(file, line) }, funcr.Options{LogTimestamp: true})
	copier := logCopier{from: filepath.Join(n.Dir.Server(mps.SetOf(card.UUID)), "log"), to: n.logs()}

	stopCopying := inBackground(copier.follow)
	stopSupervisor := inBackground(func(ctx context.Context) error { return supervisor.Run(log.IntoContext(ctx, logger), options) })
	n.stopMPS = func() {
		if err := errors.Join(stopSupervisor(), stopCopying(), file.Close()); err != nil {
			n.record("Stopping MPS and saving its logs", "no error", false, "%v", err)
		}
	}
}

// inBackground calls run until stop is called, which returns its error.
func inBackground(run func(context.Context) error) (stop func() error) {
	const timeout = 3 * stepTimeout
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	return func() error {
		cancel()
		select {
		case err := <-done:
			return err
		case <-time.After(timeout):
			return fmt.Errorf("it did not stop within %s", timeout)
		}
	}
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

func (n *node) Signal(pid int, container string, signal syscall.Signal) error {
	for _, p := range n.find(func(p *tenant) bool { return p.pid() == pid && p.name == container }) {
		return p.cmd.Process.Signal(signal)
	}
	return fmt.Errorf("process %d is not in the container", pid)
}

// endTenants asks all tenants to exit. Those that do not are paused, and then killed.
func (n *node) endTenants() {
	living := func() []*tenant { return n.find(func(*tenant) bool { return true }) }
	gone := func(context.Context) bool { return len(living()) == 0 }
	for _, p := range living() {
		_ = p.in.Close() // It may have been asked already.
	}
	if within(stepTimeout, gone) {
		return
	}
	for _, p := range living() {
		_ = p.cmd.Process.Signal(syscall.SIGSTOP) // It may have ended.
	}
	time.Sleep(watchdog.DrainTime)
	for _, p := range living() {
		_ = p.cmd.Process.Kill() // It may have ended.
	}
	if !within(stepTimeout, gone) {
		n.record("Tenants that outlive a kill", "none", false, "%d", len(living()))
	}
}
