package integration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// releasedPods follows how many of an organisation's pods exist without a gate, through every version that the API server stores.
type releasedPods struct {
	mu         sync.Mutex
	now        map[types.UID]*corev1.Pod
	most, ever int
}

func (o *organisation) followReleased() *releasedPods {
	o.t.Helper()
	ctx, stop := context.WithCancel(o.ctx)
	o.t.Cleanup(stop)
	events, err := admin.Watch(ctx, &corev1.PodList{}, client.MatchingLabels{labelTeam: o.name})
	must(o.t, err)
	r := &releasedPods{now: map[types.UID]*corev1.Pod{}}
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				r.see(pod, event.Type == watch.Deleted)
			}
		}
	}()
	return r
}

func (r *releasedPods) see(pod *corev1.Pod, deleted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if deleted || workload.Gated(pod) {
		delete(r.now, pod.UID)
		return
	}
	if r.now[pod.UID] == nil {
		r.ever++
	}
	r.now[pod.UID] = pod
	r.most = max(r.most, len(r.now))
}

func (r *releasedPods) read() (now []*corev1.Pod, most, ever int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range r.now {
		now = append(now, pod)
	}
	return now, r.most, r.ever
}

// The queue and an admin both lift gates, so the ledgers are all that keeps the max.
func TestRacingPodsNeverPassAParentsMax(t *testing.T) {
	const pods, room = 200, 10
	o := newOrganisation(t, "count")
	o.addGPUs("a", 32, "H100")
	o.addTeam("parent", "guaranteed: {gpus: {H100: 4}}, max: {gpus: {H100: 10}}")
	children := []string{"a", "b", "c"}
	for _, name := range children {
		o.addTeam(name, selecting(name, "parent: $parent, guaranteed: {gpus: {H100: 1}}"))
	}
	var members []*member
	for i := range 5 {
		members = append(members, o.addMember(children[i%len(children)]))
	}
	released := o.followReleased()

	racing, stop := context.WithCancel(o.ctx)
	var mover sync.WaitGroup
	defer mover.Wait()
	defer stop()
	moves := 0
	mover.Go(func() {
		for ; racing.Err() == nil; time.Sleep(700 * time.Millisecond) {
			moves++
			label := merge(`{"metadata":{"labels":{%q:%q}}}`, labelMember, o.long("$"+children[moves%len(children)]))
			if err := admin.Patch(o.ctx, namespaceNamed(members[moves%len(members)].name), label); err != nil {
				t.Error(err)
			}
		}
	})
	leader := newScraper(t).leadingController()
	var killed error
	must(t, errors.Join(concurrently(50, pods, func(i int) error {
		m := members[i%len(members)]
		pod := m.sharedPod(fmt.Sprint("p-", i), wholeGPUs(1), mayBorrow, objects.Labelled(labelTeam, o.name))
		for tries := 0; client.IgnoreAlreadyExists(m.Create(m.ctx, pod.DeepCopy())) != nil; time.Sleep(100 * time.Millisecond) {
			if tries++; tries == 600 {
				return fmt.Errorf("pod %s could not be created", pod.Name)
			}
		}
		_ = m.lift(pod.Name) // Most are refused.
		if i == room/2 {
			killed = crash(controllers[leader])
		}
		return nil
	})...))
	must(t, killed)

	// Pods end and others take their room, for as long as it takes to release five times the max.
	eventually(t, func() error {
		now, _, ever := released.read()
		for _, pod := range now {
			if pod.Status.Phase == corev1.PodRunning && ever < 5*room {
				must(t, client.IgnoreNotFound(admin.Delete(o.ctx, pod.DeepCopy())))
			}
		}
		if ever < 5*room {
			return fmt.Errorf("%d pods have been released; the parent's status is %s", ever, asJSON(o.statusOf("parent")))
		}
		return nil
	})
	stop()
	mover.Wait()
	awaitLeader(t)

	// What the killed replica had reserved comes back within 90 s, which other tests need not wait for.
	t.Parallel()
	eventually(t, func() error {
		if now, _, _ := released.read(); len(now) != room {
			return fmt.Errorf("%d pods are released, want %d", len(now), room)
		}
		return nil
	})
	_, most, ever := released.read()
	t.Logf("%d pods were released during %d moves, and at most %d at a time", ever, moves, most)
	if most > room {
		t.Errorf("%d pods were released at a time, under a max of %d", most, room)
	}
}

func TestMovesAndDeletionsEvictNobodyAndAdmitNothingAboveAMax(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	o.addGPUs("a", 8, "H100")
	o.addTeam("parent", "max: {gpus: {H100: 3}}")
	stays, moves := o.addLeaf("a", "parent: $parent"), o.addLeaf("b", "parent: $parent")
	outside := o.addLeaf("outside", "")
	moves.startJob("two", 2, wholeGPUs(1))
	moves.awaitStanding(standing{borrowing: 2})
	outside.startJob("two", 2, wholeGPUs(1))
	outside.awaitStanding(standing{borrowing: 2})
	stays.startJob("three", 3, wholeGPUs(1))
	stays.awaitStanding(standing{borrowing: 1, queued: 2})

	// A child is deleted, and its namespace goes to the other child. The parent must not lose sight of its pods in between.
	must(t, o.Delete(o.ctx, o.gpuTeam("b", "")))
	moves.moveTo("a")
	moves.awaitTeam("a")
	o.awaitColumns("a", "any=3", "any=3", 2)
	stays.awaitStanding(standing{borrowing: 1, queued: 2})

	// A team moves in with its pods, which takes the parent above its max.
	must(t, o.patchTeam("outside", `{"parent":"$parent"}`))
	o.awaitColumns("parent", "H100=5", "H100=5", 2)
	stays.awaitWaiting("three", reason.QuotaExceeded, o.long("the max of team $parent, gpus.H100: asked 1, used 5"))

	must(t, o.patchTeam("outside", `{"parent":null}`))
	moves.moveTo("outside")
	stays.awaitStanding(standing{borrowing: 3})
	moves.awaitStanding(standing{borrowing: 2})
	for _, m := range []*member{stays, moves, outside} {
		m.wantReclaimed(0)
	}
}

func TestALostLedgerHoldsUpItsTreeUntilItIsWhole(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "count")
	o.addGPUs("a", 4, "H100")
	lost := o.addLeaf("one", "guaranteed: {gpus: {H100: 2}}, max: {gpus: {H100: 2}}")
	other := o.addMember("one")
	lost.awaitRunning(lost.start("first", wholeGPUs(1)))
	ledger := &v1alpha1.GPULedger{}
	ledger.Name = lost.name
	must(t, admin.Delete(o.ctx, ledger))
	o.awaitReason("one", v1alpha1.ConditionReady, v1alpha1.ReasonBeingCounted, lost.name)

	second := other.start("second", wholeGPUs(1))
	other.awaitWaiting("second", reason.BeingCounted)
	must(t, contains(fmt.Sprint(other.Patch(o.ctx, second.DeepCopy(), merge(`{"spec":{"schedulingGates":null}}`), dryRun)), "being rebuilt"))
	other.awaitRunning(second)
}
