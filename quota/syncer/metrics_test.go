package syncer

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

type series = metricstest.Series

const gib = float64(gpu.GiB)

func (c *fakeCluster) scrape() series {
	c.t.Helper()
	return metricstest.Collect(c.t, append(c.store.Collectors(), c.metrics)...)
}

func (c *fakeCluster) wantSums(want series, metric string, by ...string) {
	c.t.Helper()
	wantSame(c.t, metric, metricstest.Sum(c.scrape(), metric, by...), want)
}

func TestAQuotasFiguresAreInBaseUnitsAndOnlyWhereKnown(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *fakeCluster) {
		c.pods.add(c.pod("old", objects.VRAM("4Gi"), objects.Annotated(
			v1alpha1.AnnotationVRAMLimit, "6Gi", v1alpha1.AnnotationTFlopsRequest, "2.5", v1alpha1.AnnotationTFlopsLimit, "15")))
		c.create(objects.Quota("budget", "total: {requests: {vram: 20Gi}, limits: {tflops: 50}, maxWorkers: 10, alertThresholdPercent: 75}"), measuring("n", testNamespace, "3Gi"))
		c.startSyncer()
		c.wantAdmitted("on-its-way", 1)
		follow()
		c.wantSums(series{
			"requests.tflops used": 2.5, "requests.tflops reserved": 0,
			"requests.vram used": 4 * gib, "requests.vram reserved": gib, "requests.vram measured": 3 * gib, "requests.vram cap": 20 * gib, "requests.vram threshold": 15 * gib,
			"limits.tflops used": 15, "limits.tflops reserved": 0, "limits.tflops cap": 50, "limits.tflops threshold": 37.5,
			"limits.vram used": 6 * gib, "limits.vram reserved": float64(vram(1).Total.Limits[gpu.VRAM]),
			"workers used": 1, "workers reserved": 1, "workers cap": 10, "workers threshold": 8,
		}, "quotient_quota", "resource", "type")
		c.wantSums(series{"team budget Enforce": 1}, "quotient_quota_info", "namespace", "quota", "enforcement")
		c.wantSums(series{"team budget": 1}, "quotient_quota_ready", "namespace", "quota")
	})
}

func TestGPUsAreReportedByKeyAndOnceByModel(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.down.Store(true) // The syncer must leave these statuses as they are.
		cards := gpu.CardsOf("Tesla T4", 250).Add(gpu.CardsOf("NVIDIA L4", 3000)).
			Add(gpu.CardsOf(gpu.SetOf("NVIDIA L4", "Tesla T4"), 1000)).Add(gpu.CardsOf(gpu.SetOf("NVIDIA L4", "NVIDIA H100"), 500))
		for name, spec := range map[string]string{"budget": `total: {gpus: {T4: "15.5"}}`, "second": "{}"} {
			quota := objects.Quota(name, spec)
			c.create(quota)
			quota.Status.Used = new(gpu.Usage{Cards: cards}.API())
			must(t, c.objects.Status().Update(t.Context(), quota))
		}
		c.startSyncer()
		c.wantSums(series{"team Tesla T4": 0.25, "team NVIDIA L4": 3, "team undecided": 1.5}, "quotient_quota_used_gpus", "namespace", "model")
		figures := metricstest.Sum(c.scrape(), "quotient_quota", "resource", "type")
		wantSame(t, "the figures of the key", []float64{figures["gpus.T4 used"], figures["gpus.T4 cap"], figures["gpus.T4 threshold"]}, []float64{1.25, 15.5, 14.725})
	})
}

func TestAQuotaThatIsNotCountedYetHasNoUse(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *fakeCluster) {
		c.down.Store(true)
		c.create(objects.Quota("budget", "{enforcement: Warn, total: {maxWorkers: 0}}"))
		c.startSyncer()
		c.wantSums(series{"workers cap": 0, "workers threshold": 1}, "quotient_quota", "resource", "type")
		c.wantSums(series{"Warn": 1}, "quotient_quota_info", "enforcement")
		c.wantSums(series{"budget": 0}, "quotient_quota_ready", "quota")
	})
}

func TestTheThresholdIsTheLeastUseThatTurnsTheAlertOn(t *testing.T) {
	for percent := range 101 {
		for _, allowed := range []int64{0, 1, 7, 100, 20 * gpu.GiB, 1<<60 - 1} {
			q := objects.Quota("q", fmt.Sprintf(`total: {requests: {vram: "%d"}, alertThresholdPercent: %d}`, allowed, percent))
			on := func(use int64) bool {
				return budget.NewCalculator(q).Alerts(budget.TotalVRAMRequest, gpu.Usage{Requests: gpu.Amounts{0, use}})
			}
			if at := figures(q, budget.TotalVRAMRequest)["threshold"]; !on(at) || on(at-1) {
				t.Fatalf("%d%% of %d: the alert does not start at %d", percent, allowed, at)
			}
		}
	}
}

