package main

import (
	"fmt"
	"math"
	"math/rand"
	"path/filepath"
	"slices"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/simulate"
)

const (
	firstSeed = 42
	// peakDemand is how much is asked for in a run, in percent of the cluster's GPUs.
	peakDemand = 130
)

// traces holds the allocation at 130% demand that the authors of FGD published for each.
var traces = []struct {
	name string
	fgd  float64
}{{"default", 95.39}, {"gpushare100", 86.90}, {"multigpu50", 97.18}, {"gpuspec33", 94.55}, {"cpu250", 93.41}}

// workload is a cluster, and the pods in their order of arrival.
type workload struct {
	nodes []simulate.Node
	pods  []simulate.Pod
}

func readTrace(dir, name string) (workload, error) {
	nodes, err := simulate.ReadNodes(filepath.Join(dir, "openb_node_list_gpu_node.csv"))
	if err != nil {
		return workload{}, err
	}
	pods, err := simulate.ReadPods(filepath.Join(dir, "openb_pod_list_"+name+".csv"))
	return workload{nodes, pods}, err
}

func (w workload) capacity() float64 {
	gpus := 0
	for _, n := range w.nodes {
		gpus += n.GPUs
	}
	return float64(gpus * simulate.WholeGPU)
}

// times returns so many copies of the nodes and of the pods.
func (w workload) times(copies int) workload {
	large := workload{slices.Repeat(w.nodes, copies), slices.Repeat(w.pods, copies)}
	for i := range large.nodes {
		large.nodes[i].Name += fmt.Sprint("-", i)
	}
	return large
}

// drawn shuffles the pods, brings them to peakDemand and shuffles the nodes. The odd steps, such as the number
// that is thrown away, are those of the protocol behind FGD's published figures.
func (w workload) drawn(seed int64) workload {
	random := rand.New(rand.NewSource(seed))
	random.Int()
	pods := slices.Clone(w.pods)
	random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	var demand float64
	for i := range pods {
		demand += pods[i].Demand()
	}
	limit := w.capacity() * peakDemand / 100
	for over := demand > limit; over; over = demand > limit {
		i := random.Intn(len(pods))
		demand -= pods[i].Demand()
		pods = slices.Delete(pods, i, i+1)
	}
	for grow := len(pods) == len(w.pods); grow; {
		p := w.pods[random.Intn(len(w.pods))]
		if grow = demand+float64(p.Share[gpu.VRAM]) <= limit; grow {
			pods, demand = append(pods, p), demand+p.Demand()
		}
	}
	nodes := make([]simulate.Node, len(w.nodes))
	for i, from := range random.Perm(len(nodes)) {
		nodes[i] = w.nodes[from]
	}
	return workload{nodes, pods}
}

// outcome is in percent of the cluster's GPUs: the allocation at two demands, and the demand at the first refusal.
type outcome struct{ atPeak, atFull, first float64 }

// fill places the pods, of which none leaves.
func (w workload) fill(newPlacer policy) (outcome, error) {
	books, empty := newBooks(w.nodes), bestFit{books: newBooks(w.nodes)}
	placer, err := newPlacer(w.nodes, books)
	if err != nil {
		return outcome{}, err
	}
	var arrived, allocated, first float64
	var atPeak, atFull []float64
	capacity := w.capacity()
	for i := range w.pods {
		p := &w.pods[i]
		arrived += p.Demand()
		if spot := placer.Place(p); spot.Node != simulate.Nowhere {
			if err := books.take(p, spot); err != nil {
				return outcome{}, err
			}
			allocated += p.Demand()
		} else if first == 0 && empty.Place(p).Node != simulate.Nowhere {
			first = 100 * arrived / capacity
		}
		switch math.Round(100 * arrived / capacity) {
		case peakDemand:
			atPeak = append(atPeak, 100*allocated/capacity)
		case 100:
			atFull = append(atFull, 100*allocated/capacity)
		}
	}
	return outcome{mean(atPeak), mean(atFull), first}, nil
}

// meanOutcome fills the cluster once for each seed.
func (w workload) meanOutcome(newPlacer policy, seeds int) (outcome, error) {
	var sum outcome
	for seed := range int64(seeds) {
		o, err := w.drawn(firstSeed + seed).fill(newPlacer)
		if err != nil {
			return outcome{}, err
		}
		n := float64(seeds)
		sum = outcome{sum.atPeak + o.atPeak/n, sum.atFull + o.atFull/n, sum.first + o.first/n}
	}
	return sum, nil
}

func mean(values []float64) float64 {
	var sum float64
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}
