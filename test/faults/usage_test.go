//go:build faults

package faults

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
)

const cardGiB = 24

// meteredWorld is a sandbox whose controllers see a month end at monthEnd.
type meteredWorld struct {
	*world
	programs string
	monthEnd time.Time
	// months has the first days of the two on their calendar.
	months [2]time.Time
}

func newMeteredWorld(t *testing.T, untilMonthEnd time.Duration) *meteredWorld {
	t.Helper()
	w := &meteredWorld{world: &world{t: t, dir: t.TempDir()}, programs: t.TempDir()}
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-tags", "shiftedcalendar", "-o", w.programs, "../../cmd/quotient", "../../cmd/kubectl-quotient").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	year, month, _ := time.Now().UTC().Date()
	w.months = [2]time.Time{time.Date(year, month-2, 1, 0, 0, 0, 0, time.UTC), time.Date(year, month-1, 1, 0, 0, 0, 0, time.UTC)}
	w.monthEnd = time.Now().Add(untilMonthEnd).Truncate(time.Second)
	shifted := filepath.Join(w.programs, "shifted")
	script := fmt.Sprintf("#!/bin/sh\nQUOTIENT_CALENDAR_SHIFT=%s exec '%s/quotient' \"$@\"\n", w.months[1].Sub(w.monthEnd), w.programs)
	must(t, os.WriteFile(shifted, []byte(script), 0o700))
	var err error
	w.Sandbox, err = sandbox.Start(t.Context(), sandbox.Options{Dir: w.dir, Nodes: fmt.Sprintf("10:8:Small=100/%dGi", cardGiB), Replicas: 2, Quotient: shifted, BeforeStart: saveCPU})
	must(t, err)
	t.Cleanup(w.Stop)
	w.api = w.clientFor(rest.ImpersonationConfig{})
	return w
}

// heldSum adds up what the pods' allocations have held, from a watch of its own and with none of Quotient's code.
type heldSum struct {
	monthEnd time.Time
	mu       sync.Mutex
	open     map[types.UID]held
	// hours is by month and namespace, in GiB-hours.
	hours [2]map[string]float64
}

type held struct {
	gib   float64
	since time.Time
}

func (s *heldSum) see(event watch.Event, now time.Time) {
	pod, isPod := event.Object.(*corev1.Pod)
	if !isPod {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if h, found := s.open[pod.UID]; found {
		before := min(max(s.monthEnd.Sub(h.since), 0), now.Sub(h.since))
		s.hours[0][pod.Namespace] += h.gib * before.Hours()
		s.hours[1][pod.Namespace] += h.gib * (now.Sub(h.since) - before).Hours()
		delete(s.open, pod.UID)
	}
	var allocation struct {
		Claims []struct {
			GPUs []struct{ VRAM resource.Quantity }
		}
	}
	if event.Type == watch.Deleted || pod.Status.Phase == corev1.PodSucceeded || json.Unmarshal([]byte(pod.Annotations["quotient.dev/allocation"]), &allocation) != nil {
		return
	}
	h := held{since: now}
	for _, card := range allocation.Claims[0].GPUs {
		h.gib += card.VRAM.AsApproximateFloat64() / (1 << 30)
	}
	s.open[pod.UID] = h
}

func (w *meteredWorld) sumHeld() *heldSum {
	events, err := kubernetes.NewForConfigOrDie(w.Config()).CoreV1().Pods(metav1.NamespaceAll).Watch(w.t.Context(), metav1.ListOptions{})
	must(w.t, err)
	s := &heldSum{monthEnd: w.monthEnd, open: map[types.UID]held{}, hours: [2]map[string]float64{{}, {}}}
	go func() {
		for event := range events.ResultChan() {
			s.see(event, time.Now())
		}
	}()
	return s
}

// reported returns one column of the plugin's report, by namespace.
func (w *meteredWorld) reported(month time.Time, column string) map[string]float64 {
	out, err := exec.CommandContext(w.t.Context(), filepath.Join(w.programs, "kubectl-quotient"),
		"usage", "--kubeconfig", w.Kubeconfig(), "--month", month.Format("2006-01"), "--by", "namespace", "-o", "csv").Output()
	must(w.t, err)
	rows, err := csv.NewReader(strings.NewReader(string(out))).ReadAll()
	must(w.t, err)
	hours := map[string]float64{}
	for _, row := range rows[1:] {
		hours[row[0]], err = strconv.ParseFloat(row[slices.Index(rows[0], column)], 64)
		must(w.t, err)
	}
	return hours
}

func share(namespace, name string, gib int, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, append(options, objects.VRAM(fmt.Sprint(gib, "Gi")), objects.Annotated(v1alpha1.AnnotationVRAMLimit, fmt.Sprint(cardGiB, "Gi")))...)
	pod.Namespace = namespace
	return pod
}

