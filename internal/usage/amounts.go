// Package usage is the arithmetic and the stored form of GPU-hours. It has no client and no clock.
//
// The leader's quota/metering adds to a Record, and the plugin reads it.
package usage

import (
	"quotient.dev/quotient/internal/gpu"
)

// Measure is one of the things that are added up over time. The order is that of the stored form.
type Measure int

// The measures. GPUs are in thousandths, TFlops in thousandths, and VRAM in MiB.
const (
	// GPUs, TFlops and VRAM are what was held, as it is charged to a quota's requests.
	GPUs Measure = iota
	TFlops
	VRAM
	// ObservedGPUs is the part of GPUs whose compute an agent measured, and IdleGPUs the part of that which was idle.
	ObservedGPUs
	IdleGPUs
	// MeasuredGPUs is MeasuredTFlops as a part of the card's.
	MeasuredGPUs
	MeasuredTFlops
	MeasuredVRAM

	measures
)

// Amounts has a number for each Measure: either what is held at one moment, or that times seconds.
type Amounts [measures]int64

// Add returns the sum. Either may be negative, as a correction is.
func (a Amounts) Add(b Amounts) Amounts {
	for m := range measures {
		if b[m] < 0 || a[m] < 0 {
			a[m] += b[m]
		} else {
			a[m] = gpu.Sum(a[m], b[m])
		}
	}
	return a
}

// Times returns the amounts times a number that is not negative. They stop at the largest that gpu.Scale returns.
func (a Amounts) Times(n int64) Amounts {
	for m, amount := range a {
		if amount < 0 {
			a[m] = -gpu.Scale(-amount, n, 1)
		} else {
			a[m] = gpu.Scale(amount, n, 1)
		}
	}
	return a
}

// inSeconds converts amounts times milliseconds. It rounds down, also below 0.
func (a Amounts) inSeconds() Amounts {
	for m, amount := range a {
		if a[m] = amount / millisPerSecond; amount%millisPerSecond < 0 {
			a[m]--
		}
	}
	return a
}

const secondsPerHour = 3600

// Hours returns an amount times seconds in GPU-hours, TFlop-hours or GiB-hours.
func (a Amounts) Hours(m Measure) float64 {
	unit := 1000.0
	if m == VRAM || m == MeasuredVRAM {
		unit = 1024
	}
	return float64(a[m]) / unit / secondsPerHour
}

// MilliHours returns thousandths of a GPU times seconds in thousandths of a GPU-hour, the unit of a budget in hours. It rounds down.
func MilliHours(milliGPUSeconds int64) int64 { return milliGPUSeconds / secondsPerHour }
