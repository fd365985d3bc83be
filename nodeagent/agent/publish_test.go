package agent_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/test/objects"
)

var oneWrite = []string{"update GPUNode"}

// published returns a rig whose agent has written its GPUNode, with a pod at work.
func published(t tester) *rig {
	r := started(t, work(uses("a/main", 0, 3, 10)))
	r.run(pod("a", vram(4, 0)))
	r.sample()
	r.publish()
	return r
}

// watch tells the agent of its GPUNode as it is now.
func (r *rig) watch() { r.GPUNodeChanged(r.stored().ResourceVersion) }

func (r *rig) exclude(card int) {
	stored := r.stored()
	stored.Spec.ExcludedGPUs = uuids(card)
	r.must(r.api.Update(r.t.Context(), stored))
}

func (r *rig) publishFails(want error) {
	r.t.Helper()
	if _, err := r.Publish(r.t.Context()); !errors.Is(err, want) {
		r.t.Fatalf("Publish gives %v, want %v", err, want)
	}
}

func TestTheGPUNodeIsOwnedByItsNodeAndHasTheAgentsStatus(t *testing.T) {
	r := published(t)
	stored, want := r.stored(), r.Status()
	for i := range want.Conditions {
		want.Conditions[i].LastTransitionTime = metav1.NewTime(r.clock.Now())
	}
	equal(t, "the status", want, stored.Status)
	equal(t, "owners", []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: nodeName, UID: "node-uid"}}, stored.OwnerReferences)
}

func TestNoStatusIsWrittenBeforeTheLease(t *testing.T) {
	r := started(t)
	r.failing("Lease", errAway)
	r.publishFails(errAway)
	equal(t, "calls", []string{"patch Lease"}, r.calls)

	r.fail = nil
	r.publish()
	r.clock.Step(time.Minute)
	r.must(r.Heartbeat(t.Context()))
	var lease coordinationv1.Lease
	r.must(r.api.Get(t.Context(), client.ObjectKey{Namespace: ownNamespace, Name: "agent." + nodeName}, &lease))
	equal(t, "the renewal", r.clock.Now(), lease.Spec.RenewTime.Time)
}

func TestASteadyNodeMakesNoCallForAnHour(t *testing.T) {
	r := published(t)
	for range time.Hour / sampleInterval {
		r.watch()
		r.SetNode(r.node)
		r.sample()
		if calls := r.publish(); len(calls) > 0 {
			t.Fatalf("at %s it calls %q", r.clock.Now(), calls)
		}
	}
}

func TestABusyNodeWritesOnceInAnInterval(t *testing.T) {
	r := published(t)
	var calls []string
	for i := range int64(10 * time.Minute / sampleInterval) {
		c := pod(fmt.Sprint("job", i), vram(1, 1).strict(1, 0))
		r.run(c)
		r.Xid(device.Xid{UUID: uuid(1), Code: 13})
		r.sample(work(uses("a/main", 0, 3, i%100)), func(m *machine) { m.Cards[2].Unlisted = i%2 == 0 })
		calls = append(calls, r.publish()...)
		r.watch()
		r.stop(c)
		calls = append(calls, r.publish()...)
	}
	equal(t, "calls in ten minutes", slices.Repeat(oneWrite, 20), calls)
}

func TestWhatIsHeldBackIsWrittenWhenPublishSaysSo(t *testing.T) {
	r := published(t)
	r.sample(work(uses("a/main", 0, 1, 1)))
	r.publish()
	r.sample(work(uses("a/main", 0, 2, 2)))
	wait, err := r.Publish(t.Context())
	r.must(err)
	equal(t, "the wait", r.settings.ReportInterval-sampleInterval, wait)
	equal(t, "use", "1Gi 1", measured(r.stored().Status)["a"])
	r.clock.Step(wait)
	r.publish()
	equal(t, "use", "2Gi 2", measured(r.stored().Status)["a"])
}