// start creates a pod, also while a replica is being killed.
func (w *meteredWorld) start(pod *corev1.Pod) *corev1.Pod {
	eventually(w.t, func() error { return client.IgnoreAlreadyExists(w.api.Create(w.t.Context(), pod)) })
	return pod
}

func (w *meteredWorld) awaitPhase(pod *corev1.Pod, phase corev1.PodPhase) {
	eventually(w.t, func() error {
		if err := w.api.Get(w.t.Context(), client.ObjectKeyFromObject(pod), pod); err != nil || pod.Status.Phase == phase {
			return err
		}
		return fmt.Errorf("pod %s is %s", pod.Name, pod.Status.Phase)
	})
}

// churn runs pods of a few seconds until ctx ends. Every other one succeeds and stays, and the rest are deleted while they run.
func (w *meteredWorld) churn(ctx context.Context) {
	for i := 0; ctx.Err() == nil; i++ {
		pod := share("short", fmt.Sprint("p-", i), 12)
		if w.api.Create(ctx, pod) != nil {
			time.Sleep(time.Second)
			continue
		}
		time.Sleep(time.Duration(2000+i%7*450) * time.Millisecond)
		if i%2 == 0 {
			_ = w.api.Delete(ctx, pod) // What stays is deleted at the end.
			continue
		}
		_ = w.api.Status().Patch(ctx, pod, finish(pod, corev1.PodSucceeded))
	}
}

// killLeader returns once another has the Lease, and has had some seconds to count.
func (w *meteredWorld) killLeader() {
	controllers := []string{"controller-0", "controller-1"}
	name := w.leaderOf(controllers)
	took := w.tookLease(name)
	must(w.t, w.send(name, syscall.SIGKILL))
	eventually(w.t, func() error {
		if w.tookLease(w.leaderOf(controllers)) == took {
			return errors.New("there is no new leader")
		}
		return nil
	})
	time.Sleep(6 * time.Second)
}

// spendBudgets has a quota and a team each use up their hours with one pod. It returns a pod that waits for the team's, and one that the quota denies.
func (w *meteredWorld) spendBudgets() (queued, denied *corev1.Pod) {
	const hours, lasts = `hours: {gpus: {Small: "0.002"}}`, 7200 * time.Millisecond
	t, quota := w.t, objects.Quota("q", "total: {"+hours+"}")
	quota.Namespace = "capped"
	must(t, errors.Join(w.api.Create(t.Context(), quota),
		w.api.Create(t.Context(), objects.Team("lab", "namespaceSelector: {matchLabels: {team: lab}}, guaranteed: {gpus: {Small: 4}}, "+hours))))
	spent := time.Now().Add(lasts) // That is the earliest.
	spenders := []*corev1.Pod{w.start(share("capped", "spender", cardGiB)), w.start(share("member", "spender", cardGiB))}
	for _, pod := range spenders {
		w.awaitPhase(pod, corev1.PodRunning)
	}
	denied = share("capped", "next", 1)
	eventually(t, func() error {
		var report v1alpha1.GPUResourceQuota
		must(t, w.api.Get(t.Context(), client.ObjectKey{Namespace: "member", Name: v1alpha1.TeamQuotaName}, &report))
		if hours := report.Status.Teams[0].Hours; hours == nil || hours.GPUs[0].Used.Cmp(hours.GPUs[0].Allowed.Quantity) < 0 {
			return fmt.Errorf("the team's hours are %v", hours)
		}
		if err := w.api.Create(t.Context(), denied.DeepCopy(), client.DryRunAll); !strings.Contains(fmt.Sprint(err), "total.max.hours.Small") {
			return fmt.Errorf("the quota's next pod gets: %w", err)
		}
		return nil
	})
	t.Logf("both budgets stopped new pods at most %.0f s after they were spent", time.Since(spent).Seconds())
	queued = w.start(share("member", "next", 1))
	time.Sleep(3 * time.Second)
	for _, pod := range spenders {
		if w.awaitPhase(pod, corev1.PodRunning); pod.DeletionTimestamp != nil {
			t.Errorf("the running pod of %s is being deleted", pod.Namespace)
		}
		must(t, w.api.Delete(t.Context(), pod))
	}
	return queued, denied
}

