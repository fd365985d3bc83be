package simmachine

import (
	"context"
	"slices"

	"quotient.dev/quotient/nodeagent/mps"
)

// Status is as mps.Remote's. Unless the State says otherwise, MPS is ready on all cards, and the processes of containers are its clients.
func (m *Machine) Status(context.Context) (status mps.Status) {
	m.With(func(s *State) {
		if status = s.MPS; status.State == "" {
			status.State = mps.Ready
			for i := range s.Cards {
				status.GPUs = append(status.GPUs, s.Cards[i].UUID)
			}
			for _, p := range s.Processes {
				if p.Container != "" && !p.Stray {
					status.Clients = append(status.Clients, mps.Client{PID: p.PID, Containers: []string{p.Container}})
				}
			}
		}
	})
	return status
}

// Acknowledge is as mps.Remote's.
func (m *Machine) Acknowledge(_ context.Context, id uint64) error {
	m.With(func(s *State) {
		s.MPS.Incidents = slices.DeleteFunc(slices.Clone(s.MPS.Incidents), func(i mps.Incident) bool { return i.ID <= id })
	})
	return nil
}

// Terminate is as mps.Remote's.
func (m *Machine) Terminate(_ context.Context, container string) (err error) {
	m.With(func(s *State) {
		if err = s.TerminateErr; err == nil {
			s.Terminated = append(s.Terminated, container)
		}
	})
	return err
}
