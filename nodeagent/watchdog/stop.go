package watchdog

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"quotient.dev/quotient/nodeagent/meter"
)

// A client of MPS that is ended while it has work on a GPU can fault the other clients of its server. MPS's own
// terminate_client is no remedy: on an H100 with driver 580, the neighbours of a busy client faulted after it too. A paused
// client queues no more work, so it is idle once the GPU has finished what it had queued, and can then be killed.

// DrainTime is how long a paused client is given for the work that it has queued. Nothing tells when that work is done,
// because the driver attributes it to the server. docs/tasks/gpu-suite.md has the times that were measured.
const DrainTime = 5 * time.Second

// Host is the machine's processes, as host.Machine describes them.
type Host interface {
	meter.Host
	ProcessesOf(container string) ([]int, error)
	Signal(pid int, container string, signal syscall.Signal) error
}

// Pause suspends all processes of a container, and says how many it found. Their work on a GPU goes on for up to DrainTime.
func Pause(host Host, container string) (found int, err error) {
	return signalAll(host, container, syscall.SIGSTOP)
}

// Resume undoes Pause.
func Resume(host Host, container string) error {
	_, err := signalAll(host, container, syscall.SIGCONT)
	return err
}

// Kill ends all processes of a container. A share must have been paused DrainTime before.
func Kill(host Host, container string) error {
	_, err := signalAll(host, container, syscall.SIGKILL)
	return err
}

// signalAll reaches no process of another container, and does nothing for one that has ended.
func signalAll(host Host, container string, signal syscall.Signal) (found int, err error) {
	pids, err := host.ProcessesOf(container)
	if err != nil {
		return 0, fmt.Errorf("listing its processes: %w", err)
	}
	var errs []error
	for _, pid := range pids {
		if err := host.Signal(pid, container, signal); err != nil && meter.InContainer(host, pid, container) {
			errs = append(errs, fmt.Errorf("signalling process %d: %w", pid, err))
		}
	}
	return len(pids), errors.Join(errs...)
}
