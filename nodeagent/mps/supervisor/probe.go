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
	// The states of a server that get_server_status tells. Any other is one that should pass.
	active, fault = "ACTIVE", "FAULT"

	// serverTimeout is how long a server may take to start, which is slow on many cards that are not in persistence mode.
	serverTimeout = 2 * time.Minute
	// minMisses keeps one slow command from restarting MPS, however late it was sent.
	minMisses = 3
	// surveyInterval is the time between two looks for cards that have become fit.
	surveyInterval = time.Minute
)

var errServerGone = errors.New("the server has exited")

// probe looks at MPS once, and repairs what it must.
func (s *supervisor) probe(ctx context.Context) {
	d := s.daemon
	s.noteFaults(ctx)
	if d.server.PID == 0 {
		s.awaitServer(ctx)
		return
	}
	state, err := s.askServer(ctx)
	switch {
	case ctx.Err() != nil:
	case err != nil && s.daemonDied():
		s.restart(ctx, mps.Died, "the node's MPS control daemon died")
	case err != nil && (errors.Is(err, errServerGone) || !s.lives(d.server)):
		// The daemon stays, so that no process starts uncapped meanwhile.
		const what = "the node's MPS server died"
		s.setState(ctx, mps.Unavailable, what+", and another is starting")
		s.loseClients(ctx, mps.Died, what)
		d.server, d.asked, d.unwellSince, d.misses, d.faultSince, d.log.failed = mps.Client{}, false, s.Clock.Now(), 0, time.Time{}, false
		s.awaitServer(ctx)
	case err != nil:
		s.miss(ctx, err)
	case state == fault:
		s.clearFault(ctx)
	case state != active:
		s.miss(ctx, fmt.Errorf("the server's status is %.100q", state))
	default:
		s.ready(ctx)
		s.survey(ctx)
	}
}

// askServer returns the server's state, and brings the list of clients up to date.
func (s *supervisor) askServer(ctx context.Context) (string, error) {
	server := s.daemon.server
	servers, err := s.askPIDs(ctx, "get_server_list")
	if err != nil {
		return "", err
	}
	if !slices.Contains(servers, server.PID) || !s.lives(server) {
		return "", errServerGone
	}
	state, err := s.ask(ctx, commandTimeout, "get_server_status %d", server.PID)
	if err != nil {
		return "", err
	}
	if err := s.listClients(ctx); err != nil && state != fault { // A fault is cleared with the last list, if need be.
		return "", err
	}
	return state, nil
}

// awaitServer has the daemon start a server now and not for its first client, so that Ready means that one can run.
func (s *supervisor) awaitServer(ctx context.Context) {
	d := s.daemon
	err := s.findServer(ctx)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		s.update(ctx, func(status *mps.Status) { status.Server = d.server.PID })
		s.ready(ctx)
	case d.log.failed && refusesCards.MatchString(d.log.last):
		s.retry(ctx, unsupported("the MPS server does not run on this node, and says %.300q; run the agent with limits off", d.log.last))
	case d.log.failed:
		s.retry(ctx, fmt.Errorf("the MPS server did not start, and says %.300q; see the log of the MPS pod", d.log.last))
	case s.daemonDied():
		s.retry(ctx, fmt.Errorf("the MPS control daemon exited as it started (%w); see control.log in %s", err, s.path(logDir)))
	case s.Clock.Since(d.unwellSince) >= serverTimeout:
		s.retry(ctx, fmt.Errorf("the MPS server did not start within %s (%w); see the log of the MPS pod", serverTimeout, err))
	}
}

// findServer takes the daemon's server for its own once that is active.
func (s *supervisor) findServer(ctx context.Context) error {
	d := s.daemon
	servers, err := s.askPIDs(ctx, "get_server_list")
	if err == nil && len(servers) == 0 && !d.asked {
		if _, err = s.ask(ctx, commandTimeout, "start_server -uid %d", os.Geteuid()); err == nil {
			d.asked = true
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
	d.unwellSince, d.misses, d.faultSince, s.delay = time.Time{}, 0, time.Time{}, 0
	s.setState(ctx, mps.Ready, "")
}

// miss keeps new shares away at once, and restarts MPS only when it has failed for long, since that hits every client.
func (s *supervisor) miss(ctx context.Context, err error) {
	d := s.daemon
	if d.misses++; d.unwellSince.IsZero() {
		d.unwellSince = s.Clock.Now()
	}
	if d.misses >= minMisses && s.Clock.Since(d.unwellSince) >= s.HangTimeout {
		s.restart(ctx, mps.Hung, fmt.Sprintf("the node's MPS was restarted after it had failed for %s (%v)", s.HangTimeout, err))
		return
	}
	s.setState(ctx, mps.Unavailable, fmt.Sprintf("MPS failed a probe (%v), and is restarted if that lasts for %s", err, s.HangTimeout))
}

// survey restarts an idle server when a card has become fit, since a server keeps the cards that it started on.
func (s *supervisor) survey(ctx context.Context) {
	status := s.current()
	if len(status.Clients) > 0 || s.Clock.Since(s.daemon.surveyed) < surveyInterval {
		return
	}
	s.daemon.surveyed = s.Clock.Now()
	inventory, err := s.Inventory(ctx)
	if err != nil {
		return // The agent reports the driver's troubles.
	}
	uuids, _ := fitCards(inventory)
	added := slices.ContainsFunc(uuids, func(uuid string) bool { return !slices.Contains(status.GPUs, uuid) })
	if added && s.listClients(ctx) == nil && len(s.current().Clients) == 0 {
		s.restart(ctx, mps.Died, "MPS is restarting to serve another card")
	}
}
