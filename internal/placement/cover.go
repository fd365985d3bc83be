package placement

import (
	"cmp"
	"math"
	"slices"
)

// shortfall is something that evictions must free, such as the VRAM of one card.
type shortfall struct {
	missing int64
	frees   []int64 // by candidate
	// helpers holds the candidates that free any, those that free the most first.
	helpers []int
}

// cover looks for the fewest victims that make up some shortfalls, by branch and bound.
type cover struct {
	candidates []Candidate
	allowed    map[string]int

	best    []int
	bestSum int64
	found   bool

	shortfalls []shortfall
	lowest     int64 // the lowest priority of any helper
	chosen     []int
	// settled marks the candidates that are chosen, or that an earlier branch has tried.
	settled []bool
	drawn   map[string]int // by budget
	steps   int
}

// improve looks for better victims for these shortfalls than it has found for any before.
func (c *cover) improve(shortfalls []shortfall, steps int) {
	c.lowest = math.MaxInt32
	for k := range shortfalls {
		s := &shortfalls[k]
		for i, frees := range s.frees {
			if frees > 0 {
				s.helpers, c.lowest = append(s.helpers, i), min(c.lowest, c.priority(i))
			}
		}
		slices.SortStableFunc(s.helpers, func(i, j int) int {
			return cmp.Or(cmp.Compare(s.frees[j], s.frees[i]), cmp.Compare(c.priority(i), c.priority(j)))
		})
	}
	// The first descent takes a step for each victim, and is always paid for.
	c.shortfalls, c.steps = shortfalls, steps+len(c.candidates)
	c.settled, c.drawn = make([]bool, len(c.candidates)), map[string]int{}
	c.branch(0)
}

func (c *cover) priority(i int) int64 { return int64(c.candidates[i].Priority) }

// branch extends the chosen victims, whose priorities add up to sum.
func (c *cover) branch(sum int64) {
	var worst *shortfall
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
func (c *cover) evict(i, sign int) {
	c.drawn[c.candidates[i].Budget] += sign
	for k := range c.shortfalls {
		c.shortfalls[k].missing -= int64(sign) * c.shortfalls[k].frees[i]
	}
}

func (c *cover) affords(i int) bool {
	budget := c.candidates[i].Budget
	return budget == "" || c.drawn[budget] < c.allowed[budget]
}

// leastFor gives the fewest further victims that would make up s, were it the only shortfall.
func (c *cover) leastFor(s *shortfall) (least int, possible bool) {
	missing := s.missing
	var borrowed []string
	for _, i := range s.helpers {
		if missing <= 0 {
			break
		}
		if c.settled[i] || !c.affords(i) {
			continue
		}
		if budget := c.candidates[i].Budget; budget != "" {
			c.drawn[budget]++
			borrowed = append(borrowed, budget)
		}
		missing -= s.frees[i]
		least++
	}
	for _, budget := range borrowed {
		c.drawn[budget]--
	}
	return least, missing <= 0
}

// noWorse reports whether candidate i can stand in for j in any set of victims.
func (c *cover) noWorse(i, j int) bool {
	budget := c.candidates[i].Budget
	return c.priority(i) <= c.priority(j) && (budget == "" || budget == c.candidates[j].Budget) &&
		!slices.ContainsFunc(c.shortfalls, func(s shortfall) bool { return min(s.frees[i], s.missing) < min(s.frees[j], s.missing) })
}
