//go:build linux

package supervisor

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/mps"
)

const faultMessage = "a share of the same GPU, maybe this one, had a fatal fault, and this container's processes lost their CUDA contexts; " +
	"those that do not exit are killed, so that the GPU can serve again"

// reportFaults reports the clients that the server's log names as hit. No command lists them, and if they all exit,
// a fault can begin and end between two probes.
func (s *server) reportFaults(ctx context.Context) {
	d := s.daemon
	known := s.current().Clients
	var hit []mps.Client
	for _, pid := range s.readLogs(ctx) {
		if d.connect.is(pid) || d.work.is(pid) {
			continue
		}
		c := s.clientOf(known, pid)
		if !d.faulted[keyOf(c)] {
			d.faulted[keyOf(c)] = true
			hit = append(hit, c)
		}
	}
	s.update(ctx, func() { s.appendIncident(ctx, mps.Faulted, faultMessage, hit) })
}

// clearFault gets the server out of a fault. The server takes no new client on any of its cards until those that were hit have exited.
func (s *server) clearFault(ctx context.Context) {
	d := s.daemon
	waited := d.inFault.extend(s.Clock.Now())
	s.setState(ctx, mps.Unavailable, "a share had a fatal GPU fault, and MPS takes no new client until those that it hit have exited")
	if waited < s.FaultGrace {
		return
	}
	hit := slices.DeleteFunc(slices.Clone(s.current().Clients), func(c mps.Client) bool { return !d.faulted[keyOf(c)] })
	for _, c := range hit {
		if err := kill(c.PID, func() bool { return s.isAlive(c) }); err != nil {
			log.FromContext(ctx).Error(err, "Could not kill a client that a fault hit", "pid", c.PID)
		}
	}
	if d.inFault.probes >= minFailedProbes && waited >= s.FaultGrace+s.HangTimeout {
		s.restart(ctx, mps.Faulted, fmt.Sprintf("the MPS server was restarted after a fatal GPU fault that did not clear within %s", s.FaultGrace+s.HangTimeout))
	}
}
