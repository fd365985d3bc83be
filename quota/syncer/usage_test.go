package syncer

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

// metered runs a test with a node of T4s, and a function that starts a term as leader and returns its end.
func metered(t *testing.T, test func(t *testing.T, c *fakeCluster, lead func() (end func()))) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.DevicePluginNode("n1", 8, objects.Model("T4")))
		c.addSyncer()
		test(t, c, func() func() {
			term, end := context.WithCancel(t.Context())
			c.lead(term)
			return end
		})
	})
}

// bind stores a pod of a user with one GPU, which is bound now.
func (c *fakeCluster) bind(user string, options ...objects.PodOption) *corev1.Pod {
	pod := c.pod(user, objects.Limits(workload.ResourceGPU, "1"), objects.OnNode("n1"), objects.Labelled(v1alpha1.AnnotationUser, user))
	for _, option := range options {
		option(pod)
	}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	c.pods.add(pod)
	return pod
}

func (c *fakeCluster) finish(pod *corev1.Pod, at time.Time) {
	pod.Status.Phase = corev1.PodSucceeded
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(at)}}}}
	c.pods.update(pod)
}

func (c *fakeCluster) records() []v1alpha1.GPUUsage {
	var list v1alpha1.GPUUsageList
	must(c.t, c.objects.List(c.t.Context(), &list))
	return list.Items
}

// wantSeconds checks what is stored of one measure in GPUs, by month and user.
func (c *fakeCluster) wantSeconds(measure usage.Measure, want map[string]int64) {
	c.t.Helper()
	pass(10 * time.Second)
	got := map[string]int64{}
	for _, object := range c.records() {
		if object.Labels[v1alpha1.LabelDamaged] != "" {
			continue
		}
		r, err := usage.Decode(&object)
		must(c.t, err)
		for key, days := range r.Series {
			for _, day := range days {
				if day[measure] != 0 {
					got[r.Month.Format("Jan ")+key.User] += day[measure] / gpu.WholeCard
				}
			}
		}
	}
	wantSame(c.t, "GPU-seconds", got, want)
}

func TestAPodCountsFromItsBindingToItsEndWithoutAQuota(t *testing.T) {
	metered(t, func(t *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		c.pods.add(c.pod("unbound", objects.Limits(workload.ResourceGPU, "1")))
		deleted, finished, skewed, stuck := c.bind("deleted"), c.bind("finished"), c.bind("skewed"), c.bind("stuck")
		pass(100 * time.Second)
		c.pods.delete(deleted)
		stuck.DeletionTimestamp, stuck.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(31*time.Second))), new(int64(31))
		c.pods.update(stuck)
		pass(300 * time.Second)
		c.finish(finished, time.Now().Add(-20*time.Second))
		c.finish(skewed, time.Now().Add(-time.Hour))
		want := map[string]int64{"Jan deleted": 100, "Jan finished": 380, "Jan skewed": 280, "Jan stuck": 162}
		c.wantSeconds(usage.GPUs, want)

		c.pods.expire()
		c.pods.delete(finished)
		c.pods.delete(stuck)
		before := c.records()[0].ResourceVersion
		pass(11 * time.Minute)
		c.wantSeconds(usage.GPUs, want)
		wantSame(t, "the record's version while nothing runs", c.records()[0].ResourceVersion, before)
	})
}

func TestChangingAPodsUserLosesNoTime(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		pod := c.bind("ada")
		for i := range 40 {
			pass(500 * time.Millisecond)
			pod.Labels[v1alpha1.AnnotationUser] = []string{"bo", "ada"}[i%2]
			c.pods.update(pod)
		}
		c.pods.delete(pod)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan ada": 10, "Jan bo": 10})
	})
}

