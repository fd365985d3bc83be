//go:build linux

package supervisor

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/mps"
)

// keepUnused is how long a set counts as used after the agent last named it. It covers the start of a pod, which names its
// sets before it has a container.
const keepUnused = 2 * time.Minute

// server looks after the MPS of one set of cards.
type server struct {
	*supervisor
	cards mps.CardSet

	// daemon is nil while none runs. Only the server's own goroutine uses it and attempts, so MPS gets one command at a time.
	daemon *daemon
	// attempts says when a daemon is next started.
	attempts backoff

	// The supervisor's mu guards status, whose slices are never changed in place, and probing, which is when the probe that
	// is under way began.
	status  mps.Server
	probing time.Time
}

// use records the sets that the agent names. Only this call forgets a set, so that no server stops because the agent is away.
func (s *supervisor) use(ctx context.Context, sets []mps.CardSet) {
	s.update(ctx, func() {
		now := s.Clock.Now()
		for _, cards := range sets {
			s.used[cards] = now
		}
		maps.DeleteFunc(s.used, func(_ mps.CardSet, named time.Time) bool { return now.Sub(named) >= keepUnused })
	})
	s.startServers(ctx)
}

// wanted returns the sets that should have a server. Each card has one at all times, so that its shares start at once. The caller holds mu.
func (s *supervisor) wanted() []mps.CardSet {
	if s.node.programs == "" {
		return nil
	}
	sets := slices.Collect(maps.Keys(s.used))
	for _, card := range s.node.cards {
		sets = append(sets, mps.SetOf(card.UUID))
	}
	return sets
}

// startServers starts a goroutine for each wanted set that has none.
func (s *supervisor) startServers(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cards := range s.wanted() {
		if s.servers[cards] != nil || s.stopping {
			continue
		}
		added := &server{supervisor: s, cards: cards, status: mps.Server{Cards: cards, State: mps.Starting, Message: startingMessage}}
		s.servers[cards] = added
		s.running.Go(func() { added.run(log.IntoContext(ctx, log.FromContext(ctx).WithValues("cards", cards))) })
	}
}

// run keeps the server going until ctx ends, or until it is neither wanted nor has clients.
func (s *server) run(ctx context.Context) {
	s.repeat(ctx, func() bool { return s.step(ctx) })
	ctx = context.WithoutCancel(ctx)
	s.stop(ctx, mps.Died, "the node's MPS pod was stopped")
	s.clearFolders(ctx)
	s.update(ctx, func() { delete(s.servers, s.cards) })
}

// step starts the daemon if it is time to, and probes it. It returns false once the server is no longer needed.
func (s *server) step(ctx context.Context) bool {
	s.setProbing(s.Clock.Now())
	defer s.setProbing(time.Time{})
	if s.daemon != nil && s.daemon.givenUp {
		s.awaitServer(ctx)
	}
	if (s.daemon == nil || s.daemon.givenUp) && !s.Clock.Now().Before(s.attempts.next) {
		s.tryStart(ctx)
	}
	if s.daemon != nil && !s.daemon.givenUp {
		s.probe(ctx)
	}
	return s.needed()
}

func (s *server) needed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.status.Clients) > 0 || slices.Contains(s.wanted(), s.cards)
}

func (s *server) setProbing(since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probing = since
}

func (s *server) current() mps.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

func (s *server) setState(ctx context.Context, state mps.State, message string) {
	s.update(ctx, func() {
		if s.status.State != state || s.status.Message != message {
			log.FromContext(ctx).Info("An MPS server changed its state", "state", state, "message", message)
		}
		s.status.State = state
		s.status.Message = message
	})
}

// file returns a path in the server's folder.
func (s *server) file(name ...string) string {
	return filepath.Join(s.Dir.Server(s.cards), filepath.Join(name...))
}
