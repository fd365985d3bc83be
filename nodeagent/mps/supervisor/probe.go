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
	// doubtFactor multiplies HangTimeout for a doubtful failure of a server that has clients.
	doubtFactor = 10
)

var errServerGone = errors.New("the server has exited")

// probe checks the daemon and its server once, and recovers it if needed.
func (s *server) probe(ctx context.Context) {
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
		s.restart(ctx, mps.Died, "the MPS control daemon died")
	case err != nil && (errors.Is(err, errServerGone) || !s.isAlive(d.server)):
		// The daemon stays, so that no process starts uncapped meanwhile.
		const what = "the MPS server died"
		s.setState(ctx, mps.Unavailable, what+", and another is starting")
		s.loseClients(ctx, mps.Died, what)
		d.forgetServer(s.Clock.Now())
		s.awaitServer(ctx)
	case err != nil:
		s.probeFailed(ctx, probeError{error: err})
	case state == fault:
		s.clearFault(ctx)
	case state != active:
		s.probeFailed(ctx, probeError{error: fmt.Errorf("the server's status is %.100q", state)})
	default:
		s.probeActive(ctx)
	}
}

// askServer returns the server's state, and brings the list of clients up to date.
func (s *server) askServer(ctx context.Context) (string, error) {
	server := s.daemon.server
	servers, err := s.askPIDs(ctx, "get_server_list")
	if err != nil {
		return "", err
	}
	if !slices.Contains(servers, server.PID) || !s.isAlive(server) {
		return "", errServerGone
	}
	state, err := s.ask(ctx, "get_server_status %d", server.PID)
	if err != nil {
		return "", err
	}
	if err := s.listClients(ctx); err != nil && state != fault { // The previous list is enough to clear a fault.
		return "", err
	}
	return state, nil
}

// awaitServer makes the daemon start a server now. By default it would wait for its first client, and Ready would prove nothing.
func (s *server) awaitServer(ctx context.Context) {
	d := s.daemon
	err := s.findServer(ctx)
	switch {
	case ctx.Err() != nil: // The supervisor is stopping.
	case err == nil:
		d.givenUp = false
		d.log.failure = ""
		s.update(ctx, func() { s.status.PID, s.status.GPUs = d.server.PID, d.gpus })
		s.probeActive(ctx)
	case d.givenUp: // A client may yet make the daemon start a server that works.
	case refusesCards.MatchString(d.log.failure):
		s.retry(ctx, unsupported("the MPS server does not run on this node, and says %.300q; run the agent with limits off", d.log.failure))
	case d.log.failure != "":
		s.retry(ctx, fmt.Errorf("the MPS server did not start, and says %.300q; see the log of the MPS pod", d.log.failure))
	case s.daemonDied():
		s.retry(ctx, fmt.Errorf("the MPS control daemon exited as it started (%w); see control.log in %s", err, s.file(logDir)))
	case s.Clock.Since(d.startingSince) >= serverTimeout:
		s.retry(ctx, fmt.Errorf("the MPS server did not start within %s (%w); see the log of the MPS pod", serverTimeout, err))
	}
}

// findServer asks the daemon to start a server if it has none, and records the server once it is active.
func (s *server) findServer(ctx context.Context) error {
	d := s.daemon
	servers, err := s.askPIDs(ctx, "get_server_list")
	if err == nil && len(servers) == 0 && !d.startRequested {
		_, err = s.ask(ctx, "start_server -uid %d", os.Geteuid())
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
		if state, err = s.ask(ctx, "get_server_status %d", pid); err != nil {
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

// probeActive checks a server that its daemon calls active.
func (s *server) probeActive(ctx context.Context) {
	if failure := s.probeAsClient(ctx); failure != nil {
		s.probeFailed(ctx, *failure)
		return
	}
	d := s.daemon
	d.inFault = streak{}
	if d.connect.awaited && s.current().State != mps.Ready {
		return // The server has yet to show that it serves.
	}
	d.failing, d.inDoubt = streak{}, streak{}
	s.attempts = backoff{}
	s.setState(ctx, mps.Ready, "")
	s.restartForOtherCards(ctx)
}

// probeError is a failed probe.
type probeError struct {
	error
	// doubtful is true if the server's clients may well be working: the probe's work can be waiting for their kernels, and a
	// server that refuses new clients still serves those that it has.
	doubtful bool
}

// streak is a run of probes that have failed in one way.
type streak struct {
	since  time.Time
	probes int
}

// extend adds a probe, and returns how long the streak has lasted.
func (s *streak) extend(now time.Time) time.Duration {
	if s.probes == 0 {
		s.since = now
	}
	s.probes++
	return now.Sub(s.since)
}

// probeFailed keeps new shares away at once. It restarts the server only after a while, because a restart hits all of its clients.
func (s *server) probeFailed(ctx context.Context, failure probeError) {
	d := s.daemon
	failed, limit := &d.failing, s.HangTimeout
	if failure.doubtful && len(s.current().Clients) > 0 {
		d.failing = streak{} // Everything else has answered.
		failed, limit = &d.inDoubt, doubtFactor*s.HangTimeout
	}
	if failed.extend(s.Clock.Now()) >= limit && failed.probes >= minFailedProbes {
		s.restart(ctx, mps.Hung, fmt.Sprintf("the MPS server was restarted after it had failed for %s (%v)", limit, failure.error))
		return
	}
	s.setState(ctx, mps.Unavailable, fmt.Sprintf("the MPS server failed a probe (%v), and is restarted if that lasts for %s", failure.error, limit))
}

// restartForOtherCards restarts an idle server if one of its set's cards has failed or been repaired, because a server keeps
// the cards that it started on.
func (s *server) restartForOtherCards(ctx context.Context) {
	if len(s.current().Clients) > 0 || slices.Equal(s.daemon.gpus, s.currentNode().cardsOf(s.cards)) {
		return
	}
	if s.listClients(ctx) == nil && len(s.current().Clients) == 0 {
		s.restart(ctx, mps.Died, "the MPS server is restarting on the cards that work")
	}
}
