package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

// samples holds a figure from each round.
type samples []float64

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[max(int(math.Ceil(q*float64(len(s))))-1, 0)]
}

func (s samples) median() float64 { return s.quantile(0.5) }

// over divides round by round.
func (s samples) over(t samples) (ratios samples) {
	for i := range min(len(s), len(t)) {
		ratios = append(ratios, s[i]/t[i])
	}
	return ratios
}

// String returns the median, and the spread where there is one.
func (s samples) String() string {
	short := func(x float64) string {
		if x >= 100 {
			return strconv.FormatFloat(x, 'f', 0, 64)
		}
		return strconv.FormatFloat(x, 'g', 3, 64)
	}
	switch {
	case len(s) == 0:
		return "-"
	case slices.Min(s) == slices.Max(s):
		return short(s[0])
	}
	return fmt.Sprintf("%s (%s to %s)", short(s.median()), short(slices.Min(s)), short(slices.Max(s)))
}

// alternate measures two sides in turn, each first in every other round.
func alternate(ours, theirs func() float64) (a, b samples) {
	for round := range *rounds {
		if round%2 == 0 {
			b = append(b, theirs())
		}
		if a = append(a, ours()); round%2 == 1 {
			b = append(b, theirs())
		}
		progress("  %.4g against %.4g", a[round], b[round])
	}
	return a, b
}

// target bounds a median: that of the ratios if ofRatio is set, and else that of Quotient's figures. Its zero value is none.
type target struct {
	relation string
	bound    float64
	ofRatio  bool
}

func atMost(bound float64) target       { return target{"at most", bound, false} }
func ratioAtMost(bound float64) target  { return target{"at most", bound, true} }
func ratioAtLeast(bound float64) target { return target{"at least", bound, true} }

type table struct{ *tabwriter.Writer }

func (t *table) row(measure string, ours, baseline samples, goal target) {
	ratios := ours.over(baseline)
	if slices.Contains(baseline, 0) {
		ratios = nil
	}
	judged, text, verdict := ours, "", ""
	if goal != (target{}) {
		if text, verdict = fmt.Sprint(goal.relation, " ", goal.bound), "met"; goal.ofRatio {
			judged, text = ratios, text+"x"
		}
		if got := judged.median(); got != goal.bound && got > goal.bound == (goal.relation == "at most") {
			verdict = "MISSED"
		}
	}
	fmt.Fprintf(t, "%s\t%s\t%s\t%s\t%s\t%s\n", measure, ours, baseline, ratios, text, verdict)
}
