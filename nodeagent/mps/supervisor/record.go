//go:build linux

package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/google/renameio/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/mps"
)

const (
	recordFile = "clients.json"
	// maxIncidents is how many are kept for an agent that is away. The oldest are dropped first.
	maxIncidents = 64
)

// record is what a supervisor saves for the next one, which may be of another release.
type record struct {
	LastID    uint64         `json:"lastID,omitempty"`
	Clients   []mps.Client   `json:"clients,omitempty"`
	Incidents []mps.Incident `json:"incidents,omitempty"`
	// Used holds the sets that running containers may join at any time.
	Used []mps.CardSet `json:"used,omitempty"`
}

// load reads the previous supervisor's record. If that still lists clients, the supervisor was killed, and their servers with it.
func (s *supervisor) load(ctx context.Context) {
	var r record
	data, err := os.ReadFile(s.path(recordFile))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			log.FromContext(ctx).Error(err, "Starting without the last supervisor's record, so its clients get no event", "file", s.path(recordFile))
		}
		return
	}
	s.update(ctx, func() {
		s.lastID = r.LastID
		s.incidents = r.Incidents
		for _, cards := range r.Used {
			s.used[cards] = s.Clock.Now()
		}
		s.appendIncident(ctx, mps.Died, lostContexts("the node's MPS pod was restarted"), r.Clients)
	})
}

// report returns the status.
func (s *supervisor) report() mps.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return mps.Status{State: s.state, Message: s.message, Servers: s.serverStatuses(), Incidents: s.incidents}
}

// serverStatuses returns them sorted by set. The caller holds mu.
func (s *supervisor) serverStatuses() []mps.Server {
	var statuses []mps.Server
	for _, server := range s.servers {
		statuses = append(statuses, server.status)
	}
	slices.SortFunc(statuses, func(a, b mps.Server) int { return cmp.Compare(a.Cards, b.Cards) })
	return statuses
}

// update calls change while it holds mu, and then saves what the next supervisor needs.
func (s *supervisor) update(ctx context.Context, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	r := record{LastID: s.lastID, Incidents: s.incidents, Used: slices.Sorted(maps.Keys(s.used))}
	for _, server := range s.serverStatuses() {
		r.Clients = append(r.Clients, server.Clients...)
	}
	data, err := json.Marshal(r)
	if err == nil && !bytes.Equal(data, s.saved) {
		s.saved = data // A full disk is logged once for each change.
		err = renameio.WriteFile(s.path(recordFile), data, 0o600, renameio.WithTempDir(string(s.Dir)))
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not save the clients, which get no event if the supervisor is killed")
	}
}

// appendIncident records that these clients were hit, if there are any. The caller is in update.
func (s *supervisor) appendIncident(ctx context.Context, cause mps.Cause, message string, clients []mps.Client) {
	if len(clients) == 0 {
		return
	}
	log.FromContext(ctx).Info("Clients lost their GPUs", "cause", cause, "message", message, "clients", clients)
	now := s.Clock.Now()
	s.lastID = max(s.lastID+1, uint64(now.UnixMilli())) // The time keeps IDs rising if the record is lost.
	kept := s.incidents[max(len(s.incidents)-maxIncidents+1, 0):]
	s.incidents = append(slices.Clip(kept), mps.Incident{ID: s.lastID, Time: now.UTC(), Cause: cause, Message: message, Clients: clients})
}

func lostContexts(what string) string {
	return what + ", and this container's processes lost their CUDA contexts; restart them to use the GPU again"
}

// loseClients records that the server has gone. Its clients are reported, and left running.
func (s *server) loseClients(ctx context.Context, cause mps.Cause, what string) {
	clients := s.current().Clients
	if d := s.daemon; d != nil {
		clients = slices.DeleteFunc(slices.Clone(clients), func(c mps.Client) bool { return d.faulted[keyOf(c)] })
	}
	s.update(ctx, func() {
		s.appendIncident(ctx, cause, lostContexts(what), clients)
		s.status.PID = 0
		s.status.Clients = nil
	})
}

func (s *supervisor) acknowledge(ctx context.Context, id uint64) {
	s.update(ctx, func() {
		s.incidents = slices.DeleteFunc(slices.Clone(s.incidents), func(i mps.Incident) bool { return i.ID <= id })
	})
}
