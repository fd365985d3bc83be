package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
)

var (
	cardNames     = []string{"GPU-a", "GPU-b"}
	nicNames      = []string{"mlx5_0", "mlx5_1"}
	numaIDs       = []int32{0, 1, 2}
	resourceNames = []corev1.ResourceName{"cpu", "memory", "hugepages-1Gi"}
)

// someOf keeps the order.
func someOf[T any](t *rapid.T, all []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(T) bool { return rapid.Bool().Draw(t, "left out") })
}

func upTo(t *rapid.T, most int64) int64 { return rapid.Int64Range(0, most).Draw(t, "amount") }

func drawHardware(t *rapid.T) Hardware {
	h := Hardware{GPUs: map[string]gpu.Amounts{}, NUMANodes: map[int32]Table{}, PinsMemory: upTo(t, 3) < 3}
	for _, uuid := range cardNames[upTo(t, 5)/5:] {
		h.GPUs[uuid] = gpu.Amounts{8 - upTo(t, 8), 8 - upTo(t, 8)}
	}
	for _, id := range numaIDs[upTo(t, 5)/5:] {
		h.NUMANodes[id] = Table{}
		for _, name := range resourceNames[:3-upTo(t, 5)/5] {
			h.NUMANodes[id][name] = Row{Total: 8 - upTo(t, 8), SystemReserved: upTo(t, 2)}
		}
	}
	return h
}

// drawContainers returns those of a few pods, each with two claims. The containers of a claim hold the same.
func drawContainers(t *rapid.T) []Entry {
	var all []Entry
	for _, uid := range []types.UID{"c", "a", "b"} {
		for claim, containers := range [][]string{{"worker", "helper"}, {"setup"}} {
			e := Entry{Pod: Pod{UID: uid}, Sandbox: string(uid), Request: claim, Affinity: someOf(t, numaIDs)}
			for _, uuid := range someOf(t, cardNames) {
				e.GPUs = append(e.GPUs, GPU{UUID: uuid, Amounts: gpu.Amounts{upTo(t, 4), upTo(t, 4)}})
			}
			for _, name := range someOf(t, nicNames) {
				e.NICs = append(e.NICs, NIC{Name: name, PPM: upTo(t, 1e6)})
			}
			for _, id := range e.Affinity {
				for _, name := range someOf(t, resourceNames) {
					e.Blocks = append(e.Blocks, Block{id, name, upTo(t, 5)})
				}
			}
			for _, e.Container = range containers {
				all = append(all, e)
			}
		}
	}
	return all
}

// model holds the running containers by pod and name, and answers each question by looking at all of them again.
type model map[string]Entry

func keyOf(e Entry) string { return string(e.Pod.UID) + "/" + e.Container }

func (m model) entries() (all []Entry) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		all = append(all, m[key])
	}
	return all
}

func (m model) claims() map[string]Entry {
	claims := map[string]Entry{}
	for _, e := range m {
		claims[fmt.Sprint(e.Pod.UID, "/", e.Request)] = e
	}
	return claims
}

func (m model) machine(h Hardware) Machine {
	want := Machine{GPUs: map[string]gpu.Amounts{}, NICs: map[string]int64{}, NUMANodes: map[int32]NUMANode{}}
	for _, e := range m.claims() {
		for _, g := range e.GPUs {
			want.GPUs[g.UUID] = gpu.Amounts{want.GPUs[g.UUID][0] + g.Amounts[0], want.GPUs[g.UUID][1] + g.Amounts[1]}
		}
		for _, nic := range e.NICs {
			want.NICs[nic.Name] += nic.PPM
		}
	}
	for id, table := range h.NUMANodes {
		want.NUMANodes[id] = m.numaNode(id, table)
	}
	return want
}

func (m model) numaNode(id int32, table Table) NUMANode {
	node, cell := NUMANode{Table: Table{}}, map[int32]bool{id: true}
	reserved := map[corev1.ResourceName]int64{}
	for name := range table {
		reserved[name] = 0
	}
	for _, e := range m.claims() {
		if slices.Contains(e.Affinity, id) {
			node.Assignments++
			for _, other := range e.Affinity {
				cell[other] = true
			}
		}
		for _, block := range e.Blocks {
			if block.NUMANode == id {
				reserved[block.Resource] += block.Size
			}
		}
	}
	for name, held := range reserved {
		total, system := table[name].Total, table[name].SystemReserved
		node.Table[name] = Row{total, system, max(total-system, 0), held, max(total-system-held, 0)}
	}
	node.Cell = slices.Sorted(maps.Keys(cell))
	return node
}

