package quota

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/quota/internal/ledger"
)

var denialsDesc = prometheus.NewDesc("quotient_admission_denials_total", "Pods that this replica denied, by each cap that they broke.", []string{"namespace", "quota", "cap"}, nil)

// ListForScrape returns the cached quotas. It reports false, rather than hold up a scrape, while the cache is being filled.
func ListForScrape(cached client.Reader) (budget.Quotas, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	set, err := List(ctx, cached, metav1.NamespaceAll)
	return set, err == nil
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
		name := e.Quota
		if e.Team != "" {
			name = v1alpha1.TeamQuotaName
		}
		uid := set[slices.IndexFunc(set, func(q v1alpha1.GPUResourceQuota) bool { return q.Name == name })].UID
		if d.counts[uid] == nil {
			d.prune() // Do not rely on a scrape to do this, since there may be none.
			d.counts[uid] = map[budget.Cap]int64{}
		}
		for _, b := range e.Breaches {
			d.counts[uid][b.Cap]++
		}
	}
}

// prune forgets the quotas that have gone, and returns the others.
func (d *denials) prune() budget.Quotas {
	quotas, listed := ListForScrape(d.quotas)
	if alive := sets.New(quotas.UIDs()...); listed {
		maps.DeleteFunc(d.counts, func(uid types.UID, _ map[budget.Cap]int64) bool { return !alive.Has(uid) })
	}
	return quotas
}

func (*denials) Describe(out chan<- *prometheus.Desc) { out <- denialsDesc }

// Collect reports a 0 for each cap that has denied nothing, since a rate would miss the first denial of a new series.
func (d *denials) Collect(out chan<- prometheus.Metric) {
	d.mu.Lock()
	defer d.mu.Unlock()
	quotas := d.prune()
	for i := range quotas {
		q := &quotas[i]
		calculator := budget.NewCalculator(q)
		caps := calculator.Caps()
		for _, key := range budget.HoursKeys(q.Spec.Total.Hours) {
			caps = append(caps, budget.HoursCap(key.Name))
		}
		if budget.IsTeamQuota(q) { // Its denials are by the caps of its teams.
			caps = slices.Collect(maps.Keys(d.counts[q.UID]))
		}
		for _, kind := range caps {
			if _, capped := calculator.Allowed(kind); capped || d.counts[q.UID][kind] > 0 {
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
	began := time.Now()
	err := l.API.Update(ctx, next)
	result := "stored"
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
