package watchdog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"quotient.dev/quotient/nodeagent/meter"
)

// Host is the machine's processes, as host.Machine describes them.
type Host interface {
	meter.Host
	ProcessesOf(container string) ([]int, error)
	Kill(pid int, container string) error
}

// ErrUnsafe is wrapped by the error of a Stop that killed nothing, since MPS did not let go of the container.
var ErrUnsafe = errors.New("MPS did not end its work on the GPU")

// Stop kills all processes of a container, and none of another. To kill a busy client of MPS can hang the server for all its
// neighbours, so terminate goes first, as mps.Remote has it; a nil one takes that risk. Stopping a container that has ended does nothing.
func Stop(ctx context.Context, host Host, container string, terminate func(ctx context.Context, container string) error) error {
	if terminate != nil {
		if err := terminate(ctx, container); err != nil {
			return fmt.Errorf("%w: %w", ErrUnsafe, err)
		}
	}
	pids, err := host.ProcessesOf(container)
	if err != nil {
		return fmt.Errorf("listing its processes: %w", err)
	}
	var errs []error
	for _, pid := range pids {
		if err := host.Kill(pid, container); err != nil && StillIn(host, pid, container) {
			errs = append(errs, fmt.Errorf("killing process %d: %w", pid, err))
		}
	}
	return errors.Join(errs...)
}

// StillIn reports whether a process is in this container now.
func StillIn(host Host, pid int, container string) bool {
	ids, _ := host.ContainersOf(pid) // One that cannot be read has exited.
	return slices.Contains(ids, container)
}
