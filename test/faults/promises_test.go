//go:build faults

package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/objects"
)

var (
	seeds     = flag.Uint64("seeds", 3, "the number of runs, each with 60 faults in a sandbox of its own")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first run")
)

// A seed fixes the faults, their order and their lengths. How they meet the tenants' calls depends on timing too.
func TestThePromisesHoldUnderFaults(t *testing.T) {
	t.Parallel()
	var struck atomic.Int64
	t.Cleanup(func() { t.Logf("%d faults over %d seeds", struck.Load(), *seeds) })
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			w, random := newWorld(t), rand.New(rand.NewPCG(seed, 0))
			var told []string
			defer func() {
				if t.Failed() {
					t.Logf("make test-faults SEED=%d SEEDS=1 strikes the same faults:\n%s", seed, strings.Join(told, "\n"))
				}
			}()
			stop := w.startTenants(seed)
			defer stop()
			for _, strike := range deck(random) {
				time.Sleep(between(random, time.Second, 3*time.Second))
				began := time.Now()
				what, err := strike(w, random)
				told = append(told, began.Format("15:04:05.000 ")+what)
				must(t, err)
				struck.Add(1)
			}
			stop()
			w.thawed.Wait()
			w.healed.Wait()
			for _, name := range nodes {
				must(t, w.healNode(t.Context(), name))
			}

			entries := w.awaitRest()
			state := history.Replay(entries)
			lost := w.links["quotient-controller"].committedInVain() + w.links["quotient-scheduler"].committedInVain()
			t.Logf("%d writes: %+v, %d denied (%d pods by model, %d claims), %d of Quotient's committed with no answer",
				len(entries), state.Counts, w.denied.Load(), w.deniedByModel.Load(), w.deniedClaims.Load(), lost)
			if c := state.Counts; min(c.Admitted, c.Lifted, c.Resized, c.Bound, c.Plain, c.BoundByModel, c.Claimed, c.Allocated, c.Deallocated, c.Gangs, c.Reclaimed, lost) == 0 ||
				min(w.deniedByModel.Load(), w.deniedClaims.Load()) == 0 {
				t.Error("something was never put to the test")
			}
			w.report(entries, state.Violations)
		})
	}
}

func (w *world) startTenants(seed uint64) (stop func()) {
	plain := 0
	stops := []func(){background(w.t.Context(), func(ctx context.Context) { plain++; w.runPlainPod(ctx, plain) }, time.Second)}
	stops = append(stops, background(w.t.Context(), w.startMembers(seed), 300*time.Millisecond))
	for i, each := range tenants {
		tn := &tenant{world: w, namespace: each.name, random: rand.New(rand.NewPCG(seed, uint64(i+1)))}
		act := tn.act
		if each.name == ganged {
			act = tn.runGangs
		}
		stops = append(stops, background(w.t.Context(), act, 600*time.Millisecond))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func TestTheCheckerCatchesWhatIsPlanted(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	finds := func(text string) {
		t.Helper()
		eventually(t, func() error {
			state := history.Replay(w.history())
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
	if found := history.Replay(w.awaitRest()).Violations; len(found) > 0 {
		t.Fatalf("a sound history has %v", found)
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
