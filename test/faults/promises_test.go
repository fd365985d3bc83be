//go:build faults

package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/objects"
)

var (
	seeds     = flag.Uint64("seeds", 3, "the number of runs, each with 60 faults in a sandbox of its own")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first run")
	slowdown  = flag.Uint64("slowdown", 1, "how many times as long the tenants pause between their bursts, on which most of a run's CPU depends")
)

// totals adds up the seeds, failed ones too.
type totals struct {
	mu                      sync.Mutex
	seeds, faults, upgrades int
	counts                  history.Counts
	failed                  []uint64
	findings                []string
}

// searched is printed after the last test.
var searched totals

func (s *totals) update(change func(*totals)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(s)
}

func (s *totals) String() string {
	text := fmt.Sprintf("total: %d seeds, %d faults, %d admitted pods, %d claims, %d gangs, %d reclaims, %d upgrades, %d failed seeds",
		s.seeds, s.faults, s.counts.Admitted, s.counts.Claimed, s.counts.Gangs, s.counts.Reclaimed, s.upgrades, len(s.failed))
	if len(s.failed) > 0 {
		text += fmt.Sprint(" ", slices.Sorted(slices.Values(s.failed)))
	}
	return strings.Join(append(s.findings, text), "\n")
}

// A seed fixes the faults, their order and their lengths. How they meet the tenants' calls depends on timing too.
func TestThePromisesHoldUnderFaults(t *testing.T) {
	t.Parallel()
	if *lastRelease == "" {
		t.Log("no seed upgrades, since -release names no build of the last release")
	}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() {
				searched.update(func(s *totals) {
					if s.seeds++; t.Failed() {
						s.failed = append(s.failed, seed)
					}
				})
			})
			defer func() {
				if cause := recover(); cause != nil { // It would end the other seeds too.
					t.Errorf("panic: %v\n%s", cause, debug.Stack())
				}
			}()
			runSeed(t, seed)
		})
	}
}

func runSeed(t *testing.T, seed uint64) {
	began, upgrades := time.Now(), *lastRelease != "" && seed%upgradeEvery == 0
	w, random := newWorld(t, upgrades), rand.New(rand.NewPCG(seed, 0))
	w.seed = seed
	events := deck(random)
	if upgrades {
		events = withUpgrade(random, events)
	}
	var told []string
	defer func() {
		if t.Failed() {
			t.Logf("make test-faults SEED=%d SEEDS=1 SLOWDOWN=%d strikes the same faults:\n%s", seed, *slowdown, strings.Join(told, "\n"))
		}
		searched.update(func(s *totals) {
			sum, c := &s.counts, w.state.Counts
			sum.Admitted, sum.Claimed, sum.Gangs, sum.Reclaimed = sum.Admitted+c.Admitted, sum.Claimed+c.Claimed, sum.Gangs+c.Gangs, sum.Reclaimed+c.Reclaimed
			for _, text := range w.findings {
				s.findings = append(s.findings, fmt.Sprintf("seed %d: %s", seed, text))
			}
			if upgrades && w.hasNewerFeatures {
				s.upgrades++
			}
		})
	}()

	started := time.Now()
	defer w.stopTenants()
	if w.startOlderTenants(); !upgrades {
		w.startNewerTenants()
	}
	for _, e := range events {
		if e.isFault {
			time.Sleep(between(random, time.Second, 3*time.Second))
		}
		at := time.Now()
		what, err := e.do(w, random)
		told = append(told, at.Format("15:04:05.000 ")+what)
		if must(t, err); e.isFault {
			searched.update(func(s *totals) { s.faults++ })
		} else {
			t.Log(what)
		}
	}
	struck := time.Now()
	w.awaitCoverage()
	w.stopTenants()
	stopped := time.Now()
	w.thawed.Wait()
	w.healed.Wait()
	for _, name := range nodes {
		must(t, w.healNode(t.Context(), name))
	}
	w.awaitRest()

	recorded, held := w.state.GPUSeconds()
	t.Logf("%d writes: %+v, %d denied (%d pods by model, %d by hours, %d claims), %d of Quotient's committed with no answer, %.0f GPU-seconds on record of at most %.0f",
		len(w.history()), w.state.Counts, w.denied.Load(), w.deniedByModel.Load(), w.deniedByHours.Load(), w.deniedClaims.Load(), w.committedInVain(), recorded, held)
	t.Logf("time: %.0f s to start, %.0f s of faults, %.0f s of further work, %.0f s to come to rest",
		started.Sub(began).Seconds(), struck.Sub(started).Seconds(), stopped.Sub(struck).Seconds(), time.Since(stopped).Seconds())
	w.report()
}

