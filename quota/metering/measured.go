package metering

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/usage"
)

// measurement is what an agent reports of one pod. Its zero value says that nothing is known.
type measurement struct {
	used gpu.Amounts
	// gpus is the used TFlops in thousandths of a card.
	gpus int64
	// observed is true if its compute is known.
	observed, idle bool
}

func measurementOf(use *v1alpha1.PodUse, cards []v1alpha1.GPU, held gpu.Cards) (m measurement) {
	m.used[gpu.VRAM], _ = gpu.VRAM.ValueIn(v1alpha1.Resources(use.Measured))
	m.used[gpu.TFlops], m.observed = gpu.TFlops.ValueIn(v1alpha1.Resources(use.Measured))
	m.idle = use.IdleSince != nil
	m.observed = m.observed || m.idle
	if m.used[gpu.TFlops] > 0 && len(cards) > 0 {
		models := held.Models().Names()
		card := &cards[max(slices.IndexFunc(cards, func(c v1alpha1.GPU) bool { return slices.Contains(models, c.Model) }), 0)]
		m.gpus = gpu.Scale(m.used[gpu.TFlops], gpu.WholeCard, max(gpu.TFlops.Value(card.TFlops), 1))
	}
	return m
}

func (m measurement) amounts(held gpu.Cards) usage.Amounts {
	amounts := usage.Amounts{usage.MeasuredGPUs: m.gpus, usage.MeasuredTFlops: m.used[gpu.TFlops], usage.MeasuredVRAM: m.used[gpu.VRAM] / gpu.MiB}
	if m.observed {
		amounts[usage.ObservedGPUs] = held.Total()
	}
	if m.idle {
		amounts[usage.IdleGPUs] = held.Total()
	}
	return amounts
}

func (h *holder) setMeasurement(to measurement, at time.Time) {
	if to != h.measurement {
		h.count(h.measurement.amounts(h.holding().cards), -1, at)
		h.count(to.amounts(h.holding().cards), 1, at)
		h.measurement, h.measuredAt = to, at
	}
}

// measure gives each pod what its node reports of it, unless that node's agent is silent.
func (m *Meter) measure(ctx context.Context, at time.Time) {
	var nodes v1alpha1.GPUNodeList
	if err := m.options.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Could not list the GPUNodes for usage")
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if len(node.Status.Pods) == 0 || m.options.Silent(node.Name) {
			continue
		}
		for j := range node.Status.Pods {
			use := &node.Status.Pods[j]
			if h := m.holders[use.UID]; h != nil && h.pod != nil && h.pod.Node() == node.Name {
				h.setMeasurement(measurementOf(use, node.Status.GPUs, h.holding().cards), at)
				h.reported = true
			}
		}
	}
	for _, h := range m.holders {
		if !h.reported {
			h.setMeasurement(measurement{}, at)
		}
		h.reported = false
	}
}
