package top

import (
	"fmt"
	"strings"

	"quotient.dev/quotient/plugin/view"
)

// barCells is the length of a bar, each cell of which is a tenth.
const barCells = 10

// filledCells rounds down, so that only what is full looks full. Any use of 1% or more fills at least one cell.
func filledCells(percent int64) int {
	if percent <= 0 {
		return 0
	}
	return int(min(max(percent*barCells/100, 1), barCells))
}

func cells(n int) string { return strings.Repeat("#", n) + strings.Repeat(".", barCells-n) }

// bar draws a percentage: "[####......]  45%". It is blank for an unknown one, so that what follows stays aligned.
func bar(percent *int64) string {
	if percent == nil {
		return strings.Repeat(" ", len(bar(new(int64(0)))))
	}
	return fmt.Sprintf("[%s] %3d%%", cells(filledCells(*percent)), *percent)
}

// markedBar is a bar with the threshold marked: "[#########|.]  92%". It passes the mark only once the alert is on.
func markedBar(g view.Gauge, threshold int64) string {
	if g.Percent == nil {
		return " " + bar(nil)
	}
	mark := int(min(max(threshold, 0), 100) * barCells / 100)
	n := min(filledCells(*g.Percent), mark)
	if g.Alert {
		n = min(max(filledCells(*g.Percent), mark+1), barCells)
	}
	return fmt.Sprintf("[%s|%s] %3d%%", cells(n)[:mark], cells(n)[mark:], *g.Percent)
}

func against(a, b *view.Amount) string { return a.String() + "/" + b.String() }

// tflopsAndVRAM returns TFlops and VRAM in one cell.
func tflopsAndVRAM(tflops, vram *view.Amount) string {
	if tflops == nil && vram == nil {
		return "-"
	}
	return tflops.String() + ", " + vram.String()
}

func percentCell(percent *int64) string {
	if percent == nil {
		return "-"
	}
	return fmt.Sprintf("%d%%", *percent)
}

// unused ranks by the TFlops that are requested and not measured. It is -1 where that is not known.
func unused(u *view.Uses) int64 {
	if u.TFlops.Measured == nil {
		return -1
	}
	return max(u.TFlops.Requested.Rank()-u.TFlops.Measured.Rank(), 0)
}

// row joins the cells that only -A shows, those that always show, and those that only -o wide shows.
func (o options) row(namespace string, always []string, wide ...string) []string {
	if o.all {
		always = append([]string{namespace}, always...)
	}
	if o.wide() {
		always = append(always, wide...)
	}
	return always
}