func (w *world) committedInVain() int {
	return w.links["quotient-controller"].committedInVain() + w.links["quotient-scheduler"].committedInVain()
}

// awaitCoverage lets the tenants go on at their full pace until everything has been put to the test, since a lost ledger can stop one of them for most of a run.
func (w *world) awaitCoverage() {
	w.hurried.Store(true)
	var untested []string
	err := wait.PollUntilContextTimeout(w.t.Context(), time.Second, expect.GiveUpAfter, true, func(context.Context) (bool, error) {
		c := w.replay().Counts
		recorded, _ := w.state.GPUSeconds()
		untested = nil
		for what, count := range map[string]int{
			"an admission": c.Admitted, "a lift": c.Lifted, "a resize": c.Resized, "a binding": c.Bound, "a plain pod": c.Plain, "a binding by model": c.BoundByModel,
			"a claim": c.Claimed, "an allocation": c.Allocated, "a deallocation": c.Deallocated, "a gang": c.Gangs, "a reclaim": c.Reclaimed,
			"a lost answer": w.committedInVain(), "a record of usage": int(recorded),
			"a denial by model": int(w.deniedByModel.Load()), "a denial by hours": int(w.deniedByHours.Load()), "a denied claim": int(w.deniedClaims.Load()),
		} {
			if count == 0 {
				untested = append(untested, what)
			}
		}
		return len(untested) == 0, nil
	})
	if err != nil {
		w.fail("this was never put to the test: %s", strings.Join(untested, ", "))
	}
}

// tenantPause is the time between two bursts of a tenant at its full pace.
const tenantPause = 600 * time.Millisecond

func (w *world) keepDoing(f func(context.Context), pause time.Duration) {
	w.stops = append(w.stops, background(w.t.Context(), f, pause))
}

// slowed adds the time by which -slowdown lengthens a pause.
func (w *world) slowed(act func(context.Context), pause time.Duration) func(context.Context) {
	return func(ctx context.Context) {
		act(ctx)
		for i := uint64(1); i < *slowdown && !w.hurried.Load() && ctx.Err() == nil; i++ {
			time.Sleep(pause)
		}
	}
}

func (w *world) startOlderTenants() {
	plain := 0
	w.keepDoing(func(ctx context.Context) { plain++; w.runPlainPod(ctx, plain) }, time.Second)
	for i := range olderTenants {
		w.startTenant(i)
	}
}

func (w *world) startNewerTenants() {
	w.keepDoing(w.slowed(w.startMembers(w.seed), tenantPause/2), tenantPause/2)
	for i := olderTenants; i < len(tenants); i++ {
		w.startTenant(i)
	}
}

func (w *world) startTenant(i int) {
	tn := &tenant{world: w, namespace: tenants[i].name, random: rand.New(rand.NewPCG(w.seed, uint64(i+1)))}
	switch tn.namespace {
	case ganged:
		w.keepDoing(w.slowed(tn.runGangs, tenantPause), tenantPause)
	case metered: // Once its hours are spent, it is only ever denied.
		w.keepDoing(tn.act, 4*tenantPause)
	default:
		w.keepDoing(w.slowed(tn.act, tenantPause), tenantPause)
	}
}

func (w *world) stopTenants() {
	for _, stop := range w.stops {
		stop()
	}
}

