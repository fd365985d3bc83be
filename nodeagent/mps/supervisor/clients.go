//go:build linux

package supervisor

import (
	"context"
	"maps"
	"slices"

	"quotient.dev/quotient/nodeagent/mps"
)

// listClients brings the list of clients up to date, and asks for a probe if one has left. A pid keeps the identity that it had when
// the server first listed it, so a process that reuses the pid of an exited client is never mistaken for that client.
func (s *server) listClients(ctx context.Context) error {
	d := s.daemon
	pids, err := s.askPIDs(ctx, "get_client_list %d", d.server.PID)
	if err != nil {
		return err
	}
	s.reportFaults(ctx) // This comes first, while the clients that have just exited are still known.
	pids = slices.DeleteFunc(pids, func(pid int) bool { return d.connect.is(pid) || d.work.is(pid) })
	known := s.current().Clients
	var clients []mps.Client
	for _, pid := range pids {
		clients = append(clients, s.clientOf(known, pid))
	}
	for _, c := range known {
		// One that was never identified may have been the probe's own.
		if c.Started != 0 && !slices.Contains(pids, c.PID) {
			d.connect.asked = true
			d.work.asked = true
		}
	}
	maps.DeleteFunc(d.faulted, func(key processKey, _ bool) bool { return !slices.Contains(pids, key.pid) })
	s.update(ctx, func() { s.status.Clients = clients })
	return nil
}

// clientOf returns the client with this pid. It has only a pid if the process exited before it could be identified.
func (s *server) clientOf(known []mps.Client, pid int) mps.Client {
	if i := slices.IndexFunc(known, func(c mps.Client) bool { return c.PID == pid }); i >= 0 {
		return known[i]
	}
	if client, err := s.Identify(pid); err == nil {
		return client
	}
	return mps.Client{PID: pid}
}
