package simulate

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// The plot's edges, in an image of 720 by 440.
const (
	plotLeft, plotRight = 70.0, 690.0
	plotTop, plotBottom = 50.0, 380.0
)

// WriteCurve draws the allocation against the demand that has arrived, as SVG. It holds no text from the input.
func (r *Result) WriteCurve(w io.Writer) error {
	c := r.cluster
	perMilli := c.percent(1)
	var total float64
	for i := range r.pods {
		total += r.pods[i].Demand() * perMilli
	}
	step := tickStep(max(total, 100))
	widest := math.Ceil(max(total, 100)/step) * step
	x := func(percent float64) float64 { return plotLeft + percent/widest*(plotRight-plotLeft) }
	y := func(percent float64) float64 { return plotBottom - percent/100*(plotBottom-plotTop) }

	var b strings.Builder
	line := func(x1, y1, x2, y2 float64, style string) {
		fmt.Fprintf(&b, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" %s/>`+"\n", x1, y1, x2, y2, style)
	}
	label := func(x, y float64, anchor, text string) {
		fmt.Fprintf(&b, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, text)
	}
	const grid, ideal, actual = `stroke="#e2e2e2"`, `stroke="#767676" stroke-dasharray="5 4"`, `stroke="#1762b8" stroke-width="2.5"`
	b.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" width="720" height="440" viewBox="0 0 720 440" role="img" font-family="sans-serif" font-size="13" fill="#222">
<title>GPU allocation as pods arrive</title>
<rect width="720" height="440" fill="#fff"/>
`)
	for tick := 0.0; tick <= 100; tick += 20 {
		line(plotLeft, y(tick), plotRight, y(tick), grid)
		label(plotLeft-8, y(tick)+4, "end", fmt.Sprintf("%.0f%%", tick))
	}
	for tick := 0.0; tick <= widest; tick += step {
		line(x(tick), plotTop, x(tick), plotBottom, grid)
		label(x(tick), plotBottom+20, "middle", fmt.Sprintf("%.0f%%", tick))
	}
	line(x(0), y(0), x(100), y(100), ideal)
	line(x(100), y(100), plotRight, y(100), ideal)

	var arrived, allocated, drawn float64
	fmt.Fprintf(&b, `<polyline fill="none" stroke-linejoin="round" %s points="%.1f,%.1f`, actual, x(0), y(0))
	for i, where := range r.placements {
		demand := r.pods[i].Demand() * perMilli
		arrived += demand
		if where.Node != Nowhere {
			allocated += demand
		}
		// One point for each pixel is enough.
		if x(arrived) >= drawn+1 || i == len(r.placements)-1 {
			drawn = x(arrived)
			fmt.Fprintf(&b, " %.1f,%.1f", drawn, y(allocated))
		}
	}
	b.WriteString(`"/>` + "\n")

	for i, entry := range [][2]string{{actual, "allocated"}, {ideal, "if nothing were wasted"}} {
		at := plotBottom - 42 + 20*float64(i)
		line(plotRight-200, at, plotRight-170, at, entry[0])
		label(plotRight-162, at+4, "start", entry[1])
	}
	label((plotLeft+plotRight)/2, plotBottom+46, "middle", "GPUs asked for so far, as a share of the cluster's")
	fmt.Fprintf(&b, `<text x="%.1f" y="30" font-size="16">%.2f%% of %s allocated at %.0f%% demand</text>`+"\n</svg>\n", plotLeft, allocated, english.Plural(c.gpus(), "GPU", ""), arrived)
	_, err := io.WriteString(w, b.String())
	return err
}

// tickStep returns a round step that divides the range into at most eight parts.
func tickStep(span float64) float64 {
	for power := 10.0; ; power *= 10 {
		for _, step := range [...]float64{power, 2 * power, 5 * power} {
			if span <= 8*step {
				return step
			}
		}
	}
}