func TestTheCheckerCatchesWhatIsPlanted(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t, false), t.Context()
	finds := func(text string) {
		t.Helper()
		eventually(t, func() error {
			state := w.replay()
			found := state.Unsettled()
			for _, v := range state.Violations {
				found = append(found, v.Text)
			}
			if !slices.ContainsFunc(found, func(each string) bool { return strings.Contains(each, text) }) {
				return fmt.Errorf("%q is not among %q", text, found)
			}
			return nil
		})
	}
	first, second := wholeCard.pod("denied", "first"), wholeCard.pod("denied", "second")
	for _, pod := range []*corev1.Pod{first, second} {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "small-0"}
	}
	must(t, w.api.Create(ctx, first))
	if w.awaitRest(); len(w.state.Violations) > 0 {
		t.Fatalf("a sound history has %v", w.state.Violations)
	}

	resumeScheduler := w.Suspend("quotient-kube-scheduler")
	must(t, w.api.Create(ctx, second))
	finds("pod denied/second fits, and is not bound")

	must(t, w.api.Get(ctx, client.ObjectKeyFromObject(first), first))
	must(t, w.clientFor(rest.ImpersonationConfig{UserName: manifests.SchedulerUser(v1alpha1.DefaultNamespace)}).SubResource("binding").Create(ctx, second, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: second.Name, Annotations: map[string]string{v1alpha1.AnnotationAllocation: first.Annotations[v1alpha1.AnnotationAllocation]}},
		Target:     corev1.ObjectReference{Name: first.Spec.NodeName},
	}))
	finds("card promised twice")

	must(t, w.api.Delete(ctx, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: manifests.Configuration}}))
	eventually(t, func() error { return w.api.Create(ctx, resizable(10, 16).pod("denied", "third")) })
	eventually(t, func() error { return w.api.Create(ctx, resizable(10, 1).pod("denied", "fourth")) })
	finds("quota exceeded: pod denied/fourth")

	// These two fit every other cap, and until they are bound they could be on either model.
	must(t, resumeScheduler(ctx))
	for _, name := range []string{"one", "two"} {
		pod := resizable(10, 16).pod(byModel, name)
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "small-1"}
		must(t, w.api.Create(ctx, pod))
	}
	finds("cap of Small exceeded: pod by-model/")

	for i := range 3 {
		claim := anyDevice.claim(fmt.Sprint("any-", i))
		must(t, w.api.Create(ctx, claim))
		must(t, w.api.Status().Update(ctx, objects.Allocate(claim, "r0", "l4-0", fmt.Sprint("gpu-", i))))
	}
	finds("cap of L4 exceeded: the allocation of claim claimed/any-2")
	must(t, w.api.Create(ctx, twoT4s.claim("within")))
	must(t, w.api.Create(ctx, twoT4s.claim("beyond")))
	finds("cap of T4 exceeded: the new claim claimed/beyond")
	finds("quota exceeded: the new claim claimed/beyond")

	w.Suspend("controller-0", "controller-1")
	w.plantInUsage(t, finds)
	must(t, w.api.Delete(ctx, first, client.GracePeriodSeconds(0)))
	finds("the status of denied has")
	must(t, w.api.Create(ctx, twoT4s.claim("uncounted")))
	finds("thousandths of Tesla T4 in use, and the truth is from 6000")

	// As if the leader had died between two lifts, and no other took over.
	must(t, w.api.Delete(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: manifests.Configuration}}))
	for name, size := range map[string]string{"half": "2", "early": "3"} {
		var member *corev1.Pod
		for i := range 2 {
			member = resizable(10, 1).pod(ganged, fmt.Sprint(name, "-", i))
			objects.Annotated(history.AnnotationGang, name, history.AnnotationGangSize, size)(member)
			member.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGateQuota}}
			eventually(t, func() error { return w.api.Create(ctx, member) })
		}
		must(t, w.api.Patch(ctx, member, merge(fields{"spec": fields{"schedulingGates": nil}})))
	}
	finds("gang ganged/half is half released, with 1 members released and 1 gated, and was never whole")
	finds("gang released too early: pod ganged/early-1")
	w.plantInTeams(t, finds)
}

// plantInUsage counts a record twice and then deletes it, once the controllers have gone.
func (w *world) plantInUsage(t *testing.T, finds func(string)) {
	t.Helper()
	var records v1alpha1.GPUUsageList
	must(t, w.api.List(t.Context(), &records, client.MatchingLabels{v1alpha1.LabelNamespace: "denied"}))
	if len(records.Items) == 0 {
		t.Fatal("the namespace denied has no record of usage")
	}
	record := &records.Items[0]
	record.Spec.Series = slices.Repeat(record.Spec.Series, 2)
	must(t, w.api.Update(t.Context(), record))
	finds("usage exceeded: the records of denied have")
	must(t, w.api.DeleteAllOf(t.Context(), &v1alpha1.GPUUsage{}))
	finds("namespace denied holds GPUs, and has no usage on record")
}
