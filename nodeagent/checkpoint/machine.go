package checkpoint

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
)

// Hardware is what the machine has now.
type Hardware struct {
	// GPUs holds each card's capacity, by UUID.
	GPUs map[string]gpu.Amounts
	// NUMANodes holds Total and SystemReserved for each resource of each NUMA node.
	NUMANodes map[int32]Table
	// PinsMemory is false where the agent leaves memory unpinned, and so does not check that it fits.
	PinsMemory bool
}

// Table holds a Row for CPUs, memory and each size of hugepages.
type Table map[corev1.ResourceName]Row

// Row is one resource of a NUMA node, in a Block's units.
type Row struct {
	Total          int64 `json:"total"`
	SystemReserved int64 `json:"systemReserved"`
	Allocatable    int64 `json:"allocatable"`
	Reserved       int64 `json:"reserved"`
	// Free is 0 also where more is reserved than is allocatable, as it can be after the hardware changed.
	Free int64 `json:"free"`
}

// Machine is what the entries hold of the hardware. It is always computed from them, so it cannot drift.
type Machine struct {
	GPUs      map[string]gpu.Amounts `json:"gpus"`
	NICs      map[string]int64       `json:"nics"`
	NUMANodes map[int32]NUMANode     `json:"numaNodes"`
}

// NUMANode is what the entries hold of one NUMA node.
type NUMANode struct {
	Table Table `json:"table"`
	// Assignments is the number of requests that are pinned to it.
	Assignments int `json:"assignments"`
	// Cell holds this NUMA node, and the others that a request has together with it.
	Cell []int32 `json:"cell"`
}

// OnePerRequest returns the first entry of each GPU request, so that containers which share a request count once.
func OnePerRequest(entries []Entry) []Entry {
	type key struct {
		pod     types.UID
		request int
	}
	seen := make(map[key]bool, len(entries))
	firsts := make([]Entry, 0, len(entries))
	for _, e := range entries {
		if k := (key{e.Pod.UID, e.Request}); !seen[k] {
			seen[k] = true
			firsts = append(firsts, e)
		}
	}
	return firsts
}

// Derive adds the entries up. What they hold on NUMA nodes that the machine no longer has is left out.
func Derive(hardware Hardware, entries []Entry) Machine {
	m := Machine{GPUs: map[string]gpu.Amounts{}, NICs: map[string]int64{}, NUMANodes: map[int32]NUMANode{}}
	for id, table := range hardware.NUMANodes {
		node := NUMANode{Table: Table{}, Cell: []int32{id}}
		for name, row := range table {
			allocatable := max(row.Total-row.SystemReserved, 0)
			node.Table[name] = Row{Total: row.Total, SystemReserved: row.SystemReserved, Allocatable: allocatable, Free: allocatable}
		}
		m.NUMANodes[id] = node
	}
	for _, e := range OnePerRequest(entries) {
		m.add(&e)
	}
	return m
}

func (m Machine) add(e *Entry) {
	for _, g := range e.GPUs {
		m.GPUs[g.UUID] = m.GPUs[g.UUID].Add(g.Amounts)
	}
	for _, nic := range e.NICs {
		m.NICs[nic.Name] = gpu.Sum(m.NICs[nic.Name], nic.PPM)
	}
	for _, id := range e.Affinity {
		if node, ok := m.NUMANodes[id]; ok {
			node.Assignments++
			node.Cell = slices.Compact(slices.Sorted(slices.Values(slices.Concat(node.Cell, e.Affinity))))
			m.NUMANodes[id] = node
		}
	}
	for _, block := range e.Blocks {
		if node, ok := m.NUMANodes[block.NUMANode]; ok {
			row := node.Table[block.Resource]
			row.Reserved = gpu.Sum(row.Reserved, block.Size)
			row.Free = max(row.Allocatable-row.Reserved, 0)
			node.Table[block.Resource] = row
		}
	}
}

// fits returns an error if there is no room for e beside the others. NICs and CPUs are shared without limit, and are not checked.
func fits(hardware Hardware, others []Entry, e *Entry) error {
	if slices.ContainsFunc(others, func(o Entry) bool { return o.Pod.UID == e.Pod.UID && o.Request == e.Request }) {
		return nil
	}
	m := Derive(hardware, others)
	for _, g := range e.GPUs {
		capacity, used := hardware.GPUs[g.UUID], m.GPUs[g.UUID]
		for _, d := range gpu.Dimensions {
			if g.Amounts[d] > capacity.Subtract(used)[d] {
				return fmt.Errorf("it needs %s %s of GPU %s, and running containers hold %s of its %s",
					d, d.Describe(g.Amounts[d]), g.UUID, d.Describe(used[d]), d.Describe(capacity[d]))
			}
		}
	}
	if !hardware.PinsMemory {
		return nil
	}
	for _, id := range e.Affinity {
		if node := m.NUMANodes[id]; node.Assignments > 0 && !slices.Equal(node.Cell, e.Affinity) {
			return fmt.Errorf("it needs the NUMA nodes %v, and running containers hold node %d as part of %v", e.Affinity, id, node.Cell)
		}
	}
	for _, block := range e.Blocks {
		row := m.NUMANodes[block.NUMANode].Table[block.Resource]
		if block.Resource != corev1.ResourceCPU && block.Size > row.Free {
			return fmt.Errorf("it needs %s %s on NUMA node %d, and running containers hold %s of its %s",
				block.Resource, gpu.VRAM.Describe(block.Size), block.NUMANode, gpu.VRAM.Describe(row.Reserved), gpu.VRAM.Describe(row.Allocatable))
		}
	}
	return nil
}
