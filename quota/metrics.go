package quota

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/quota/internal/ledger"
)

var (
	quotaDesc = prometheus.NewDesc("quotient_quota",
		"A quota's cap, use, reservations, queue, measured use and alert threshold, in TFlops, bytes or pods.", []string{"namespace", "quota", "resource", "type"}, nil)
	infoDesc      = prometheus.NewDesc("quotient_quota_info", "A quota and its enforcement.", []string{"namespace", "quota", "enforcement"}, nil)
	readyDesc     = prometheus.NewDesc("quotient_quota_ready", "Whether a quota's use is counted and it is in force.", []string{"namespace", "quota"}, nil)
	lagDesc       = prometheus.NewDesc("quotient_syncer_lag_seconds", "Age of the oldest change that the syncer has not counted yet.", nil, nil)
	evictionsDesc = prometheus.NewDesc("quotient_quota_preemptions_total", "Pods that this leader evicted for the head of their namespace's queue.", []string{"namespace"}, nil)
	denialsDesc   = prometheus.NewDesc("quotient_admission_denials_total", "Pods that this replica denied, by each cap that they broke.", []string{"namespace", "quota", "cap"}, nil)
)

// allQuotas returns the cached quotas. It reports false, rather than hold up a scrape, while the cache is being filled.
func allQuotas(cached client.Reader) (budget.Quotas, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	set, err := listQuotas(ctx, cached, metav1.NamespaceAll)
	return set, err == nil
}

// syncerCollector reports only on the leader, so that a sum over replicas counts each quota once.
type syncerCollector struct{ *office }

func (syncerCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{quotaDesc, infoDesc, readyDesc, lagDesc, evictionsDesc} {
		out <- desc
	}
}

func (c syncerCollector) Collect(out chan<- prometheus.Metric) {
	s := c.holder.Load()
	if s == nil {
		return
	}
	metrics.Gauge(out, lagDesc, s.backlog.lag().Seconds())
	quotas, _ := allQuotas(c.client)
	namespaces := sets.New[string]()
	for i := range quotas {
		q := &quotas[i]
		namespaces.Insert(q.Namespace)
		metrics.Gauge(out, infoDesc, 1, q.Namespace, q.Name, string(cmp.Or(q.Spec.Enforcement, v1alpha1.EnforcementEnforce)))
		metrics.Gauge(out, readyDesc, metrics.Bool(meta.IsStatusConditionTrue(q.Status.Conditions, v1alpha1.ConditionReady)), q.Namespace, q.Name)
		for _, total := range budget.TotalCaps() {
			for kind, value := range figures(q, total) {
				metrics.Gauge(out, quotaDesc, inBaseUnit(total, value), q.Namespace, q.Name, total.Resource(), kind)
			}
		}
	}
	for namespace := range namespaces {
		metrics.Counter(out, evictionsDesc, s.lines.evictions(namespace), namespace)
	}
}

// figures returns what is known of one of a quota's totals, by the label "type".
func figures(q *v1alpha1.GPUResourceQuota, total budget.Cap) map[string]int64 {
	calculator, known := budget.NewCalculator(q), map[string]int64{}
	if allowed, capped := calculator.Allowed(total); capped {
		known["cap"], known["threshold"] = allowed, calculator.AlertsAt(allowed)
	}
	for name, usage := range map[string]*v1alpha1.Usage{"used": q.Status.Used, "reserved": q.Status.Reserved} {
		if usage != nil {
			known[name] = total.Used(gpu.UsageFromAPI(*usage))
		}
	}
	if q.Status.Queued != nil {
		known["queued"] = total.Used(gpu.UsageFromAPI(q.Status.Queued.Usage))
	}
	if d, _ := total.Dimension(); (total == budget.TotalTFlopsRequest || total == budget.TotalVRAMRequest) && q.Status.Measured != nil {
		if measured, ok := d.ValueIn(*q.Status.Measured); ok {
			known["measured"] = measured
		}
	}
	return known
}

func inBaseUnit(total budget.Cap, value int64) float64 {
	if d, ok := total.Dimension(); ok && d == gpu.TFlops {
		return metrics.Amount(gpu.TFlops, value)
	}
	return float64(value)
}

// denials counts by a quota's UID, so that one which is created again starts from 0.
type denials struct {
	quotas client.Reader

	mu     sync.Mutex
	counts map[types.UID]map[budget.Cap]int64
}

func (d *denials) add(set budget.Quotas, refusals budget.ExceededErrors) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range refusals {
		uid := set[slices.IndexFunc(set, func(q v1alpha1.GPUResourceQuota) bool { return q.Name == e.Quota })].UID
		if d.counts[uid] == nil {
			d.prune() // Nobody may ever scrape.
			d.counts[uid] = map[budget.Cap]int64{}
		}
		for _, b := range e.Breaches {
			d.counts[uid][b.Cap]++
		}
	}
}

// prune forgets the quotas that have gone, and returns the others.
func (d *denials) prune() budget.Quotas {
	quotas, listed := allQuotas(d.quotas)
	if alive := sets.New(quotas.UIDs()...); listed {
		maps.DeleteFunc(d.counts, func(uid types.UID, _ map[budget.Cap]int64) bool { return !alive.Has(uid) })
	}
	return quotas
}

func (*denials) Describe(out chan<- *prometheus.Desc) { out <- denialsDesc }

// Collect gives a 0 for each cap that has denied nothing, since a rate would miss the first denial of a new series.
func (d *denials) Collect(out chan<- prometheus.Metric) {
	d.mu.Lock()
	defer d.mu.Unlock()
	quotas := d.prune()
	for i := range quotas {
		q := &quotas[i]
		for _, kind := range budget.Caps() {
			if _, capped := budget.NewCalculator(q).Allowed(kind); capped || d.counts[q.UID][kind] > 0 {
				metrics.Counter(out, denialsDesc, d.counts[q.UID][kind], q.Namespace, q.Name, string(kind))
			}
		}
	}
}

// timedLedgers times the writes that admission waits for.
type timedLedgers struct {
	ledger.API
	writes *prometheus.HistogramVec
}

func timeWrites(api ledger.API) timedLedgers {
	return timedLedgers{api, metrics.Latency("quotient_ledger_write_duration_seconds", "Time to write a batch of reservations to a ledger.", "result", "stored", "conflict", "error")}
}

func (l timedLedgers) Update(ctx context.Context, next *v1alpha1.GPULedger) error {
	began, result := time.Now(), "stored"
	err := l.API.Update(ctx, next)
	if apierrors.IsConflict(err) {
		result = "conflict"
	} else if err != nil {
		result = "error"
	}
	l.writes.WithLabelValues(result).Observe(time.Since(began).Seconds())
	return err
}

// Collectors returns the metrics of this replica's denials and ledger writes.
func (s *Store) Collectors() []prometheus.Collector {
	return []prometheus.Collector{s.denials, s.writes}
}