func TestOnlyTheLeaderReportsQuotas(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.VRAMQuota("budget", "20Gi"))
		c.addSyncer()
		standby := series{`quotient_leader{component="controller"}`: 0}
		wantSame(t, "a standby's series", metricstest.Collect(t, c.metrics), standby)
		term, depose := context.WithCancel(t.Context())
		c.lead(term)
		c.wantSums(series{"controller": 1}, "quotient_leader", "component")
		c.wantSums(series{"budget": 1}, "quotient_quota_ready", "quota")
		depose()
		follow()
		wantSame(t, "a former leader's series", metricstest.Collect(t, c.metrics), standby)
	})
}

func TestDenialsAreCountedByEachCapThatWasBroken(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.Quota("a", "{total: {requests: {vram: 10Gi}, maxWorkers: 5}, single: {maxRequests: {vram: 8Gi}}}"),
			objects.VRAMQuota("b", "11Gi"), objects.Quota("warns", "{enforcement: Warn, total: {requests: {vram: 1Gi}}}"))
		c.startSyncer()
		c.wantDenied(9, "a")
		c.wantDenied(12, "a")
		if _, err := c.store.Admit(t.Context(), c.pod("dry"), vram(12), true); err == nil {
			t.Error("the dry run was admitted")
		}
		c.wantSums(series{
			"a single.max.vram.request": 2, "a total.max.vram.request": 1, "a total.max.workers.limit": 0, "b total.max.vram.request": 1, "warns total.max.vram.request": 0,
		}, "quotient_admission_denials_total", "quota", "cap")
	})
}

func TestSeriesGoWithTheirQuota(t *testing.T) {
	withBudget(t, func(t *testing.T, c *fakeCluster) {
		for range 3 { // Nobody scrapes meanwhile.
			c.wantDenied(21, "budget")
			c.delete(c.quota("budget"))
			c.create(objects.VRAMQuota("budget", "20Gi"))
			follow()
		}
		c.wantSums(series{"budget": 0}, "quotient_admission_denials_total", "quota")
		c.wantDenied(21, "budget")
		c.down.Store(true) // The syncer cannot tidy up.
		c.delete(c.quota("budget"))
		follow()
		wantSame(t, "the namespace's series", metricstest.Where(c.scrape(), "namespace", testNamespace), series{})
	})
}

func TestLagIsTheAgeOfTheOldestChangeThatIsNotCounted(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		wantLag := func(seconds float64) { c.wantSums(series{"": seconds}, "quotient_syncer_lag_seconds") }
		c.down.Store(true)
		pass(time.Minute)
		wantLag(0)
		c.pods.add(c.pod("a", objects.VRAM("1Gi")))
		pass(30 * time.Second)
		c.pods.add(c.pod("b", objects.VRAM("1Gi")))
		pass(10 * time.Second)
		wantLag(40)
		c.down.Store(false)
		pass(5 * time.Second)
		wantLag(0)
	})
}

func TestAChangeDuringASyncIsLeftForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(clock.RealClock{})
		b.note(testNamespace)
		b.begin(testNamespace)
		pass(time.Second)
		b.note(testNamespace)
		pass(2 * time.Second)
		wantSame(t, "the lag during the sync", b.lag(), 3*time.Second)
		b.counted(testNamespace)
		wantSame(t, "the lag after it", b.lag(), 2*time.Second)
	})
}

func TestAnAdmissionIsTimedAsALedgerWrite(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		c.wantAdmitted("a", 1)
		c.wantSums(series{"stored": 1, "conflict": 0, "error": 0}, "quotient_ledger_write_duration_seconds_count", "result")
	})
}

func TestALeaderHasCaughtUpOnceWhateverChangesLater(t *testing.T) {
	b := newBacklog(clock.RealClock{})
	count := func(namespace string) bool {
		b.begin(namespace)
		b.note("later")
		return b.counted(namespace)
	}
	b.note("a")
	b.note("b")
	if got := []bool{count("a"), count("later"), count("b"), count("b")}; !slices.Equal(got, []bool{false, false, true, false}) {
		t.Errorf("it has caught up after these counts: %v, want only the third", got)
	}
}
