package simmachine

import (
	"context"
	"slices"

	"quotient.dev/quotient/nodeagent/mps"
)

// Status is as mps.Remote's. Unless the State says otherwise, each card and each set in use has a server that is ready, and
// the processes of containers are its clients.
func (m *Machine) Status(context.Context) (status mps.Status) {
	m.With(func(s *State) {
		if status = s.MPS; status.State != "" {
			return
		}
		status.State = mps.Ready
		sets := slices.Clone(s.UsedSets)
		for i := range s.Cards {
			sets = append(sets, mps.SetOf(s.Cards[i].UUID))
		}
		slices.Sort(sets)
		for _, cards := range slices.Compact(sets) {
			server := mps.Server{Cards: cards, State: mps.Ready, GPUs: cards.UUIDs()}
			for _, p := range s.Processes {
				if p.Container != "" && !p.Stray && slices.Contains(server.GPUs, p.GPU) {
					server.Clients = append(server.Clients, mps.Client{PID: p.PID, Containers: []string{p.Container}})
				}
			}
			status.Servers = append(status.Servers, server)
		}
	})
	return status
}

// Use is as mps.Remote's, but forgets at once the sets that it leaves out.
func (m *Machine) Use(_ context.Context, sets []mps.CardSet) error {
	m.With(func(s *State) { s.UsedSets = sets })
	return nil
}

// Acknowledge is as mps.Remote's.
func (m *Machine) Acknowledge(_ context.Context, id uint64) error {
	m.With(func(s *State) {
		s.MPS.Incidents = slices.DeleteFunc(slices.Clone(s.MPS.Incidents), func(i mps.Incident) bool { return i.ID <= id })
	})
	return nil
}
