package simmachine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/nodeagent/device"
)

var (
	errLost       = errors.New("GPU is lost")
	errNeedsReset = errors.New("the driver says that it needs a reset")
)

// Inventory is as device.Driver has it.
func (m *Machine) Inventory(context.Context) (device.Inventory, error) {
	return answer(m, func(s *State) (device.Inventory, error) {
		inventory := device.Inventory{DriverVersion: s.DriverVersion}
		for i := range s.Cards {
			if s.Cards[i].Lost {
				inventory.Unidentified = append(inventory.Unidentified, fmt.Errorf("card %d: %w", i, errLost))
			} else {
				inventory.Cards = append(inventory.Cards, s.probe(&s.Cards[i]))
			}
		}
		return unless(s.DriverErr, inventory)
	})
}

// probe answers as package nvml does. By NVML's change log, a driver says whether a card needs a reset from 565 on.
func (s *State) probe(c *Card) device.Card {
	found := c.Card
	parsed, err := version.ParseGeneric(s.DriverVersion)
	found.ReportsRecovery = err == nil && parsed.Major() >= 565
	if found.ReportsRecovery {
		found.Energy = 0
		if c.NeedsReset {
			found.Problem = errNeedsReset
		}
	}
	return found
}

func (s *State) card(uuid string) *Card {
	if i := slices.IndexFunc(s.Cards, func(c Card) bool { return c.UUID == uuid && !c.Lost }); i >= 0 {
		return &s.Cards[i]
	}
	return nil
}

// Usage is as device.Driver has it.
func (m *Machine) Usage(_ context.Context, uuid string) (device.Usage, error) {
	return answer(m, func(s *State) (device.Usage, error) {
		card := s.card(uuid)
		if card == nil {
			return device.Usage{}, errLost
		}
		usage := device.Usage{Busy: card.UnsampledBusy, Listed: !card.Unlisted, Timed: !card.Untimed}
		for _, p := range s.Processes {
			if p.GPU != uuid {
				continue
			}
			if usage.VRAM, usage.Busy = usage.VRAM+max(p.VRAM, 0), min(usage.Busy+max(p.Busy, 0), 100); card.Untimed {
				p.Busy = device.Unknown
			}
			if usage.Listed {
				usage.Processes = append(usage.Processes, p.Process)
			}
		}
		s.Processes = slices.DeleteFunc(s.Processes, func(p Process) bool { return p.GPU == uuid && p.Exits })
		if card.SharesMemory {
			usage.VRAM = device.Unknown
		}
		return unless(card.UsageErr, usage)
	})
}

// Spec is as device.Driver has it. The spec only names the cards.
func (m *Machine) Spec(_ context.Context, uuids []string) (spec *cdi.Spec, failed map[string]error, err error) {
	m.With(func(s *State) {
		if err = s.SpecErr; err != nil {
			return
		}
		spec, failed = &cdi.Spec{Kind: device.Kind}, map[string]error{}
		for _, uuid := range uuids {
			switch card := s.card(uuid); {
			case card == nil:
				failed[uuid] = errLost
			case card.SpecErr != nil:
				failed[uuid] = card.SpecErr
			default:
				spec.Devices = append(spec.Devices, cdi.Device{Name: uuid})
			}
		}
	})
	return spec, failed, err
}

// Watch reports nothing: whoever stages an Xid tells the agent of it.
func (m *Machine) Watch(ctx context.Context, _ func(device.Xid)) { <-ctx.Done() }
