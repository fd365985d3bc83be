package placement

import "slices"

// RankAnew is Rank with a search on every node, and with what that finds there.
func (policy *Policy) RankAnew(p *Pod, nodes []*Node) []Choice {
	var choices []Choice
	scores := map[*Node]score{}
	for _, n := range nodes {
		if np, s := policy.place(p, n); np != nil {
			choices = append(choices, Choice{n, np.allocation()})
			scores[n] = s
		}
	}
	slices.SortStableFunc(choices, func(a, b Choice) int { return scores[a.Node].compare(scores[b.Node]) })
	return choices
}
