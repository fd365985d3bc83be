// Package metrics serves a component's metrics to authorized readers, and has helpers for the components' collectors.
package metrics

import (
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"quotient.dev/quotient/internal/gpu"
)

// Register adds collectors to a registry. It does nothing if the registry is nil.
func Register(registry prometheus.Registerer, collectors ...prometheus.Collector) error {
	if registry == nil {
		return nil
	}
	for _, collector := range collectors {
		if err := registry.Register(collector); err != nil {
			return fmt.Errorf("registering metrics: %w", err)
		}
	}
	return nil
}

// Gauge sends one series of a gauge.
func Gauge(out chan<- prometheus.Metric, desc *prometheus.Desc, value float64, labels ...string) {
	send(out, desc, prometheus.GaugeValue, value, labels)
}

// Counter sends one series of a counter.
func Counter(out chan<- prometheus.Metric, desc *prometheus.Desc, count int64, labels ...string) {
	send(out, desc, prometheus.CounterValue, float64(count), labels)
}

// FractionalCounter is Counter for a value that need not be whole.
func FractionalCounter(out chan<- prometheus.Metric, desc *prometheus.Desc, value float64, labels ...string) {
	send(out, desc, prometheus.CounterValue, value, labels)
}

// send replaces invalid UTF-8 in labels. A driver's names can have some, and one such label would fail the whole scrape.
func send(out chan<- prometheus.Metric, desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	valid := make([]string, len(labels))
	for i, label := range labels {
		valid[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	out <- prometheus.MustNewConstMetric(desc, kind, value, valid...)
}

// Amount returns an amount in TFlops or in bytes.
func Amount(d gpu.Dimension, v int64) float64 {
	if d == gpu.TFlops {
		return float64(v) / float64(gpu.TFlop)
	}
	return float64(v)
}

// Bool returns 1 for true and 0 for false.
func Bool(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Latency returns a histogram of seconds with one label, whose buckets end at the API server's timeout for a webhook.
func Latency(name, help, label string, values ...string) *prometheus.HistogramVec {
	histogram := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: name, Help: help, Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
	}, []string{label})
	for _, value := range values {
		histogram.WithLabelValues(value) // A rate misses the first observation of a series that did not start at 0.
	}
	return histogram
}

// Leader returns the gauge that says whether this replica of a component is the leader.
func Leader(component string, leads func() bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "quotient_leader", Help: "Whether this replica leads.", ConstLabels: prometheus.Labels{"component": component},
	}, func() float64 { return Bool(leads()) })
}