func TestANewLeaderCountsTheGapOnceAndOnlyForPodsThatItCanSee(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		pass(31*usage.Day - 402*time.Second)
		end := lead()
		long, finished, deleted := c.bind("long"), c.bind("finished"), c.bind("deleted")
		pass(350 * time.Second)
		end()
		pass(20 * time.Second)
		c.finish(finished, time.Now())
		c.pods.delete(deleted)
		late := c.bind("late")
		pass(48 * time.Second)
		lead()
		pass(80 * time.Second)
		c.pods.delete(long)
		c.pods.delete(late)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan long": 400, "Feb long": 100, "Jan finished": 370, "Jan deleted": 316, "Jan late": 29, "Feb late": 100})
	})
}

func TestAPodThatWentWhileTheWatchWasBrokenEndsWhenItWasLastHeardOf(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		pod := c.bind("ada")
		pass(40 * time.Second)
		c.pods.add(c.pod("any"))
		pass(time.Second)
		c.pods.silence()
		c.pods.delete(pod)
		pass(time.Minute)
		c.pods.expire()
		pass(5 * time.Second)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan ada": 40})
	})
}

func TestALeaderStoresNothingWhileItsWatchIsDown(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		end := lead()
		gone, stays := c.bind("gone"), c.bind("stays")
		pass(40 * time.Second)
		c.breakWatch(61 * time.Second)
		c.pods.delete(gone)
		pass(time.Minute)
		end()
		lead()
		pass(98 * time.Second)
		c.pods.delete(stays)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan gone": 35, "Jan stays": 200})
	})
}

func TestAResizeThatTheWatchMissedCountsNeitherSizeMeanwhile(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		pod := c.bind("ada", objects.Limits(workload.ResourceGPU, "4"))
		pass(10 * time.Second)
		c.pods.add(c.pod("any"))
		pass(time.Second)
		c.pods.silence()
		objects.Limits(workload.ResourceGPU, "1")(pod)
		c.pods.update(pod)
		c.breakWatch(time.Minute)
		pass(2 * time.Minute)
		c.pods.delete(pod)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan ada": 4*10 + 60})
	})
}

func TestHoursThatCannotBeWrittenAreKeptUntilTheyCan(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		pod := c.bind("ada")
		c.down.Store(true)
		pass(400 * time.Second)
		c.pods.delete(pod)
		c.wantSeconds(usage.GPUs, map[string]int64{})
		c.wantSums(series{"": 1}, "quotient_usage_records_failing")
		c.down.Store(false)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan ada": 400})
		c.wantSums(series{"team Tesla T4 reserved": 400}, "quotient_usage_gpu_seconds_total", "namespace", "model", "type")
	})
}

func TestMeasuredAndIdleTimeCountOnlyWhileAnAgentReportsThem(t *testing.T) {
	metered(t, func(_ *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		busy, idle, unknown := c.bind("busy"), c.bind("idle"), c.bind("unknown")
		_, node := objects.ManagedNode("n1", 3, objects.Model("T4"))
		half := gpu.TFlops.Quantity(objects.Model("T4").Capacity[gpu.TFlops] / 2)
		node.Status.Pods = []v1alpha1.PodUse{
			{UID: busy.UID, Measured: v1alpha1.Measurement{TFlops: &half}}, {UID: idle.UID, IdleSince: new(metav1.Now())},
			{UID: unknown.UID, Measured: v1alpha1.Measurement{VRAM: new(resource.MustParse("1Gi"))}},
		}
		c.create(node)
		c.renew("n1")
		pass(310 * time.Second)
		c.wantSeconds(usage.ObservedGPUs, map[string]int64{"Jan busy": 40, "Jan idle": 40})
		c.wantSeconds(usage.IdleGPUs, map[string]int64{"Jan idle": 40})
		c.wantSeconds(usage.MeasuredGPUs, map[string]int64{"Jan busy": 20})
	})
}

