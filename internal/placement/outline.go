package placement

import "quotient.dev/quotient/internal/gpu"

// outline is a few numbers that rule out most nodes of a busy cluster at a glance. A node's are the most that it has
// free, and a pod's the least that it needs.
type outline struct {
	cpu, memory int64
	// amount and share are about one card. A share is in parts per million.
	amount, share gpu.Amounts
}

func (o *outline) covers(need *outline) bool {
	return o.share[gpu.VRAM] >= need.share[gpu.VRAM] && o.amount[gpu.VRAM] >= need.amount[gpu.VRAM] &&
		o.share[gpu.TFlops] >= need.share[gpu.TFlops] && o.amount[gpu.TFlops] >= need.amount[gpu.TFlops] &&
		o.cpu >= need.cpu && o.memory >= need.memory
}

func (n *Node) drawOutline() outline {
	o := outline{cpu: n.free()[cpu], memory: n.free()[memory]}
	for c := range n.cards {
		free := n.freeOn(c)
		o.amount = o.amount.Max(free)
		for _, d := range gpu.Dimensions {
			// A share is rounded down to an amount, so one that is a little larger than what is free can still fit.
			o.share[d] = max(o.share[d], gpu.Scale(free[d]+1, gpu.WholeShare, n.capacity(c)[d]))
		}
	}
	return o
}

func (p *Pod) drawOutline() outline {
	o := outline{cpu: p.requests[cpu], memory: p.requests[memory]}
	for i := range p.wants {
		for d, size := range p.wants[i].Requests {
			switch size.Kind {
			case gpu.Absolute:
				o.amount[d] = max(o.amount[d], size.Value)
			case gpu.Share:
				o.share[d] = max(o.share[d], size.Value)
			}
		}
	}
	return o
}
