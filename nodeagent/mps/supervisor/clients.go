//go:build linux

package supervisor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/mps"
)

// listClients brings the list of clients up to date. A pid keeps the identity that it had when the server first listed
// it, so a process that reuses the pid of an exited client is never mistaken for that client.
func (s *supervisor) listClients(ctx context.Context) error {
	d := s.daemon
	pids, err := s.askPIDs(ctx, "get_client_list %d", d.server.PID)
	if err != nil {
		return err
	}
	s.reportFaults(ctx) // This comes first, while the clients that have just exited are still known.
	known := s.current().Clients
	var clients []mps.Client
	for _, pid := range pids {
		clients = append(clients, s.clientOf(known, pid))
	}
	gone := func(key processKey, _ bool) bool { return !slices.Contains(pids, key.pid) }
	maps.DeleteFunc(d.terminated, gone)
	maps.DeleteFunc(d.faulted, gone)
	s.update(ctx, func(status *mps.Status) { status.Clients = clients })
	return nil
}

// clientOf returns the client with this pid. It has only a pid if the process exited before it could be identified.
func (s *supervisor) clientOf(known []mps.Client, pid int) mps.Client {
	if i := slices.IndexFunc(known, func(c mps.Client) bool { return c.PID == pid }); i >= 0 {
		return known[i]
	}
	if client, err := s.Identify(pid); err == nil {
		return client
	}
	return mps.Client{PID: pid}
}

// terminate ends the GPU work of a container's clients. The caller holds commandLock.
func (s *supervisor) terminate(ctx context.Context, container string) error {
	d := s.daemon
	if d == nil || d.server.PID == 0 || !s.isAlive(d.server) {
		return nil // There is no server for a kill to harm.
	}
	if err := s.listClients(ctx); err != nil && s.isAlive(d.server) {
		return fmt.Errorf("MPS does not list its clients: %w", err)
	}
	for _, c := range s.current().Clients {
		if !slices.Contains(c.Containers, container) || !s.isAlive(d.server) || d.terminated[keyOf(c)] || d.faulted[keyOf(c)] || !s.isAlive(c) {
			continue
		}
		answer, err := s.ask(ctx, terminateTimeout, "terminate_client %d %d", d.server.PID, c.PID)
		switch {
		case err != nil:
			return fmt.Errorf("MPS did not end the work of process %d: %w", c.PID, err)
		case answer == "0":
			d.terminated[keyOf(c)] = true
			log.FromContext(ctx).Info("Ended a client's work", "pid", c.PID)
		case s.isAlive(c):
			return fmt.Errorf("MPS did not end the work of process %d: terminate_client answered %.100q", c.PID, answer)
		}
	}
	return nil
}