func TestWhatDecidesWherePodsGoIsWrittenAtOnce(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"a card's health": func(r *rig) { r.Xid(device.Xid{UUID: uuid(1), Code: 79}) },
		"the runtime":     func(r *rig) { r.Disconnected(errAway) },
		"a NIC":           func(r *rig) { r.sample(func(m *machine) { m.NICs[0].Up = false }) },
		"memory":          func(r *rig) { r.sample(func(m *machine) { m.NUMANodes[0].Memory = memory(1 << 30) }) },
	} {
		t.Run(name, func(t *testing.T) {
			r := published(t)
			r.sample(work())
			equal(t, "calls for the use", oneWrite, r.publish())
			change(r)
			equal(t, "calls for the change", oneWrite, slices.DeleteFunc(r.publish(), func(call string) bool { return call == "create Event" }))
		})
	}
}

func TestAConditionKeepsItsTimeUntilItFlips(t *testing.T) {
	r := published(t)
	since := r.storedReady().LastTransitionTime
	r.sample(work())
	equal(t, "calls", oneWrite, r.publish())
	equal(t, "the time", since, r.storedReady().LastTransitionTime)
	r.Disconnected(errAway)
	r.publish()
	equal(t, "the time", r.clock.Now(), r.storedReady().LastTransitionTime.Time)
}

func TestOthersChangesToTheGPUNode(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*rig)
		want   []string
	}{
		"deleted": {func(r *rig) {
			r.must(r.api.Delete(r.t.Context(), r.stored()))
			r.GPUNodeChanged("")
		}, []string{"get GPUNode", "create GPUNode", "update GPUNode"}},
		"its status edited": {func(r *rig) {
			stored := r.stored()
			stored.Status.GPUs[1].Healthy = false
			r.must(r.api.Status().Update(r.t.Context(), stored))
			r.watch()
		}, []string{"get GPUNode", "update GPUNode"}},
		"its spec edited": {func(r *rig) {
			r.exclude(1)
			r.watch()
		}, []string{"get GPUNode"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := published(t)
			want := r.stored().Status
			test.change(r)
			equal(t, "calls", test.want, r.publish())
			equal(t, "the status", want, r.stored().Status)
			r.watch()
			equal(t, "later calls", nil, r.publish())
		})
	}
}

func TestAConflictIsOvercomeByTheNextCallAndKeepsTheSpec(t *testing.T) {
	r := published(t)
	r.exclude(1)
	r.sample(work())
	if _, err := r.Publish(t.Context()); !apierrors.IsConflict(err) {
		t.Fatalf("Publish gives %v, want a conflict", err)
	}
	equal(t, "calls", []string{"get GPUNode", "update GPUNode"}, r.publish())
	equal(t, "use", "0 0", measured(r.stored().Status)["a"])
	equal(t, "excluded cards", uuids(1), r.stored().Spec.ExcludedGPUs)
}

func TestAMissingCRDIsNamed(t *testing.T) {
	r := started(t)
	r.failing("GPUNode", apierrors.NewNotFound(schema.GroupResource{}, ""))
	_, err := r.Publish(t.Context())
	says(t, fmt.Sprint(err), "install Quotient's CRDs")
}

func TestAnAgentThatDoesNotServeKeepsTheHardwareAndDropsTheUse(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*rig)
		reason string
	}{
		"retired": {func(r *rig) { r.must(r.Retire(r.t.Context())) }, "AgentStopped"},
		"retired after an edit that it has not seen": {func(r *rig) {
			r.exclude(1)
			r.must(r.Retire(r.t.Context()))
		}, "AgentStopped"},
		"started, and waiting for the driver": {func(r *rig) {
			r.relaunch()
			r.SetNode(r.node)
			r.publish()
		}, "Starting"},
	} {
		t.Run(name, func(t *testing.T) {
			r := published(t)
			before := r.stored().Status
			test.change(r)
			equal(t, "Ready", "False "+test.reason, fmt.Sprint(r.storedReady().Status, " ", r.storedReady().Reason))
			after := r.stored().Status
			equal(t, "use", nil, measured(after))
			equal(t, "the cards' health", health(before), health(after))
			equal(t, "sockets", before.Sockets, after.Sockets)

			r.restart()
			r.publish()
			equal(t, "Ready under its successor", metav1.ConditionTrue, r.storedReady().Status)
		})
	}
}

