package occupancy

import (
	"cmp"
	"math"
	"slices"

	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// Place adds a pod to the best node that has room for it, and returns that node's name, or "" if none has.
func (c *Cluster) Place(p Pod) string {
	return c.placeAmong(p, c.suitable(p.Needs), func(n *Node) *Node { return n })
}

// PlaceOn is Place for one node.
func (c *Cluster) PlaceOn(p Pod, name string) string {
	i, known := c.index[name]
	if !known || c.nodes[i] == nil || !c.nodes[i].accepts(p.Needs) {
		return ""
	}
	return c.placeAmong(p, []int{i}, func(n *Node) *Node { return n })
}

// PlaceBeside is Place, but it takes a node with such a neighbour if one of those has room.
func (c *Cluster) PlaceBeside(p Pod, neighbour func(*Pod) bool) string {
	beside := slices.DeleteFunc(slices.Clone(c.suitable(p.Needs)), func(i int) bool {
		return c.nodes[i] == nil || !slices.ContainsFunc(c.nodes[i].pods, neighbour)
	})
	if name := c.placeAmong(p, beside, func(n *Node) *Node { return n }); name != "" {
		return name
	}
	return c.Place(p)
}

// PlaceOrPreempt is Place, and else adds the pod to a node on which its scheduler would preempt others for it. Those stay on the node.
func (c *Cluster) PlaceOrPreempt(p Pod) string {
	if name := c.Place(p); name != "" || !p.Needs.preempts || p.InTeam {
		return name
	}
	return c.placeAmong(p, c.suitable(p.Needs), func(n *Node) *Node { return n.afterPreemption(p.Needs) })
}

// placeAmong adds the pod to the best of these nodes, of which it judges the room as seen returns it.
func (c *Cluster) placeAmong(p Pod, indices []int, seen func(*Node) *Node) string {
	var views []*placement.Node
	best, fewestLeft := -1, int64(0)
	for _, i := range indices {
		if c.nodes[i] == nil {
			continue
		}
		n := seen(c.nodes[i])
		if p.Needs.managed {
			if c.policy.Fits(p.Needs.pod, n.view) {
				views = append(views, n.view)
			}
			continue
		}
		// The fullest node leaves the others for larger pods.
		if left, lacking := n.freeDevices(p.Needs); lacking == 0 && (best < 0 || left < fewestLeft) && c.policy.Fits(p.Needs.pod, n.view) {
			best, fewestLeft = i, left
		}
	}
	if choice, fits := c.policy.Best(p.Needs.pod, views); fits {
		best, p.Allocation = c.index[choice.Node.Name()], choice.Allocation
	}
	if best < 0 {
		return ""
	}
	c.nodes[best] = c.nodes[best].With(&p)
	return c.nodes[best].Name()
}

// Claim keeps room for a pod that waits: on a node that has it now, or else on the one that is nearest to having it.
// It returns that node's name, or "" if earlier claims and services have taken every node that suits the pod.
func (c *Cluster) Claim(p Pod) string {
	p.State = Claiming
	if name := c.Place(p); name != "" {
		return name
	}
	mayEnd := func(other *Pod) bool { return other.State != Claiming && (!other.Service || !p.Impatient) }
	nearest, leastLacking := -1, math.Inf(1)
	for _, i := range c.suitable(p.Needs) {
		if n := c.nodes[i]; n != nil && n.lackingCards(p.Needs) < leastLacking && c.HasRoom(n.Without(mayEnd), p.Needs) {
			nearest, leastLacking = i, n.lackingCards(p.Needs)
		}
	}
	if nearest < 0 {
		return ""
	}
	p.Allocation = nearestCards(p.Needs, c.nodes[nearest], mayEnd)
	c.nodes[nearest] = c.nodes[nearest].With(&p)
	return c.nodes[nearest].Name()
}

// nearestCards returns the cards that a managed pod would have once the fewest of a node's pods had ended.
func nearestCards(needs *Needs, n *Node, mayEnd func(*Pod) bool) workload.Allocation {
	if !needs.managed {
		return workload.Allocation{}
	}
	var others []placement.Candidate
	for _, other := range n.pods {
		if mayEnd(other) {
			others = append(others, placement.Candidate{Pod: other.Needs.pod, Allocation: other.Allocation})
		}
	}
	_, allocation, _ := placement.Victims(needs.pod, n.Without(mayEnd).view, others, nil) // It fits once all have ended.
	return allocation
}

// PlaceAll calls place for each pod, on a copy of the cluster. It returns that copy and each pod's node, or nil unless all have one.
func (c *Cluster) PlaceAll(pods []Pod, place func(*Cluster, Pod) string) (*Cluster, []string) {
	var tried []int
	for _, order := range c.orders(pods) {
		if slices.Equal(order, tried) {
			break
		}
		tried = order
		with, nodes := c.Clone(), make([]string, len(pods))
		failed := slices.ContainsFunc(order, func(i int) bool {
			nodes[i] = place(with, pods[i])
			return nodes[i] == ""
		})
		if !failed {
			return with, nodes
		}
	}
	return nil, nil
}

// Order returns the indices of the pods, in the order in which PlaceAll tries them first.
func (c *Cluster) Order(pods []Pod) []int { return c.orders(pods)[0] }

// orders returns the orders in which a gang's members are tried: those with the fewest suitable nodes first, and the largest first.
func (c *Cluster) orders(pods []Pod) [2][]int {
	var orders [2][]int
	for i := range pods {
		orders[0], orders[1] = append(orders[0], i), append(orders[1], i)
	}
	largerFirst := func(i, j int) int { return cmp.Compare(pods[j].Needs.cards, pods[i].Needs.cards) }
	slices.SortStableFunc(orders[0], func(i, j int) int {
		return cmp.Or(cmp.Compare(c.CountSuitable(pods[i].Needs), c.CountSuitable(pods[j].Needs)), largerFirst(i, j))
	})
	slices.SortStableFunc(orders[1], largerFirst)
	return orders
}
