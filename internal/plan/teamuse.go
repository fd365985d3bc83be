package plan

import (
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/team"
)

// TeamUse is what a plan knows of one team with its children.
type TeamUse struct {
	// Borrowed is what the counted pods use outside its guarantee.
	Borrowed gpu.Usage
	// Guaranteed holds the pods that their own team's guarantee has room for, and that the plan does not release.
	Guaranteed []types.UID
}

// Uses returns that of each team.
func (p *TeamsPlan) Uses() map[*team.Team]TeamUse {
	uses := map[*team.Team]TeamUse{}
	for _, t := range p.cycle.leaves {
		marked, waiting := t.markedUsage(), t.guaranteedWaiting()
		for above := range t.andAncestors() {
			borrowed := marked
			for _, u := range t.units {
				if above != t && u.guarantor.depth >= above.depth && u.isMarked() && !u.uncounted() {
					borrowed = borrowed.Subtract(u.usage)
				}
			}
			sum := uses[above.Team]
			uses[above.Team] = TeamUse{sum.Borrowed.Add(borrowed), append(sum.Guaranteed, waiting...)}
		}
	}
	return uses
}

func (t *teamState) markedUsage() (sum gpu.Usage) {
	for _, n := range t.namespaces {
		for i := range n.snapshot.Holders {
			if h := &n.snapshot.Holders[i]; h.Borrowed && !h.Uncounted {
				sum = sum.Add(h.Usage)
			}
		}
	}
	return sum
}

func (t *teamState) guaranteedWaiting() (pods []types.UID) {
	for _, e := range t.queue {
		if e.guarantor == t && !e.released {
			for _, w := range e.members {
				pods = append(pods, w.Pod.UID)
			}
		}
	}
	return pods
}