func TestUsageIsWithinOnePercentAndNeverAboveThoughTheLeaderIsKilledFiveTimes(t *testing.T) {
	t.Parallel()
	w := newMeteredWorld(t, 130*time.Second)
	ctx, sum := t.Context(), w.sumHeld()
	namespaces := []string{"long", "short", "resized", "doomed", "capped", "member"}
	for _, name := range namespaces {
		w.addNamespace(name, map[string]string{"team": map[bool]string{true: "lab"}[name == "member"]})
	}
	// The long pods start and end at different parts of a second, as real ones do.
	const long, apart = 8, 125 * time.Millisecond
	for i := range long {
		w.start(share("long", fmt.Sprint("p-", i), cardGiB, objects.Annotated(v1alpha1.AnnotationGPUCount, "8")))
		time.Sleep(apart)
	}
	w.start(share("doomed", "p", cardGiB))
	resized := w.start(share("resized", "p", 12))
	churning, stop := context.WithCancel(ctx)
	defer stop()
	var churned sync.WaitGroup
	churned.Go(func() { w.churn(churning) })
	queued, denied := w.spendBudgets()

	for kill := range 5 {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%dGi"}}}`, v1alpha1.AnnotationVRAMRequest, []int{6, 12}[kill%2])
		eventually(t, func() error { return w.api.Patch(ctx, resized, client.RawPatch(types.MergePatchType, patch)) })
		if kill == 2 {
			must(t, w.api.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "doomed"}}))
		}
		time.Sleep(time.Duration(2*kill*kill%11) * time.Second)
		if must(t, w.api.Get(ctx, client.ObjectKeyFromObject(queued), queued)); len(queued.Spec.SchedulingGates) == 0 && time.Now().Before(w.monthEnd) {
			t.Error("a pod was released although its team's hours are spent")
		}
		w.killLeader()
	}
	time.Sleep(time.Until(w.monthEnd.Add(150 * time.Second)))
	w.awaitPhase(queued, corev1.PodRunning)
	w.start(denied)

	stop()
	churned.Wait()
	for i := range long {
		must(t, w.api.Delete(ctx, share("long", fmt.Sprint("p-", i), cardGiB)))
		time.Sleep(apart)
	}
	for _, name := range namespaces {
		must(t, w.api.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(name)))
	}
	time.Sleep(15 * time.Second)
	w.compare(sum)
}

func (w *meteredWorld) compare(sum *heldSum) {
	// The test's own watch is a little late too, so a part may be a little above. The whole may not.
	const rounding = 0.006
	sum.mu.Lock()
	defer sum.mu.Unlock()
	var held, reported, reportedGPUs float64
	for i, month := range w.months {
		gib, gpus := w.reported(month, "gib_hours"), w.reported(month, "gpu_hours")
		for namespace, hours := range sum.hours[i] {
			w.t.Logf("month %d, namespace %s: %.4f of %.4f GiB-hours", i+1, namespace, gib[namespace], hours)
			held, reported, reportedGPUs = held+hours, reported+gib[namespace], reportedGPUs+gpus[namespace]
			if gib[namespace] > hours*1.01+rounding || namespace != "short" && hours > 0.1 && gib[namespace] == 0 {
				w.t.Errorf("month %d, namespace %s: the report has %.4f GiB-hours, and the pods held %.4f", i+1, namespace, gib[namespace], hours)
			}
		}
	}
	for unit, part := range map[string]float64{"GiB-hours": reported / held, "GPU-hours": reportedGPUs * cardGiB / held} {
		if w.t.Logf("the report has %.2f%% of the %s", 100*part, unit); !(part >= 0.99 && part <= 1) {
			w.t.Errorf("that is not from 99%% to 100%%")
		}
	}
}
