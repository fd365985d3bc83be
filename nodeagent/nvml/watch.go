//go:build linux && cgo

package nvml

import (
	"context"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"quotient.dev/quotient/nodeagent/device"
)

// eventWait is how long one wait for an event lasts, and how often a wait that fails is retried.
const eventWait = 500 * time.Millisecond

// Watch calls report from its own goroutine. It does not load the driver: a card is watched from the first inventory
// in which it answers.
//
// Each card has an event set of its own, since a lost card makes every wait on its set fail.
func (d *Driver) Watch(ctx context.Context, report func(device.Xid)) {
	xids := make(chan device.Xid)
	watchers := map[*slot]*watcher{}
	for {
		d.mu.Lock()
		probed := d.probed
		for _, slot := range d.slots {
			r := slot.last
			w := watchers[slot]
			if r.answers && r.session.live() && (w == nil || !w.watches(r)) {
				watchers[slot] = &watcher{driver: d, slot: slot, session: r.session, uuid: r.UUID, xids: xids}
				go watchers[slot].run(ctx)
			}
		}
		d.mu.Unlock()

		select {
		case <-ctx.Done():
			return
		case <-probed:
		case xid := <-xids:
			report(xid)
		}
	}
}

// watcher waits for the events of one card in one session.
type watcher struct {
	driver  *Driver
	slot    *slot
	session *session
	uuid    string
	xids    chan<- device.Xid

	set nvml.EventSet
	// registered is the slot's count of arrivals when set was made, or 0 if a new set is needed.
	registered int
}

func (w *watcher) watches(r reading) bool { return r.session == w.session && r.UUID == w.uuid }

func (w *watcher) run(ctx context.Context) {
	s := w.session
	if !s.has("nvmlEventSetCreate") || !s.has("nvmlEventSetFree") || !s.has("nvmlDeviceRegisterEvents") ||
		!s.has("nvmlEventSetWait", "_v2") {
		return
	}
	_, _ = within(s, func() (struct{}, error) {
		defer w.replaceSet(ctx, nil)
		for ctx.Err() == nil && s.live() {
			// A wait can return early, with an error or without.
			next := time.After(eventWait)
			r, arrivals := w.driver.lastReading(w.slot)
			if r.answers && !w.watches(r) {
				break // Another watcher takes over.
			}
			if r.answers && arrivals != w.registered {
				w.register(ctx, r.handle, arrivals)
			}
			if w.set != nil && w.forward(ctx, eventWait) {
				continue
			}
			select {
			case <-next:
			case <-ctx.Done():
			case <-s.ended:
			}
		}
		return struct{}{}, nil
	})
}

// register makes a new set for the card. If that fails, the old one stays.
func (w *watcher) register(ctx context.Context, card nvml.Device, arrivals int) {
	set, ret := w.session.EventSetCreate()
	if ret != nvml.SUCCESS {
		return
	}
	ret = card.RegisterEvents(nvml.EventTypeXidCriticalError, set)
	if ret == nvml.SUCCESS {
		w.replaceSet(ctx, set)
	} else {
		_ = set.Free()
	}
	if ret == nvml.SUCCESS || ret == nvml.ERROR_NOT_SUPPORTED {
		w.registered = arrivals
	}
}

// replaceSet forwards the events that the old set still holds, and frees it.
func (w *watcher) replaceSet(ctx context.Context, set nvml.EventSet) {
	if w.set != nil {
		for more := true; more && ctx.Err() == nil; {
			more = w.forward(ctx, 0)
		}
		_ = w.set.Free()
	}
	w.set = set
}

// forward waits for one event, and reports whether there was one.
func (w *watcher) forward(ctx context.Context, timeout time.Duration) bool {
	event, ret := w.set.Wait(uint32(timeout.Milliseconds()))
	if ret != nvml.SUCCESS && ret != nvml.ERROR_TIMEOUT {
		w.registered = 0
	}
	if ret != nvml.SUCCESS || event.EventType&nvml.EventTypeXidCriticalError == 0 {
		return false
	}
	select {
	case w.xids <- device.Xid{UUID: w.uuid, Code: event.EventData}:
	case <-ctx.Done():
	}
	return true
}
