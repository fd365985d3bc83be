package placement

import "quotient.dev/quotient/internal/gpu"

// fitBounds is a quick test that rules out most nodes of a busy cluster. A node's bounds are the most that it has free, and a pod's
// are the least that it needs.
type fitBounds struct {
	cpu, memory int64
	// amount and share are about one card. A share is in parts per million.
	amount, share gpu.Amounts
}

func (b *fitBounds) covers(need *fitBounds) bool {
	return b.share[gpu.VRAM] >= need.share[gpu.VRAM] && b.amount[gpu.VRAM] >= need.amount[gpu.VRAM] &&
		b.share[gpu.TFlops] >= need.share[gpu.TFlops] && b.amount[gpu.TFlops] >= need.amount[gpu.TFlops] &&
		b.cpu >= need.cpu && b.memory >= need.memory
}

func (n *Node) computeBounds() fitBounds {
	b := fitBounds{cpu: n.free()[cpu], memory: n.free()[memory]}
	for c := range n.cards {
		free := n.freeOn(c)
		b.amount = b.amount.Max(free)
		for _, d := range gpu.Dimensions {
			// A share is rounded down to an amount, so one that is a little larger than what is free can still fit.
			b.share[d] = max(b.share[d], gpu.Scale(free[d]+1, gpu.WholeShare, n.capacity(c)[d]))
		}
	}
	return b
}

func (p *Pod) computeBounds() fitBounds {
	b := fitBounds{cpu: p.nodeResources[cpu], memory: p.nodeResources[memory]}
	for i := range p.gpuRequests {
		for d, size := range p.gpuRequests[i].Requests {
			switch size.Kind {
			case gpu.Absolute:
				b.amount[d] = max(b.amount[d], size.Value)
			case gpu.Share:
				b.share[d] = max(b.share[d], size.Value)
			}
		}
	}
	return b
}