func TestADamagedRecordIsKeptAsideAndOldOnesExpire(t *testing.T) {
	metered(t, func(t *testing.T, c *fakeCluster, lead func() func()) {
		damaged := usage.NewRecord(testNamespace, time.Now()).Encode()
		damaged.Spec.Series = []v1alpha1.UsageSeries{{Model: "T4", User: "whole", Days: "1 5000"}, {Model: "T4", User: "edited", Days: "1 many"}}
		c.create(damaged, usage.NewRecord("kept", time.Now().AddDate(0, -13, 0)).Encode(), usage.NewRecord("expired", time.Now().AddDate(0, -14, 0)).Encode())
		lead()
		pod := c.bind("ada")
		pass(time.Minute)
		c.pods.delete(pod)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan whole": 5, "Jan ada": 60})
		c.wantEvents("Warning DamagedUsage")
		records := c.records()
		if len(records) != 3 || records[0].Name != "kept.1998-12" || !strings.HasPrefix(records[2].Name, "team.2000-01.damaged-") {
			t.Fatalf("the records are %v", records)
		}
		wantSame(t, "the copy", records[2].Spec, damaged.Spec)
	})
}

func TestASpentBudgetStopsNewPodsThatNeedItUntilTheNextPeriod(t *testing.T) {
	onModel := func(name string) workload.Cost {
		return workload.Cost{Total: gpu.Usage{Workers: 1, Cards: gpu.CardsOf(gpu.SetOf(name), 1)}}
	}
	metered(t, func(t *testing.T, c *fakeCluster, lead func() func()) {
		pass(2*usage.Day - 10*time.Minute) // The clock starts on a Saturday.
		c.create(objects.Quota("budget", `total: {hours: {period: Week, gpus: {T4: "0.1"}}, alertThresholdPercent: 50}`))
		end := lead()
		began, pod := time.Now(), c.bind("ada")
		pass(70 * time.Second)
		hours := c.quota("budget").Status.Hours.GPUs[0]
		if off := hours.RunsOutAt.Sub(began) - 360*time.Second; off.Abs() > 4*time.Second || hours.Used.String() != "16m" {
			t.Errorf("after a minute the status is %+v", hours)
		}
		c.wantEvents()
		pass(115 * time.Second)
		c.wantEvents("Warning AlertThresholdReached")
		_, err := c.admit(c.pod("in-time"), onModel("T4"))
		must(t, err)

		pass(180 * time.Second)
		wantDenied := func() {
			t.Helper()
			_, err := c.admit(c.pod("late"), onModel("T4"))
			wantText(t, err, "budget, total.max.hours.T4: used 0.1", "allowed 0.1 GPU-hours until 2000-01-03 00:00 UTC", "raise the quota's spec.total.hours")
		}
		wantDenied()
		_, err = c.admit(c.pod("elsewhere"), onModel("H100"))
		must(t, err)
		end()
		follow()
		c.pods.delete(pod) // The time since its last write is lost.
		lead()
		pass(time.Minute)
		wantDenied()
		sums := metricstest.Sum(c.scrape(), "quotient_quota", "resource", "type")
		wantSame(t, "the metrics", []float64{sums["hours.T4 cap"], sums["hours.T4 threshold"], sums["hours.T4 used"]}, []float64{0.1, 0.05, 0.1})

		pass(time.Until(c.quota("budget").Status.Hours.End.Time) + 6*time.Second)
		_, err = c.admit(c.pod("next-week"), onModel("T4"))
		must(t, err)
		c.wantEvents("Normal BelowAlertThreshold")
	})
}

func TestManyBusyNamespacesTakeTurnsToWrite(t *testing.T) {
	metered(t, func(t *testing.T, c *fakeCluster, lead func() func()) {
		lead()
		const namespaces, seconds = 100, 60
		for second := range seconds {
			var pods []*corev1.Pod
			for i := range namespaces / 10 {
				pods = append(pods, c.bind("ada", func(pod *corev1.Pod) { pod.Namespace = fmt.Sprint("n-", (10*second+i)%namespaces) }))
			}
			pass(time.Second)
			for _, pod := range pods {
				c.pods.delete(pod)
			}
		}
		var writes int64
		for _, object := range c.records() {
			writes += object.Generation
		}
		if len(c.records()) != namespaces || writes > 4*seconds {
			t.Errorf("%d records have had %d writes", len(c.records()), writes)
		}
		pass(time.Minute)
		c.wantSeconds(usage.GPUs, map[string]int64{"Jan ada": namespaces / 10 * seconds})
	})
}
