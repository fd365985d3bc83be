package placement

import (
	"slices"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// ask is what a claim comes to on one card.
type ask struct {
	request gpu.Amounts
	// whole is true for a request of all of a dimension, which shares its card with nobody.
	whole bool
	// clients is how many of the card's MPS clients it takes: one for each container of a share.
	clients int64
	// obstacle is the first Reason that keeps the claim off the card, if any.
	obstacle Reason
}

// on returns what the claim comes to on an empty card of model m.
func (w *want) on(m gpu.Model) ask {
	price := w.On(m)
	a := ask{request: price.Requests, whole: price.Alone(m.Capacity)}
	if !price.Whole(m.Capacity) {
		a.clients = int64(len(w.Containers))
	}
	_, aboveLimit := w.AboveLimitOn(m)
	switch {
	case !w.AllowsModel(m.Name):
		a.obstacle = ReasonModel
	case sizeless(m): // What stops the claim is that the card has failed.
	case !m.Capacity.Covers(a.request):
		a.obstacle = ReasonTooLarge
	case aboveLimit:
		a.obstacle = ReasonAboveLimit
	case w.paidOnly && !w.Price.Covers(price):
		a.obstacle = ReasonPrice
	}
	return a
}

// need returns the least that must be free for the request. One of 0 still cannot join a card that is fully reserved.
func (a ask) need() gpu.Amounts { return a.request.Max(gpu.Amounts{1, 1}) }

// obstacleOn returns the first Reason that keeps claim w, which comes to a, off card c as it is now.
func (n *Node) obstacleOn(c int, w *want, a ask) Reason {
	free, need := n.freeOn(c), a.need()
	switch {
	case a.obstacle != none:
		return a.obstacle
	case !w.AllowsUUID(n.uuids[c]):
		return ReasonUUID
	case w.strict() && n.cards[c].zone == unknown:
		return ReasonNUMAUnknown
	case !n.usable(c):
		return ReasonUnusable
	case a.clients > 0 && n.cards[c].obstacle() == CardWithoutMPS:
		return ReasonNoMPS
	case a.whole && n.loads[c].pods > 0:
		return ReasonNotEmpty
	case a.clients > n.freeClients(c):
		return ReasonClients
	case free[gpu.VRAM] < need[gpu.VRAM]:
		return ReasonVRAM
	case free[gpu.TFlops] < need[gpu.TFlops]:
		return ReasonTFlops
	}
	return none
}

// draft is a placement of one pod on one node, while it is being worked out.
type draft struct {
	pod   *Pod
	node  *Node
	asks  []ask      // by claim and card
	picks []pick     // by claim
	on    []claimSet // by card
}

// pick is what one claim has been given.
type pick struct {
	cards []int
	// zones and pins are set for a strict claim. pins is by zone.
	zones zoneSet
	pins  []resources
}

func newDraft(p *Pod, n *Node) *draft {
	d := &draft{p, n, make([]ask, 0, len(p.wants)*len(n.cards)), make([]pick, len(p.wants)), make([]claimSet, len(n.cards))}
	for i := range p.wants {
		w := &p.wants[i]
		var onModel ask
		for c := range n.cards {
			if c == 0 || n.cards[c].model != n.cards[c-1].model {
				onModel = w.on(n.models[n.cards[c].model])
			}
			d.asks = append(d.asks, ask{onModel.request, onModel.whole, onModel.clients, n.obstacleOn(c, w, onModel)})
		}
	}
	return d
}

// blank returns a draft for the same pod and node with nothing picked.
func (d *draft) blank() *draft {
	return &draft{d.pod, d.node, d.asks, make([]pick, len(d.picks)), make([]claimSet, len(d.on))}
}

func (d *draft) clone() *draft {
	c := &draft{d.pod, d.node, d.asks, slices.Clone(d.picks), slices.Clone(d.on)}
	for i := range c.picks {
		c.picks[i].cards = slices.Clone(c.picks[i].cards)
	}
	return c
}

func (d *draft) ask(i, c int) ask { return d.asks[i*len(d.on)+c] }

// open counts the cards that claim i could have if it were the pod's only one.
func (d *draft) open(i int) int {
	count := 0
	for c := range d.on {
		if d.ask(i, c).obstacle == none {
			count++
		}
	}
	return count
}

// hold returns what these claims would hold of card c together.
func (d *draft) hold(c int, claims claimSet) gpu.Amounts {
	var most gpu.Amounts
	for _, phase := range d.pod.phases {
		var sum gpu.Amounts
		for i := range (phase & claims).all() {
			sum = sum.Add(d.ask(i, c).request)
		}
		most = most.Max(sum)
	}
	return most
}

// clients is hold for the clients of MPS.
func (d *draft) clients(c int, claims claimSet) (most int64) {
	for _, phase := range d.pod.phases {
		var sum int64
		for i := range (phase & claims).all() {
			sum += d.ask(i, c).clients
		}
		most = max(most, sum)
	}
	return most
}

// admits reports whether claim i can have card c beside the claims that have it already.
func (d *draft) admits(i, c int) bool {
	a := d.ask(i, c)
	if zones := d.picks[i].zones; a.obstacle != none || zones != 0 && !d.within(zones, i, c) {
		return false
	}
	for _, phase := range d.pod.phases {
		if !phase.has(i) {
			continue
		}
		for other := range (phase & d.on[c]).all() {
			if a.whole || d.ask(other, c).whole {
				return false
			}
		}
	}
	all := d.on[c] | 1<<i
	return d.on[c] == 0 || d.node.freeOn(c).Covers(d.hold(c, all)) && d.clients(c, all) <= d.node.freeClients(c)
}

func (d *draft) take(i, c int) {
	d.picks[i].cards = append(d.picks[i].cards, c)
	d.on[c] |= 1 << i
}

// untake undoes claim i's last take.
func (d *draft) untake(i int) {
	cards := d.picks[i].cards
	d.on[cards[len(cards)-1]] &^= 1 << i
	d.picks[i].cards = cards[:len(cards)-1]
}

// allocation returns a finished draft in the form that is stored.
func (d *draft) allocation() workload.Allocation {
	var a workload.Allocation
	for i, pick := range d.picks {
		w := &d.pod.wants[i]
		given := workload.Assignment{Containers: slices.Clone(w.Containers)}
		for _, c := range slices.Sorted(slices.Values(pick.cards)) {
			given.GPUs = append(given.GPUs, workload.AllocatedGPU{UUID: d.node.uuids[c], Requests: d.ask(i, c).request})
		}
		if w.RDMA {
			given.NICs = d.nicsOf(i)
		}
		for z, pin := range pick.pins {
			if pick.zones.has(z) {
				given.NUMA = append(given.NUMA, workload.AllocatedNUMA{ID: d.node.zones[z].id, Resources: pin.stored()})
			}
		}
		a.Assignments = append(a.Assignments, given)
	}
	return a
}
