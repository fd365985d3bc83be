package syncer

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/metering"
)

var (
	quotaDesc = prometheus.NewDesc("quotient_quota",
		"A quota's cap, use, reservations, queue, measured use and alert threshold, in TFlops, bytes, GPUs, GPU-hours or pods.", []string{"namespace", "quota", "resource", "type"}, nil)
	modelsDesc    = prometheus.NewDesc("quotient_quota_used_gpus", "The GPUs that a namespace with a quota is charged for, by model.", []string{"namespace", "model"}, nil)
	infoDesc      = prometheus.NewDesc("quotient_quota_info", "A quota and its enforcement.", []string{"namespace", "quota", "enforcement"}, nil)
	readyDesc     = prometheus.NewDesc("quotient_quota_ready", "Whether a quota's use is counted and it is in force.", []string{"namespace", "quota"}, nil)
	lagDesc       = prometheus.NewDesc("quotient_syncer_lag_seconds", "Age of the oldest change that the syncer has not counted yet.", nil, nil)
	evictionsDesc = prometheus.NewDesc("quotient_quota_preemptions_total", "Pods that this leader evicted for the head of their namespace's queue.", []string{"namespace"}, nil)
)

// collector reports only on the leader, so that a sum over replicas counts each quota once.
type collector struct{ runner *syncerRunner }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range slices.Concat([]*prometheus.Desc{quotaDesc, modelsDesc, infoDesc, readyDesc, lagDesc, evictionsDesc}, teamDescs, metering.Descs()) {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c.runner.current.Load()
	if s == nil {
		return
	}
	metrics.Gauge(out, lagDesc, s.backlog.lag().Seconds())
	s.teams.collect(out)
	s.hours.meter.Collect(out)
	quotas, _ := quota.ListForScrape(c.runner.client)
	namespaces := sets.New[string]()
	// Every quota of a namespace reports the same use, once it is counted.
	used := map[string]v1alpha1.GPUCounts{}
	for i := range quotas {
		q := &quotas[i]
		namespaces.Insert(q.Namespace)
		if q.Status.Used != nil {
			used[q.Namespace] = q.Status.Used.GPUs
		}
		metrics.Gauge(out, infoDesc, 1, q.Namespace, q.Name, string(cmp.Or(q.Spec.Enforcement, v1alpha1.EnforcementEnforce)))
		metrics.Gauge(out, readyDesc, metrics.Bool(meta.IsStatusConditionTrue(q.Status.Conditions, v1alpha1.ConditionReady)), q.Namespace, q.Name)
		for _, total := range budget.NewCalculator(q).TotalCaps() {
			for kind, value := range figures(q, total) {
				metrics.Gauge(out, quotaDesc, inBaseUnit(total, value), q.Namespace, q.Name, total.Resource(), kind)
			}
		}
		for _, h := range budget.HoursIn(q.Status.Hours) {
			for kind, value := range map[string]int64{"cap": h.Allowed, "threshold": budget.NewCalculator(q).AlertsAt(h.Allowed), "used": h.Used} {
				metrics.Gauge(out, quotaDesc, inGPUs(value), q.Namespace, q.Name, h.Cap().Resource(), kind)
			}
		}
	}
	for namespace := range namespaces {
		metrics.Counter(out, evictionsDesc, s.queue.Evictions(namespace), namespace)
		for model, amount := range byModel(used[namespace]) {
			metrics.Gauge(out, modelsDesc, inGPUs(amount), namespace, model)
		}
	}
}

// byModel adds up GPUs by their label.
func byModel(gpus v1alpha1.GPUCounts) map[string]int64 {
	amounts := map[string]int64{}
	for set, amount := range gpu.CardsFromAPI(gpus).All() {
		amounts[set.Label()] = gpu.Sum(amounts[set.Label()], amount)
	}
	return amounts
}

// figures returns what is known of one of a quota's totals, by the label "type".
func figures(q *v1alpha1.GPUResourceQuota, total budget.Cap) map[string]int64 {
	calculator := budget.NewCalculator(q)
	known := map[string]int64{}
	if allowed, capped := calculator.Allowed(total); capped {
		known["cap"], known["threshold"] = allowed, calculator.AlertsAt(allowed)
	}
	for name, usage := range map[string]*v1alpha1.Usage{"used": q.Status.Used, "reserved": q.Status.Reserved} {
		if usage != nil {
			known[name] = calculator.Used(total, gpu.UsageFromAPI(*usage))
		}
	}
	if q.Status.Queued != nil {
		known["queued"] = calculator.Used(total, gpu.UsageFromAPI(q.Status.Queued.Usage))
	}
	isRequest := total == budget.TotalTFlopsRequest || total == budget.TotalVRAMRequest
	if isRequest && q.Status.Measured != nil {
		d, _ := total.Dimension()
		if measured, ok := d.ValueIn(v1alpha1.Resources(*q.Status.Measured)); ok {
			known["measured"] = measured
		}
	}
	return known
}

func inBaseUnit(total budget.Cap, value int64) float64 {
	if d, ok := total.Dimension(); ok && d == gpu.TFlops {
		return metrics.Amount(gpu.TFlops, value)
	}
	if _, hasKey := total.Key(); hasKey {
		return inGPUs(value)
	}
	return float64(value)
}

func inGPUs(thousandths int64) float64 { return float64(thousandths) / float64(gpu.WholeCard) }
