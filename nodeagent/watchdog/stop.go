package watchdog

import (
	"context"
	"errors"
	"fmt"

	"quotient.dev/quotient/nodeagent/meter"
)

// Host is the machine's processes, as host.Machine describes them.
type Host interface {
	meter.Host
	ProcessesOf(container string) ([]int, error)
	Kill(pid int, container string) error
}

// ErrUnsafe is wrapped by the error of a Stop that killed nothing, because MPS did not end the container's work.
var ErrUnsafe = errors.New("MPS did not end its work on the GPU")

// Stop kills all processes of a container, and none of another. Killing a busy client of MPS can hang the server for its
// neighbours, so Stop first calls terminate, which is mps.Remote.Terminate. With a nil terminate it takes that risk.
// Stopping a container that has ended does nothing.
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
		if err := host.Kill(pid, container); err != nil && meter.InContainer(host, pid, container) {
			errs = append(errs, fmt.Errorf("killing process %d: %w", pid, err))
		}
	}
	return errors.Join(errs...)
}
