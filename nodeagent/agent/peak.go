package agent

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/device"
)

// peak is the most that a pod has used of any one card.
type peak struct {
	use
	since time.Time
}

// notePeaks takes in the last measurement. A pod's peak lasts for as long as any of its containers is known or awaited.
func (a *Agent) notePeaks() {
	type place struct {
		pod types.UID
		gpu string
	}
	sums, peaks := map[place]use{}, map[types.UID]peak{}
	for p, measured := range a.usage.parts {
		if c := a.containers[p.container]; c != nil {
			sums[place{c.pod.UID, p.gpu}] = sums[place{c.pod.UID, p.gpu}].plus(measured)
		}
	}
	for _, d := range a.departed {
		if p, known := a.peaks[d.pod.UID]; known && d.awaited {
			peaks[d.pod.UID] = p
		}
	}
	for at, now := range sums {
		p, known := peaks[at.pod]
		if !known {
			if p, known = a.peaks[at.pod]; !known {
				p.since = a.Clock.Now().Truncate(time.Second)
			}
		}
		for d := range now {
			if min(p.use[d], now[d]) < 0 {
				p.use[d] = device.Unknown
			} else {
				p.use[d] = max(p.use[d], now[d])
			}
		}
		peaks[at.pod] = p
	}
	a.peaks = peaks
}

func (p peak) api() *v1alpha1.PeakUse {
	if most := p.use.api(); most != nil && !p.since.IsZero() {
		return &v1alpha1.PeakUse{Resources: *most, Since: metav1.NewTime(p.since)}
	}
	return nil
}
