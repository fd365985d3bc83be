package view

import (
	"cmp"
	"strconv"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// Amount is compute, memory, or a number of GPUs or pods. A nil Amount is one that is not known, which is never the same as 0.
type Amount struct {
	dimension gpu.Dimension
	value     int64
}

const (
	// count is the dimension of a plain number, such as a number of pods.
	count gpu.Dimension = -1
	// cards is that of a number of GPUs, whose value is in thousandths.
	cards gpu.Dimension = -2
)

func amountOf(d gpu.Dimension, measured *v1alpha1.Measurement) *Amount {
	if measured == nil {
		return nil
	}
	value, known := d.ValueIn(v1alpha1.Resources(*measured))
	if !known {
		return nil
	}
	return &Amount{d, value}
}

// String returns the amount for a table, and "-" if it is not known.
func (a *Amount) String() string {
	switch {
	case a == nil:
		return "-"
	case a.dimension == count:
		return strconv.FormatInt(a.value, 10)
	case a.dimension == cards:
		return gpu.FormatCards(a.value)
	}
	return a.dimension.Abbreviate(a.value)
}

// MarshalJSON writes a number of TFlops, bytes, GPUs or pods.
func (a *Amount) MarshalJSON() ([]byte, error) {
	if a.dimension == gpu.TFlops {
		return []byte(gpu.TFlops.Format(a.value)), nil
	}
	if a.dimension == cards {
		return []byte(gpu.FormatCards(a.value)), nil
	}
	return strconv.AppendInt(nil, a.value, 10), nil
}

// Rank orders amounts of one dimension. It is -1 for one that is not known.
func (a *Amount) Rank() int64 {
	if a == nil {
		return -1
	}
	return a.value
}

// plus returns the sum. If one of the two is not known, it returns the other.
func (a *Amount) plus(b *Amount) *Amount {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return &Amount{a.dimension, gpu.Sum(a.value, b.value)}
}

// maxPercent also stands for any larger share, such as any use of a cap of 0.
const maxPercent = 999

// percent rounds down, so that only what is full has 100. It is nil unless both are known.
func percent(part, whole *Amount) *int64 {
	switch {
	case part == nil || whole == nil:
		return nil
	case part.value == 0:
		return new(int64(0))
	}
	return new(min(gpu.Scale(part.value, 100, whole.value), maxPercent))
}

// fullness is percent with a millionth of slack, since shares that fill a card leave a few bytes of it over.
func fullness(requested, capacity *Amount) *int64 {
	if requested.Rank() > 0 && capacity != nil {
		requested = requested.plus(&Amount{value: capacity.value / 1e6})
	}
	return percent(requested, capacity)
}

// Rank orders percentages. It is -1 for one that is not known.
func Rank(percent *int64) int64 {
	if percent == nil {
		return -1
	}
	return *percent
}

// Use is what is requested and measured of compute or of memory, on a node, on a card or by a pod.
type Use struct {
	Requested *Amount `json:"requested,omitempty"`
	Capacity  *Amount `json:"capacity,omitempty"`
	Measured  *Amount `json:"measured,omitempty"`
	// Percent is the share of the capacity that is requested.
	Percent *int64 `json:"percent,omitempty"`
}

// MeasuredPercent is the share of what is requested that is measured. It is nil if nothing is requested.
func (u *Use) MeasuredPercent() *int64 {
	if u.Requested.Rank() <= 0 {
		return nil
	}
	return percent(u.Measured, u.Requested)
}

// Uses holds a Use for each dimension.
type Uses struct {
	TFlops Use `json:"tflops"`
	VRAM   Use `json:"vram"`
}

func (u *Uses) of(d gpu.Dimension) *Use {
	if d == gpu.TFlops {
		return &u.TFlops
	}
	return &u.VRAM
}

func (u *Uses) addRequested(amounts gpu.Amounts) {
	for _, d := range gpu.Dimensions {
		u.of(d).Requested = u.of(d).Requested.plus(&Amount{d, amounts[d]})
	}
}

// Activity says how much of its request a running pod, or a team, uses.
type Activity struct {
	// BusyPercent is Uses.Busy.
	BusyPercent *int64 `json:"busyPercent,omitempty"`
	// Idle is never true while BusyPercent is not known.
	Idle bool `json:"idle,omitempty"`
}

// Busy returns the share of the requested TFlops that is measured, or that of the VRAM where no TFlops are requested.
// It is nil unless the TFlops are measured, since a pod can be busy with very little VRAM.
func (u *Uses) Busy() *int64 {
	if u.TFlops.Measured == nil {
		return nil
	}
	return cmp.Or(u.TFlops.MeasuredPercent(), u.VRAM.MeasuredPercent())
}

func (u *Uses) activity() Activity {
	busy := u.Busy()
	return Activity{BusyPercent: busy, Idle: busy != nil && gpu.Idle(u.TFlops.Measured.value, max(u.TFlops.Requested.Rank(), 0))}
}