// admits looks at the machine as it would be with e: nothing that e adds to may then be over.
func (m model) admits(h Hardware, e Entry) bool {
	others := maps.Clone(m)
	delete(others, keyOf(e))
	then := maps.Clone(others)
	if then[keyOf(e)] = e; len(then.claims()) == len(others.claims()) {
		return true
	}
	machine := then.machine(h)
	for _, g := range e.GPUs {
		for d, amount := range g.Amounts {
			if amount > 0 && machine.GPUs[g.UUID][d] > h.GPUs[g.UUID][d] {
				return false
			}
		}
	}
	if !h.PinsMemory {
		return true
	}
	for _, block := range e.Blocks {
		row, present := machine.NUMANodes[block.NUMANode].Table[block.Resource]
		if block.Resource != "cpu" && block.Size > 0 && (!present || row.Reserved > row.Allocatable) {
			return false
		}
	}
	for _, id := range e.Affinity {
		if _, present := h.NUMANodes[id]; present {
			if cell := others.numaNode(id, nil); cell.Assignments > 0 && !slices.Equal(cell.Cell, e.Affinity) {
				return false
			}
		}
	}
	return true
}

func TestTheStateEqualsOneDerivedAfreshFromItsEntries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hardware, containers, running := drawHardware(t), drawContainers(t), model{}
		store, disk := flushed(holding())
		created := 0
		create := func(t *rapid.T) Entry {
			e := rapid.SampledFrom(containers).Draw(t, "container")
			created++
			e.ID = fmt.Sprint(created)
			return e
		}
		release := func(match func(Entry) bool) {
			store.Release(match)
			maps.DeleteFunc(running, func(_ string, e Entry) bool { return match(e) })
		}
		reserve := func(t *rapid.T) {
			e := create(t)
			admitted, err := running.admits(hardware, e), store.Reserve(t.Context(), hardware, e)
			same(t, fmt.Sprintf("success and a full disk, with the error %v", err), [2]bool{err == nil, errors.Is(err, errFull)}, [2]bool{admitted && !disk.full, admitted && disk.full})
			if err == nil {
				running[keyOf(e)] = e
				same(t, "the entries on disk", disk.checkpoint(t).Entries, running.entries())
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": reserve, "create again": reserve, "create more": reserve,
			"stop": func(t *rapid.T) { release(isContainer(fmt.Sprint(int64(created) - upTo(t, 5)))) },
			"stop a sandbox": func(t *rapid.T) {
				sandbox := create(t).Sandbox
				release(func(e Entry) bool { return e.Sandbox == sandbox })
			},
			"synchronize": func(t *rapid.T) {
				var listed []Entry
				clear(running)
				for range upTo(t, 6) {
					e := create(t)
					listed, running[keyOf(e)] = append(listed, e), e
				}
				store.Replace(listed)
			},
			"change the hardware":    func(t *rapid.T) { hardware = drawHardware(t) },
			"fill or clear the disk": func(t *rapid.T) { disk.full = upTo(t, 3) == 3 },
			"flush and restart": func(t *rapid.T) {
				if store.Flush(); !disk.full {
					check(t, store.Err())
					store = NewManager(disk, disk.checkpoint(t))
				}
			},
			"": func(t *rapid.T) {
				same(t, "the checkpoint", store.Current(), holding(running.entries()...))
				same(t, "the machine", Derive(hardware, store.Current().Entries), running.machine(hardware))
			},
		})
	})
}

func TestOnUnchangedHardwareNothingIsOvercommittedAndCellsDoNotOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hardware, containers := drawHardware(t), drawContainers(t)
		hardware.PinsMemory = true
		store, _ := flushed(holding())
		for _, e := range rapid.Permutation(containers).Draw(t, "order") {
			_ = store.Reserve(t.Context(), hardware, e) // Many do not fit.
		}
		entries := store.Current().Entries
		machine := Derive(hardware, entries)
		for uuid, held := range machine.GPUs {
			same(t, "whether "+uuid+" covers what is held", hardware.GPUs[uuid].Covers(held), true)
		}
		for id, node := range machine.NUMANodes {
			for _, name := range resourceNames[1:] {
				row := node.Table[name]
				same(t, fmt.Sprint("reserved and free ", name), row.Reserved+row.Free, row.Allocatable)
			}
			for _, e := range entries {
				if slices.Contains(e.Affinity, id) {
					same(t, fmt.Sprint("the cell of node ", id), node.Cell, e.Affinity)
				}
			}
		}
	})
}
