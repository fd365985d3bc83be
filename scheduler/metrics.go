package scheduler

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"quotient.dev/quotient/internal/metrics"
)

// The metrics endpoint asks who is scraping.
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

var (
	waitingDesc = prometheus.NewDesc("quotient_scheduler_waiting_pods", "Pods of Quotient's scheduler that wait for a node.", []string{"namespace", "reason"}, nil)
	resizesDesc = prometheus.NewDesc("quotient_scheduler_pending_resizes", "Bound pods whose cards have no room yet for a larger request.", nil, nil)
	silentDesc  = prometheus.NewDesc("quotient_agent_silent", "Whether a managed node's agent has stopped renewing its Lease.", []string{"node"}, nil)
)

func newDurations() *prometheus.HistogramVec {
	return metrics.Latency("quotient_scheduler_duration_seconds", "Time to answer a call of kube-scheduler's.", "verb")
}

func (e *extender) timed(verb string, handle http.HandlerFunc) http.HandlerFunc {
	duration := e.durations.WithLabelValues(verb)
	return func(w http.ResponseWriter, r *http.Request) {
		defer prometheus.NewTimer(duration).ObserveDuration()
		handle(w, r)
	}
}

func (e *extender) collectors() []prometheus.Collector {
	return []prometheus.Collector{e.durations, metrics.Leader("scheduler", e.serving), leaderCollector{e}}
}

// leaderCollector reports only on the leader, so that a sum over replicas counts everything once.
type leaderCollector struct{ *extender }

func (leaderCollector) Describe(out chan<- *prometheus.Desc) {
	out <- waitingDesc
	out <- resizesDesc
	out <- silentDesc
}

func (c leaderCollector) Collect(out chan<- prometheus.Metric) {
	if !c.serving() {
		return
	}
	for w, pods := range c.waitlist.count() {
		metrics.Gauge(out, waitingDesc, float64(pods), w.namespace, w.label)
	}
	metrics.Gauge(out, resizesDesc, float64(c.cache.PendingResizes()))
	for node, silent := range c.cache.SilentAgents() {
		metrics.Gauge(out, silentDesc, metrics.Bool(silent), node)
	}
}
