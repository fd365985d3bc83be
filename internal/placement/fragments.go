package placement

import (
	"cmp"
	"math"
	"slices"
)

const (
	// steps is the number of parts that a card is divided into here. Requests are rounded up to whole steps. Fragments, the free parts
	// of cards, are rounded down.
	steps = 1000
	// maxSizes and maxPivots bound the work of valueFragments.
	maxSizes  = 32
	maxPivots = 300
	// rareSize is the fraction of all requests below which a size is ignored. Otherwise even the rarest size would get a full price.
	rareSize = 0.005
	epsilon  = 1e-9
)

// sizeMix holds how often each size is asked for.
type sizeMix [steps + 1]float64

// fragmentValues holds the value of a fragment of each size, in cards.
type fragmentValues [steps + 1]float64

// valueFragments solves the cutting-stock problem: how few cards would hold the mix, if it could be packed at will?
// Its dual gives each size a price, the cards that one more request of that size would cost. A size that fits into what
// the others leave over anyway costs nothing. A fragment's value is the highest total price of requests that fit into it.
//
// The method is the revised simplex with column generation (Gilmore and Gomory). A column is a way to fill one card.
func valueFragments(mix *sizeMix) *fragmentValues {
	sizes := commonSizes(mix)
	n := len(sizes)
	// The first basis has one request on each card. cards is how often each column is used, and costs is 0 for the
	// columns that stand for holding more of a size than is asked for.
	inverse := make([][]float64, n)
	cards := make([]float64, n)
	costs := slices.Repeat([]float64{1}, n)
	for row, size := range sizes {
		inverse[row] = make([]float64, n)
		inverse[row][row] = 1
		cards[row] = mix[size] + epsilon*float64(row+1) // Unequal demands keep the method from going in circles.
	}
	var values fragmentValues
	for range maxPivots {
		prices := make([]float64, n)
		for row := range inverse {
			for i, v := range inverse[row] {
				prices[i] += costs[row] * v
			}
		}
		column := make([]float64, n)
		cost := 0.0
		if i := slices.IndexFunc(prices, func(price float64) bool { return price < -epsilon }); i >= 0 {
			column[i] = -1
		} else {
			cost = 1
			if fillCard(sizes, prices, &values, column) <= 1+epsilon {
				break // No way to fill a card improves on the basis.
			}
		}
		row := pivot(inverse, cards, column)
		if row < 0 {
			break
		}
		costs[row] = cost
	}
	return &values
}

// commonSizes returns the sizes that take up the most room.
func commonSizes(mix *sizeMix) []int {
	var total float64
	for _, demand := range mix {
		total += demand
	}
	var sizes []int
	for size := 1; size <= steps; size++ {
		if mix[size] > rareSize*total {
			sizes = append(sizes, size)
		}
	}
	slices.SortStableFunc(sizes, func(a, b int) int { return cmp.Compare(mix[b]*float64(b), mix[a]*float64(a)) })
	return sizes[:min(len(sizes), maxSizes)]
}

// fillCard solves the knapsack problem for every size of fragment. It counts into column the requests of each size that
// fill a whole card best, and returns their price.
func fillCard(sizes []int, prices []float64, values *fragmentValues, column []float64) float64 {
	*values = fragmentValues{}
	var last [steps + 1]int
	for i, size := range sizes {
		if prices[i] <= values[size]+epsilon {
			continue
		}
		for fragment := size; fragment <= steps; fragment++ {
			if v := values[fragment-size] + prices[i]; v > values[fragment] {
				values[fragment], last[fragment] = v, i
			}
		}
	}
	for fragment := steps; values[fragment] > 0; fragment -= sizes[last[fragment]] {
		column[last[fragment]]++
	}
	return values[steps]
}

// pivot brings a column into the basis. It returns the row whose column it replaced, or -1.
func pivot(inverse [][]float64, cards, column []float64) int {
	direction := make([]float64, len(column))
	leaving, least := -1, math.Inf(1)
	for row := range inverse {
		for i, v := range inverse[row] {
			direction[row] += v * column[i]
		}
		if direction[row] > epsilon && cards[row]/direction[row] < least {
			leaving, least = row, cards[row]/direction[row]
		}
	}
	if leaving < 0 {
		return -1
	}
	for i := range inverse[leaving] {
		inverse[leaving][i] /= direction[leaving]
	}
	for row := range inverse {
		if row != leaving {
			cards[row] -= least * direction[row]
			for i, v := range inverse[leaving] {
				inverse[row][i] -= direction[row] * v
			}
		}
	}
	cards[leaving] = least
	return leaving
}
