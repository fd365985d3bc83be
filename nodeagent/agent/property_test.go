package agent_test

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/test/objects"
)

// model is a runtime that keeps its own books of what it was granted.
type model struct {
	// claims holds those of each pod, by its name.
	claims map[string][]part
	// live holds the containers that have GPUs, by pod and name.
	live map[string]agent.Container
}

func slot(c agent.Container) string { return c.Pod.Name + "/" + c.Name }

// held counts each claim of which a container is live.
func (m model) held(live map[string]agent.Container) (cards map[string]gpu.Amounts, nics map[string]int64, pinned [2]int64) {
	cards, nics = map[string]gpu.Amounts{}, map[string]int64{}
	for name, parts := range m.claims {
		for _, p := range parts {
			if !slices.ContainsFunc(p.Containers, func(container string) bool { return live[name+"/"+container].ID != "" }) {
				continue
			}
			for _, g := range p.given.GPUs {
				cards[g.UUID] = cards[g.UUID].Add(g.Requests)
			}
			for _, nic := range p.given.NICs {
				nics[nic.Name] += nic.PPM
			}
			for _, numa := range p.given.NUMA {
				pinned[numa.ID] += numa.Resources["memory"]
			}
		}
	}
	return cards, nics, pinned
}

func (m model) fits(live map[string]agent.Container) bool {
	cards, _, pinned := m.held(live)
	return max(pinned[0], pinned[1]) <= 384*gpu.GiB &&
		!slices.ContainsFunc(slices.Collect(maps.Values(cards)), func(a gpu.Amounts) bool { return !objects.Card.Capacity.Covers(a) })
}

func drawPart(t *rapid.T, containers ...string) part {
	cards := rapid.SliceOfNDistinct(rapid.IntRange(0, 2), 1, 2, rapid.ID).Draw(t, "cards")
	p := vram(rapid.SampledFrom([]int64{4, 8, 12, 20}).Draw(t, "GiB"), cards...).in(containers...)
	if rapid.Bool().Draw(t, "strict") {
		p = p.strict(rapid.SampledFrom([]int64{1, 192, 300}).Draw(t, "memory"), int32(cards[0]/2))
	}
	if rapid.Bool().Draw(t, "rdma") {
		p = p.rdma(fmt.Sprint("mlx5_", cards[0]/2))
	}
	return p
}

func TestTheBooksAreThoseOfTheRuntimeWhateverHappens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, m := started(t), model{map[string][]part{}, map[string]agent.Container{}}
		var containers, ever []agent.Container
		for _, name := range []string{"a", "b", "c", "d"} {
			m.claims[name] = []part{drawPart(t, "main", "helper"), drawPart(t, "second")}
			c := pod(name, m.claims[name]...)
			containers = append(containers, c, sibling(c, "helper"), sibling(c, "second"))
		}
		pick := func(t *rapid.T) agent.Container {
			if len(ever) == 0 {
				t.Skip("no container yet")
			}
			return ever[rapid.IntRange(0, len(ever)-1).Draw(t, "container")]
		}
		end := func(match func(agent.Container) bool) {
			maps.DeleteFunc(m.live, func(_ string, c agent.Container) bool { return match(c) })
		}
		// relist lets some containers end unseen.
		relist := func(t *rapid.T) {
			r.running = nil
			for _, key := range rapid.Permutation(slices.Sorted(maps.Keys(m.live))).Draw(t, "order") {
				if rapid.IntRange(0, 4).Draw(t, "ends") == 4 {
					delete(m.live, key)
				} else {
					r.running = append(r.running, m.live[key])
				}
			}
		}
		create := func(t *rapid.T) {
			c := containers[rapid.IntRange(0, len(containers)-1).Draw(t, "container")]
			c.ID, c.Sandbox = fmt.Sprint(c.ID, len(ever)), fmt.Sprint(c.Sandbox, rapid.Bool().Draw(t, "sandbox"))
			ever = append(ever, c)
			delete(m.live, slot(c)) // The kubelet has ended the one before it.
			next := maps.Clone(m.live)
			next[slot(c)] = alive(granted(c))
			_, err := r.Create(t.Context(), c)
			if want := m.fits(next) && r.now().DiskErr == nil; want != (err == nil) {
				t.Fatalf("creating %s gives %v, want a grant: %t", c.ID, err, want)
			}
			if err == nil {
				m.live = next
				if !slices.ContainsFunc(r.now().Saved.Entries, func(e checkpoint.Entry) bool { return e.ID == c.ID }) {
					t.Fatalf("%s was granted, and is not on the disk", c.ID)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": create, "create more": create, "create yet more": create,
			"stop": func(t *rapid.T) {
				id := pick(t).ID
				r.Stop(id)
				end(func(c agent.Container) bool { return c.ID == id })
			},
			"stop a sandbox": func(t *rapid.T) {
				id := pick(t).Sandbox
				r.StopSandbox(id)
				end(func(c agent.Container) bool { return c.Sandbox == id })
			},
			"reconnect": func(t *rapid.T) {
				r.Disconnected(errAway)
				relist(t)
				r.Synchronize(r.running, nil)
			},
			"restart": func(t *rapid.T) {
				if relist(t); rapid.Bool().Draw(t, "checkpoint lost") {
					r.machine.With(func(m *machine) { m.Saved = checkpoint.Checkpoint{} })
				}
				r.restart()
			},
			"disk": func(t *rapid.T) {
				err := rapid.SampledFrom([]error{nil, nil, syscall.ENOSPC}).Draw(t, "fault")
				r.sample(func(m *machine) { m.DiskErr = err })
			},
			"": func(t *rapid.T) {
				cards, nics, pinned := m.held(m.live)
				got := r.Machine()
				equal(t, "cards", cards, got.GPUs)
				equal(t, "NICs", nics, got.NICs)
				equal(t, "pinned memory", pinned, [2]int64{got.NUMANodes[0].Table["memory"].Reserved, got.NUMANodes[1].Table["memory"].Reserved})
				equal(t, "killed", nil, r.now().Killed)
			},
		})
	})
}
