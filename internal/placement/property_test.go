package placement_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/placement"
)

func TestNothingIsOverCapacityAndOnlyWhatCannotFitIsRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, policy := drawMachine(t, "n"), placement.NewPolicy()
		for range 6 {
			if len(m.guests) > 0 && oneIn(t, 5, "departure") {
				m.guests = m.guests[1:]
			}
			j, n := drawJob(t, 4), m.rebuilt(t)
			p := j.forPlacement()
			room, fits, refusals := m.hasRoom(guest{job: j}), n.Fits(p), placement.Explain(p, nodes{n})
			choice := place(policy, p, n)
			if placed := choice.Node != nil; placed != room || fits != room || (len(refusals) == 0) != room {
				t.Fatalf("there is room: %t, but placed: %t, fits: %t, refusals: %v", room, placed, fits, refusals)
			}
			if !room {
				continue
			}
			g := guest{j, choice.Allocation}
			m.admit(t, g)
			for _, card := range n.Cards() {
				if want := m.used(card.UUID); card.Used != want || p.Holds(g.allocation)[card.UUID] != g.holds(card.UUID) {
					t.Fatalf("card %s shows %v, want %v; the pod holds %v", card.UUID, card.Used, want, p.Holds(g.allocation))
				}
			}
			m.checkNICs(t, g)
		}
	})
}

func (m *machine) checkNICs(t *rapid.T, last guest) {
	status := m.gpuNode.Status
	for _, nic := range status.NICs {
		if ppm := m.sum(func(g guest) int64 { return g.ppm(nic.Name) }); ppm > 1e6 {
			t.Fatalf("%d parts per million of %s are given out", ppm, nic.Name)
		}
	}
	for i, c := range last.gpuRequests {
		want := 0
		if c.RDMA {
			want = max(c.Count*len(status.NICs)/len(status.GPUs), 1)
		}
		if got := last.allocation.Assignments[i].NICs; len(got) != want {
			t.Fatalf("claim %d has the NICs %v, want %d", i, got, want)
		}
	}
}

// Rank remembers no scores, so this also shows that what Best remembers is never stale.
func TestBestIsTheFirstOfRank(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy, twins := placement.NewPolicy(), drawMachine(t, "twin")
		cluster := nodes{drawMachine(t, "a").rebuilt(t), twins.rebuilt(t), twins.rebuilt(t)}
		jobs := []job{drawJob(t, 2), drawJob(t, 2), drawJob(t, 1)}
		for range 8 {
			p := rapid.SampledFrom(jobs).Draw(t, "job").forPlacement()
			policy.Observe(p, slices.Values(cluster))
			ranked := policy.RankAnew(p, cluster)
			if !slices.EqualFunc(policy.Rank(p, cluster), ranked, func(n *placement.Node, c placement.Choice) bool { return n == c.Node }) {
				t.Fatal("Rank differs from a search on every node")
			}
			if fitting := slices.DeleteFunc(slices.Clone(cluster), func(n *placement.Node) bool { return !n.Fits(p) }); len(ranked) != len(fitting) {
				t.Fatalf("%d nodes are ranked, and %d fit", len(ranked), len(fitting))
			}
			best, ok := policy.Best(p, cluster)
			if ok != (len(ranked) > 0) {
				t.Fatalf("Best gives %t, and Rank %d nodes", ok, len(ranked))
			}
			if !ok {
				continue
			}
			if diff := cmp.Diff(ranked[0].Allocation, best.Allocation); diff != "" || best.Node != ranked[0].Node {
				t.Fatalf("Best gives %s, and Rank %s\n%s", where(best), where(ranked[0]), diff)
			}
			best.Node.Add(p, best.Allocation)
		}
	})
}
