package syncer

import (
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/metrics"
)

var (
	teamDesc = prometheus.NewDesc("quotient_team",
		"A team's guarantee, max, alert threshold and use, and what it borrows, lends and queues, in TFlops, bytes, GPUs or GPU-hours.", []string{"team", "resource", "type"}, nil)
	teamInfoDesc      = prometheus.NewDesc("quotient_team_info", "A team and its parent.", []string{"team", "parent"}, nil)
	teamReadyDesc     = prometheus.NewDesc("quotient_team_ready", "Whether a team's use is counted and it is in force.", []string{"team"}, nil)
	teamBackedDesc    = prometheus.NewDesc("quotient_team_guarantee_backed", "Whether the cluster's healthy GPUs cover a team's guarantee.", []string{"team"}, nil)
	teamQueuedDesc    = prometheus.NewDesc("quotient_team_queued_pods", "Pods of a team that wait in the queue.", []string{"team"}, nil)
	teamWaitDesc      = prometheus.NewDesc("quotient_team_guarantee_wait_seconds", "The longest that a queued pod of a team has had room in its guarantee.", []string{"team"}, nil)
	teamReclaimedDesc = prometheus.NewDesc("quotient_team_reclaimed_pods_total", "Borrowers of a team that this leader evicted for a guarantee.", []string{"team"}, nil)

	teamDescs = []*prometheus.Desc{teamDesc, teamInfoDesc, teamReadyDesc, teamBackedDesc, teamQueuedDesc, teamWaitDesc, teamReclaimedDesc}
)

func (t *teamSyncer) collect(out chan<- prometheus.Metric) {
	t.mu.Lock()
	reports := t.reports
	t.mu.Unlock()
	for name, r := range reports {
		metrics.Gauge(out, teamInfoDesc, 1, name, r.parent)
		metrics.Gauge(out, teamReadyDesc, metrics.Bool(r.ready.Status == metav1.ConditionTrue), name)
		metrics.Gauge(out, teamBackedDesc, metrics.Bool(r.backed.Status == metav1.ConditionTrue), name)
		metrics.Gauge(out, teamQueuedDesc, float64(r.use.Queued.Workers), name)
		metrics.Counter(out, teamReclaimedDesc, t.queue.Reclaimed(name), name)
		var waited float64
		if r.guaranteed > 0 {
			waited = t.runner.clock.Since(r.guaranteedSince).Seconds()
		}
		metrics.Gauge(out, teamWaitDesc, waited, name)
		for i, h := range budget.HoursIn(r.hours) {
			for kind, value := range map[string]int64{"max": h.Allowed, "threshold": r.hoursThresholds[i], "used": h.Used} {
				metrics.Gauge(out, teamDesc, inGPUs(value), name, h.Cap().Resource(), kind)
			}
		}
		for i, f := range r.figures {
			known := map[string]int64{"used": f.Used, "borrowed": f.Borrowed, "lent": f.Lent, "queued": f.Queued}
			if f.Guaranteed != nil {
				known["guaranteed"] = *f.Guaranteed
			}
			if f.Max != nil {
				known["max"], known["threshold"] = *f.Max, r.thresholds[i]
			}
			for kind, value := range known {
				metrics.Gauge(out, teamDesc, inBaseUnit(f.Cap, value), name, f.Cap.Resource(), kind)
			}
		}
	}
}
