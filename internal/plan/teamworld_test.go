package plan

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
)

// specsOf reads a team from each line of YAML.
func specsOf(lines ...string) []team.Spec {
	specs := make([]team.Spec, len(lines))
	for i, line := range lines {
		if err := yaml.UnmarshalStrict([]byte("{"+line+"}"), &specs[i]); err != nil {
			panic(err)
		}
	}
	return specs
}

// teamsSnapshot splits the world's snapshot into a namespace for each team without children. Each gets the world's quota.
func (w *world) teamsSnapshot(specs []team.Spec, prices *Prices) *TeamsSnapshot {
	all := w.snapshot()
	s := &TeamsSnapshot{Now: all.Now, Tree: team.NewTree(specs), Nodes: all.Nodes, MaxReleases: all.MaxReleases, Prices: prices}
	for _, m := range w.machines {
		s.Capacity = s.Capacity.Add(m.model.Capacity.Times(int64(m.gpus)))
	}
	s.Unbound = map[types.UID]*occupancy.Needs{}
	for _, h := range all.Holders {
		if pod := h.Pod.Unpack(); all.Unplaced.Has(h.UID) {
			s.Unbound[h.UID] = occupancy.NeedsOf(pod, workload.Parse(pod).RequestSet, false)
		}
	}
	for _, spec := range specs {
		if len(s.Tree.Team(spec.Name).Children) > 0 {
			continue
		}
		n := TeamNamespace{spec.Name, *all}
		n.Waiting = slices.DeleteFunc(slices.Clone(all.Waiting), func(w Waiting) bool { return w.Pod.Namespace != spec.Name })
		n.Holders = slices.DeleteFunc(slices.Clone(all.Holders), func(h Holder) bool { return h.Pod.Unpack().Namespace != spec.Name })
		for _, h := range all.Holders {
			if h.Pod.Unpack().Namespace != spec.Name {
				n.Balance.Used = n.Balance.Used.Subtract(h.Usage)
			}
		}
		s.Namespaces = append(s.Namespaces, n)
	}
	return s
}

// teamsSummary is a plan for teams in one line, such as "promote a; lend b@n1; c waits Preempting; evict d".
func teamsSummary(p TeamsPlan) string {
	lists := map[string][]string{}
	for _, mark := range p.Marks {
		if mark.Borrowed {
			lists["demote"] = append(lists["demote"], mark.Holder.Name)
		} else {
			lists["promote"] = append(lists["promote"], mark.Holder.Name)
		}
	}
	var waits []string
	for _, n := range p.Namespaces {
		for _, r := range n.Release {
			verb := "release"
			if r.Borrowed {
				verb = "lend"
			}
			lists[verb] = append(lists[verb], strings.TrimSuffix(r.Pod.Name+"@"+r.Node, "@"))
		}
		if text := summary(Plan{Waits: n.Waits, Eviction: n.Eviction}); text != "" {
			waits = append(waits, text)
		}
	}
	var parts []string
	for _, verb := range []string{"demote", "promote", "release", "lend"} {
		if names := lists[verb]; names != nil {
			slices.Sort(names)
			parts = append(parts, verb+" "+strings.Join(names, " "))
		}
	}
	return strings.Join(append(parts, waits...), "; ")
}
