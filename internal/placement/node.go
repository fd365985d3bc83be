package placement

import (
	"encoding/binary"
	"iter"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Node is a node's hardware and what is taken of it. Only Add changes it.
type Node struct {
	// state is equal for nodes on which any pod that names no UUID would be placed alike.
	state   unique.Handle[state]
	outline outline
	*hardware
	taken
}

type state struct {
	layout unique.Handle[string]
	taken  string
}

// taken is what some pods hold of a node.
type taken struct {
	used   resources
	loads  []load      // by card
	pinned []resources // by zone
	cells  []cell      // in the order of their zones
}

// load is what is taken of one card.
type load struct {
	used gpu.Amounts
	pods int64
	// clients stays 0 on a card without a limit, so that it tells no nodes apart that are otherwise alike.
	clients int64
}

// Card describes one of a node's GPUs.
type Card struct {
	UUID              string
	Model             gpu.Model
	Used              gpu.Amounts
	Healthy, Excluded bool
}

// NewNode returns an empty node. gpuNode is nil for a node without GPUs. The error says how the GPUNode is broken;
// cards that are unhealthy or excluded merely take no new pods. The GPUNode's conditions are the caller's to judge.
func NewNode(node *corev1.Node, gpuNode *v1alpha1.GPUNode) (*Node, error) {
	h, err := newHardware(node, gpuNode)
	if err != nil {
		return nil, err
	}
	n := &Node{hardware: h, taken: h.nothingTaken()}
	n.updateState()
	return n, nil
}

func (h *hardware) nothingTaken() taken {
	return taken{loads: make([]load, len(h.cards)), pinned: make([]resources, len(h.zones))}
}

// Name returns the node's name.
func (n *Node) Name() string { return n.name }

// Clone returns a copy that can be added to without changing n.
func (n *Node) Clone() *Node {
	return &Node{n.state, n.outline, n.hardware, taken{n.used, slices.Clone(n.loads), slices.Clone(n.pinned), slices.Clone(n.cells)}}
}

// Add books a pod with its allocation, which is empty for a pod without GPUs. It may go over capacity, and it skips
// cards and NUMA nodes that the node no longer has.
func (n *Node) Add(p *Pod, a workload.Allocation) {
	n.add(n.takenBy(p, a))
	n.updateState()
}

// With returns a copy with these pods booked, as by Add.
func (n *Node) With(pods iter.Seq2[*Pod, workload.Allocation]) *Node {
	with := n.Clone()
	for p, a := range pods {
		with.add(n.takenBy(p, a))
	}
	with.updateState()
	return with
}

func (h *hardware) takenBy(p *Pod, a workload.Allocation) taken {
	t := h.nothingTaken()
	t.used = p.requests
	for uuid, held := range p.Holds(a) {
		if c := slices.Index(h.uuids, uuid); c >= 0 {
			if t.loads[c] = (load{used: held, pods: 1}); h.cards[c].maxClients != anyClients {
				t.loads[c].clients = p.clients(a, uuid)
			}
		}
	}
	for id, held := range p.pins(a) {
		if z := h.zoneIndex(id); z != unknown {
			t.pinned[z] = held
		}
	}
	// Which phase a bound pod is in is not known, so it holds the cells of all.
	for _, c := range a.Assignments {
		if len(c.NUMA) > 0 {
			t.addCell(cell{h.zonesOf(c.NUMA), 1})
		}
	}
	return t
}

func (t *taken) add(more taken) {
	t.used = t.used.plus(more.used)
	for c, l := range more.loads {
		t.loads[c] = load{t.loads[c].used.Add(l.used), t.loads[c].pods + l.pods, t.loads[c].clients + l.clients}
	}
	for z, r := range more.pinned {
		t.pinned[z] = t.pinned[z].plus(r)
	}
	for _, c := range more.cells {
		t.addCell(c)
	}
}

func (n *Node) updateState() {
	text := make([]byte, 0, 256)
	write := func(values ...int64) {
		for _, v := range values {
			text = binary.AppendVarint(text, v)
		}
	}
	write(n.used[:]...)
	for _, l := range n.loads {
		write(l.used[gpu.TFlops], l.used[gpu.VRAM], min(l.pods, 1), l.clients)
	}
	for _, r := range n.pinned {
		write(r[:]...)
	}
	for _, c := range n.cells {
		write(int64(c.zones))
	}
	n.state, n.outline = unique.Make(state{n.layout, string(text)}), n.drawOutline()
}

// Cards describes the node's GPUs, in the order of its GPUNode.
func (n *Node) Cards() []Card {
	cards := make([]Card, len(n.cards))
	for i, c := range n.cards {
		cards[i] = Card{n.uuids[i], n.models[c.model], n.loads[i].used, c.healthy, c.excluded}
	}
	return cards
}

// Fits reports whether there is a placement for p on n.
func (n *Node) Fits(p *Pod) bool { return n.outline.covers(&p.outline) && fit(p, n) != nil }

func (n *Node) free() resources { return n.allocatable.minus(n.used) }

func (n *Node) freeOn(c int) gpu.Amounts { return n.capacity(c).Subtract(n.loads[c].used) }

func (n *Node) freeClients(c int) int64 { return max(n.cards[c].maxClients-n.loads[c].clients, 0) }

// freeCards returns the free room of all usable cards, in cards.
func (n *Node) freeCards() float64 {
	var sum float64
	for c := range n.cards {
		if n.usable(c) {
			sum += fraction(n.freeOn(c), n.capacity(c))
		}
	}
	return sum
}
