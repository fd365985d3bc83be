package view

import (
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// Suggestion is a smaller request, on each GPU, for a pod whose use has stayed at half of its request or less.
type Suggestion struct {
	// TFlops and VRAM are as the annotations take them. One is left out where the request should stay.
	TFlops string `json:"tflops,omitempty"`
	VRAM   string `json:"vram,omitempty"`
	// Peak is the most that it has used of a card.
	Peak v1alpha1.PeakUse `json:"peak"`
}

// Watched returns for how long that holds.
func (s *Suggestion) Watched(now time.Time) time.Duration { return now.Sub(s.Peak.Since.Time) }

// steps holds what a suggestion is rounded up to, and least the smallest that there is: a CUDA context needs about that much VRAM.
var steps, least = gpu.Amounts{gpu.TFlop, 256 * gpu.MiB}, gpu.Amounts{gpu.TFlop, gpu.GiB}

// suggest leaves a quarter above the peak. It returns nil if nothing is worth giving back.
func suggest(requested gpu.Amounts, peak *v1alpha1.PeakUse) *Suggestion {
	var smaller [2]string
	for _, d := range gpu.Dimensions {
		measured := d.Of(peak.Resources)
		if measured == nil || d.Value(*measured) > requested[d]/2 {
			continue
		}
		if amount := max((gpu.Scale(d.Value(*measured), 5, 4)+steps[d]-1)/steps[d]*steps[d], least[d]); amount < requested[d] {
			smaller[d] = d.Format(amount)
		}
	}
	if smaller == [2]string{} {
		return nil
	}
	return &Suggestion{smaller[gpu.TFlops], smaller[gpu.VRAM], *peak}
}
