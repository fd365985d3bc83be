//go:build linux && cgo

package adapter

import (
	"context"
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/device"
)

// watch runs Watch until the test ends, and then expects it to return and to free its event sets.
func (m *machine) watch() <-chan device.Xid {
	xids, done := make(chan device.Xid, 16), make(chan struct{})
	ctx, cancel := context.WithCancel(m.t.Context())
	go func() {
		defer close(done)
		m.driver.Watch(ctx, func(xid device.Xid) { xids <- xid })
	}()
	m.t.Cleanup(func() {
		cancel()
		<-done
		eventually(m.t, "the event sets are freed", func() bool {
			return m.calls("nvmlEventSetFree", "") == m.registrations()
		})
		same(m.t, "Xids that were not expected", len(xids), 0)
	})
	return xids
}

func (m *machine) registrations() (n int) {
	for _, c := range m.Cards {
		n += m.calls("nvmlDeviceRegisterEvents", c.UUID)
	}
	return n
}

func (m *machine) awaitRegistrations(card, n int) {
	m.t.Helper()
	eventually(m.t, "the card is registered", func() bool { return m.calls("nvmlDeviceRegisterEvents", uuid(card)) >= n })
}

// raise expects an Xid to be the next that is reported.
func (m *machine) raise(xids <-chan device.Xid, card int, code uint64) {
	m.t.Helper()
	check(m.t, m.fake.RaiseXid(uuid(card), code))
	eventually(m.t, "the Xid is reported", func() bool { return len(xids) > 0 })
	same(m.t, "Xid", <-xids, device.Xid{UUID: uuid(card), Code: code})
}

func TestWatchFollowsTheInventory(t *testing.T) {
	alone(t, func() {
		state := h100s(2)
		state.Unloaded = true
		state.Cards[0].Unsupported = []string{"nvmlDeviceRegisterEvents"}
		m := newMachine(t, state)
		xids := m.watch()
		_, err := m.driver.Inventory(t.Context())
		saysNoDriver(t, err)

		m.Unloaded = false
		m.apply()
		m.inventory()
		m.awaitRegistrations(1, 1)
		for _, code := range []uint64{13, 31, 43} {
			m.raise(xids, 1, code)
		}

		m.Cards = append(m.Cards, h100s(3).Cards[2])
		m.apply()
		m.inventory()
		m.awaitRegistrations(2, 1)
		m.raise(xids, 2, 48)
		m.awaitRegistrations(0, 1)
		same(t, "registrations", m.registrations(), 3)

		m.Unloaded = true
		m.apply()
		_, err = m.driver.Inventory(t.Context())
		saysNoDriver(t, err)
		before := m.calls("nvmlDeviceRegisterEvents", uuid(1))
		m.Unloaded = false
		m.apply()
		eventually(t, "the driver is back", func() bool {
			_, err := m.driver.Inventory(t.Context())
			return err == nil
		})
		m.awaitRegistrations(1, before+1)
		m.raise(xids, 1, 79)
	})
}

func TestWatchOutlivesALostCard(t *testing.T) {
	alone(t, func() {
		m := newMachine(t, h100s(2))
		m.inventory()
		xids := m.watch()
		m.awaitRegistrations(0, 1)
		m.awaitRegistrations(1, 1)
		m.raise(xids, 0, 13)

		m.Cards[0].Lost = true
		m.apply()
		m.inventory()
		m.raise(xids, 0, 79)
		m.raise(xids, 1, 31)

		before := m.calls("nvmlDeviceRegisterEvents", uuid(0))
		m.Cards[0].Lost = false
		m.apply()
		m.inventory()
		m.awaitRegistrations(0, before+1)
		m.raise(xids, 0, 48)
	})
}

func TestWatchDoesNotSpin(t *testing.T) {
	alone(t, func() {
		base := newMachine(t, h100s(1))
		for name, code := range map[string]int{"a wait that fails": lost, "a wait that is interrupted": timeout} {
			t.Run(name, func(t *testing.T) {
				state := h100s(1)
				state.Faults = failing("nvmlEventSetWait_v2", code)
				m := base.sub(t, state)
				m.inventory()
				waits := func() int { return m.calls("nvmlEventSetWait_v2", "") }
				before, start := waits(), time.Now()
				m.watch()
				eventually(t, "it has waited again", func() bool { return waits() >= before+4 })
				// A slow machine only raises the bound.
				if n, bound := waits()-before, 4+int(time.Since(start)/(100*time.Millisecond)); n > bound {
					t.Errorf("got %d waits, want at most %d", n, bound)
				}
			})
		}
	})
}
