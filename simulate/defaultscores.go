package simulate

import "math"

// This file models the two default score plugins of kube-scheduler 1.37 that tell nodes apart by CPU and memory:
// NodeResourcesFit with the strategy LeastAllocated, and NodeResourcesBalancedAllocation. Both have the weight 1.

// amounts holds thousandths of a CPU, and MiB.
type amounts [2]int64

// assumed is what LeastAllocated counts for a pod that requests nothing.
var assumed = amounts{100, 200}

// usage is what the pods on a node request, as it is and with assumed in the place of zeros.
type usage struct{ requested, nonZero amounts }

func (u usage) with(p *Pod) usage {
	for r, request := range (amounts{p.CPUMilli, p.MemoryMiB}) {
		u.requested[r] += request
		if request == 0 {
			request = assumed[r]
		}
		u.nonZero[r] += request
	}
	return u
}

func (c *Cluster) bestByDefaultScores(p *Pod) int {
	best, bestScore := Nowhere, int64(-1)
	for i := range c.rows {
		size, before := amounts{c.rows[i].CPUMilli, c.rows[i].MemoryMiB}, c.usage[i]
		after := before.with(p)
		if after.requested[0] > size[0] || after.requested[1] > size[1] {
			continue
		}
		improvement := balance(after.requested, size) - balance(before.requested, size)
		if score := leastAllocated(after.nonZero, size) + (50+improvement)/2; score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

func leastAllocated(requested, size amounts) int64 {
	var sum, counted int64
	for r := range size {
		if size[r] > 0 {
			sum += max(size[r]-requested[r], 0) * 100 / size[r]
			counted++
		}
	}
	return sum / max(counted, 1)
}

func balance(requested, size amounts) int64 {
	if size[0] == 0 || size[1] == 0 {
		return 100
	}
	gap := math.Abs(float64(requested[0])/float64(size[0]) - float64(requested[1])/float64(size[1]))
	return int64((1 - gap/2) * 100)
}
