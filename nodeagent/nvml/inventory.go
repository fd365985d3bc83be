//go:build linux && cgo

package nvml

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"quotient.dev/quotient/nodeagent/device"
)

// slot is one index in the driver's order.
type slot struct {
	gate gate
	// last and arrivals are guarded by the Driver's lock. arrivals counts how often the card has started to answer after not answering.
	last     reading
	arrivals int
	// sampled is the time of the newest sample of SM use that was read, and is guarded by the gate.
	sampled uint64
}

// Inventory probes all cards at once. A card that fails keeps the facts from its last good probe.
func (d *Driver) Inventory(ctx context.Context) (device.Inventory, error) {
	s, count, err := d.open(ctx)
	if err != nil {
		return device.Inventory{}, err
	}
	d.mu.Lock()
	for len(d.slots) < count {
		d.slots = append(d.slots, &slot{})
	}
	for _, gone := range d.slots[count:] {
		gone.last = reading{}
	}
	slots := d.slots[:count]
	d.mu.Unlock()

	readings := make([]reading, count)
	var wg sync.WaitGroup
	for i, slot := range slots {
		wg.Go(func() { readings[i] = d.probe(ctx, s, slot, i) })
	}
	wg.Wait()
	d.updateLinks(ctx, s, readings)
	if err := ctx.Err(); err != nil {
		return device.Inventory{}, err
	}
	if !s.live() {
		return device.Inventory{}, errEnded
	}
	// NVML may keep counting the cards of a driver that has been unloaded. If none answers, a new session can only help.
	if !slices.ContainsFunc(readings, func(r reading) bool { return r.answers || errors.Is(r.Problem, errHangs) }) {
		s.end()
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.probed)
	d.probed = make(chan struct{})
	inventory := device.Inventory{DriverVersion: s.version}
	for i, r := range readings {
		// The cards can change places when the driver is reloaded.
		if !r.answers && answeredAs(readings, r.UUID) {
			r.UUID = ""
			slots[i].last = reading{}
		}
		if r.UUID == "" {
			inventory.Unidentified = append(inventory.Unidentified, fmt.Errorf("card %d: %w", i, r.Problem))
			continue
		}
		r.MemoryAffinity = slices.Clone(r.MemoryAffinity)
		r.NVLinkPeers = d.links.peers(r.UUID, readings)
		inventory.Cards = append(inventory.Cards, r.Card)
	}
	return inventory, nil
}

func answeredAs(readings []reading, uuid string) bool {
	return slices.ContainsFunc(readings, func(r reading) bool { return r.answers && r.UUID == uuid })
}

func (d *Driver) probe(ctx context.Context, s *session, slot *slot, index int) reading {
	r, err := onCard(ctx, s, slot, func() (reading, error) {
		r, _ := d.lastReading(slot)
		err := r.open(s, index)
		if err == nil {
			if !r.answers {
				d.saveReading(slot, r) // The card can be named even if the rest hangs.
			}
			err = r.probe()
		}
		r.answers = err == nil
		if !r.answers {
			r.Problem = err
		}
		d.saveReading(slot, r)
		return r, nil
	})
	if err == nil {
		return r
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	r = slot.last
	r.answers = false
	r.Problem = err
	if errors.Is(err, errHangs) {
		slot.last = r
	}
	return r
}

func (d *Driver) saveReading(slot *slot, r reading) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.answers && !slot.last.answers {
		slot.arrivals++
	}
	slot.last = r
}

func (d *Driver) lastReading(slot *slot) (last reading, arrivals int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slot.last, slot.arrivals
}

// onCard runs call behind the card's gate, and within the session.
func onCard[T any](ctx context.Context, s *session, slot *slot, call func() (T, error)) (T, error) {
	result, err := runGated(ctx, &slot.gate, func() (T, error) { return within(s, call) })
	if errors.Is(err, errHangs) {
		err = fmt.Errorf("%w; %s", err, resetRemedy)
	}
	return result, err
}

// find returns the card with this UUID, if it answered its last probe in the session.
func (d *Driver) find(s *session, uuid string) (*slot, reading, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := fmt.Errorf("%s was not in the last inventory", uuid)
	for _, slot := range d.slots {
		r := slot.last
		if r.UUID != uuid {
			continue
		}
		if r.answers && r.session == s {
			return slot, r, nil
		}
		if r.Problem != nil {
			err = r.Problem
		}
	}
	return nil, reading{}, err
}

// openProbed returns a session in which the cards have been probed, so that they have handles.
func (d *Driver) openProbed(ctx context.Context) (*session, error) {
	s, _, err := d.open(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	probed := slices.ContainsFunc(d.slots, func(slot *slot) bool { return slot.last.session == s })
	d.mu.Unlock()
	if !probed {
		_, err = d.Inventory(ctx)
	}
	return s, err
}
