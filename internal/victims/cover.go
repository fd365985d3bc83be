package victims

import (
	"cmp"
	"math"
	"slices"
)

// Shortfall is something that evictions must free, such as the VRAM of one card.
type Shortfall struct {
	Missing int64
	Frees   []int64 // by candidate
	// helpers holds the candidates that free any, those that free the most first.
	helpers []int
}

// Cover looks for the fewest victims that make up some shortfalls, by branch and bound. Of equal ones it takes the earlier candidates.
type Cover struct {
	Choice

	best    []int
	bestSum int64
	found   bool

	shortfalls []Shortfall
	lowest     int64 // the lowest priority of any helper
	chosen     []int
	// settled marks the candidates that are chosen, or that an earlier branch has tried.
	settled []bool
	drawn   map[string]int // by budget
	steps   int
}

// Improve looks for better victims for these shortfalls than it has found for any before.
func (c *Cover) Improve(shortfalls []Shortfall, steps int) {
	c.lowest = math.MaxInt32
	for k := range shortfalls {
		s := &shortfalls[k]
		for i, frees := range s.Frees {
			if frees > 0 {
				s.helpers, c.lowest = append(s.helpers, i), min(c.lowest, c.priority(i))
			}
		}
		slices.SortStableFunc(s.helpers, func(i, j int) int {
			return cmp.Or(cmp.Compare(s.Frees[j], s.Frees[i]), cmp.Compare(c.priority(i), c.priority(j)))
		})
	}
	// The first descent takes a step for each victim, and is always paid for.
	c.shortfalls, c.steps = shortfalls, steps+len(c.Candidates)
	c.settled, c.drawn = make([]bool, len(c.Candidates)), map[string]int{}
	c.branch(0)
}

// Best returns the best victims that it has found, if any will do.
func (c *Cover) Best() (victims []int, ok bool) { return c.best, c.found }

// branch extends the chosen victims, whose priorities add up to sum.
func (c *Cover) branch(sum int64) {
	var worst *Shortfall
	more := 0
	for k := range c.shortfalls {
		least, possible := c.leastFor(&c.shortfalls[k])
		if !possible {
			return
		}
		if least > more {
			worst, more = &c.shortfalls[k], least
		}
	}
	if c.found && cmp.Or(cmp.Compare(len(c.chosen)+more, len(c.best)), cmp.Compare(sum+int64(more)*c.lowest, c.bestSum)) >= 0 {
		return
	}
	if worst == nil {
		c.best, c.bestSum, c.found = slices.Clone(c.chosen), sum, true
		return
	}
	var tried []int
	for _, i := range worst.helpers {
		if c.settled[i] || !c.affords(i) {
			continue
		}
		c.settled[i] = true
		if c.steps > 0 && !slices.ContainsFunc(tried, func(j int) bool { return c.noWorse(j, i) }) {
			c.steps--
			c.chosen = append(c.chosen, i)
			c.evict(i, 1)
			c.branch(sum + c.priority(i))
			c.evict(i, -1)
			c.chosen = c.chosen[:len(c.chosen)-1]
		}
		tried = append(tried, i)
	}
	for _, i := range tried {
		c.settled[i] = false
	}
}

// evict counts candidate i as gone, or with a sign of -1 as back.
func (c *Cover) evict(i, sign int) {
	c.drawn[c.Candidates[i].Budget] += sign
	for k := range c.shortfalls {
		c.shortfalls[k].Missing -= int64(sign) * c.shortfalls[k].Frees[i]
	}
}

func (c *Cover) affords(i int) bool {
	budget := c.Candidates[i].Budget
	return budget == "" || c.drawn[budget] < c.Allowed[budget]
}

// leastFor returns the fewest further victims that would make up s, were it the only shortfall.
func (c *Cover) leastFor(s *Shortfall) (least int, possible bool) {
	missing := s.Missing
	var borrowed []string
	for _, i := range s.helpers {
		if missing <= 0 {
			break
		}
		if c.settled[i] || !c.affords(i) {
			continue
		}
		if budget := c.Candidates[i].Budget; budget != "" {
			c.drawn[budget]++
			borrowed = append(borrowed, budget)
		}
		missing -= s.Frees[i]
		least++
	}
	for _, budget := range borrowed {
		c.drawn[budget]--
	}
	return least, missing <= 0
}

// noWorse reports whether candidate i can stand in for j in any set of victims.
func (c *Cover) noWorse(i, j int) bool {
	budget := c.Candidates[i].Budget
	return c.priority(i) <= c.priority(j) && (budget == "" || budget == c.Candidates[j].Budget) &&
		!slices.ContainsFunc(c.shortfalls, func(s Shortfall) bool { return min(s.Frees[i], s.Missing) < min(s.Frees[j], s.Missing) })
}