func TestEventsOutlastAnOutageAndAreSentOnceInOrder(t *testing.T) {
	r := published(t)
	r.refused(pod("first", vram(4, 7)))
	r.refused(pod("second", vram(4, 7)))
	r.fail = func(context.Context, string) error { // It goes away after one event.
		r.failing("", errAway)
		return nil
	}
	r.publishFails(errAway)
	r.Xid(device.Xid{UUID: uuid(0), Code: 79})
	r.publishFails(errAway)
	r.fail = nil
	r.wantEvents("ContainerRefused first", "ContainerRefused second", "GPUUnhealthy n1", "GPUUnhealthy a")
	equal(t, "the cards' health", "Xid ok ok ok", health(r.stored().Status))
}

func TestALongOutageKeepsTheNewestEvents(t *testing.T) {
	r := started(t)
	var want []string
	for i := range 600 {
		r.refused(pod(fmt.Sprint(i), vram(4, 7)))
		want = append(want, fmt.Sprint("ContainerRefused ", i))
	}
	r.wantEvents(want[600-512:]...)
}

func TestAnEventThatWillNeverBeTakenIsDropped(t *testing.T) {
	r := published(t)
	r.refused(pod("b", vram(4, 7)))
	r.failing("Event", apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the namespace is being terminated")))
	equal(t, "calls", []string{"create Event"}, r.publish())
	equal(t, "later calls", nil, r.publish())
}

// Large clusters keep events in an etcd of their own.
func TestEventsThatHangDoNotHoldBackACardsHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := published(t)
		r.fail = func(ctx context.Context, call string) error {
			if call == "create Event" {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		r.Xid(device.Xid{UUID: uuid(1), Code: 79})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		if _, err := r.Publish(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Publish gives %v, want a timeout", err)
		}
		equal(t, "the cards' health", "ok Xid ok ok", health(r.stored().Status))
		r.fail = nil
		r.wantEvents("GPUUnhealthy n1")
	})
}

func TestADevicePluginsLeftoversAreClearedFromTheNode(t *testing.T) {
	const leftovers = "cpu=96 example.com/fpga=0 nvidia.com/gpu=0 nvidia.com/gpumem=0"
	for name, test := range map[string]struct {
		gpus, want       string
		unmanaged, stale bool
	}{
		"at zero":                  {gpus: "0", want: "cpu=96 example.com/fpga=0"},
		"still on offer":           {gpus: "4", want: "cpu=96 example.com/fpga=0 nvidia.com/gpu=4"},
		"on an unmanaged node":     {gpus: "0", unmanaged: true, want: leftovers},
		"on a node that has moved": {gpus: "0", stale: true, want: leftovers},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.node.Status.Capacity = objects.ResourceList("cpu", "96", "example.com/fpga", "0", "nvidia.com/gpu", test.gpus, "nvidia.com/gpumem", "0")
			if r.node.Status.Allocatable = maps.Clone(r.node.Status.Capacity); test.unmanaged {
				delete(r.node.Labels, v1alpha1.LabelManaged)
			}
			if r.must(r.api.Create(t.Context(), r.node)); test.stale {
				r.must(r.api.Update(t.Context(), r.node.DeepCopy()))
			}
			r.restart()
			r.publish()
			node := &corev1.Node{}
			r.must(r.api.Get(t.Context(), client.ObjectKey{Name: nodeName}, node))
			equal(t, "capacity and allocatable", []string{test.want, test.want}, []string{spell(node.Status.Capacity), spell(node.Status.Allocatable)})
		})
	}
}

func TestAFirstSampleThatEndsDuringPublishIsNotReportedAsReadyWithoutCards(t *testing.T) {
	r := newRig(t)
	r.relaunch()
	r.SetNode(r.node)
	r.fail = func(context.Context, string) error { // The first call is for the Lease.
		r.fail = nil
		r.connect()
		return nil
	}
	_, err := r.Publish(t.Context())
	r.must(err)
	equal(t, "the status of Ready", metav1.ConditionTrue, r.storedReady().Status)
	equal(t, "the number of cards", 4, len(r.stored().Status.GPUs))
}
