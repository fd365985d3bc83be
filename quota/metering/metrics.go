package metering

import (
	"github.com/prometheus/client_golang/prometheus"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/internal/usage"
)

var (
	secondsDesc = prometheus.NewDesc("quotient_usage_gpu_seconds_total",
		"GPU-seconds that this leader has counted: reserved, observed by an agent, idle, and measured.", []string{"namespace", "team", "model", "type"}, nil)
	damagedDesc = prometheus.NewDesc("quotient_usage_damaged_records_total", "GPUUsage records that this leader could not read whole, and has kept a copy of.", nil, nil)
	failingDesc = prometheus.NewDesc("quotient_usage_records_failing", "Whether the last call to read or write GPUUsage records has failed.", nil, nil)

	typeLabels = map[usage.Measure]string{usage.GPUs: "reserved", usage.ObservedGPUs: "observed", usage.IdleGPUs: "idle", usage.MeasuredGPUs: "measured"}
)

// Descs returns those of the metrics that Collect sends.
func Descs() []*prometheus.Desc { return []*prometheus.Desc{secondsDesc, damagedDesc, failingDesc} }

// series holds the labels of one counter.
type series struct{ namespace, team, model string }

// totals returns the counters' values. After a correction they stand still until the sum has caught up.
func (m *Meter) totals() map[series]usage.Amounts {
	totals := map[series]usage.Amounts{}
	for namespace, a := range m.accounts {
		for key, sum := range a.Totals {
			s := series{namespace, key.Team(), gpu.ModelSet(key.Model).Label()}
			totals[s] = totals[s].Add(sum)
		}
	}
	if before := m.published.Load(); before != nil {
		for s, sum := range totals {
			for measure, amount := range before.totals[s] {
				sum[measure] = max(sum[measure], amount)
			}
			totals[s] = sum
		}
	}
	return totals
}

// Collect sends the Meter's metrics.
func (m *Meter) Collect(out chan<- prometheus.Metric) {
	metrics.Counter(out, damagedDesc, m.damaged.Load())
	metrics.Gauge(out, failingDesc, metrics.Bool(m.failing.Load()))
	p := m.published.Load()
	if p == nil {
		return
	}
	for s, sum := range p.totals {
		for measure, name := range typeLabels {
			if measure == usage.GPUs || sum[usage.ObservedGPUs] > 0 {
				metrics.FractionalCounter(out, secondsDesc, float64(max(sum[measure], 0))/float64(gpu.WholeCard), s.namespace, s.team, s.model, name)
			}
		}
	}
}
