package agent

import (
	"iter"

	"github.com/prometheus/client_golang/prometheus"

	"quotient.dev/quotient/nodeagent/internal/enforce"
	"quotient.dev/quotient/nodeagent/internal/status"
)

// NewCollector returns the metrics of agents that each have a different node. It reads their last sample, and never the driver.
func NewCollector(agents iter.Seq[*Agent]) prometheus.Collector { return collector{agents} }

type collector struct{ agents iter.Seq[*Agent] }

func (collector) Describe(out chan<- *prometheus.Desc) {
	status.Describe(out)
	enforce.Describe(out)
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for a := range c.agents {
		node := a.settings.Node
		report := a.report()
		report.Collect(out, node)
		a.mps.Collect(out, node, report.Hardware)
		a.enforcer.Collect(out, node, report.Hardware, report.Containers)
	}
}
