//go:build linux

package supervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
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
}

// load reads the previous supervisor's record. If that still lists clients, the supervisor was killed, and their server with it.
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
	s.update(ctx, func(status *mps.Status) {
		s.lastID = r.LastID
		status.Incidents = r.Incidents
		status.Clients = r.Clients
	})
	s.loseClients(ctx, mps.Died, "the node's MPS pod was restarted")
}

// current returns the status. Its slices are never changed in place.
func (s *supervisor) current() mps.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// update changes the status, and saves what the next supervisor needs of it.
func (s *supervisor) update(ctx context.Context, change func(*mps.Status)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.status)
	data, err := json.Marshal(record{s.lastID, s.status.Clients, s.status.Incidents})
	if err == nil && !bytes.Equal(data, s.saved) {
		s.saved = data // A full disk is logged once for each change.
		err = renameio.WriteFile(s.path(recordFile), data, 0o600, renameio.WithTempDir(string(s.Dir)))
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not save the clients, which get no event if the supervisor is killed")
	}
}

func (s *supervisor) setState(ctx context.Context, state mps.State, message string) {
	s.update(ctx, func(status *mps.Status) {
		if status.State != state || status.Message != message {
			log.FromContext(ctx).Info("MPS changed its state", "state", state, "message", message)
		}
		status.State = state
		status.Message = message
	})
}

// report records that these clients were hit, if there are any.
func (s *supervisor) report(ctx context.Context, cause mps.Cause, message string, clients []mps.Client) {
	if len(clients) == 0 {
		return
	}
	log.FromContext(ctx).Info("Clients lost their GPUs", "cause", cause, "message", message, "clients", clients)
	s.update(ctx, func(status *mps.Status) {
		now := s.Clock.Now()
		s.lastID = max(s.lastID+1, uint64(now.UnixMilli())) // The time keeps IDs rising if the record is lost.
		kept := status.Incidents[max(len(status.Incidents)-maxIncidents+1, 0):]
		status.Incidents = append(slices.Clip(kept), mps.Incident{ID: s.lastID, Time: now.UTC(), Cause: cause, Message: message, Clients: clients})
	})
}

// loseClients records that the server has gone. Its clients are reported, and left running.
func (s *supervisor) loseClients(ctx context.Context, cause mps.Cause, what string) {
	clients := s.current().Clients
	if d := s.daemon; d != nil {
		clients = slices.DeleteFunc(slices.Clone(clients), func(c mps.Client) bool { return d.terminated[keyOf(c)] || d.faulted[keyOf(c)] })
	}
	s.report(ctx, cause, what+", and this container's processes lost their CUDA contexts; restart them to use the GPU again", clients)
	s.update(ctx, func(status *mps.Status) {
		status.Server = 0
		status.Clients = nil
	})
}

func (s *supervisor) acknowledge(ctx context.Context, id uint64) {
	s.update(ctx, func(status *mps.Status) {
		status.Incidents = slices.DeleteFunc(slices.Clone(status.Incidents), func(i mps.Incident) bool { return i.ID <= id })
	})
}
