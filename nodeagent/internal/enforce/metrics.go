package enforce

import (
	"github.com/prometheus/client_golang/prometheus"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/watchdog"
)

var (
	mpsReadyDesc  = prometheus.NewDesc("quotient_agent_mps_ready", "Whether MPS takes new shares on all cards that it supports.", []string{"node"}, nil)
	incidentsDesc = prometheus.NewDesc("quotient_agent_mps_incidents_total", "Times that the clients of MPS lost their work.", []string{"node"}, nil)
	breachesDesc  = prometheus.NewDesc("quotient_agent_vram_breaches_total", "Times that a share began to use too much VRAM.", []string{"node", "above"}, nil)
	stopsDesc     = prometheus.NewDesc("quotient_agent_containers_stopped_total", "Containers that were stopped for the VRAM that they used.", []string{"node", "above"}, nil)
	limitDesc     = prometheus.NewDesc("quotient_container_limit_vram_bytes", "VRAM that a container may use of a GPU.",
		[]string{"node", "namespace", "pod", "container", "gpu"}, nil)
	excessDesc = prometheus.NewDesc("quotient_container_excess_vram_bytes", "VRAM above a limit, or above a request on a GPU that is short.",
		[]string{"node", "namespace", "pod", "container", "gpu", "above"}, nil)

	aboveLabels = byCause[string]{watchdog.OverLimit: "limit", watchdog.Short: "request"}
)

// Describe sends the descriptions of this package's metrics.
func Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{mpsReadyDesc, incidentsDesc, breachesDesc, stopsDesc, limitDesc, excessDesc} {
		out <- desc
	}
}

// Collect sends the metrics of MPS. There are none while limits are off.
func (m *MPSMonitor) Collect(out chan<- prometheus.Metric, node string, hardware *inventory.Snapshot) {
	if !m.Mode.On() {
		return
	}
	problem, _ := m.Problem(hardware)
	metrics.Gauge(out, mpsReadyDesc, metrics.Bool(problem != v1alpha1.LimitsReasonNoMPS), node)
	metrics.Counter(out, incidentsDesc, m.incidents.Load(), node)
}

// seriesKey holds the labels of a container's series. A pod and its replacement can have the same name for a while, and
// are then added up.
type seriesKey struct{ namespace, pod, container, uuid string }

// Collect sends the metrics of VRAM limits. There are none while limits are off.
func (e *Enforcer) Collect(out chan<- prometheus.Metric, node string, hardware *inventory.Snapshot, known *containers.Snapshot) {
	if !e.config.Mode.On() {
		return
	}
	e.mu.Lock()
	findings, breaches, stops := e.findings, e.breaches, e.stops
	e.mu.Unlock()

	limits := map[seriesKey]int64{}
	for _, entry := range checkpoint.OnePerRequest(known.Entries) {
		c := known.Running[entry.ID]
		if c == nil || c.Allocation == nil {
			continue
		}
		for i, card := range c.Allocation.Cards(hardware) {
			limit := min(allowedOn(c.Allocation, i, card).Limits[gpu.VRAM], card.Capacity[gpu.VRAM])
			limits[seriesKey{c.Pod.Namespace, c.Pod.Name, c.Name, card.UUID}] += limit
		}
	}
	for key, bytes := range limits {
		metrics.Gauge(out, limitDesc, float64(bytes), node, key.namespace, key.pod, key.container, key.uuid)
	}

	excess := byCause[map[seriesKey]int64]{{}, {}}
	for _, f := range findings {
		if c := known.Running[f.Container]; c != nil {
			excess[f.Cause][seriesKey{c.Pod.Namespace, c.Pod.Name, c.Name, f.GPU}] += f.Excess()
		}
	}
	for cause, above := range aboveLabels {
		metrics.Counter(out, breachesDesc, breaches[cause], node, above)
		metrics.Counter(out, stopsDesc, stops[cause], node, above)
		for key, bytes := range excess[cause] {
			metrics.Gauge(out, excessDesc, float64(bytes), node, key.namespace, key.pod, key.container, key.uuid, above)
		}
	}
}
