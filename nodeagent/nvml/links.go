//go:build linux && cgo

package nvml

import (
	"context"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// relinkEvery is how many inventories pass before NVLink is checked again. The answer can change: the links of an NVSwitch come up
// only when the fabric manager has started.
const relinkEvery = 12

// links is what the driver has said of NVLink. It is guarded by the Driver's lock.
type links struct {
	inventories int
	pairs       map[pair]link
}

// pair holds two UUIDs in order.
type pair [2]string

func pairOf(a, b string) pair { return pair{min(a, b), max(a, b)} }

type link struct {
	up bool
	// expires is the inventory at which to ask again.
	expires int
}

// peers lists those of the cards that are linked to this one.
func (l *links) peers(uuid string, cards []reading) []string {
	var peers []string
	for _, other := range cards {
		if l.pairs[pairOf(uuid, other.UUID)].up {
			peers = append(peers, other.UUID)
		}
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}

// updateLinks asks about the pairs of answering cards that are due. It asks for their peer-to-peer status, since the
// far end of a link may be a switch. Such a call can hang on either card, so it holds the gate of neither.
func (d *Driver) updateLinks(ctx context.Context, s *session, cards []reading) {
	var due [][2]*reading
	d.mu.Lock()
	d.links.inventories++
	now := d.links.inventories
	for i, a := range cards {
		for j, b := range cards[:i] {
			if a.answers && b.answers && d.links.pairs[pairOf(a.UUID, b.UUID)].expires <= now {
				due = append(due, [2]*reading{&cards[j], &cards[i]})
			}
		}
	}
	d.mu.Unlock()
	if len(due) == 0 || !s.has("nvmlDeviceGetP2PStatus") {
		return
	}

	// After a failure, the previous answers are kept.
	_, _ = runGated(ctx, &d.linking, func() (struct{}, error) {
		return within(s, func() (struct{}, error) {
			for _, p := range due {
				status, ret := p[0].handle.GetP2PStatus(p[1].handle, nvml.P2P_CAPS_INDEX_NVLINK)
				if ret == nvml.SUCCESS || ret == nvml.ERROR_NOT_SUPPORTED {
					d.mu.Lock()
					d.links.pairs[pairOf(p[0].UUID, p[1].UUID)] = link{
						up: ret == nvml.SUCCESS && status == nvml.P2P_STATUS_OK, expires: now + relinkEvery,
					}
					d.mu.Unlock()
				}
			}
			return struct{}{}, nil
		})
	})
}
