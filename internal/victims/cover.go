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
	// contributors holds the candidates that free some of it, those that free the most first.
	contributors []int
}

// Cover looks for the fewest victims that make up some shortfalls, by branch and bound. Of equal ones it takes the earlier candidates.
type Cover struct {
	Choice

	best    []int
	bestSum int64
	found   bool

	shortfalls []Shortfall
	lowest     int64 // the lowest priority of any contributor
	chosen     []int
	// decided marks the candidates that are chosen, or that an earlier branch has tried.
	decided   []bool
	evictions map[string]int // by budget
	steps     int
}

// Improve searches for victims that make up these shortfalls, in at most this many steps. It keeps them if they beat those of earlier calls.
func (c *Cover) Improve(shortfalls []Shortfall, steps int) {
	c.lowest = math.MaxInt32
	for k := range shortfalls {
		s := &shortfalls[k]
		for i, frees := range s.Frees {
			if frees > 0 {
				s.contributors = append(s.contributors, i)
				c.lowest = min(c.lowest, c.priority(i))
			}
		}
		slices.SortStableFunc(s.contributors, func(i, j int) int {
			return cmp.Or(cmp.Compare(s.Frees[j], s.Frees[i]), cmp.Compare(c.priority(i), c.priority(j)))
		})
	}
	c.shortfalls = shortfalls
	c.steps = steps + len(c.Candidates) // The first solution takes a step for each victim, and is always searched for.
	c.decided = make([]bool, len(c.Candidates))
	c.evictions = map[string]int{}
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
	leastCount, leastSum := len(c.chosen)+more, sum+int64(more)*c.lowest
	if c.found && cmp.Or(cmp.Compare(leastCount, len(c.best)), cmp.Compare(leastSum, c.bestSum)) >= 0 {
		return // This branch cannot beat the best so far.
	}
	if worst == nil {
		c.best, c.bestSum, c.found = slices.Clone(c.chosen), sum, true
		return
	}
	var tried []int
	for _, i := range worst.contributors {
		if c.decided[i] || !c.budgetAllows(i) {
			continue
		}
		c.decided[i] = true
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
		c.decided[i] = false
	}
}

// evict counts candidate i as gone, or with a sign of -1 as back.
func (c *Cover) evict(i, sign int) {
	c.evictions[c.Candidates[i].Budget] += sign
	for k := range c.shortfalls {
		c.shortfalls[k].Missing -= int64(sign) * c.shortfalls[k].Frees[i]
	}
}

func (c *Cover) budgetAllows(i int) bool {
	budget := c.Candidates[i].Budget
	return budget == "" || c.evictions[budget] < c.Allowed[budget]
}

// leastFor returns the fewest further victims that would make up s, were it the only shortfall.
func (c *Cover) leastFor(s *Shortfall) (least int, possible bool) {
	missing := s.Missing
	var counted []string
	for _, i := range s.contributors {
		if missing <= 0 {
			break
		}
		if c.decided[i] || !c.budgetAllows(i) {
			continue
		}
		if budget := c.Candidates[i].Budget; budget != "" {
			c.evictions[budget]++
			counted = append(counted, budget)
		}
		missing -= s.Frees[i]
		least++
	}
	for _, budget := range counted {
		c.evictions[budget]--
	}
	return least, missing <= 0
}

// noWorse reports whether candidate i can stand in for j in any set of victims.
func (c *Cover) noWorse(i, j int) bool {
	budget := c.Candidates[i].Budget
	return c.priority(i) <= c.priority(j) && (budget == "" || budget == c.Candidates[j].Budget) &&
		!slices.ContainsFunc(c.shortfalls, func(s Shortfall) bool { return min(s.Frees[i], s.Missing) < min(s.Frees[j], s.Missing) })
}
