//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
)

const (
	// These are answers of get_server_status. Any other state is expected to be temporary.
	active = "ACTIVE"
	fault  = "FAULT"

	// serverTimeout is how long a server may take to start, which is slow on many cards that are not in persistence mode.
	serverTimeout = 2 * time.Minute
	// minFailedProbes keeps a single slow command from restarting MPS.
	minFailedProbes = 3
	// cardCheckInterval is the time between two checks for more cards that MPS can serve.
	cardCheckInterval = time.Minute
)

var errServerGone = errors.New("the server has exited")

// probe checks MPS once, and recovers it if needed.
func (s *supervisor) probe(ctx context.Context) {
	d := s.daemon
	s.reportFaults(ctx)
	if d.server.PID == 0 {
		s.awaitServer(ctx)
		return
	}
	state, err := s.askServer(ctx)
	switch {
	case ctx.Err() != nil: // The supervisor is stopping.
	case err != nil && s.daemonDied():
		s.restart(ctx, mps.Died, "the node's MPS control daemon died")
	case err != nil && (errors.Is(err, errServerGone) || !s.isAlive(d.server)):
		// The daemon stays, so that no process starts uncapped meanwhile.
		const what = "the node's MPS server died"
		s.setState(ctx, mps.Unavailable, what+", and another is starting")
		s.loseClients(ctx, mps.Died, what)
		d.forgetServer(s.Clock.Now())
		s.awaitServer(ctx)
	case err != nil:
		s.probeFailed(ctx, err)
	case state == fault:
		s.clearFault(ctx)
	case state != active:
		s.probeFailed(ctx, fmt.Errorf("the server's status is %.100q", state))
	default:
		s.ready(ctx)
		s.restartForNewCards(ctx)
	}
}

// askServer returns the server's state, and brings the list of clients up to date.
func (s *supervisor) askServer(ctx context.Context) (string, error) {
	server := s.daemon.server
	servers, err := s.askPIDs(ctx, "get_server_list")
	if err != nil {
		return "", err
	}
	if !slices.Contains(servers, server.PID) || !s.isAlive(server) {
		return "", errServerGone
	}
	state, err := s.ask(ctx, commandTimeout, "get_server_status %d", server.PID)
	if err != nil {
		return "", err
	}
	if err := s.listClients(ctx); err != nil && state != fault { // The previous list is enough to clear a fault.
		return "", err
	}
	return state, nil
}

// awaitServer makes the daemon start a server now. By default it would wait for its first client, and Ready would prove nothing.
func (s *supervisor) awaitServer(ctx context.Context) {
	d := s.daemon
	err := s.findServer(ctx)
	switch {
	case ctx.Err() != nil: // The supervisor is stopping.
	case err == nil:
		s.update(ctx, func(status *mps.Status) { status.Server = d.server.PID })
		s.ready(ctx)
	case d.log.failed && refusesCards.MatchString(d.log.last):
		s.retry(ctx, unsupported("the MPS server does not run on this node, and says %.300q; run the agent with limits off", d.log.last))
	case d.log.failed:
		s.retry(ctx, fmt.Errorf("the MPS server did not start, and says %.300q; see the log of the MPS pod", d.log.last))
	case s.daemonDied():
		s.retry(ctx, fmt.Errorf("the MPS control daemon exited as it started (%w); see control.log in %s", err, s.path(logDir)))
	case s.Clock.Since(d.unhealthySince) >= serverTimeout:
		s.retry(ctx, fmt.Errorf("the MPS server did not start within %s (%w); see the log of the MPS pod", serverTimeout, err))
	}
}

// findServer asks the daemon to start a server if it has none, and records the server once it is active.
func (s *supervisor) findServer(ctx context.Context) error {
	d := s.daemon
	servers, err := s.askPIDs(ctx, "get_server_list")
	if err == nil && len(servers) == 0 && !d.startRequested {
		_, err = s.ask(ctx, commandTimeout, "start_server -uid %d", os.Geteuid())
		if err == nil {
			d.startRequested = true
			servers, err = s.askPIDs(ctx, "get_server_list")
		}
	}
	if err != nil {
		return err
	}
	err = errors.New("the daemon lists none")
	for _, pid := range servers {
		server, gone := s.Identify(pid)
		if gone != nil {
			continue
		}
		var state string
		if state, err = s.ask(ctx, commandTimeout, "get_server_status %d", pid); err != nil {
			return err
		}
		if state == active {
			d.server = server
			return nil
		}
		err = fmt.Errorf("its status is %.100q", state)
	}
	return err
}

func (s *supervisor) ready(ctx context.Context) {
	d := s.daemon
	d.unhealthySince = time.Time{}
	d.failedProbes = 0
	d.faultSince = time.Time{}
	s.delay = 0
	s.setState(ctx, mps.Ready, "")
}

// probeFailed keeps new shares away at once. It restarts MPS only after HangTimeout, because a restart hits every client.
func (s *supervisor) probeFailed(ctx context.Context, err error) {
	d := s.daemon
	d.failedProbes++
	if d.unhealthySince.IsZero() {
		d.unhealthySince = s.Clock.Now()
	}
	if d.failedProbes >= minFailedProbes && s.Clock.Since(d.unhealthySince) >= s.HangTimeout {
		s.restart(ctx, mps.Hung, fmt.Sprintf("the node's MPS was restarted after it had failed for %s (%v)", s.HangTimeout, err))
		return
	}
	s.setState(ctx, mps.Unavailable, fmt.Sprintf("MPS failed a probe (%v), and is restarted if that lasts for %s", err, s.HangTimeout))
}

// restartForNewCards restarts an idle server if it could serve another card, because a server keeps the cards that it started on.
func (s *supervisor) restartForNewCards(ctx context.Context) {
	status := s.current()
	if len(status.Clients) > 0 || s.Clock.Since(s.daemon.cardsListed) < cardCheckInterval {
		return
	}
	s.daemon.cardsListed = s.Clock.Now()
	inventory, err := s.Inventory(ctx)
	if err != nil {
		return // The agent reports the driver's errors.
	}
	uuids, _ := servableCards(inventory)
	added := slices.ContainsFunc(uuids, func(uuid string) bool { return !slices.Contains(status.GPUs, uuid) })
	if added && s.listClients(ctx) == nil && len(s.current().Clients) == 0 {
		s.restart(ctx, mps.Died, "MPS is restarting to serve another card")
	}
}
